// What stopping, closing and freeing do to the other work on a device.

#include "rig.hpp"

#include <catch2/generators/catch_generators.hpp>

#include <future>
#include <stdexcept>

using namespace rig;

namespace {

/// For ranks to wait for each other without using the device.
void tell(const std::string& news) { side_store()->set(news, "1"); }
bool is_told(const std::string& news) {
  return side_store()->get(news, std::chrono::seconds(20)).has_value();
}

/// Whether a capture that another thread has begun survives `action`.
template <class Action>
bool keeps_capture(int device, const Action& action) {
  const stream on;
  std::promise<void> begun;
  std::promise<void> acted;
  auto is_valid = std::async(std::launch::async, [&] {
    cudaSetDevice(device);
    cudaStreamBeginCapture(on, cudaStreamCaptureModeGlobal);
    begun.set_value();
    acted.get_future().wait_for(std::chrono::seconds(20));
    cudaGraph_t graph = nullptr;
    return cudaStreamEndCapture(on, &graph) == cudaSuccess &&
           cudaGraphDestroy(graph) == cudaSuccess;
  });
  begun.get_future().wait();
  action();
  acted.set_value();
  return is_valid.get();
}

}  // namespace

TEST_CASE_METHOD(job, "an unrelated exception lets a group's work finish") {
  buffer data = holding({1});
  const auto step = [&] {
    const auto group = spancl::split(comm, 0, 0).value();
    spancl::warm_up(group, {4});
    if (rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    spancl::all_reduce(group, data, spancl::sum);
    throw std::runtime_error("the user's");
  };
  CHECK_THROWS_WITH(step(), "the user's");
  CHECK(data.to_host(comm) == ints{size});
}

TEST_CASE_METHOD(job, "work that is queued behind stopped work fails on all its ranks",
                 "[queued]") {
  if (size != 3 || !is_simulated()) SKIP("strands a kernel, on three ranks");
  const bool waits_for_first = GENERATE(true, false);
  const auto first = spancl::split(comm, rank == 2 ? 1 : 0, 0, "first").value();
  const auto second = spancl::split(comm, rank == 1 ? 1 : 0, 0, "second").value();
  spancl::warm_up(first, {4});
  spancl::warm_up(second, {4});
  buffer data = holding({1});
  // The library does not see this finish, and must find out that it has.
  spancl::all_reduce(comm, data, spancl::sum);
  ok(cudaStreamSynchronize(comm.stream()));
  if (rank == 0) {
    const spancl::communicator_ref behind = second.on(first.stream());
    spancl::all_reduce(first, data, spancl::sum);
    spancl::all_reduce(behind, data, spancl::sum);
    const std::chrono::milliseconds limit(200);
    CHECK_THROWS_AS(waits_for_first ? first.synchronize(limit) : behind.synchronize(limit),
                    spancl::timeout_error);
    CHECK((first.failed() && second.failed()));
  } else if (rank == 2) {
    spancl::all_reduce(second, data, spancl::sum);
    CHECK_FAILS(second.synchronize(std::chrono::seconds(20)), error, "global rank 0");
    CHECK(second.failed());
  }
  spancl::barrier(comm);
}

TEST_CASE_METHOD(job, "aborting a group whose work has finished leaves other work alone") {
  const auto idle = spancl::split(comm, 0, 0).value();
  buffer data = holding({1});
  spancl::warm_up(comm, {4});
  spancl::all_reduce(idle, data, spancl::maximum);
  ok(cudaStreamSynchronize(idle.stream()));
  if (!has_nccl(28, 7)) SKIP("before NCCL could revoke, abort waited for the device");
  if (rank != 0) CHECK(is_told("aborted"));
  spancl::all_reduce(comm, data, spancl::sum);
  idle.abort();
  if (rank == 0) tell("aborted");
  CHECK(data.to_host(comm) == ints{size});
}

TEST_CASE("ranks may close a child on different sides of a collective on its parent") {
  const spy::recording seen;
  auto world = spancl::connect({.timeout = std::chrono::seconds(is_simulated() ? 3 : 12)},
                               spancl::owned_stream{});
  auto child = spancl::split(world, 0, 0).value();
  CHECK(head_count(child) == world.size());
  if (world.rank() == 0) child.close();
  spancl::barrier(world);
  child.close();
  world.close();
  while (seen.calls("ncclCommDestroy").size() < 2) std::this_thread::yield();
}

TEST_CASE_METHOD(job, "blocking calls free nothing while another group's kernel waits") {
  const auto other = spancl::split(comm, 0, 0).value();
  spancl::warm_up(other, {4});
  spancl::warm_up(comm, {4}, everyone());
  buffer data = holding({1});
  // On rank 0 the sum is in flight meanwhile.
  if (rank == 0) spancl::all_reduce(other, data, spancl::sum);
  const ints counts(static_cast<std::size_t>(512 * size), 1);
  CHECK(spancl::exchange_routing(comm, counts).received().total() == counts.size());
  spancl::warm_up(comm, {1024});
  spancl::barrier(comm);
  if (rank != 0) spancl::all_reduce(other, data, spancl::sum);
  CHECK(data.to_host(other) == ints{size});
}

TEST_CASE_METHOD(job, "closing and deregistering leave another thread's capture valid") {
  const int device = comm.device();
  buffer data(ints(1024, 1), spancl::allocator::nccl);
  spancl::registration registered =
      has_nccl(27) ? spancl::register_window(comm, data) : spancl::register_buffer(comm, data);
  spancl::all_reduce(comm, data, spancl::sum);
  CHECK(keeps_capture(device, [&] { registered = {}; }));
  spancl::all_reduce(comm, data, spancl::sum);
  CHECK(keeps_capture(device, [&] { comm.close(); }));
  CHECK(data.to_host() == ints(1024, size * size));
}

TEST_CASE_METHOD(job, "a registration that ends inside a group lasts until the group's work has") {
  buffer data(ints(1024, 1), spancl::allocator::nccl);
  spancl::registration registered = spancl::register_buffer(comm, data);
  const spy::recording seen;
  spancl::grouped(comm, [&] {
    spancl::all_reduce(comm, data, spancl::sum);
    registered = {};
    CHECK(seen.names("ncclCommDeregister").empty());
  });
  CHECK(data.to_host(comm) == ints(1024, size));
}

TEST_CASE_METHOD(job, "memory in stream order may be registered, but is no window") {
  buffer data(1024, comm);
  data.copy_from(comm, ints(1024, 1));
  const spancl::registration registered = spancl::register_buffer(comm, data);
  if (has_nccl(27))
    CHECK_FAILS(spancl::register_window(comm, data), argument_error, "in stream order");
  spancl::all_reduce(comm, data, spancl::sum);
  CHECK(data.to_host(comm) == ints(1024, size));
}
