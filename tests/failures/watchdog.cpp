// What the watchdog costs a store, what it concludes, and a watchdog of the user's own.
// hangs.py tests what it prints.

#include "ranks.hpp"
#include "watched_store.hpp"

#include <catch2/generators/catch_generators.hpp>

#include <chrono>
#include <memory>
#include <span>
#include <thread>

using namespace test;
using namespace std::chrono_literals;

TEST_CASE("an idle job asks the store once, and then leaves it alone") {
  constexpr int size = 8;
  const auto store = std::make_shared<watched_store>();
  const auto body = [&](const seat& me) {
    const auto comm = me.connect(impatient());
    ints data = filled(2, 1);
    all_reduce(comm, data, spancl::sum);
    expect(cudaStreamSynchronize(nullptr) == cudaSuccess);
    me.meet();
    const int before = store->requests;
    std::this_thread::sleep_for(2 * impatient().timeout);
    const int after = store->requests;
    expect(after > before && after - before <= 16 * size, std::to_string(after - before));
    std::this_thread::sleep_for(1.5 * impatient().timeout);
    expect(store->requests == after, std::to_string(store->requests - after));
    me.meet();
  };
  on_threads(size, body, store);
  CHECK(store->keys().empty());
}

TEST_CASE("a store that fills up while a group idles ends nobody") {
  const auto store = std::make_shared<watched_store>();
  const auto body = [&](const seat& me) {
    spancl::options settings = impatient();
    settings.on_hang = spancl::on_hang::terminate;
    const auto world = me.connect(settings);
    const auto idle = new_group(world, {0, 1});
    ints data = filled(2, 1);
    all_reduce(idle, data, spancl::sum);
    me.meet();
    store->is_full = true;
    for (int step = 0; step < 30; ++step) {
      expect_working(world);
      std::this_thread::sleep_for(settings.timeout / 10);
    }
    expect_working(idle);
  };
  on_threads(2, body, store);
}

TEST_CASE("ranks that differed before their histories begin are not said to agree") {
  on_threads(2, [](const seat& me) {
    const auto comm = me.connect(impatient());
    expect_working(comm);
    // Calls without elements launch nothing, so the ranks get past these.
    const std::span<int> nothing;
    broadcast(comm, nothing, me.rank);
    for (int call = 0; call < 3000; ++call) broadcast(comm, nothing, 0);
    me.meet();
    if (me.rank == 0) {
      expect_error<spancl::mismatch_error>([&] { barrier(comm); },
                                           {"disagree about one of calls 1 to", "no longer in"});
    }
    me.meet();
  });
}

TEST_CASE("a wait's own limit replaces the timeout") {
  on_threads(2, [](const seat& me) {
    const auto comm = me.connect();
    expect_working(comm);
    expect_error<spancl::argument_error>([&] { comm.synchronize(0s); }, {"must be positive"});
    me.meet();
    if (me.rank == 0) {
      expect_error<spancl::timeout_error>([&] { barrier(comm, 50ms); },
                                          {"timed out after 50 ms", "rank 1 did not reach call 2"});
    }
    me.meet();
  });
}

// With the default timeout, a wait in these would outlast the test's own limit.
TEST_CASE("abort on another thread ends a wait", "[stopping]") {
  const bool waits_in_cuda = GENERATE(false, true);
  const bool is_checked = GENERATE(false, true);
  on_threads(2, [&](const seat& me) {
    const auto comm = me.connect({.checked = is_checked});
    expect_working(comm);
    ints data = filled(2, 1);
    if (me.rank == 0) {
      const std::jthread watchdog([&] {
        std::this_thread::sleep_for(200ms);
        comm.abort();
      });
      const action step = [&] {
        all_reduce(comm, data, spancl::sum);
        if (waits_in_cuda) expect(cudaStreamSynchronize(nullptr) == cudaSuccess);
        comm.synchronize();
      };
      expect_error<spancl::backend_error>(step, {"it was aborted"});
      expect(comm.failed());
    }
    me.meet();
  });
}
