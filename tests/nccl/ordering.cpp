// Work that nothing orders is waited for, or refused.

#include "rig.hpp"

#include <chrono>
#include <cstdint>
#include <string>
#include <thread>

using namespace rig;

TEST_CASE_METHOD(job, "the body of overlap cannot call on a stream that it does not order") {
  const auto child = spancl::split(comm, 0, 0).value();
  const stream compute;
  buffer ones = holding({1});
  spancl::warm_up(child, {sizeof(int)});
  const auto sum_on = [&](const auto& on) { spancl::all_reduce(on, ones, spancl::sum); };
  const spancl::graph step = spancl::capture(child, [&] { sum_on(child); });
  const std::string cause = "it is in the body of the overlap at ordering.cpp:";

  spancl::overlap(comm, compute, [&] {
    CHECK_FAILS(sum_on(child), argument_error, cause);
    CHECK_FAILS(step.launch(), argument_error, cause);
    spancl::grouped(child, [&] {
      sum_on(child.on(comm.stream()));
      CHECK_FAILS(sum_on(child), argument_error, cause);
    });
    spancl::overlap(child, comm.stream(), [&] { sum_on(child); }).join();
    CHECK(spancl::all_reduce_value(child, 1, spancl::sum) == size);
  }).join();
  CHECK(ones.to_host(comm.on(compute)) == ints{size * size});
}

TEST_CASE_METHOD(job, "a copy that takes no communicator comes after all work on the device") {
  spancl::warm_up(comm, {sizeof(int)});
  buffer data = holding({1});
  buffer total = holding({0});
  const auto sum_late = [&] {
    const auto pause = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(20)); };
    ok(cudaLaunchHostFunc(comm.stream(), pause, nullptr));
    spancl::all_reduce(comm, data, total, spancl::sum);
  };
  sum_late();
  CHECK(total.to_host() == ints{size});

  data.copy_from(ints{2});
  sum_late();
  data.copy_from(ints{100});
  ints host(1);
  total.copy_to(host);
  CHECK(host == ints{2 * size});

  spancl::grouped(comm, [&] {
    spancl::all_reduce(comm, data, total, spancl::sum);
    CHECK_FAILS(total.to_host(), argument_error, "it is the output of the all_reduce at");
    CHECK_FAILS(data.copy_from(host), argument_error, "it is the input of the all_reduce at");
    CHECK(data.to_host() == ints{100});
  });
  const spancl::graph step = spancl::capture(
      comm, [&] { CHECK_FAILS(data.to_host(), argument_error, "during stream capture"); });
}

TEST_CASE_METHOD(job, "a buffer that ends inside a group keeps its memory for the group's calls") {
  buffer totals = holding({0, 0});
  spancl::grouped(comm, [&] {
    for (const int value : {1, 2}) {
      const buffer local = holding({value});
      spancl::all_reduce(comm, local, totals.subspan(value == 1 ? 0 : 1, 1), spancl::sum);
    }
  });
  CHECK(totals.to_host(comm) == ints{size, 2 * size});
}

TEST_CASE_METHOD(job, "a buffer that was made on another device is refused") {
  int devices = 0;
  ok(cudaGetDeviceCount(&devices));
  if (devices < 2) SKIP("needs 2 GPUs");
  const int other = (comm.device() + 1) % devices;
  ok(cudaSetDevice(other));
  buffer elsewhere(2);
  ok(cudaSetDevice(comm.device()));
  buffer here(2);
  CHECK(elsewhere.device() == other);
  const std::string cause = "is on device " + std::to_string(other) +
                            ", but the communicator is on device " + std::to_string(comm.device());
  CHECK_FAILS(spancl::all_reduce(comm, elsewhere, here, spancl::sum), argument_error, cause);
  CHECK_FAILS(spancl::broadcast(comm, here, elsewhere, 0), argument_error, cause);
  CHECK_FAILS(spancl::register_buffer(comm, elsewhere), argument_error, cause);
  CHECK_FAILS(elsewhere.to_host(comm), argument_error, cause);
  CHECK(head_count(comm) == size);
}

TEST_CASE_METHOD(job, "a blocking call in the program's own NCCL group says so") {
  if (size == 1) SKIP("NCCL runs the collectives of one rank at once");
  const auto check = [&](const auto& blocking_call) {
    const auto child = spancl::split(comm, 0, 0).value();
    blocking_call(child);  // the first of its kind runs on another thread
    ok(ncclGroupStart());
    CHECK_FAILS(blocking_call(child), argument_error, "your own ncclGroupStart");
    CHECK(ncclGroupEnd() != ncclSuccess);
    CHECK(child.failed());
  };
  check([](const auto& on) { static_cast<void>(spancl::all_reduce_value(on, 1, spancl::sum)); });
  check([](const auto& on) { spancl::barrier(on); });
  check([](const auto& on) { static_cast<void>(spancl::exchange_layout(on, 1)); });

  // No result is mistaken for one that was never written.
  for (const int byte : {0x00, 0xa5, 0xa5, 0xff}) {
    CHECK(spancl::all_reduce_value(comm, static_cast<std::uint8_t>(byte), spancl::maximum) == byte);
  }
}
