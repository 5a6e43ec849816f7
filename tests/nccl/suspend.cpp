// Giving a communicator's memory back for a while.

#include "rig.hpp"

#include <future>

using namespace rig;

TEST_CASE_METHOD(job, "a suspended communicator refuses calls and replays until it is resumed") {
  if (!loads_nccl(29, 7)) SKIP("suspending needs NCCL 2.29.7");
  buffer data = holding({1});
  spancl::all_reduce(comm, data, spancl::maximum);
  const auto graph = spancl::capture(comm, [&] { spancl::all_reduce(comm, data, spancl::sum); });
  const spancl::communicator_memory before = spancl::memory_stats(comm);
  CHECK_FALSE(before.is_suspended);
  CHECK_FAILS(spancl::resume(comm), argument_error, "it is not suspended");

  spancl::suspend(comm);
  const spancl::communicator_memory meanwhile = spancl::memory_stats(comm);
  CHECK(meanwhile.is_suspended);
  CHECK(meanwhile.held == before.held - before.releasable);
  CHECK_FAILS(spancl::all_reduce(comm, data, spancl::sum), argument_error, "call resume first");
  CHECK_FAILS(spancl::barrier(comm), argument_error, "call resume first");
  CHECK_FAILS(spancl::split(comm, 0, 0), argument_error, "call resume first");
  CHECK_FAILS(graph.launch(), argument_error, "call resume first");
  CHECK_FAILS(spancl::suspend(comm), argument_error, "it is suspended already");

  spancl::resume(comm);
  CHECK(spancl::memory_stats(comm).held == before.held);
  graph.launch();
  spancl::all_reduce(comm, data, spancl::sum);
  spancl::suspend(comm);  // it waits for both, and the communicator is closed like this
  CHECK(data.to_host() == ints{size * size});
}

TEST_CASE("a communicator cannot be suspended once it has shared its resources") {
  if (!loads_nccl(29, 7)) SKIP("suspending needs NCCL 2.29.7");
  const spancl::config_table sharing{{"world", {.split_share = true}}};
  const auto world = spancl::connect(patient(), spancl::owned_stream{}, sharing);
  auto child = spancl::split(world, 0, 0).value();
  CHECK_FAILS(spancl::suspend(world), argument_error, "split_share");
  CHECK_FAILS(spancl::suspend(child), argument_error, "split_share");
  child.close();
  CHECK_FAILS(spancl::suspend(world), argument_error, "split_share");
  CHECK(head_count(world) == world.size());
}

TEST_CASE_METHOD(job, "closing a suspended communicator frees all its memory") {
  if (!loads_nccl(29, 7) || !is_simulated()) SKIP("needs a simulated NCCL that can suspend");
  std::size_t before = 0;
  std::size_t after = 0;
  ok(cudaMemGetInfo(&before, nullptr));
  auto child = spancl::split(comm, 0, 0).value();
  spancl::suspend(child);
  child.close();
  ok(cudaMemGetInfo(&after, nullptr));
  CHECK(after >= before);
}

TEST_CASE_METHOD(job, "suspending waits for a capture that another thread has begun") {
  if (!loads_nccl(29, 7)) SKIP("suspending needs NCCL 2.29.7");
  const auto other = spancl::split(comm, 0, 0).value();
  std::promise<void> begun;
  auto captured = std::async(std::launch::async, [&] {
    return spancl::capture(other, [&] {
      begun.set_value();
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    });
  });
  begun.get_future().wait();
  spancl::suspend(comm);
  CHECK(captured.get());
}

TEST_CASE_METHOD(job, "an older NCCL refuses to suspend by name, and goes on") {
  if (loads_nccl(29, 7)) SKIP("this NCCL can suspend");
  CHECK_FAILS(spancl::suspend(comm), backend_error, "needs NCCL 2.29.7 or later");
  CHECK_FAILS(spancl::resume(comm), backend_error, "needs NCCL 2.29.7 or later");
  CHECK_FAILS(spancl::memory_stats(comm), backend_error, "needs NCCL 2.29.7 or later");
  CHECK(head_count(comm) == size);
}
