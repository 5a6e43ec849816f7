// Several GPUs in one process, and several threads.

#include "rig.hpp"

#include <array>
#include <barrier>
#include <cstddef>
#include <exception>
#include <span>
#include <stdexcept>

using namespace rig;
using Catch::Matchers::ContainsSubstring;

namespace {

int current_device() {
  int device = -1;
  cudaGetDevice(&device);
  return device;
}

void need_devices(int count) {
  int visible = 0;
  ok(cudaGetDeviceCount(&visible));
  if (visible < count) SKIP("needs " << count << " GPUs");
}

/// Runs `body(index)` on `count` threads, and gives what each returned. Catch2's assertions are
/// for the main thread only.
template <class Body>
auto on_threads(int count, const Body& body) {
  std::vector<decltype(body(0))> results(static_cast<std::size_t>(count));
  std::vector<std::exception_ptr> failures(results.size());
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    threads.emplace_back([&, i] {
      try {
        results[i] = body(static_cast<int>(i));
      } catch (...) {
        failures[i] = std::current_exception();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
  return results;
}

/// Two devices for each process, the higher first. Device 0 is current, and no rank's.
struct two_devices {
  two_devices() {
    need_devices((2 * processes) + 1);
    ok(cudaSetDevice(0));
  }

  int process = std::stoi(variable("RANK"));
  int processes = std::stoi(variable("WORLD_SIZE"));
  ints devices{(2 * process) + 2, (2 * process) + 1};

  /// A buffer on each device.
  [[nodiscard]] std::vector<buffer> each_holding(const ints& values) const {
    std::vector<buffer> buffers;
    for (const int device : devices) {
      ok(cudaSetDevice(device));
      buffers.push_back(holding(values));
    }
    ok(cudaSetDevice(0));
    return buffers;
  }
};

spancl::options brief() { return {.timeout = std::chrono::seconds(2)}; }

auto says_not_stopped() { return ContainsSubstring("kernels may still be running"); }

/// A window with an element for each of two ranks.
struct window {
  explicit window(const communicator& comm) : registered(spancl::register_window(comm, memory)) {
    memory.copy_from(ints{1, 2});
    gather(comm);  // makes the connections
    comm.synchronize();
  }

  void gather(const communicator& comm) {
    spancl::all_gather(comm, memory.subspan(static_cast<std::size_t>(comm.rank()), 1), memory);
  }

  spancl::device_buffer<int> memory{2, spancl::allocator::nccl};
  spancl::registration registered;
};

template <class Set>
void sum_on_all(const Set& set, std::vector<buffer>& data) {
  spancl::grouped(set, [&] {
    for (std::size_t i = 0; i < set.size(); ++i) spancl::all_reduce(set[i], data[i], spancl::sum);
  });
}

}  // namespace

TEST_CASE_METHOD(two_devices, "one thread makes, uses and closes several ranks in groups",
                 "[processes]") {
  const int ranks = 2 * processes;
  std::vector<buffer> data = each_holding({1});
  const spy::recording seen;
  auto set = spancl::connect_all(devices, patient(), spancl::owned_stream{});
  CHECK_THAT(seen.names("nccl"),
             Catch::Matchers::EndsWith(
                 "ncclGroupStart ncclCommInitRankConfig ncclCommInitRankConfig ncclGroupEnd"));
  REQUIRE(set.size() == 2);
  CHECK(ints{set[0].rank(), set[1].rank()} == ints{2 * process, (2 * process) + 1});
  CHECK(ints{set[0].device(), set[1].device()} == devices);
  CHECK(set[1].size() == ranks);
  CHECK_FAILS(set[2], argument_error, "no member 2");

  sum_on_all(set, data);
  spancl::barrier(set);
  CHECK(data[1].to_host() == ints{ranks});
  sum_on_all(set, data);
  set.close();
  CHECK(set.size() == 0);
  for (const buffer& each : data) CHECK(each.to_host() == ints{ranks * ranks});
  const std::string finalizing =
      loads_nccl(31) ? "" : "ncclGroupStart ncclCommFinalize ncclCommFinalize ncclGroupEnd ";
  CHECK_THAT(seen.names("nccl"),
             Catch::Matchers::EndsWith(finalizing + "ncclCommDestroy ncclCommDestroy"));
  CHECK(current_device() == 0);
}

TEST_CASE_METHOD(two_devices, "one thread dispatches more than fits one kernel", "[processes]") {
  constexpr int width = 20000;
  const int ranks = 2 * processes;
  const auto set = spancl::connect_all(devices, patient(), spancl::owned_stream{});
  ints tokens;
  for (int expert = 0; expert < 2 * ranks; ++expert) tokens.insert(tokens.end(), width, expert);
  const std::vector<buffer> in = each_holding(tokens);
  std::vector<buffer> out = each_holding(ints(tokens.size(), -1));
  const ints ones(static_cast<std::size_t>(2 * ranks * ranks), 1);
  spancl::grouped(set[0], [&] {
    for (const std::size_t member : {0U, 1U}) {
      const spancl::routing plan(ones, ranks, set[member].rank());
      spancl::dispatch(set[member], in[member], out[member], plan.scaled(width));
    }
  });
  for (const std::size_t member : {0U, 1U}) {
    ints expected(tokens.size() / 2, 2 * set[member].rank());
    expected.resize(tokens.size(), (2 * set[member].rank()) + 1);
    CHECK((out[member].to_host(set[member]) == expected));
  }
}

TEST_CASE("forty grouped exchanges of uneven blocks finish") {
  constexpr int ranks = 8;
  constexpr std::size_t columns = 40;
  constexpr int longest = 8192;  // what rank 0 sends to each; the others send one element
  need_devices(ranks);
  const auto set = spancl::connect_all({0, 1, 2, 3, 4, 5, 6, 7}, patient(), spancl::owned_stream{});
  ints arriving(ranks, 1);
  arriving[0] = longest;
  const spancl::layout received(arriving);
  std::vector<buffer> in;
  std::vector<buffer> out;
  for (int rank = 0; rank < ranks; ++rank) {
    ok(cudaSetDevice(rank));
    in.push_back(holding(ints(rank == 0 ? ranks * longest : ranks, rank)));
    out.emplace_back(columns * received.total());
  }
  spancl::grouped(set, [&] {
    for (std::size_t i = 0; i < set.size(); ++i) {
      const spancl::layout sent(ints(ranks, arriving[i]));
      for (std::size_t column = 0; column < columns; ++column) {
        spancl::all_to_all_v(set[i], in[i],
                             out[i].subspan(column * received.total(), received.total()), sent,
                             received);
      }
    }
  });
  set.synchronize();
  ints expected;
  for (std::size_t column = 0; column < columns; ++column) {
    expected.insert(expected.end(), longest, 0);
    for (int rank = 1; rank < ranks; ++rank) expected.push_back(rank);
  }
  for (const buffer& each : out) CHECK((each.to_host() == expected));
}

TEST_CASE_METHOD(two_devices, "one thread gathers uneven counts on default streams, checked",
                 "[processes]") {
  ints counts;
  ints expected;
  for (int rank = 0; rank < 2 * processes; ++rank) {
    counts.push_back(rank % 3);
    expected.insert(expected.end(), static_cast<std::size_t>(rank % 3), rank);
  }
  const spancl::layout blocks(counts);
  std::vector<buffer> all = each_holding(ints(blocks.total(), -1));
  const auto set = spancl::connect_all(devices, {.timeout = patient().timeout, .checked = true});
  for (std::size_t i = 0; i < set.size(); ++i) {
    ints own(blocks.total(), -1);
    const int rank = set[i].rank();
    std::fill_n(own.data() + blocks.offset(rank), blocks.count(rank), rank);
    all[i].copy_from(own);
  }
  spancl::grouped(set, [&] {
    for (std::size_t i = 0; i < set.size(); ++i) {
      const int rank = set[i].rank();
      const std::span mine = all[i].subspan(blocks.offset(rank), blocks.count(rank));
      spancl::all_gather_v(set[i], mine, all[i], blocks);
    }
  });
  spancl::barrier(set);
  for (const buffer& each : all) CHECK(each.to_host() == expected);
  CHECK(current_device() == 0);
}

TEST_CASE_METHOD(two_devices, "an exception aborts all of a set's ranks together if one is stuck") {
  std::vector<buffer> data = each_holding({1});
  const spy::recording seen;
  const auto strand_one_rank = [&] {
    const auto set =
        spancl::connect_all(devices, {.timeout = std::chrono::seconds(1)}, spancl::owned_stream{});
    sum_on_all(set, data);
    spancl::all_reduce(set[0], data[0], spancl::sum);
    throw std::runtime_error("the user's");
  };
  CHECK_THROWS_WITH(strand_one_rank(), "the user's");
  CHECK_THAT(seen.names("nccl"),
             Catch::Matchers::EndsWith("ncclGroupStart ncclCommAbort ncclCommAbort ncclGroupEnd"));
}

TEST_CASE_METHOD(two_devices, "ranks of a set that outlive it are freed one by one") {
  std::vector<buffer> data = each_holding({1});
  auto set = spancl::connect_all(devices, patient(), spancl::owned_stream{});
  std::vector<spancl::registration> holders;
  holders.reserve(set.size());
  for (std::size_t i = 0; i < set.size(); ++i) {
    holders.push_back(spancl::register_buffer(set[i], data[i]));
  }
  sum_on_all(set, data);
  set.synchronize();
  const spy::recording seen;
  set.close();
  holders.clear();
  CHECK(seen.calls("ncclCommDestroy").size() == 2);
}

TEST_CASE_METHOD(two_devices, "one thread can stop all ranks of a set") {
  if (!is_simulated()) SKIP("strands a kernel");
  std::vector<buffer> data = each_holding({1});
  auto set = spancl::connect_all(devices, brief(), spancl::owned_stream{});
  sum_on_all(set, data);
  spancl::all_reduce(set[0], data[0], spancl::sum);
  const spy::recording seen;
  SECTION("at the deadline") {
    CHECK_THROWS_WITH(set.synchronize(), ContainsSubstring("timed out") && !says_not_stopped());
  }
  SECTION("one by one") {
    for (const communicator& member : set) member.abort();
  }
  SECTION("through one of them") { set[0].abort(); }
  set.close();
  CHECK(seen.calls("ncclCommAbort").size() == 2);
}

TEST_CASE("errors say so when kernels could not be stopped") {
  if (!is_simulated() || !has_nccl(28, 7) || loads_nccl(29, 7)) {
    SKIP("needs a simulated NCCL whose kernels on windows cannot be stopped");
  }
  const auto store = std::make_shared<spancl::memory_store>();
  std::barrier both(2);
  const auto messages = on_threads(2, [&](int rank) {
    auto comm =
        spancl::connect(spancl::placement{rank, 2, rank}, store, brief(), spancl::owned_stream{});
    window shared(comm);
    std::vector<std::string> thrown;
    const auto attempt = [&](const auto& action) {
      try {
        action();
      } catch (const spancl::timeout_error& failure) {
        thrown.emplace_back(failure.what());
      }
    };
    if (rank == 0) {
      shared.gather(comm);
      attempt([&] { comm.synchronize(); });
      shared.registered = {};
      attempt([&] { comm.close(); });
    }
    both.arrive_and_wait();
    if (rank == 1) shared.gather(comm);  // lets the kernel end
    return thrown;
  });
  REQUIRE(messages[0].size() == 2);
  for (const std::string& message : messages[0]) CHECK_THAT(message, says_not_stopped());
}

TEST_CASE("a window stays mapped until the calls on it have finished") {
  need_devices(2);
  if (!has_nccl(27)) SKIP("windows need NCCL 2.27");
  const auto store = std::make_shared<spancl::memory_store>();
  const auto results = on_threads(2, [&](int rank) {
    const auto comm =
        spancl::connect(spancl::placement{rank, 2, rank}, store, patient(), spancl::owned_stream{});
    window shared(comm);
    shared.memory.copy_from(ints(2, rank));
    if (rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    shared.gather(comm);
    shared.registered = {};
    return shared.memory.to_host();
  });
  CHECK(results == std::vector<ints>{{0, 1}, {0, 1}});
}

TEST_CASE("a thread for each GPU can close a group and go on with the world") {
  need_devices(2);
  const auto store = std::make_shared<spancl::memory_store>();
  const auto results = on_threads(2, [&](int rank) {
    const auto world =
        spancl::connect(spancl::placement{rank, 2, rank}, store, patient(), spancl::owned_stream{});
    int total = spancl::all_reduce_value(world, 1, spancl::sum);
    for (int round = 0; round < 10; ++round) {
      auto group =
          round % 2 == 0 ? spancl::split(world, 0, rank).value() : spancl::new_group(world, {0, 1});
      spancl::barrier(group);
      // The rank that comes last frees for both.
      if (rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(5));
      group.close();
      total += spancl::all_reduce_value(world, 1, spancl::sum);
    }
    return total;
  });
  CHECK(results == ints{22, 22});
}

TEST_CASE("more than 128 ranks start from an id for each run of them", "[.scalable]") {
  constexpr int local = 43;
  const int process = std::stoi(variable("RANK"));
  ints devices(local);
  std::iota(devices.begin(), devices.end(), process * local);
  const spy::recording seen;
  const auto set = spancl::connect_all(devices, patient(), spancl::owned_stream{});
  REQUIRE(set[0].size() == 129);
  spancl::barrier(set);
  if (!variable("NCCL_COMM_ID").empty()) {
    CHECK(seen.calls("ncclGetUniqueId").size() == (process == 0 ? 1 : 0));
    return;
  }
  // The runs start at ranks 0 and 65.
  CHECK(seen.calls("ncclGetUniqueId").size() == (process < 2 ? 1 : 0));
  CHECK(seen.calls("ncclCommInitRankConfig").empty());
}

TEST_CASE_METHOD(two_devices, "one thread suspends and resumes a set", "[processes]") {
  if (!loads_nccl(29, 7)) SKIP("suspending needs NCCL 2.29.7");
  std::vector<buffer> data = each_holding({1});
  const auto set = spancl::connect_all(devices, {.timeout = patient().timeout, .checked = true});
  sum_on_all(set, data);
  spancl::suspend(set);
  for (const auto& member : set) CHECK(spancl::memory_stats(member).is_suspended);
  spancl::resume(set);
  sum_on_all(set, data);
  set.synchronize();
  CHECK(data[1].to_host() == ints{4 * processes * processes});
}

TEST_CASE("a suspend that a rank misses ends at the deadline, and names that rank") {
  if (!is_simulated() || !loads_nccl(29, 7)) SKIP("needs a simulated NCCL that can suspend");
  const auto store = std::make_shared<spancl::memory_store>();
  std::barrier both(2);
  const auto messages = on_threads(2, [&](int rank) {
    const auto comm = spancl::connect(spancl::placement{rank, 2, rank}, store, brief());
    std::string message;
    try {
      if (rank == 0) spancl::suspend(comm);
    } catch (const spancl::timeout_error& failure) {
      message = failure.what();
    }
    both.arrive_and_wait();
    comm.abort();
    return message;
  });
  CHECK_THAT(messages[0], ContainsSubstring("rank 1") && ContainsSubstring("did not reach call 1"));
}

TEST_CASE_METHOD(two_devices, "a pool has streams for each device") {
  const spancl::stream_pool pool(1);
  std::vector<buffer> data = each_holding({1});
  const auto first = spancl::connect_all(devices, patient(), spancl::pooled_stream(pool));
  const auto second = spancl::connect_all(devices, patient(), spancl::pooled_stream(pool));
  CHECK(first[0].stream() != first[1].stream());
  CHECK(first[1].stream() == second[1].stream());
  sum_on_all(first, data);
  sum_on_all(second, data);
  second.synchronize();
  CHECK(data[0].to_host() == ints{4});
}

TEST_CASE_METHOD(two_devices, "connect_all refuses wrong devices, and one stream for several") {
  const stream one;
  CHECK_FAILS(spancl::connect_all({}), argument_error, "no device is listed");
  CHECK_FAILS(spancl::connect_all({1, 1}), argument_error, "device 1 is listed twice");
  CHECK_FAILS(spancl::connect_all({0, 999}), argument_error, "there is no device 999");
  CHECK_FAILS(spancl::connect_all(devices, {}, spancl::fixed_stream(one)), argument_error,
              "one stream cannot serve several devices");
}

TEST_CASE("a thread for each GPU connects, splits, captures and closes") {
  need_devices(4);
  const auto store = std::make_shared<spancl::memory_store>();
  const spancl::stream_pool pool;
  const spancl::config_table table{{"tp", {.max_ctas = 2}}};
  const auto results = on_threads(4, [&](int rank) {
    const auto world = spancl::connect(spancl::placement{rank, 4, rank}, store, patient(),
                                       spancl::pooled_stream(pool), table);
    const auto tp = spancl::split(world, spancl::mesh({{"tp", 2}, {"dp", 2}}), "tp");
    buffer data = holding({rank});
    spancl::warm_up(tp, {sizeof(int)});
    const auto graph = spancl::capture(tp, [&] { spancl::all_reduce(tp, data, spancl::sum); });
    graph.launch();
    graph.launch();
    tp.synchronize();
    return ints{data.to_host().front(), spancl::all_reduce_value(world, rank, spancl::sum)};
  });
  CHECK(results == std::vector<ints>{{2, 6}, {2, 6}, {10, 6}, {10, 6}});
}

TEST_CASE("the members of a set can each be handed to a thread") {
  need_devices(3);
  const auto set = spancl::connect_all({0, 1, 2}, patient(), spancl::owned_stream{});
  const auto results = on_threads(3, [&](int index) {
    const communicator& member = set[static_cast<std::size_t>(index)];
    const auto half = spancl::split(member, index % 2, 0).value();
    return spancl::all_reduce_value(half, index + 1, spancl::sum);
  });
  CHECK(results == ints{4, 2, 4});
}

TEST_CASE("a sub-group runs on its ranks' own devices while another is current") {
  need_devices(4);
  const auto store = std::make_shared<spancl::memory_store>();
  struct outcome {
    ints facts;
    std::vector<std::string> refusals;
  };
  const auto results = on_threads(4, [&](int rank) {
    const auto world = spancl::connect(spancl::placement{rank, 4, rank}, store,
                                       {.timeout = patient().timeout, .checked = true});
    outcome found;
    if (rank >= 2) {
      buffer own = holding({1});
      cudaSetDevice(0);
      buffer foreign = holding({1});
      ints host{1};
      const auto pair = spancl::new_group(world, {2, 3});
      const auto alone = spancl::new_group(world, {rank});
      spancl::barrier(pair);
      for (int* wrong : {foreign.data(), host.data()}) {
        try {
          spancl::all_reduce(pair, std::span(wrong, 1), spancl::sum);
        } catch (const spancl::argument_error& refusal) {
          found.refusals.emplace_back(refusal.what());
        }
      }
      spancl::all_reduce(pair, own, spancl::sum);
      spancl::all_reduce(alone, own, spancl::premul_sum(5));
      const auto [all, blocks] = spancl::all_gather_v(pair, own);
      found.facts = {pair.device(), current_device(), all.to_host().at(0), all.to_host().at(1)};
    }
    spancl::barrier(world);
    return found;
  });
  for (const int rank : {2, 3}) {
    using Catch::Matchers::EndsWith;
    const outcome& found = results[static_cast<std::size_t>(rank)];
    const std::string own = ", but the communicator is on device " + std::to_string(rank);
    CHECK(found.facts == ints{rank, 0, 10, 10});
    CHECK_THAT(found.refusals.at(0), EndsWith("input is on device 0" + own));
    CHECK_THAT(found.refusals.at(1), EndsWith("input is in host memory" + own));
  }
}

TEST_CASE_METHOD(job, "threads that miss at once make each group once, in any order",
                 "[processes]") {
  if (!is_simulated()) SKIP("NCCL does not promise that threads can share a device");
  const ints all = everyone();
  const std::array names{"a", "b", "c"};
  spancl::communicator_cache cache(comm);
  const spy::recording seen;
  std::barrier start(6);
  const auto found = on_threads(6, [&](int index) {
    start.arrive_and_wait();
    // Two threads start with each name, and not the same two on every rank.
    std::array<const communicator*, 3> groups{};
    for (int step = 0; step < 3; ++step) {
      const auto next = static_cast<std::size_t>((index + rank + step) % 3);
      groups[next] = &cache.get(names[next], all);
    }
    return groups;
  });
  CHECK(seen.calls("ncclCommInitRankConfig").size() == 3);
  for (const auto& groups : found) CHECK(groups == found.front());
  for (const communicator* group : found.front()) CHECK(head_count(*group) == size);
}
