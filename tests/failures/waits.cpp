// What ends a wait of the library's before its timeout, and what lets it last longer. Most of these
// have the default timeout, so a wait that went on would outlast the test's own limit.

#include "ranks.hpp"

#include <chrono>
#include <functional>
#include <string>
#include <thread>
#include <vector>

using namespace test;
using namespace std::chrono_literals;

namespace {

using body = std::function<void(const seat&)>;

action on_two_threads(const body& each) {
  return [=] { on_threads(2, each); };
}

/// Keeps `stream` busy for a third of the `impatient` timeout.
void add_slow_work(cudaStream_t stream) {
  const auto pause = [](void*) { std::this_thread::sleep_for(impatient().timeout / 3); };
  expect(cudaLaunchHostFunc(stream, pause, nullptr) == cudaSuccess);
}

}  // namespace

TEST_CASE("the timeout can be changed, and later children inherit it") {
  on_threads(2, [](const seat& me) {
    const auto world = me.connect();
    const auto older = new_group(world, {0, 1});
    expect_error<spancl::argument_error>([&] { world.set_timeout(0s); }, {"must be positive"});
    world.set_timeout(impatient().timeout);
    const auto younger = new_group(world, {0, 1});
    expect(world.options().timeout == impatient().timeout);
    expect(younger.options().timeout == impatient().timeout && older.options().timeout == 10min);
    expect_working(world);
    me.meet();
    if (me.rank == 0)
      expect_error<spancl::timeout_error>([&] { barrier(world); }, {"rank 1 did not reach call 2"});
    me.meet();
  });
}

TEST_CASE("a longer timeout lets a rank be late") {
  on_threads(2, [](const seat& me) {
    const spancl::options settings = impatient();
    const auto comm = me.connect(settings);
    comm.set_timeout(10min);
    if (me.rank == 1) std::this_thread::sleep_for(2 * settings.timeout);
    expect_working(comm);
  });
}

TEST_CASE("a backlog that never stands still is no hang where calls are seen to finish") {
  const auto with = [](spancl::watch mode) {
    return on_two_threads([mode](const seat& me) {
      spancl::options settings = impatient();
      settings.watch = mode;
      ints data = filled(2, 1);
      const auto comm = me.connect(settings);
      expect_working(comm);
      for (int call = 0; call < 9; ++call) {
        add_slow_work(comm.stream());
        all_reduce(comm, data, spancl::sum);
      }
      if (mode == spancl::watch::completion) {
        comm.synchronize();
        expect(data.to_host() == std::vector{512, 512});
      } else {
        expect_error<spancl::timeout_error>([&] { comm.synchronize(); },
                                            {"watch::completion", "synchronize(limit)"});
      }
    });
  };
  at_once({with(spancl::watch::completion), with(spancl::watch::calls)});
}

TEST_CASE("abort on another thread ends every kind of wait", "[stopping]") {
  using comm_type = spancl::communicator<>;
  const auto during = [](int waiter, const std::function<void(const comm_type&)>& wait) {
    return on_two_threads([=](const seat& me) {
      const auto comm = me.connect();
      if (me.rank == waiter) {
        const std::jthread watchdog([&] {
          std::this_thread::sleep_for(300ms);
          comm.abort();
        });
        expect_error<spancl::backend_error>([&] { wait(comm); }, {"it was aborted"});
      }
      me.meet();
    });
  };
  const auto in_new_group = [](const comm_type& comm) { (void)new_group(comm, {0, 1}); };
  at_once({during(0, in_new_group), during(1, in_new_group),
           during(0, [](const comm_type& comm) { (void)split(comm, 0, 0); }),
           during(0, [](const comm_type& comm) { barrier(comm); }),
           during(0, [](const comm_type& comm) { warm_up(comm, {32}); })});
}

TEST_CASE("a member that is aborted while it waits for another is not said to have timed out") {
  for (const int aborted : {0, 1}) {
    on_threads(3, [=](const seat& me) {
      const auto comm = me.connect();
      const auto make = [&] { (void)new_group(comm, {0, 1, 2}); };
      me.meet();
      if (me.rank == aborted) {
        const std::jthread watchdog([&] {
          std::this_thread::sleep_for(impatient().timeout);
          comm.abort();
        });
        expect_error<spancl::backend_error>(make, {"it was aborted"});
      } else if (me.rank != 2) {
        expect_error<spancl::timeout_error>(
            make, {"rank " + std::to_string(aborted) + " was interrupted", "rank 2 never came"});
      }
      me.meet();
    });
  }
}

TEST_CASE("new_group does not wait for a member that has left the job") {
  const auto without = [](int leaver) {
    return on_two_threads([leaver](const seat& me) {
      const auto comm = me.connect();
      if (me.rank == leaver) return;
      expect_error<spancl::timeout_error>(
          [&] { (void)new_group(comm, {0, 1}); },
          {"rank " + std::to_string(leaver) + " never came, and left the job"});
    });
  };
  at_once({without(0), without(1)});
}

TEST_CASE("a rank's failure reaches those that wait for it") {
  const auto after_a_barrier = [](auto rest) {
    return on_two_threads([rest](const seat& me) {
      const auto comm = me.connect();
      barrier(comm);
      me.meet();
      rest(me, comm);
      me.meet();
    });
  };
  const auto aborted = [](const seat& me, spancl::communicator_ref comm) {
    if (me.rank == 1) {
      comm.abort();
    } else {
      expect_error<spancl::timeout_error>([&] { barrier(comm); },
                                          {"global rank 1 had failed", "it was aborted"});
    }
  };
  const auto gave_up = [](const seat& me, spancl::communicator_ref comm) {
    if (me.rank == 1) expect_error<spancl::timeout_error>([&] { barrier(comm, 50ms); }, {});
    me.meet();
    if (me.rank == 0) {
      // The first may still find what rank 1 left for it.
      expect_error<spancl::timeout_error>([&] { barrier(comm), barrier(comm); },
                                          {"global rank 1 had failed", "timed out after 50 ms"});
    }
  };
  const auto done_its_part = [](const seat& me, spancl::communicator_ref comm) {
    if (me.rank == 1) {
      comm.abort();
    } else {
      const auto outlast_a_comparison = [](void*) { std::this_thread::sleep_for(7s); };
      expect(cudaLaunchHostFunc(comm.stream(), outlast_a_comparison, nullptr) == cudaSuccess);
      comm.synchronize();
    }
  };
  at_once({after_a_barrier(aborted), after_a_barrier(gave_up), after_a_barrier(done_its_part)});
}
