// What the enqueueing forms ask of NCCL and CUDA, and so that they can be captured.

#include "forms.hpp"
#include "rig.hpp"

#include <catch2/generators/catch_generators.hpp>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <optional>
#include <stdexcept>

using namespace rig;
using Catch::Matchers::ContainsSubstring;

namespace {

/// What `body` writes to standard error.
template <class Body>
std::string error_output_of(const Body& body) {
  std::FILE* const file = std::tmpfile();
  REQUIRE(file != nullptr);
  const int saved = ::dup(STDERR_FILENO);
  ::dup2(::fileno(file), STDERR_FILENO);
  body();
  ::dup2(saved, STDERR_FILENO);
  ::close(saved);
  REQUIRE(std::fseek(file, 0, SEEK_SET) == 0);
  std::string text(4096, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), file));
  static_cast<void>(std::fclose(file));
  return text;
}

}  // namespace

TEST_CASE_METHOD(job, "no enqueueing form allocates or calls the CUDA runtime") {
  for (const form& each : every_form(comm)) {
    INFO(each.name);
    operands data = each.allocate();
    form::fill(data, rank, 0);
    const spy::recording seen;
    const std::size_t allocations = spy::allocations_of([&] { each.enqueue(data); });
    CHECK(allocations == 0);
    const bool copies = each.name.ends_with("_along");
    for (const spy::call& call : seen.calls("cuda")) {
      INFO(call.function);
      // Copies, and NCCL's shortcut for one rank, need the right device to be current.
      CHECK((call.function == "cudaGetDevice" ? copies || size == 1
                                              : copies && call.function == "cudaMemcpy2DAsync"));
    }
    comm.synchronize();
    CHECK(data.out.to_host() == form::values(each.result, size, 0));
  }
  CHECK(spy::allocations_of([&] { static_cast<void>(everyone()); }) > 0);  // the spy does count
}

TEST_CASE_METHOD(job, "counts on the device are copied and exchanged before the one wait") {
  const buffer counts(ints(static_cast<std::size_t>(size), 3));
  static_cast<void>(spancl::exchange_counts(comm, counts));  // which connects
  const spy::recording seen;
  CHECK(spancl::exchange_counts(comm, counts).received.total() == 3 * counts.size());
  const std::string calls = seen.names("");
  const std::size_t wait = calls.find("cudaStreamQuery");
  CHECK(calls.find("cudaMemcpy") < wait);
  CHECK(std::min(calls.find("ncclAlltoAll"), calls.find("ncclGroupEnd")) < wait);
  CHECK_THAT(calls, !ContainsSubstring("Synchronize"));
}

TEST_CASE_METHOD(job, "equal counts make exactly one NCCL call, and no elements make none") {
  const spancl::layout rows(ints(static_cast<std::size_t>(size), 3));
  buffer part(6);
  buffer whole(6 * size);
  const spy::recording seen;
  spancl::all_gather_v(comm, part, whole, rows.scaled(2));
  spancl::reduce_scatter_v(comm, whole, part, rows.scaled(2), spancl::sum);
  spancl::all_reduce(comm, part, spancl::sum);
  buffer nothing;
  spancl::all_gather_v(comm, nothing, nothing, rows.scaled(0));
  spancl::reduce_scatter_v(comm, nothing, nothing, rows.scaled(0), spancl::sum);
  spancl::all_reduce(comm, nothing, spancl::sum);
  CHECK(seen.names("nccl") == "ncclAllGather ncclReduceScatter ncclAllReduce");
  for (const spy::call& call : seen.calls("nccl")) {
    CHECK(call.count == 6);
    CHECK(call.comm == comm.native_handle());
    CHECK(call.stream == comm.stream());
  }
  comm.synchronize();
}

TEST_CASE_METHOD(job, "uneven counts make one group, with one call for each rank that holds some") {
  if (size == 1) SKIP("one rank's counts are always equal");
  ints counts;
  ints holders;
  for (const int r : everyone()) {
    counts.push_back(r == 1 ? 0 : r + 2);
    if (r != 1) holders.push_back(r);
  }
  const spancl::layout blocks(counts);
  buffer part(blocks.count(rank));
  buffer whole(blocks.total());
  const bool gathers = GENERATE(true, false);
  const spy::recording seen;
  if (gathers) {
    spancl::all_gather_v(comm, part, whole, blocks);
  } else {
    spancl::reduce_scatter_v(comm, whole, part, blocks, spancl::sum);
  }
  const std::vector<spy::call> calls = seen.calls();
  comm.synchronize();

  REQUIRE(calls.size() == holders.size() + 2);
  CHECK(calls.front().function == "ncclGroupStart");
  CHECK(calls.back().function == "ncclGroupEnd");
  auto call = calls.begin();
  for (const int root : holders) {
    ++call;
    CHECK(call->function == (gathers ? "ncclBroadcast" : "ncclReduce"));
    CHECK(call->peer == root);
    CHECK(call->count == blocks.count(root));
    if (gathers) CHECK(call->address == whole.data() + blocks.offset(root));
  }
}

TEST_CASE_METHOD(job,
                 "dispatch is one group where that is safe, with no transfer for an empty block") {
  // Only each rank's second expert gets rows, and only from even ranks.
  ints counts;
  for (int expert = 0; expert < 3 * size; ++expert) {
    counts.push_back(expert % 3 == 1 && rank % 2 == 0 ? 5 : 0);
  }
  const spancl::routing plan = spancl::exchange_routing(comm, counts);
  const buffer tokens(plan.sent().total());
  buffer arrived(plan.received().total());
  const spy::recording seen;
  spancl::dispatch(comm, tokens, arrived, plan);
  CHECK(seen.calls("ncclGroupEnd").size() == (size > 2 && !loads_nccl(29, 7) ? 3 : 1));
  CHECK(std::ssize(seen.calls("ncclSend")) == (rank % 2 == 0 ? size : 0));
  CHECK(std::ssize(seen.calls("ncclRecv")) == (size + 1) / 2);
  comm.synchronize();
}

TEST_CASE_METHOD(job, "before NCCL 2.29.7 a dispatch has one transfer a peer in a group") {
  constexpr int each = 3;
  constexpr int width = 10;
  const spancl::routing plan =
      spancl::routing(ints(static_cast<std::size_t>(each * size * size), 1), size, rank)
          .scaled(width);
  ints mine;
  ints expected;
  for (int block = 0; block < each * size; ++block) {
    mine.insert(mine.end(), width, (100 * rank) + block);
    expected.insert(expected.end(), width, (100 * (block % size)) + (rank * each) + (block / size));
  }
  const buffer tokens = holding(mine);
  std::array arrived{buffer(mine.size()), buffer(mine.size())};
  const auto twice = [&] {
    for (buffer& out : arrived) spancl::dispatch(comm, tokens, out, plan.scaled(1));
  };
  const bool is_grouped = GENERATE(false, true);
  const spy::recording seen;
  is_grouped ? spancl::grouped(comm, twice) : twice();

  ints sends_by_group;
  int depth = 0;
  for (const spy::call& call : seen.calls("nccl")) {
    if (call.function == "ncclGroupStart" && depth++ == 0) sends_by_group.push_back(0);
    if (call.function == "ncclGroupEnd") --depth;
    if (call.function == "ncclSend") ++sends_by_group.back();
  }
  const bool is_cut = size > 2 && !loads_nccl(29, 7);
  const int groups = is_cut ? 2 * each : is_grouped ? 1 : 2;
  CHECK(sends_by_group == ints(static_cast<std::size_t>(groups), 2 * each * size / groups));
  for (const buffer& out : arrived) CHECK((out.to_host(comm) == expected));
  if (!is_grouped) return;

  // The body's own transfers go first, wherever they stand in it.
  const buffer own = holding({rank});
  buffer from_previous(1);
  spancl::grouped(comm, [&] {
    spancl::recv(comm, from_previous, (rank + size - 1) % size);
    twice();
    spancl::send(comm, own, (rank + 1) % size);
  });
  CHECK(from_previous.to_host(comm) == ints{(rank + size - 1) % size});
  for (const buffer& out : arrived) CHECK((out.to_host(comm) == expected));
}

TEST_CASE_METHOD(job, "with one expert a rank, dispatch sends what all_to_all_v sends") {
  ints counts;
  for (const int r : everyone()) counts.push_back((rank + (2 * r)) % 3);
  const spancl::routing plan = spancl::exchange_routing(comm, counts);
  const buffer tokens(plan.sent().total());
  buffer arrived(plan.received().total());
  const auto transfers_of = [&](const auto& enqueue) {
    const spy::recording seen;
    enqueue();
    std::vector<std::tuple<std::string_view, const void*, std::size_t, int>> all;
    for (const std::string_view prefix : {"ncclGroup", "ncclSend", "ncclRecv"}) {
      for (const spy::call& call : seen.calls(prefix)) {
        all.emplace_back(call.function, call.address, call.count, call.peer);
      }
    }
    return all;
  };
  const auto dispatched = transfers_of([&] { spancl::dispatch(comm, tokens, arrived, plan); });
  CHECK(dispatched == transfers_of([&] {
          spancl::all_to_all_v(comm, tokens, arrived, plan.sent(), plan.received_by_sender());
        }));
  comm.synchronize();
}

TEST_CASE_METHOD(job, "every enqueueing form is captured, and replays with new values") {
  spancl::warm_up(comm, {64}, everyone());
  for (const form& each : every_form(comm)) {
    INFO(each.name);
    operands data = each.allocate();
    form::fill(data, rank, 0);
    const ints before = data.out.to_host();
    const spancl::graph graph = spancl::capture(comm, [&] { each.enqueue(data); });
    comm.synchronize();
    CHECK(data.out.to_host() == before);
    for (int step = 1; step <= 2; ++step) {
      form::fill(data, rank, step);
      graph.launch();
      comm.synchronize();
      CHECK(data.out.to_host() == form::values(each.result, size, step));
    }
  }
}

TEST_CASE_METHOD(job, "a replay reads a device scalar anew, and may go on another stream") {
  const buffer ones = holding({1, 1});
  buffer factor = holding({0});
  buffer out(2);
  const spancl::premul_sum scaled(spancl::device_scalar(factor.data()));
  const auto graph = spancl::capture(comm, [&] { spancl::all_reduce(comm, ones, out, scaled); });
  const stream other;
  for (const int value : {3, 5}) {
    factor.copy_from(ints{value});
    graph.launch(other);
    comm.on(other).synchronize();
    CHECK(out.to_host() == ints(2, value * size));
  }
}

TEST_CASE_METHOD(job, "what blocks is refused in a capture or a group, which goes on unharmed") {
  const buffer one = holding({1});
  buffer out = holding({0});
  const ints all = everyone();
  const spancl::layout ones(ints(all.size(), 1));
  spancl::communicator_cache cache(comm);
  const communicator& known = cache.get("known", all);
  const auto body = [&](const std::string& why) {
    const spy::recording seen;
    CHECK_FAILS(comm.synchronize(), argument_error, why);
    CHECK_FAILS(spancl::barrier(comm), argument_error, why);
    CHECK_FAILS(spancl::all_reduce_value(comm, 1, spancl::sum), argument_error, why);
    CHECK_FAILS(spancl::exchange_layout(comm, 1), argument_error, why);
    CHECK_FAILS(spancl::exchange_layout(comm, ones), argument_error, why);
    CHECK_FAILS(spancl::all_gather_v(comm, one), argument_error, why);
    CHECK_FAILS(spancl::split(comm, 0, 0), argument_error, why);
    CHECK_FAILS(spancl::new_group(comm, all), argument_error, why);
    CHECK_FAILS(spancl::warm_up(comm, {4}), argument_error, why);
    CHECK_FAILS(spancl::register_buffer(comm, out), argument_error, why);
    CHECK_FAILS(spancl::register_window(comm, out), argument_error, why);
    CHECK_FAILS(cache.get("unknown", all), argument_error, why);
    CHECK(&cache.get("known", all) == &known);
    CHECK(seen.names("nccl").empty());
    spancl::all_reduce(comm, one, out, spancl::sum);
  };

  SECTION("the library's capture") {
    spancl::capture(comm, [&] { body("during stream capture"); }).launch();
    comm.synchronize();
  }
  SECTION("the user's capture") {
    const users_graph graph(comm.stream(), [&] { body("during stream capture"); });
    graph.launch(comm.stream());
    comm.synchronize();
  }
  SECTION("a group") {
    spancl::grouped(comm, [&] { body("inside grouped()"); });
    comm.synchronize();
  }
  CHECK(out.to_host() == ints{size});
  CHECK(cache.size() == 1);
  CHECK(head_count(cache.get("unknown", all)) == size);
}

TEST_CASE_METHOD(job, "what blocks does not break the user's capture of another stream") {
  const buffer one = holding({1});
  buffer out = holding({0});
  const stream other;
  std::optional<spancl::gathered<buffer>> all;
  const users_graph graph(other, [&] {
    copy(one, out, other);
    CHECK(spancl::all_reduce_value(comm, 1, spancl::sum) == size);
    all = spancl::all_gather_v(comm, one);
    spancl::warm_up(comm, {4});
  });
  graph.launch(other);
  ok(cudaStreamSynchronize(other));
  CHECK(out.to_host() == ints{1});
  CHECK(all->data.to_host() == ints(static_cast<std::size_t>(size), 1));
}

TEST_CASE_METHOD(job, "making a group breaks a capture only in global mode, on NCCL's own thread") {
  const cudaStreamCaptureMode mode =
      GENERATE(cudaStreamCaptureModeThreadLocal, cudaStreamCaptureModeGlobal);
  const bool is_on_nccls_thread = is_forced_non_blocking() || !has_nccl(28);
  const bool breaks = mode == cudaStreamCaptureModeGlobal && is_on_nccls_thread;
  const stream other;
  std::optional<communicator> group;
  ok(cudaStreamBeginCapture(other, mode));
  if (breaks) {
    CHECK_FAILS(spancl::new_group(comm, {rank}), backend_error, "unhandled cuda error");
  } else {
    group = spancl::new_group(comm, {rank});
  }
  cudaGraph_t captured = nullptr;
  CHECK((cudaStreamEndCapture(other, &captured) != cudaSuccess) == breaks);
  if (captured != nullptr) ok(cudaGraphDestroy(captured));
  static_cast<void>(cudaGetLastError());
  CHECK(head_count(comm) == size);
}

TEST_CASE_METHOD(job, "capture and launch refuse what CUDA would fail on") {
  const auto nothing = [] {};
  CHECK_FAILS(spancl::capture(comm.on(nullptr), nothing), argument_error, "the default stream");
  spancl::graph graph = spancl::capture(comm, [&] {
    CHECK_FAILS(spancl::capture(comm, nothing), argument_error, "already being captured");
  });
  spancl::grouped(comm, [&] {
    CHECK_FAILS(spancl::capture(comm, nothing), argument_error, "inside grouped()");
    CHECK_FAILS(graph.launch(), argument_error, "inside grouped()");
  });
  CHECK(graph.native_handle() != nullptr);
  graph = {};
  CHECK_FALSE(graph);
  CHECK_FAILS(graph.launch(), argument_error, "the graph is empty");
  CHECK(head_count(comm) == size);
}

TEST_CASE_METHOD(job, "an exception ends the capture, runs nothing and leaves no graph behind") {
  const buffer one = holding({1});
  buffer out = holding({0});
  const auto body = [&] {
    spancl::all_reduce(comm, one, out, spancl::sum);
    throw std::runtime_error("the user's");
  };
  CHECK_THROWS_WITH(spancl::capture(comm, body), "the user's");
  CHECK(head_count(comm) == size);
  CHECK(out.to_host() == ints{0});
  comm.close();  // it would wait for a graph
}

TEST_CASE_METHOD(job, "a group that is opened in a capture must be launched there") {
  const buffer one = holding({1});
  buffer out = holding({0});
  const auto graph = spancl::capture(comm, [&] {
    auto batch = spancl::grouped(comm);
    spancl::all_reduce(comm.labelled("captured"), one, out, spancl::sum);
    batch.launch();
  });
  spancl::call_batch left_open;
  const auto other = spancl::capture(comm, [&] { left_open = spancl::grouped(comm); });
  CHECK_THROWS_WITH(left_open.launch(),
                    ContainsSubstring("in which the group was opened has ended"));
  graph.launch();
  CHECK(out.to_host(comm) == ints{size});
}

TEST_CASE_METHOD(job, "a graph keeps every communicator that it captured alive") {
  buffer data = holding({1});
  const spy::recording seen;
  spancl::graph graph;
  {
    const auto first = spancl::split(comm, 0, 0, "first").value();
    auto second = spancl::split(comm, 0, 0, "second").value();
    graph = spancl::capture(first, [&] {
      spancl::all_reduce(first, data, spancl::sum);
      spancl::all_reduce(second.on(first.stream()), data, spancl::sum);
    });
    second.close();
  }
  graph.launch();
  CHECK((seen.names("ncclCommFinalize") + seen.names("ncclCommDestroy")).empty());
  graph = {};
  CHECK(data.to_host() == ints{size * size});
  CHECK(seen.calls("ncclCommDestroy").size() == 2);
}

TEST_CASE_METHOD(job, "a graph of an aborted communicator is refused, and both can go") {
  if (!has_nccl(28, 7)) SKIP("before NCCL could revoke, abort waited for graphs");
  buffer data = holding({1});
  const auto graph = spancl::capture(comm, [&] { spancl::all_reduce(comm, data, spancl::sum); });
  comm.abort();
  CHECK_FAILS(graph.launch(), backend_error, "it was aborted");
}

TEST_CASE_METHOD(job, "a teardown that the user's graph blocks reports and leaks at the deadline") {
  if (size == 1) SKIP("with one rank a collective is a plain copy, which holds nothing of NCCL's");
  const bool is_explicit = GENERATE(true, false);
  buffer data = holding({1});
  ncclComm_t handle = raw_handle();
  const stream on;
  auto owner = spancl::adopt(handle, {.timeout = std::chrono::seconds(1)}, cudaStream_t{on});
  const spy::recording seen;
  {
    const users_graph graph(on, [&] {
      ok(ncclAllReduce(data.data(), data.data(), 1, ncclInt, ncclSum, handle, on));
      settle(handle);
    });
    const std::string report = "the handle is leaked; NCCL waits for every CUDA graph";
    if (loads_nccl(31)) {
      owner.close();  // this NCCL might as well be waiting for another rank
    } else if (is_explicit) {
      CHECK_FAILS(owner.close(), timeout_error, report);
    } else {
      CHECK_THAT(error_output_of([&] { owner = {}; }), ContainsSubstring(report));
    }
    CHECK_FALSE(owner);
    CHECK(seen.names("ncclCommDestroy").empty());
  }
  // The teardown that was left behind ends once the graph has gone.
  while (seen.calls("ncclCommDestroy").empty()) std::this_thread::yield();
}
