// `device_buffer` in the order of a communicator's work.

#include "rig.hpp"

#include <chrono>
#include <vector>

using namespace rig;

TEST_CASE_METHOD(job, "a copy that takes the communicator comes after its work") {
  buffer ones = holding({1});
  buffer total = holding({0});
  spancl::all_reduce(comm, ones, spancl::sum);
  CHECK(ones.to_host(comm) == ints{size});

  // The upload must not overtake the sum that reads the old value.
  spancl::all_reduce(comm, ones, total, spancl::sum);
  ones.copy_from(comm, ints{7});
  spancl::all_reduce(comm, ones, spancl::sum);
  ints host(1);
  ones.copy_to(comm, host);
  CHECK(host == ints{7 * size});
  CHECK(total.to_host(comm) == ints{size * size});

  CHECK(buffer().to_host(comm).empty());
  CHECK_FAILS(ones.copy_from(comm, ints{1, 2}), argument_error, "the host buffer has 2");
  spancl::grouped(comm,
                  [&] { CHECK_FAILS(ones.to_host(comm), argument_error, "inside grouped()"); });
  const spancl::graph step = spancl::capture(
      comm, [&] { CHECK_FAILS(ones.to_host(comm), argument_error, "during stream capture"); });
}

TEST_CASE_METHOD(job, "to_host has the communicator's deadline") {
  const buffer values = holding({1});
  const stream stuck;
  const auto impatient =
      spancl::borrow(comm.native_handle(), stuck, {.timeout = std::chrono::milliseconds(100)});
  const gate closed;
  closed.hold(stuck);
  CHECK_FAILS(values.to_host(impatient), timeout_error, "to_host on \"world\"");
  closed.open();
  ok(cudaStreamSynchronize(stuck));
}

TEST_CASE_METHOD(job, "a buffer is allocated and freed in stream order, without blocking") {
  const stream other;
  buffer total = holding({0});
  const buffer one = holding({1});
  spancl::all_reduce(comm, total, spancl::sum);  // First use would block.
  comm.synchronize();
  {
    const buffer first_use(1, comm);  // So might making the device's pool.
  }
  comm.synchronize();

  const gate closed;
  closed.hold(comm.stream());
  {
    buffer scratch(1, comm);
    copy(one, scratch, comm.stream());
    spancl::all_reduce(comm, scratch, total, spancl::sum);
  }
  CHECK(is_held(comm.stream()));
  closed.open();
  CHECK(total.to_host(comm) == ints{size});

  buffer moved;
  moved = buffer(1, other);
  copy(one, moved, other);
  CHECK(moved.to_host() == ints{1});
  CHECK_FAILS(buffer(-1, comm), argument_error, "cannot hold -1 elements");
}

TEST_CASE_METHOD(job, "a buffer keeps the communicator's own stream until it is freed") {
  cudaStream_t own = comm.stream();
  const spy::recording seen;
  const auto is_destroyed = [&] {
    const auto calls = seen.calls("cudaStreamDestroy");
    return std::any_of(calls.begin(), calls.end(),
                       [&](const spy::call& call) { return call.stream == own; });
  };
  buffer scratch(1, comm);
  comm = {};
  CHECK_FALSE(is_destroyed());
  scratch = {};
  CHECK(is_destroyed());
}
