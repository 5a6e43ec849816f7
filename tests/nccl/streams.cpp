// Stream policies, overlap, warm-up and non-blocking mode.

#include "rig.hpp"

#include <catch2/generators/catch_generators.hpp>

#include <stdexcept>
#include <utility>

using namespace rig;

namespace {

int priority_of(cudaStream_t on) {
  int priority = 1;
  ok(cudaStreamGetPriority(on, &priority));
  return priority;
}

int highest_priority() {
  int lowest = 0;
  int highest = 0;
  ok(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
  return highest;
}

spancl::config_table groups() {
  return {{"urgent", {.is_high_priority_stream = true}}, {"eager", {.blocking = false}}};
}

/// A caller's stream beside the communicator's. First use would block the host, so it is over.
struct two_streams : job {
  two_streams() { spancl::warm_up(comm, {sizeof(int)}); }

  stream compute;
  const buffer one = holding({1});
  const buffer hundred = holding({100});
  buffer in = holding({0});
  buffer out = holding({0});
  buffer later = holding({0});

  void sum() { spancl::all_reduce(comm, in, out, spancl::sum); }
};

}  // namespace

TEST_CASE("fixed_stream is the default stream, or the caller's, which children share") {
  const auto by_default = spancl::connect(patient());
  CHECK(by_default.stream() == nullptr);
  CHECK(head_count(by_default) == by_default.size());

  const stream mine;
  const spy::recording seen;
  {
    const auto comm = spancl::connect(patient(), spancl::fixed_stream(mine));
    const auto child = spancl::split(comm, 0, 0).value();
    CHECK(head_count(child) == comm.size());
  }
  CHECK(seen.calls("ncclAllReduce").back().stream == mine);
  for (const spy::call& call : seen.calls("cudaStreamDestroy")) CHECK(call.stream != mine);
}

TEST_CASE("owned_stream gives each communicator a non-blocking stream of its group's priority") {
  const auto comm = spancl::connect(patient(), spancl::owned_stream{}, groups());
  auto urgent = spancl::split(comm, 0, 0, "urgent").value();
  const auto plain = spancl::split(urgent, 0, 0, "plain").value();
  CHECK(priority_of(comm.stream()) == 0);
  CHECK(priority_of(urgent.stream()) == highest_priority());
  CHECK(priority_of(plain.stream()) == 0);
  CHECK(plain.stream() != comm.stream());
  unsigned flags = 0;
  ok(cudaStreamGetFlags(comm.stream(), &flags));
  CHECK(flags == cudaStreamNonBlocking);

  cudaStream_t owned = urgent.stream();
  const spy::recording seen;
  urgent.close();
  const auto is_owned = [&](const spy::call& call) { return call.stream == owned; };
  CHECK(std::ranges::count_if(seen.calls("cudaStreamDestroy"), is_owned) == 1);
}

TEST_CASE_METHOD(job, "an owned stream outlives its communicator's failure") {
  const spy::recording seen;
  comm.abort();
  REQUIRE(seen.names("cudaStreamDestroy").empty());
  ok(cudaStreamSynchronize(comm.stream()));
}

TEST_CASE("a pool deals a stream to each communicator in turn, by priority, and may go first") {
  CHECK_FAILS(spancl::stream_pool(0), argument_error, "at least 1 stream per device, not 0");
  const auto first =
      spancl::connect(patient(), spancl::pooled_stream(spancl::stream_pool(2)), groups());
  const auto second = spancl::split(first, 0, 0).value();
  const auto urgent = spancl::split(first, 0, 0, "urgent").value();
  auto third = spancl::split(first, 0, 0).value();
  CHECK(second.stream() != first.stream());
  CHECK(third.stream() == first.stream());
  CHECK(priority_of(second.stream()) == 0);
  CHECK(priority_of(urgent.stream()) == highest_priority());
  third.close();
  CHECK(head_count(first) == first.size());
}

TEST_CASE("a callable policy is asked at every call, by children too") {
  const stream first;
  const stream second;
  cudaStream_t current = first;
  int asked_about = -1;
  const auto comm = spancl::connect(patient(), [&](int device) {
    asked_about = device;
    return current;
  });
  const auto child = spancl::split(comm, 0, 0).value();
  const spancl::communicator_ref pinned = child;
  buffer data = holding({1});
  for (cudaStream_t on : {cudaStream_t{first}, cudaStream_t{second}}) {
    current = on;
    const spy::recording seen;
    spancl::all_reduce(child, data, spancl::sum);
    child.synchronize();
    CHECK(seen.calls("ncclAllReduce").at(0).stream == on);
    CHECK(seen.calls("cudaStreamQuery").at(0).stream == on);
  }
  CHECK(data.to_host() == ints{comm.size() * comm.size()});
  CHECK(asked_about == comm.device());
  CHECK(pinned.stream() == first);
  CHECK(spancl::connect(patient(), [&] { return current; }).stream() == second);
}

TEST_CASE_METHOD(two_streams, "overlapped calls wait for what the caller's stream holds") {
  const gate slow_kernel;
  slow_kernel.hold(compute);
  copy(one, in, compute);
  spancl::overlap(comm, compute, [&] {
    CHECK(is_held(comm.stream()));
    sum();
  }).join();
  slow_kernel.open();
  comm.synchronize();
  CHECK(out.to_host() == ints{size});
}

TEST_CASE_METHOD(two_streams, "the caller's stream runs beside overlapped calls until the join") {
  const bool joins_by_hand = GENERATE(true, false);
  in.copy_from(ints{1});
  const gate slow_network;
  {
    spancl::overlapped pending = spancl::overlap(comm, compute, [&] {
      slow_network.hold(comm.stream());
      sum();
    });
    copy(hundred, later, compute);
    ok(cudaStreamSynchronize(compute));
    CHECK(later.to_host(comm.on(compute)) == ints{100});
    if (joins_by_hand) {
      pending.join();
      CHECK(is_held(compute));
    }
  }
  CHECK(is_held(compute));
  copy(hundred, in, compute);
  copy(out, later, compute);
  slow_network.open();  // the host has come this far, so it never blocked
  ok(cudaStreamSynchronize(compute));
  CHECK(later.to_host() == ints{size});
}

TEST_CASE_METHOD(two_streams, "each layer forks, and one join waits for them all") {
  const gate slow_kernel;
  spancl::overlapped pending = spancl::overlap(comm, compute);
  copy(hundred, later, compute);
  pending.fork([&] { spancl::all_reduce(comm, later, spancl::sum); });
  comm.synchronize();
  slow_kernel.hold(compute);
  copy(one, in, compute);
  pending.fork([&] {
    CHECK(is_held(comm.stream()));
    sum();
  });
  {
    const spy::recording seen;
    spancl::overlapped moved = std::move(pending);
    moved.join();
    moved.join();
    REQUIRE(seen.calls("cudaStreamWaitEvent").size() == 1);
    CHECK(seen.calls("cudaStreamWaitEvent").front().stream == compute);
  }
  // NOLINTNEXTLINE(bugprone-use-after-move)
  CHECK_FAILS(pending.fork([] {}), argument_error, "moved from");
  slow_kernel.open();
  ok(cudaStreamSynchronize(compute));
  CHECK(later.to_host() == ints{100 * size});
  CHECK(out.to_host() == ints{size});
}

TEST_CASE_METHOD(two_streams, "an overlap joins even if its body throws") {
  const gate slow_network;
  const auto body = [&] {
    slow_network.hold(comm.stream());
    throw std::runtime_error("the user's");
  };
  CHECK_THROWS_WITH(spancl::overlap(comm, compute, body), "the user's");
  CHECK(is_held(compute));
  slow_network.open();
  ok(cudaStreamSynchronize(compute));
}

TEST_CASE_METHOD(two_streams, "an overlap cannot be grouped, but its body may group") {
  in.copy_from(ints{1});
  spancl::overlapped pending = spancl::overlap(comm, compute);
  spancl::grouped(comm, [&] {
    CHECK_FAILS(spancl::overlap(comm, compute, [] {}), argument_error, "inside grouped()");
    CHECK_FAILS(pending.fork([] {}), argument_error, "inside grouped()");
  });
  pending.fork([&] { spancl::grouped(comm, [&] { sum(); }); });
  pending.join();
  ok(cudaStreamSynchronize(compute));
  CHECK(out.to_host() == ints{size});
}

TEST_CASE_METHOD(two_streams, "a graph keeps both of an overlap's waits") {
  const bool is_caller_slow = GENERATE(true, false);
  buffer source = holding({0});
  buffer first_layer = holding({0});
  const spancl::graph step = spancl::capture(comm.on(compute), [&] {
    const gate slow;
    spancl::overlapped pending = spancl::overlap(comm, compute);
    pending.fork([&] { spancl::all_reduce(comm, source, first_layer, spancl::sum); });
    if (is_caller_slow) slow.hold(compute);
    copy(source, in, compute);
    pending.fork([&] {
      if (!is_caller_slow) slow.hold(comm.stream());
      sum();
    });
    pending.join();
    copy(hundred, in, compute);
    copy(out, later, compute);
  });
  int last = 0;
  for (const int value : {1, 7}) {
    source.copy_from(ints{value});
    const gate slow;
    step.launch();
    CHECK(is_held(compute));
    const stream idle;
    CHECK(out.to_host(comm.on(idle)) == ints{last});
    slow.open();
    ok(cudaStreamSynchronize(compute));
    last = value * size;
    CHECK(first_layer.to_host() == ints{last});
    CHECK(later.to_host() == ints{last});
  }
}

TEST_CASE_METHOD(job, "after a warm-up, a first call does not wait for the other ranks") {
  constexpr std::size_t large = 1 << 15;
  const int next = (rank + 1) % size;
  const int previous = (rank + size - 1) % size;
  buffer small = holding({1});
  buffer big = holding(ints(large, 1));
  buffer all = holding(ints(static_cast<std::size_t>(size), 0));
  buffer received = holding({0});
  const buffer mine = holding({rank});
  spancl::warm_up(comm, {sizeof(int), large * sizeof(int)},
                  next == previous ? ints{next} : ints{next, previous});

  // The others start only when rank 0 has enqueued everything.
  if (rank != 0) REQUIRE(side_store()->get("enqueued", patient().timeout));
  spancl::all_reduce(comm, small, spancl::sum);
  spancl::all_reduce(comm, big, spancl::sum);
  spancl::all_gather(comm, mine, all);
  spancl::grouped(comm, [&] {
    spancl::send(comm, mine, next);
    spancl::recv(comm, received, previous);
  });
  if (rank == 0) side_store()->set("enqueued", "yes");
  comm.synchronize();
  CHECK(small.to_host() == ints{size});
  CHECK(big.to_host() == ints(large, size));
  CHECK(all.to_host() == everyone());
  CHECK(received.to_host() == ints{previous});
}

TEST_CASE_METHOD(job, "a warm-up refuses wrong sizes and peers") {
  CHECK_FAILS(spancl::warm_up(comm, {}), argument_error, "no size is given");
  CHECK_FAILS(spancl::warm_up(comm, {4}, {size}), argument_error, "is out of range");
  CHECK_FAILS(spancl::warm_up(comm, {4}, {0, 0}), argument_error, "rank 0 is listed twice");
  CHECK_FAILS(spancl::warm_up(comm, {static_cast<std::size_t>(-1)}), argument_error, "warm_up on");
  CHECK(head_count(comm) == size);
}

TEST_CASE("cudaStreamPerThread works in blocking mode, and is refused in the other") {
  const auto comm = spancl::connect(patient(), spancl::owned_stream{}, groups());
  const auto eager = spancl::split(comm, 0, 0, "eager").value();
  CHECK_FAILS(head_count(eager.on(cudaStreamPerThread)), argument_error, "from another thread");
  CHECK_FAILS(spancl::barrier(eager.on(cudaStreamPerThread)), argument_error, "another thread");
  CHECK(head_count(eager) == comm.size());
  if (!is_forced_non_blocking()) CHECK(head_count(comm.on(cudaStreamPerThread)) == comm.size());
}

TEST_CASE_METHOD(job, "cudaStreamPerThread on a borrowed non-blocking handle is right or refused") {
  const bool is_first_call = GENERATE(true, false);
  ncclComm_t handle = raw_handle(false);
  buffer data = holding({0});
  const buffer one = holding({1});
  {
    const auto borrowed = spancl::borrow(handle, comm.stream(), patient());
    if (!is_first_call) CHECK(head_count(borrowed) == size);
    const spancl::communicator_ref per_thread = borrowed.on(cudaStreamPerThread);
    try {
      copy(one, data, cudaStreamPerThread);
      // A first call is refused only once NCCL has launched it, on its own thread's stream.
      if (is_first_call && has_nccl(23)) ok(cudaStreamSynchronize(cudaStreamPerThread));
      spancl::all_reduce(per_thread, data, spancl::sum);
      per_thread.synchronize();
      // Only where NCCL launches on the calling thread.
      CHECK((size == 1 || !has_nccl(23)));
      CHECK(data.to_host() == ints{size});
    } catch (const spancl::error& refusal) {
      CHECK_THAT(refusal.what(), Catch::Matchers::ContainsSubstring("from another thread"));
    }
  }
  destroy(handle);
}

TEST_CASE("one group refuses to mix blocking and non-blocking communicators") {
  if (is_forced_non_blocking()) SKIP("NCCL_COMM_BLOCKING=0 leaves no blocking communicator");
  const auto comm = spancl::connect(patient(), spancl::owned_stream{}, groups());
  const auto eager = spancl::split(comm, 0, 0, "eager").value();
  buffer data = holding({1});
  buffer other = holding({1});
  // Only the first call from this file takes the slow path.
  for (int turn = 0; turn < 2; ++turn) {
    spancl::grouped(comm, [&] {
      spancl::all_reduce(comm, data, spancl::sum);
      CHECK_FAILS(spancl::all_reduce(eager, other, spancl::sum), argument_error, "non-blocking");
    });
  }
  spancl::grouped(comm, [&] {
    spancl::all_reduce(eager, other, spancl::sum);
    CHECK_FAILS(spancl::all_reduce(comm, data, spancl::sum), argument_error, "non-blocking");
  });
  comm.synchronize();
  CHECK(data.to_host() == ints{comm.size() * comm.size()});
  CHECK(head_count(eager) == comm.size());
}

TEST_CASE_METHOD(job, "borrow takes any stream policy") {
  const stream first;
  const stream second;
  cudaStream_t current = first;
  const auto following = spancl::borrow(comm.native_handle(), [&] { return current; });
  CHECK(following.stream() == first);
  current = second;
  CHECK(following.stream() == second);
  CHECK(head_count(following) == size);

  const auto owning =
      spancl::borrow(comm.native_handle(), spancl::owned_stream{}, side_store(), patient());
  CHECK(owning.stream() != nullptr);
  CHECK(owning.stream() != comm.stream());
  CHECK(head_count(owning) == size);
}

TEST_CASE_METHOD(two_streams,
                 "assigning to an overlap handle joins its work, and takes the other's") {
  const stream other;
  auto pending = spancl::overlap(comm, compute);
  const gate closed;
  closed.hold(comm.stream());
  pending.fork([&] { sum(); });
  CHECK_FALSE(is_held(compute));
  pending = spancl::overlap(comm, other, [&] { sum(); });
  CHECK(is_held(compute));
  CHECK_FALSE(is_held(other));
  pending.join();
  CHECK(is_held(other));
  closed.open();
  ok(cudaStreamSynchronize(other));
  ok(cudaStreamSynchronize(compute));
}
