// How NCCL creates communicators, runs them without blocking, and tears them down.
// The same cases judge the simulator and real GPUs.
#include "processes.hpp"

#include <deque>
#include <utility>

using namespace conformance;

namespace {

ncclResult_t bad_root(ncclComm_t comm, cudaStream_t on) {
  return ncclBroadcast(nullptr, nullptr, 0, ncclInt, -1, comm, on);
}

// Only a non-blocking communicator remembers a bad argument.
bool spoil_if_nonblocking(ncclComm_t comm, cudaStream_t on) {
  REQUIRE(bad_root(comm, on) == ncclInvalidArgument);
  return state_of(comm) == ncclInvalidArgument;
}

ncclResult_t init_alone(ncclConfig_t config) {
  job::get();
  ncclComm_t comm = nullptr;
  const ncclResult_t result = ncclCommInitRankConfig(&comm, 1, new_id(), 0, &config);
  if (result != ncclInProgress && result != ncclSuccess) return result;
  ok(settled(comm));
  return ncclCommDestroy(comm);
}

}  // namespace

TEST_CASE("minCTAs is refused without maxCTAs") {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.minCTAs = 2;
  CHECK(init_alone(config) == ncclInvalidArgument);
  config.maxCTAs = 1;
  CHECK(init_alone(config) == ncclInvalidArgument);
  config.maxCTAs = 4;
  CHECK(init_alone(config) == ncclSuccess);
}

TEST_CASE("a config must start from the initialiser, and hold values in range") {
  CHECK(init_alone(config_with(2)) == ncclInvalidArgument);
  ncclConfig_t config = config_with(1);
  config.magic = 0;
  CHECK(init_alone(config) == ncclInvalidArgument);
}

TEST_CASE("creation breaks a global capture, unless it runs on a thread that is exempt") {
  job::get();
  if (!variable("NCCL_COMM_BLOCKING").empty()) SKIP("NCCL_COMM_BLOCKING overrides the mode");
  const auto survives = [](cudaStreamCaptureMode mode, int blocking) {
    const stream on;
    ncclConfig_t config = config_with(blocking);
    ncclComm_t comm = nullptr;
    cudaStreamCaptureMode own_mode = cudaStreamCaptureModeRelaxed;
    ok(cudaStreamBeginCapture(on, mode));
    ok(cudaThreadExchangeStreamCaptureMode(&own_mode));
    ncclResult_t result = ncclCommInitRankConfig(&comm, 1, new_id(), 0, &config);
    if (result == ncclInProgress) result = settled(comm);
    ok(cudaThreadExchangeStreamCaptureMode(&own_mode));

    cudaGraph_t graph = nullptr;
    const bool is_intact = cudaStreamEndCapture(on, &graph) == cudaSuccess;
    CHECK(result == (is_intact ? ncclSuccess : ncclUnhandledCudaError));
    if (is_intact) ok(cudaGraphDestroy(graph));
    cudaGetLastError();
    ok(ncclCommAbort(comm));
    return is_intact;
  };
  // Only from 2.28 does a blocking creation stay on the calling thread.
  CHECK(survives(cudaStreamCaptureModeGlobal, 1) == (loaded_version() >= 22803));
  CHECK_FALSE(survives(cudaStreamCaptureModeGlobal, 0));
  CHECK(survives(cudaStreamCaptureModeThreadLocal, 0));
}

TEST_CASE("one thread drives every device through ncclCommInitAll") {
  if (job::get().rank != 0) return;  // one process is enough, and others would share its GPUs
  if (!variable("NCCL_COMM_BLOCKING").empty()) SKIP("NCCL_COMM_BLOCKING overrides the mode");
  int count = 0;
  ok(cudaGetDeviceCount(&count));
  std::vector<ncclComm_t> comms(static_cast<std::size_t>(count));
  ok(ncclCommInitAll(comms.data(), count, nullptr));
  std::deque<stream> streams;
  std::deque<buffer<>> values;
  for (int device = 0; device < count; ++device) {
    ok(cudaSetDevice(device));
    streams.emplace_back();
    values.emplace_back(ints{device + 1});
  }
  ok(ncclGroupStart());
  for (std::size_t i = 0; i < comms.size(); ++i)
    ok(sum(values[i], values[i], comms[i], streams[i]));
  ok(ncclGroupEnd());
  for (std::size_t i = 0; i < comms.size(); ++i) {
    CHECK(values[i].read(streams[i]) == ints{count * (count + 1) / 2});
  }
  for (ncclComm_t comm : comms) ok(ncclCommDestroy(comm));
}

TEST_CASE_METHOD(nonblocking_world,
                 "a non-blocking launch is not on the stream until it is ready") {
  const buffer<> value{rank};
  if (rank != 0) ranks.barrier();
  if (rank == 1) accepted(ncclSend(value, 1, ncclInt, 0, comm, on));
  if (rank == 0) {
    // The first message needs a connection, and rank 1 is holding back.
    CHECK(ncclRecv(value, 1, ncclInt, 1, comm, on) == ncclInProgress);
    CHECK(stays([&] { return state_of(comm) == ncclInProgress; }));
    CHECK(cudaStreamQuery(on) == cudaSuccess);
    int count = 0;
    CHECK(ncclCommCount(comm, &count) == ncclInvalidArgument);
    ranks.barrier();
  }
  ok(settled(comm));
  CHECK(value.read(on) == ints{rank == 0 ? 1 : rank});
}

TEST_CASE_METHOD(nonblocking_world, "every non-blocking group launches on another thread") {
  if (loaded_version() < 22300) SKIP("NCCL launched on the calling thread up to 2.22");
  warm_up();
  const buffer<> value{1};
  if (rank != 0) ranks.barrier();
  ok(ncclGroupStart());
  CHECK(sum(value, value, comm, on) == ncclSuccess);
  CHECK(ncclGroupEnd() == ncclInProgress);
  ok(settled(comm));
  if (rank == 0) {
    CHECK(hangs(on));  // ready means enqueued, not finished
    ranks.barrier();
  }
  CHECK(value.read(on) == ints{size});
}

TEST_CASE_METHOD(nonblocking_world, "a bad argument becomes a non-blocking communicator's error") {
  const buffer<> value{1};
  CHECK(spoil_if_nonblocking(comm, on));
  CHECK(sum(value, value, comm, on) == ncclInvalidArgument);
}

TEST_CASE_METHOD(world, "a bad argument does not harm a blocking communicator") {
  CHECK_FALSE(spoil_if_nonblocking(comm, on));
  warm_up();
}

TEST_CASE_METHOD(nonblocking_world, "a non-blocking split reports success, and writes later") {
  ncclComm_t child = comm;
  if (rank != 0) ranks.barrier();
  CHECK(ncclCommSplit(comm, 0, -rank, &child, nullptr) == ncclSuccess);
  if (rank == 0) {
    CHECK(stays([&] { return child == nullptr && state_of(comm) == ncclInProgress; }));
    ranks.barrier();
  }
  ok(settled(comm));
  int new_rank = -1;
  ok(ncclCommUserRank(child, &new_rank));
  CHECK(new_rank == size - 1 - rank);
  CHECK(spoil_if_nonblocking(child, on));  // a null config inherits the mode
  ranks.barrier();
  ok(ncclCommAbort(child));
}

TEST_CASE_METHOD(nonblocking_world, "a split's own config starts from the defaults") {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclComm_t child = comm;
  ok(ncclCommSplit(comm, rank == 0 ? NCCL_SPLIT_NOCOLOR : 1, 0, &child, &config));
  ok(settled(comm));
  REQUIRE((child == nullptr) == (rank == 0));
  if (rank != 0) CHECK_FALSE(spoil_if_nonblocking(child, on));
  ok(ncclCommDestroy(child));
}

TEST_CASE_METHOD(world, "a failed split still writes a handle") {
  if (!on_simulator()) SKIP("the launcher's NCCL_NET may override the network that makes it fail");
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.netName = "pigeon";
  ncclComm_t child = nullptr;
  CHECK(ncclCommSplit(comm, 0, 0, &child, &config) == ncclInvalidUsage);
  CHECK(child != nullptr);
  ok(ncclCommAbort(std::exchange(comm, nullptr)));
  ok(ncclCommAbort(child));
}

TEST_CASE_METHOD(world, "teardown waits for every graph that captured the communicator") {
  using teardown = ncclResult_t (*)(ncclComm_t);
  teardown call = ncclCommFinalize;
  SECTION("finalize") {}
  SECTION("destroy") { call = ncclCommDestroy; }
  SECTION("abort") { call = ncclCommAbort; }
  warm_up();
  const buffer<> value{1};
  cudaGraphExec_t step = captured(on, [&] { ok(sum(value, value, comm, on)); });
  ranks.barrier();

  std::atomic<ncclResult_t> result = ncclInProgress;
  std::thread tearing_down([&] { result = call(comm); });
  CHECK(stays([&] { return result == ncclInProgress; }));
  CHECK(cudaGraphExecDestroy(step) == cudaSuccess);
  tearing_down.join();
  CHECK(result == ncclSuccess);
  if (call == ncclCommFinalize) {
    CHECK(ncclCommFinalize(comm) == ncclInvalidArgument);
    ok(ncclCommDestroy(comm));
  }
  comm = nullptr;
}

TEST_CASE_METHOD(nonblocking_world, "destroying a failed communicator leaves a group open") {
  if (!on_simulator() && loaded_version() < 22809) SKIP("known from 2.28.9 on");
  REQUIRE(spoil_if_nonblocking(comm, on));
  CHECK(ncclCommDestroy(comm) == ncclInvalidArgument);
  CHECK(ncclGroupEnd() == ncclSuccess);
  CHECK(ncclGroupEnd() == ncclInvalidUsage);
}

TEST_CASE("ncclCommInitRankConfig without a device leaves a group open") {
  if (loaded_version() < 22300) SKIP("NCCL closed the group up to 2.22");
  in_new_process({"CUDA_VISIBLE_DEVICES="}, [] {
    ncclComm_t comm = nullptr;
    CHECK(ncclCommInitRank(&comm, 1, {}, 0) == ncclUnhandledCudaError);
    CHECK(ncclGroupEnd() == ncclInvalidUsage);
    CHECK(ncclCommInitRankConfig(&comm, 1, {}, 0, nullptr) == ncclUnhandledCudaError);
    CHECK(ncclGroupEnd() == ncclSuccess);
    CHECK(ncclGroupEnd() == ncclInvalidUsage);
  });
}

TEST_CASE_METHOD(world, "an abort ends an unmatched kernel, and its stream completes normally") {
  warm_up();
  const buffer<> value{1};
  if (rank == 0) {
    ok(sum(value, value, comm, on));
    CHECK(hangs(on));
  }
  ranks.barrier();
  ok(ncclCommAbort(std::exchange(comm, nullptr)));
  ok(cudaStreamSynchronize(on));
}

#if NCCL_VERSION_CODE >= 22807
TEST_CASE_METHOD(world, "a revoke does not wait for graphs, and survivors can then shrink") {
  if (loaded_version() < 22807) SKIP("ncclCommRevoke needs NCCL 2.28.7");
  warm_up();
  const buffer<> value{1};
  cudaGraphExec_t step = captured(on, [&] { ok(sum(value, value, comm, on)); });
  ranks.barrier();
  ok(ncclCommRevoke(comm, 0));
  CHECK(sum(value, value, comm, on) == ncclInvalidUsage);
  CHECK(ncclCommRevoke(comm, 0) == ncclInvalidArgument);
  ok(cudaGraphExecDestroy(step));
  if (rank == 0) return;

  int lost = 0;
  ncclComm_t rest = nullptr;
  ok(ncclCommShrink(comm, &lost, 1, &rest, nullptr, NCCL_SHRINK_DEFAULT));
  ok(sum(value, value, rest, on));
  CHECK(value.read(on) == ints{size - 1});
  ok(ncclCommDestroy(rest));
}
#endif
