// Checked mode and the history. Cases tagged [any-ranks] run on threads, or on the launcher's
// processes; no mismatched call ever reaches NCCL in them, so they are safe on a real GPU.

#include "ranks.hpp"
#include "watched_store.hpp"

#include <catch2/generators/catch_generators.hpp>

#include <algorithm>
#include <span>

using namespace test;
using spancl::argument_error;
using spancl::mismatch_error;
using comm_ref = spancl::communicator_ref;

namespace {

const spancl::options checked{.checked = true};

void on_checked_ranks(int size, const std::function<void(comm_ref)>& body) {
  if (std::getenv("WORLD_SIZE") == nullptr) {
    on_threads(size, [&](const seat& me) {
      const auto comm = me.connect(checked);
      body(comm);
    });
    return;
  }
  const auto world = spancl::connect(checked);
  REQUIRE(world.size() >= size);
  const auto part = spancl::split(world, world.rank() < size ? 0 : spancl::no_color, 0, "world");
  if (part) body(*part);
  spancl::barrier(world);
}

/// Every rank gets one and the same error. Comparing that shows that `comm` still works, too.
void expect_mismatch(comm_ref comm, const action& call, const texts& parts, site place = site()) {
  const std::string text = expect_error<mismatch_error>(call, parts, place);
  const std::size_t hash = std::hash<std::string>()(text);
  expect(spancl::all_reduce_value(comm, hash, spancl::minimum) == hash, text, place);
}

void expect_filled(const ints& buffer, int value, site place = site()) {
  expect(buffer.to_host() == std::vector<int>(buffer.size(), value), "a buffer changed", place);
}

}  // namespace

TEST_CASE("all_gather of unequal inputs lists the counts", "[any-ranks]") {
  on_checked_ranks(3, [](comm_ref comm) {
    const std::vector<std::vector<int>> held{{1, 2}, {3}, {4, 5, 6}};
    const ints in(held[static_cast<std::size_t>(comm.rank())]);
    // One rank's own sizes fit the first output, and every rank's fit the second.
    ints out = filled(6, -1);
    ints tripled = filled(3 * in.size(), -1);
    for (ints* wrong : {&out, &tripled}) {
      expect_mismatch(comm, [&] { all_gather(comm, in, *wrong); }, {"the counts are 2, 1, 3"});
      expect_filled(*wrong, -1);
    }
    all_gather_v(comm, in, out, {2, 1, 3});
    comm.synchronize();
    expect(out.to_host() == std::vector{1, 2, 3, 4, 5, 6});
  });
}

TEST_CASE("sums of different lengths fail on both ranks", "[any-ranks]") {
  on_checked_ranks(2, [](comm_ref comm) {
    ints data = filled(comm.rank() == 0 ? 1000 : 998, 7);
    const site above;
    const action sum = [&] { all_reduce(comm, data, spancl::sum); };
    expect_mismatch(comm, sum,
                    {"rank 0 called all_reduce of 1000 int32 with sum at " + above.text(1),
                     "rank 1 called all_reduce of 998 int32"});
    expect_filled(data, 7);
  });
}

TEST_CASE("the odd rank out is named, with the call's number and both lines", "[any-ranks]") {
  on_checked_ranks(4, [](comm_ref comm) {
    for (int call = 1; call < 5; ++call) expect_working(comm);
    ints in = filled(2, 1);
    ints out = filled(8, -1);
    const site reducing;
    const site gathering;
    const action fifth = [&] {
      comm.rank() == 2 ? all_gather(comm, in, out, gathering.where)
                       : all_reduce(comm, in, spancl::sum, reducing.where);
    };
    expect_mismatch(comm, fifth,
                    {"disagree about call 5",
                     "ranks 0, 1, 3 called all_reduce of 2 int32 with sum at " + reducing.text(),
                     "rank 2 called all_gather of 2 int32 at " + gathering.text()});
    expect_filled(in, 1);
    expect_filled(out, -1);
  });
}

TEST_CASE("root, type, op and blocking forms are compared", "[any-ranks]") {
  on_checked_ranks(2, [](comm_ref comm) {
    const bool is_first = comm.rank() == 0;
    ints data = filled(4, comm.rank());
    spancl::device_buffer<float> floats(4);
    expect_mismatch(comm, [&] { broadcast(comm, data, comm.rank()); },
                    {"rank 0 called broadcast of 4 int32 from root 0",
                     "rank 1 called broadcast of 4 int32 from root 1"});
    expect_mismatch(comm, [&] { is_first ? broadcast(comm, data, 0) : broadcast(comm, floats, 0); },
                    {"4 int32", "4 float32"});
    const action by_op = [&] {
      is_first ? all_reduce(comm, data, spancl::sum) : all_reduce(comm, data, spancl::maximum);
    };
    expect_mismatch(comm, by_op, {"with sum", "with max"});
    const action blocking = [&] {
      is_first ? barrier(comm) : static_cast<void>(exchange_layout(comm, 1));
    };
    expect_mismatch(comm, blocking, {"rank 0 called barrier at", "rank 1 called exchange_layout"});
    expect_filled(data, comm.rank());
  });
}

TEST_CASE("layout, strategy and form are compared", "[any-ranks]") {
  on_checked_ranks(2, [](comm_ref comm) {
    const bool is_first = comm.rank() == 0;
    const ints one = filled(1, 5);
    const ints two = filled(2, 5);
    ints out = filled(4, -1);
    const spancl::layout mine = is_first ? spancl::layout{1, 3} : spancl::layout{3, 1};
    expect_mismatch(comm, [&] { all_gather_v(comm, one, out, mine); },
                    {"rank 0 gave the counts 1, 3", "rank 1 gave the counts 3, 1"});
    const spancl::layout even{2, 2};
    expect_mismatch(comm,
                    [&] { all_gather_v(comm, is_first ? one : two, out, is_first ? mine : even); },
                    {"rank 0 gave the counts 1, 3", "rank 1 gave equal counts"});
    const auto route = is_first ? spancl::strategy::broadcasts : spancl::strategy::send_recv;
    expect_mismatch(comm, [&] { all_gather_v(comm, two, out, even, route); },
                    {"block by block", "by send and recv"});
    const std::vector halves{out.subspan(0, 2), out.subspan(2, 2)};
    const action by_form = [&] {
      is_first ? all_gather_v(comm, two, out, even) : all_gather_v(comm, two, halves);
    };
    expect_mismatch(comm, by_form, {"rank 1 called all_gather_v of 4 int32, block by block"});
    expect_filled(out, -1);
  });
}

TEST_CASE("all_to_all_v names the pair that disagrees", "[any-ranks]") {
  on_checked_ranks(3, [](comm_ref comm) {
    const spancl::layout sent{0, comm.rank() == 0 ? 8 : 0, 0};
    const spancl::layout received{comm.rank() == 1 ? 4 : 0, 0, 0};
    const ints in = filled(sent.total(), 1);
    ints out = filled(received.total(), -1);
    expect_mismatch(comm, [&] { all_to_all_v(comm, in, out, sent, received); },
                    {"rank 0 sends 8 elements to rank 1", "rank 1 expects 4"});
    expect_filled(out, -1);
  });
}

TEST_CASE("routings and shapes that differ are found, though all sizes agree", "[any-ranks]") {
  on_checked_ranks(2, [](comm_ref comm) {
    const bool is_first = comm.rank() == 0;
    const ints in = filled(8, 1);
    ints out = filled(8, -1);
    ints scratch = filled(8, -1);
    const spancl::routing plan = is_first ? spancl::routing({2, 2, 2, 2, 2, 2, 2, 2}, 2, 0)
                                          : spancl::routing({2, 2, 1, 3, 2, 2, 2, 2}, 2, 1);
    expect_mismatch(comm, [&] { dispatch(comm, in, out, plan); },
                    {"rank 0 called dispatch of 16 int32 (routing ",
                     "rank 1 called dispatch of 16 int32 (routing "});
    const auto split = is_first ? spancl::dimension({2, 4}, 1) : spancl::dimension({4, 2}, 1);
    expect_mismatch(comm, [&] { all_to_all_along(comm, in, out, scratch, split, 0); },
                    {"rank 0 called all_to_all_along of 8 int32 (2 x 4, row-major)",
                     "rank 1 called all_to_all_along of 8 int32 (4 x 2, row-major)"});
    expect_filled(out, -1);
  });
}

namespace {

/// With CUDA's own functions, since a `device_buffer` would outlast a group.
template <class Use>
void use_and_free(std::size_t count, const Use& use) {
  void* memory = nullptr;
  expect(cudaMalloc(&memory, count * sizeof(int)) == cudaSuccess);
  use(std::span(static_cast<int*>(memory), count));
  expect(cudaFree(memory) == cudaSuccess);
}

}  // namespace

TEST_CASE("a scratch must be on the device, and its own until the group ends") {
  on_checked_ranks(2, [](comm_ref comm) {
    const ints in = filled(4, 1);
    ints out = filled(8, -1);
    ints scratch = filled(4, -1);
    const auto transpose = [&](comm_ref on, std::size_t at, std::span<int> through) {
      all_to_all_along(on, in, out.subspan(at, 4), through, {{2, 2}, 1}, 0);
    };
    std::vector<int> on_host(4);
    expect_error<argument_error>([&] { transpose(comm, 0, on_host); }, {": scratch "});
    const auto freeing = spancl::split(comm, 0, 0).value();
    const action freed = [&] {
      use_and_free(4, [&](std::span<int> local) { transpose(freeing, 0, local); });
    };
    expect_error<argument_error>([&] { grouped(freeing, freed); }, {"its scratch was freed"});
    const action shared = [&] {
      transpose(comm, 0, scratch.subspan(0, 4));
      transpose(comm, 4, scratch.subspan(0, 4));
    };
    expect_error<argument_error>([&] { grouped(comm, shared); },
                                 {"its scratch overlaps the scratch of the all_to_all_along at "});
    expect_filled(out, -1);
  });
}

TEST_CASE("each half of send_recv is compared with its other end") {
  on_checked_ranks(2, [](comm_ref comm) {
    const int other = 1 - comm.rank();
    const ints in = filled(2, 1);
    ints out = filled(comm.rank() == 0 ? 2 : 3, -1);
    expect_error<mismatch_error>([&] { send_recv(comm, in, out, other, other); },
                                 {"send of 2 int32 to rank 1", "recv of 3 int32 from rank 0"});
    expect_filled(out, -1);
  });
}

TEST_CASE("a group is compared at its end, and none of it is launched", "[any-ranks]") {
  on_checked_ranks(2, [](comm_ref comm) {
    ints first = filled(2, 1);
    ints second = filled(comm.rank() == 0 ? 3 : 4, 1);
    for (const bool both_make_two : {true, false}) {
      const auto doomed = spancl::split(comm, 0, 0, "tp");
      const action body = [&] {
        all_reduce(*doomed, first, spancl::sum);
        if (both_make_two || comm.rank() == 0) all_reduce(*doomed, second, spancl::sum);
      };
      expect_mismatch(
          comm, [&] { grouped(*doomed, body); },
          both_make_two ? texts{"disagree about call 2 on \"tp\"", "the counts are 3, 4"}
                        : texts{"rank 0 launched 2 together", "rank 1 launched 1"});
      expect(doomed->failed());
      expect_filled(first, 1);
      expect_filled(second, 1);
    }
  });
}

TEST_CASE("a call that one rank refuses in a group fails on all ranks", "[any-ranks]") {
  on_checked_ranks(2, [](comm_ref parent) {
    const auto comm = spancl::split(parent, 0, 0).value();
    ints data = filled(2, comm.rank() + 1);
    const action step = [&] {
      grouped(comm, [&] { broadcast(comm, data, comm.rank() == 0 ? 9 : 1); });
    };
    if (comm.rank() == 0) {
      expect_error<argument_error>(step, {"root is 9"});
    } else {
      expect_error<mismatch_error>(step, {"rank 0 refused it", "root is 9"});
    }
    expect_filled(data, comm.rank() + 1);
    // The next calls of the two ranks belong together, if the communicator still takes any.
    if (all_reduce_value(parent, comm.failed() ? 1 : 0, spancl::maximum) == 0) expect_working(comm);
  });
}

TEST_CASE("a transfer that is refused in a group never pairs with a later one") {
  on_threads(2, [](const seat& me) {
    const auto comm = me.connect(checked);
    warm_up(comm, {8}, {1 - me.rank});
    ints data = filled(2, me.rank);
    me.meet();  // or the failure could reach rank 1 while it still warms up
    if (me.rank == 0) {
      std::vector<int> host(2);
      expect_error<argument_error>([&] { grouped(comm, [&] { send(comm, std::span(host), 1); }); },
                                   {"host memory"});
      expect_error<spancl::backend_error>([&] { send(comm, data, 1); }, {"failed earlier"});
    } else {
      const action receive = [&] {
        recv(comm, data, 0);
        comm.synchronize();
      };
      expect_error<mismatch_error>(receive, {"send on", "host memory"});
    }
    me.meet();
  });
}

TEST_CASE("a first transfer that waits in vain names its peer") {
  on_threads(2, [](const seat& me) {
    const auto comm = me.connect(impatient(true));
    expect_working(comm);
    ints data(2);
    if (me.rank == 0) {
      expect_error<spancl::timeout_error>([&] { recv(comm, data, 1); },
                                          {"global rank 1 did not make the send for recv 1"});
    }
    me.meet();
  });
}

TEST_CASE("both ends of a transfer learn that their sizes differ", "[any-ranks]") {
  on_checked_ranks(2, [](comm_ref comm) {
    ints data = filled(comm.rank() == 0 ? 3 : 5, 7);
    const site place;
    const action transfer = [&] {
      comm.rank() == 0 ? send(comm, data, 1, place.where) : recv(comm, data, 0, place.where);
    };
    expect_mismatch(comm, transfer,
                    {"rank 0 called send of 3 int32 to rank 1 at " + place.text(),
                     "rank 1 called recv of 5 int32 from rank 0"});
    expect_filled(data, 7);
  });
}

TEST_CASE("a transfer does not wait for its other end, and is still compared") {
  const int first = GENERATE(0, 1);
  on_threads(2, [&](const seat& me) {
    const auto comm = me.connect(checked);
    warm_up(comm, {8}, {1 - me.rank});
    ints data = filled(5, me.rank);
    const auto in_turn = [&](std::size_t sent) {
      if (me.rank != first) me.meet();
      me.rank == 0 ? send(comm, data.subspan(0, sent), 1) : recv(comm, data, 0);
      if (me.rank == first) me.meet();
      comm.synchronize();
    };
    in_turn(5);
    expect_filled(data, 0);
    expect_error<mismatch_error>([&] { in_turn(3); }, {"send of 3 int32", "recv of 5 int32"});
    expect(comm.failed());
  });
}

TEST_CASE("a buffer that is freed before its group ends is refused") {
  on_threads(2, [](const seat& me) {
    const auto comm = me.connect(checked);
    const site place;
    const action body = [&] {
      use_and_free(
          2, [&](std::span<int> local) { all_reduce(comm, local, spancl::sum, place.where); });
    };
    expect_error<argument_error>([&] { grouped(comm, body); },
                                 {place.text(), "was freed before grouped() ended"});
  });
}

TEST_CASE("a send and a receive of one buffer in a group are refused", "[any-ranks]") {
  on_checked_ranks(2, [](comm_ref parent) {
    const auto comm = spancl::split(parent, 0, 0).value();
    ints data = filled(4, comm.rank());
    const site sending;
    const action swap = [&] {
      send(comm, data.subspan(0, 3), 1 - comm.rank(), sending.where);
      recv(comm, data.subspan(1, 3), 1 - comm.rank());
    };
    // Either rank may hear of the other's refusal before it comes to its own.
    expect_error<spancl::error>([&] { grouped(comm, swap); },
                                {"overlaps the input of the send at " + sending.text()});
    expect_filled(data, comm.rank());
  });
}

TEST_CASE("host memory is refused, and the other ranks hear why", "[any-ranks]") {
  on_checked_ranks(2, [](comm_ref comm) {
    std::vector<int> host(2, 1);
    ints device = filled(2, 1);
    const action sum = [&] {
      all_reduce(comm, comm.rank() == 1 ? std::span(host) : device.subspan(0, 2), spancl::sum);
    };
    if (comm.rank() == 1) {
      expect_error<argument_error>(sum, {"input is in host memory"});
    } else {
      expect_error<mismatch_error>(sum, {"rank 1 refused it", "input is in host memory"});
    }
    expect_filled(device, 1);
    expect_working(comm);
  });
}

TEST_CASE("a sub-group runs on its own devices, and refuses another's memory") {
  on_threads(4, [](const seat& me) {
    const auto world = me.connect(checked);
    if (me.rank < 2) return;
    expect(cudaSetDevice(0) == cudaSuccess);
    const auto pair = spancl::new_group(world, {2, 3}, "pair");
    barrier(pair);
    int current = -1;
    expect(cudaGetDevice(&current) == cudaSuccess && current == 0 && pair.device() == me.device);

    ints elsewhere(2);
    expect(cudaSetDevice(me.device) == cudaSuccess);
    const ints here(2);
    expect_error<argument_error>([&] { all_reduce(pair, here, elsewhere, spancl::sum); },
                                 {"output: it is on device 0, but the communicator is on device " +
                                  std::to_string(me.device)});
    expect_error<argument_error>([&] { all_reduce(pair, elsewhere.subspan(0, 2), spancl::sum); },
                                 {"input is on device 0"});
    expect_working(pair);
  });
}

TEST_CASE("checked mode lets one thread drive several GPUs") {
  const int first = fresh_devices(3);
  const auto set = spancl::connect_all({first, first + 1, first + 2}, checked);
  std::vector<ints> data;
  for (const auto& member : set) {
    REQUIRE(cudaSetDevice(member.device()) == cudaSuccess);
    data.push_back(filled(2, 1));
  }
  const auto sum = [&](std::size_t last_count) {
    grouped(set, [&] {
      for (std::size_t i = 0; i < 3; ++i) {
        all_reduce(set[i], data[i].subspan(0, i == 2 ? last_count : 2), spancl::sum);
      }
    });
  };
  barrier(set);
  sum(2);
  barrier(set);
  expect_error<mismatch_error>([&] { sum(1); }, {"call 4", "the counts are 2, 2, 1"});
  for (const ints& one : data) expect_filled(one, 3);
}

TEST_CASE("ranks that differ about checked mode do not start") {
  on_threads(2, [](const seat& me) {
    expect_error<mismatch_error>([&] { static_cast<void>(me.connect({.checked = me.rank == 0})); },
                                 {"checked mode on", "checked mode off"});
  });
}

TEST_CASE("checked mode says when the store is full") {
  const auto store = std::make_shared<watched_store>();
  const auto body = [&](const seat& me) {
    const auto comm = me.connect(checked);
    me.meet();
    store->is_full = true;
    expect_error<spancl::backend_error>([&] { barrier(comm); }, {"the store is full (no room)"});
  };
  on_threads(2, body, store);
}

TEST_CASE("checked mode says when the store is gone") {
  const auto store = std::make_shared<watched_store>();
  const auto body = [&](const seat& me) {
    const auto comm = me.connect(checked);
    me.meet();
    store->is_dead = true;
    expect_error<spancl::backend_error>([&] { barrier(comm); },
                                        {"the store is gone", "connection reset"});
    expect(comm.failed());
  };
  on_threads(2, body, store);
}

TEST_CASE("a comparison and a teardown cost a few requests per rank, and leave no key") {
  const int size = GENERATE(4, 32);
  const auto store = std::make_shared<watched_store>();
  const auto body = [&](const seat& me) {
    // The watchdog would add inquiries of its own to a slow run.
    auto comm = me.connect({.checked = true, .watch = spancl::watch::off});
    const auto expect_linear = [&](const action& event) {
      me.meet();
      const int before = store->requests - store->fruitless_waits;
      me.meet();
      event();
      me.meet();
      const int requests = store->requests - store->fruitless_waits - before;
      expect(requests >= size && requests <= (15 * size) + 16, std::to_string(requests));
    };
    expect_linear([&] { barrier(comm); });
    expect_linear([&] { barrier(comm); });
    expect_linear([&] { comm.close(); });
  };
  on_threads(size, body, store);
  CHECK(store->keys().empty());
}

TEST_CASE("the history keeps the last calls, and any thread may read it") {
  on_threads(2, [](const seat& me) {
    const auto comm = me.connect();
    expect(comm.history().empty());
    ints data = filled(3, 0);
    const site place;
    broadcast(comm, data, 1, place.where);
    me.rank == 0 ? send(comm, data, 1, place.where) : recv(comm, data, 0, place.where);
    expect_error<argument_error>([&] { broadcast(comm, data, 2); }, {"root is 2"});
    barrier(comm, place.where);
    const std::string at = " at " + place.text() + "\n";
    const char* transfer =
        me.rank == 0 ? "send of 3 int32 to rank 1" : "recv of 3 int32 from rank 0";
    expect_parts(comm.history(), {"call 1, broadcast of 3 int32 from root 1" + at + transfer + at +
                                  "call 2, barrier"});

    const std::jthread reader([&] {
      for (int look = 0; look < 20; ++look) expect(comm.history().ends_with('\n'));
    });
    for (int call = 3; call <= 100; ++call) broadcast(comm, data, 0, place.where);
    comm.synchronize();
    const std::string last = comm.history();
    expect(std::count(last.begin(), last.end(), '\n') == 63 && last.starts_with("call 38, ") &&
               last.ends_with("call 100, broadcast of 3 int32 from root 0" + at),
           last);
  });
}
