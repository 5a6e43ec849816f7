// None of the library's objects uses what it points to after that has ended.

#include "rig.hpp"

#include <catch2/generators/catch_generators.hpp>

#include <array>
#include <chrono>
#include <cstddef>
#include <string>
#include <thread>
#include <utility>

using namespace rig;

TEST_CASE_METHOD(job, "a reference throws once its communicator has been replaced") {
  const spancl::communicator_ref ref = comm;
  buffer data = holding({1});
  comm = spancl::split(comm, 0, 0).value();
  CHECK_FAILS(spancl::all_reduce(ref, data, spancl::sum), error, "closed");
  CHECK_FAILS(ref.on(nullptr).synchronize(), error, "closed");
  CHECK(head_count(comm) == size);
}

TEST_CASE_METHOD(job, "a graph is not replayed on a buffer that has been freed") {
  const auto ranks = static_cast<std::size_t>(size);
  std::array buffers{holding({1, 2, 3}), buffer(2 * ranks), buffer(2 * ranks), holding({1})};
  const std::array roles{"input", "output", "scratch", "factor"};
  buffer other = holding({1});
  spancl::warm_up(comm, {sizeof(int)});
  const spancl::graph step = spancl::capture(comm, [&] {
    spancl::all_gather_along(comm, buffers[0].subspan(1, 2), buffers[1], buffers[2], {{2, 1}, 1});
    spancl::all_reduce(comm, other, spancl::premul_sum(spancl::device_scalar(buffers[3].data())));
  });
  const buffer moved = std::move(other);
  step.launch();
  CHECK(moved.to_host(comm) == ints{size});

  const std::size_t freed = GENERATE(0U, 1U, 2U, 3U);
  buffers.at(freed) = buffer(1);
  CHECK_FAILS(step.launch(), argument_error,
              std::string("the ") + roles.at(freed) + " of the all_");
  CHECK(head_count(comm) == size);
}

TEST_CASE_METHOD(job, "a registration keeps its buffer's memory, and waits for the calls on it") {
  spancl::warm_up(comm, {sizeof(int)});
  const spy::recording seen;
  buffer data(ints{1, 2}, spancl::allocator::nccl);
  spancl::registration registered = spancl::register_buffer(comm, data.subspan(1, 1));
  const auto pause = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(20)); };
  ok(cudaLaunchHostFunc(comm.stream(), pause, nullptr));
  spancl::all_reduce(comm, data, spancl::sum);
  SECTION("it ends first") {
    registered = {};
    CHECK(cudaStreamQuery(comm.stream()) == cudaSuccess);
  }
  SECTION("the buffer ends first") {
    data = {};
    CHECK(seen.calls("ncclMemFree").empty());
    registered = {};
    CHECK(seen.calls("ncclMemFree").size() == 1);
  }
}
