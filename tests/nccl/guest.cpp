// What a program must not notice of the library. These cases need a process of their own.

#include "rig.hpp"
#include "support/contexts.hpp"

#include <unistd.h>

#include <csignal>

using namespace rig;

TEST_CASE("no rank makes a context on another device, whichever thread ends its work", "[.fresh]") {
  auto world = spancl::connect({.watch = spancl::watch::completion}, spancl::owned_stream{});
  const int device = world.device();
  auto child = spancl::split(world, 0, 0).value();
  buffer data = holding({1});
  spancl::warm_up(world, {4});
  spancl::registration registered = spancl::register_buffer(world, data);
  spancl::graph step =
      spancl::capture(world, [&] { spancl::all_reduce(world, data, spancl::sum); });
  CHECK(test::devices_with_context() == ints{device});

  const auto elsewhere = [](const auto& action) { std::thread(action).join(); };
  elsewhere([&] { step.launch(); });
  elsewhere([&] { world.synchronize(); });
  elsewhere([&] { step = {}; });
  elsewhere([&] { registered = {}; });
  elsewhere([&] { data = {}; });
  elsewhere([&] { child.abort(); });
  elsewhere([&] { child.close(); });
  elsewhere([&] { world.close(); });
  CHECK(test::devices_with_context() == ints{device});
}

TEST_CASE("a signal that the program blocks after connecting waits for it", "[.fresh]") {
  const auto world = spancl::connect({.watch = spancl::watch::completion}, spancl::owned_stream{});
  CHECK(head_count(world) == world.size());
  for (const int number : {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGALRM}) {
    sigset_t one;
    sigset_t before;
    sigemptyset(&one);
    sigaddset(&one, number);
    pthread_sigmask(SIG_BLOCK, &one, &before);
    CHECK(sigismember(&before, number) == 0);
    kill(getpid(), number);
    spancl::barrier(world);
    int taken = 0;
    CHECK((sigwait(&one, &taken) == 0 && taken == number));
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }
}
