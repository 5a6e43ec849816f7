// What NCCL does with groups, messages and numbers, and what ordinary programs ask of CUDA.
// The same cases judge the simulator and real GPUs.
#include "processes.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>

using namespace conformance;

TEST_CASE_METHOD(world, "an error inside a group sticks, and drops all that was queued") {
  warm_up();
  const buffer<> in{1};
  const buffer<> out{-1};
  ok(ncclGroupStart());
  ok(sum(in, out, comm, on));
  ok(ncclGroupStart());
  CHECK(sum(in, out, nullptr, on) == ncclInvalidArgument);
  CHECK(ncclGroupEnd() == ncclSuccess);
  CHECK(ncclGroupEnd() == ncclInvalidArgument);
  CHECK(out.read(on) == ints{-1});

  ok(sum(in, out, comm, on));
  CHECK(out.read(on) == ints{size});
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 22, 0)
TEST_CASE("only the outermost ncclGroupSimulateEnd looks at its argument") {
  int version = 0;
  ok(ncclGetVersion(&version));
  if (version < NCCL_VERSION(2, 22, 0)) SKIP("it needs NCCL 2.22");
  ncclSimInfo_t empty{};
  ok(ncclGroupStart());
  ok(ncclGroupStart());
  CHECK(ncclGroupSimulateEnd(&empty) == ncclSuccess);
  CHECK(ncclGroupSimulateEnd(&empty) == ncclInvalidArgument);
  CHECK(std::string(ncclGetLastError(nullptr)).starts_with("ncclSimInfo_t"));
  CHECK(ncclGroupEnd() == ncclInvalidUsage);
}
#endif

TEST_CASE("a group belongs to the thread that started it") {
  CHECK(ncclGroupEnd() == ncclInvalidUsage);
  ok(ncclGroupStart());
  ncclResult_t elsewhere = ncclSuccess;
  std::thread([&] { elsewhere = ncclGroupEnd(); }).join();
  CHECK(elsewhere == ncclInvalidUsage);
  ok(ncclGroupEnd());
}

TEST_CASE_METHOD(world, "a copy issued inside a group lands before the group's work") {
  const buffer<> in{1};
  const buffer<> out{-1};
  buffer<> seen{0};
  ok(ncclGroupStart());
  ok(ncclGroupStart());
  ok(sum(in, out, comm, on));
  ok(ncclGroupEnd());
  seen.copy_from(out, on);
  ok(ncclGroupEnd());
  CHECK(seen.read(on) == ints{-1});
  CHECK(out.read(on) == ints{size});
}

TEST_CASE_METHOD(world, "an event recorded inside a group does not cover the group's work") {
  warm_up();
  const buffer<> value{1};
  const event too_early;
  if (rank != 0) ranks.barrier();
  ok(ncclGroupStart());
  ok(sum(value, value, comm, on));
  ok(cudaEventRecord(too_early, on));
  ok(ncclGroupEnd());
  if (rank == 0) {
    ok(cudaEventSynchronize(too_early));
    CHECK(cudaStreamQuery(on) == cudaErrorNotReady);
    ranks.barrier();
  }
  CHECK(value.read(on) == ints{size});
}

TEST_CASE_METHOD(world, "messages and collectives in a group do not run in call order") {
  const buffer<> mine{rank};
  const buffer<> received{-1};
  const buffer<> total{1};
  ok(ncclGroupStart());
  if (rank == 0) ok(sum(total, total, comm, on));
  ok(ncclRecv(received, 1, ncclInt, previous, comm, on));
  ok(ncclSend(mine, 1, ncclInt, next, comm, on));
  if (rank != 0) ok(sum(total, total, comm, on));
  ok(ncclGroupEnd());
  CHECK(received.read(on) == ints{previous});
  CHECK(total.read(on) == ints{size});
}

TEST_CASE_METHOD(world, "all streams of a group wait for its kernel, and it for them") {
  warm_up();
  const stream other;
  const buffer<> first{1};
  const buffer<> second{2};
  gate late(other);
  ok(ncclGroupStart());
  ok(sum(first, first, comm, on));
  ok(sum(second, second, comm, other));
  ok(ncclGroupEnd());
  CHECK(hangs(on));
  late.open();
  CHECK(first.read(other) == ints{size});
  CHECK(second.read(on) == ints{2 * size});
}

TEST_CASE_METHOD(world, "a send to self needs its receive in the group, and sets the size") {
  const buffer<> in{1, 2, 3};
  const buffer<> out{0, 0, 0};
  ok(ncclGroupStart());
  ok(ncclSend(in, 2, ncclInt, rank, comm, on));
  ok(ncclRecv(out, 1, ncclInt, rank, comm, on));
  ok(ncclGroupEnd());
  CHECK(out.read(on) == ints{1, 2, 0});
  CHECK(ncclSend(in, 1, ncclInt, rank, comm, on) == ncclInvalidUsage);
}

TEST_CASE_METHOD(world, "an empty message has its place among the others") {
  const buffer<> value{rank + 10};
  const auto exchange = [&](std::size_t count) {
    if (rank == 0) ok(ncclRecv(value, count, ncclInt, 1, comm, on));
    if (rank == 1) ok(ncclSend(value, count, ncclInt, 0, comm, on));
  };
  exchange(0);
  exchange(1);
  CHECK(value.read(on) == ints{rank == 0 ? 11 : rank + 10});
}

TEST_CASE_METHOD(world, "an empty collective is dropped, and waits for nobody") {
  if (loaded_version() < 22000) SKIP("NCCL scheduled empty collectives before 2.20");
  if (rank == 0) ok(ncclAllReduce(nullptr, nullptr, 0, ncclInt, ncclSum, comm, on));
  ok(cudaStreamSynchronize(on));
  warm_up();
}

TEST_CASE("with one rank a collective is enqueued at once, even inside a group") {
  job::get();
  ncclComm_t comm = nullptr;
  ok(ncclCommInitRank(&comm, 1, new_id(), 0));
  const stream on;
  const buffer<> in{7};
  const buffer<> out{-1};
  buffer<> seen{0};
  ok(ncclGroupStart());
  ok(sum(in, out, comm, on));
  seen.copy_from(out, on);
  ok(ncclGroupEnd());
  CHECK(seen.read(on) == ints{7});
  ok(ncclCommDestroy(comm));
}

TEST_CASE("before 2.29.7, an average of floats on one rank can leave out its last elements") {
  job::get();
  ncclComm_t comm = nullptr;
  ok(ncclCommInitRank(&comm, 1, new_id(), 0));
  const stream on;
  for (const auto& [count, left_out] :
       {std::pair{4096U, 0}, {4097U, 1}, {4098U, 0}, {1048584U, 8}}) {
    const buffer<float> in(std::vector<float>(count, 1));
    const buffer<float> out(std::vector<float>(count, 0));
    ok(ncclAllReduce(in, out, count, ncclFloat, ncclAvg, comm, on));
    const std::vector<float> result = out.read(on);
    CHECK(std::count(result.begin(), result.end(), 0.0F) ==
          (loaded_version() < 22907 ? left_out : 0));
  }
  ok(ncclCommDestroy(comm));
}

TEST_CASE_METHOD(world, "an integer average wraps, then truncates toward zero") {
  const auto negative = static_cast<std::int8_t>(rank == 0 ? -size - 1 : 0);
  const buffer<std::int8_t> values{100, negative};
  ok(ncclAllReduce(values, values, 2, ncclInt8, ncclAvg, comm, on));
  const auto result = values.read(on);
  CHECK(result[0] == static_cast<std::int8_t>(100 * size) / size);
  CHECK(result[1] == -1);
}

TEST_CASE_METHOD(world, "a floating-point average scales before it sums") {
  const float huge = std::numeric_limits<float>::max() * 0.75F;
  const buffer<float> value{huge};
  ok(ncclAllReduce(value, value, 1, ncclFloat, ncclAvg, comm, on));
  CHECK(std::abs(value.read(on)[0] / huge - 1) < 1e-5F);
}

TEST_CASE_METHOD(world, "the narrow floating-point types reduce as numbers") {
  const auto check = [&]<class T>(T, ncclDataType_t type) {
    const buffer<T> value{T(rank == 0 ? 2.0F : rank == 1 ? -0.5F : 0.0F)};
    ok(ncclAllReduce(value, value, 1, type, ncclSum, comm, on));
    CHECK(static_cast<float>(value.read(on)[0]) == 1.5F);
  };
  check(__half(), ncclFloat16);
  check(__nv_bfloat16(), ncclBfloat16);
#if NCCL_VERSION_CODE >= 22403
  int device = 0;
  int major = 0;
  ok(cudaGetDevice(&device));
  ok(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  if (loaded_version() < 22403 || major < 9) return;
  check(__nv_fp8_e4m3(), ncclFloat8e4m3);
  check(__nv_fp8_e5m2(), ncclFloat8e5m2);
#endif
}

TEST_CASE_METHOD(world, "minimum and maximum ignore NaN unless all inputs are NaN") {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  for (const ncclRedOp_t op : {ncclMin, ncclMax}) {
    const buffer<float> values{rank == 0 ? nan : 2.0F, rank == 0 ? 3.0F : nan, nan};
    ok(ncclAllReduce(values, values, 3, ncclFloat, op, comm, on));
    const auto result = values.read(on);
    CHECK(result[0] == 2.0F);
    CHECK(result[1] == 3.0F);
    CHECK(std::isnan(result[2]));
  }
}

TEST_CASE_METHOD(world, "PreMulSum reads a host scalar at once, and a device scalar when it runs") {
  float host_scalar = 2;
  buffer<float> device_scalar{0};
  const buffer<float> values{1, 1};
  ncclRedOp_t by_host{};
  ncclRedOp_t by_device{};
  ok(ncclRedOpCreatePreMulSum(&by_host, &host_scalar, ncclFloat, ncclScalarHostImmediate, comm));
  ok(ncclRedOpCreatePreMulSum(&by_device, device_scalar, ncclFloat, ncclScalarDevice, comm));
  host_scalar = 0;
  device_scalar.write({3});
  ok(ncclGroupStart());
  ok(ncclAllReduce(values, values, 1, ncclFloat, by_host, comm, on));
  ok(ncclAllReduce(values + 1, values + 1, 1, ncclFloat, by_device, comm, on));
  ok(ncclRedOpDestroy(by_host, comm));
  ok(ncclRedOpDestroy(by_device, comm));
  ok(ncclGroupEnd());
  const auto n = static_cast<float>(size);
  CHECK(values.read(on) == std::vector{2 * n, 3 * n});
}

TEST_CASE_METHOD(world, "each collective moves the blocks that it should") {
  SECTION("when all calls match") {}
  SECTION("after a call whose operators differed") { differ_once(); }
  // Rank r's block b is 10r + b.
  const auto blocks = [&](const auto& value) {
    ints all;
    for (int index = 0; index < size; ++index) all.push_back(value(index));
    return all;
  };
  const buffer<> in(blocks([&](int b) { return 10 * rank + b; }));
  const buffer<> out(blocks([](int) { return -1; }));
  const int root = size - 1;
  const int sum_of_firsts = 5 * size * (size - 1);

  ok(ncclReduce(in, rank == root ? +out : nullptr, 1, ncclInt, ncclSum, root, comm, on));
  CHECK(out.read(on)[0] == (rank == root ? sum_of_firsts : -1));
  ok(ncclBroadcast(rank == root ? +in : nullptr, out, 1, ncclInt, root, comm, on));
  CHECK(out.read(on)[0] == 10 * root);
  ok(ncclReduceScatter(in, out, 1, ncclInt, ncclSum, comm, on));
  CHECK(out.read(on)[0] == sum_of_firsts + size * rank);
  ok(ncclAllGather(in, out, 1, ncclInt, comm, on));
  CHECK(out.read(on) == blocks([](int r) { return 10 * r; }));
#if NCCL_VERSION_CODE >= 22803
  if (loaded_version() < 22803) return;
  ok(ncclAlltoAll(in, out, 1, ncclInt, comm, on));
  CHECK(out.read(on) == blocks([&](int r) { return 10 * r + rank; }));
  ok(ncclGather(in, out, 1, ncclInt, root, comm, on));
  CHECK(out.read(on) == blocks([&](int r) { return 10 * r + (rank == root ? 0 : rank); }));
  ok(ncclScatter(in, out, 1, ncclInt, root, comm, on));
  CHECK(out.read(on)[0] == 10 * root + rank);
#endif
}

TEST_CASE_METHOD(world, "large collectives of different sizes share a group with a message") {
  SECTION("when all calls match") {}
  SECTION("after a call whose operators differed") { differ_once(); }
  // Element i of a rank's input is i + 1000 * rank.
  const auto ranks_count = static_cast<std::size_t>(size);
  const auto ramp = [](std::size_t count, int first, int step = 1) {
    ints values(count);
    for (int& value : values) value = std::exchange(first, first + step);
    return values;
  };
  const int extra = 1000 * size * (size - 1) / 2;
  const std::size_t block = 150'001;
  const std::size_t longer = (2 * block) + 7;
  const buffer<> in(ramp(ranks_count * block + 7, 1000 * rank));
  const buffer<> summed(ramp(longer, 1000 * rank));
  const buffer<> scattered{ints(block)};
  const buffer<> gathered{ints(ranks_count * block)};
  const buffer<> copied{ints(longer)};
  const buffer<> greatest{ints(3)};
  const buffer<> received{ints(longer)};
  ok(ncclGroupStart());
  ok(ncclReduce(in, greatest, 3, ncclInt, ncclMax, 0, comm, on));
  ok(ncclAllReduce(summed, summed, longer, ncclInt, ncclSum, comm, on));
  ok(ncclReduceScatter(in, scattered, block, ncclInt, ncclSum, comm, on));
  ok(ncclAllGather(in, gathered, block, ncclInt, comm, on));
  ok(ncclBroadcast(in, copied, longer, ncclInt, 1, comm, on));
  ok(ncclSend(in, longer, ncclInt, next, comm, on));
  ok(ncclRecv(received, longer, ncclInt, previous, comm, on));
  ok(ncclGroupEnd());

  ints all;
  for (int from = 0; from < size; ++from) {
    const ints part = ramp(block, 1000 * from);
    all.insert(all.end(), part.begin(), part.end());
  }
  // In parentheses, or a failure would print them.
  CHECK((summed.read(on) == ramp(longer, extra, size)));
  CHECK((scattered.read(on) == ramp(block, extra + (size * rank * int{block}), size)));
  CHECK((gathered.read(on) == all));
  CHECK((copied.read(on) == ramp(longer, 1000)));
  CHECK((received.read(on) == ramp(longer, 1000 * previous)));
  if (rank == 0) CHECK(greatest.read(on) == ramp(3, 1000 * (size - 1)));
}

TEST_CASE_METHOD(world, "a graph with a forked stream replays on new values") {
  warm_up();
  const stream side;
  const event forked;
  const event joined;
  buffer<> in{0};
  const buffer<> out{-1};
  buffer<> copy{-1};
  cudaGraphExec_t step = captured(on, [&] {
    ok(cudaEventRecord(forked, on));
    ok(cudaStreamWaitEvent(side, forked));
    ok(sum(in, out, comm, side));
    ok(cudaEventRecord(joined, side));
    ok(cudaStreamWaitEvent(on, joined));
    copy.copy_from(out, on);
  });
  CHECK(out.read(on) == ints{-1});
  for (const int value : {3, 4}) {
    in.write({value});
    ok(cudaGraphLaunch(step, on));
    CHECK(copy.read(on) == ints{value * size});
  }
  ok(cudaGraphExecDestroy(step));
}

TEST_CASE("a capture refuses what would break it, and must still be ended") {
  job::get();
  const stream on(cudaStreamDefault);
  const stream side;
  const event point;
  const buffer<> value{0};
  const auto ended = [&] {
    cudaGraph_t graph = nullptr;
    const cudaError_t result = cudaStreamEndCapture(on, &graph);
    cudaGetLastError();
    return result;
  };
  ok(cudaEventRecord(point, side));
  ok(cudaStreamBeginCapture(on, cudaStreamCaptureModeGlobal));

  SECTION("waiting for the stream") {
    CHECK(cudaStreamSynchronize(on) == cudaErrorStreamCaptureUnsupported);
    CHECK(ended() == cudaErrorStreamCaptureInvalidated);
  }
  SECTION("allocating") {
    void* address = nullptr;
    CHECK(cudaMalloc(&address, 1) == cudaErrorStreamCaptureUnsupported);
    CHECK(ended() == cudaErrorStreamCaptureInvalidated);
  }
  SECTION("using the legacy stream") {
    CHECK(cudaMemsetAsync(value, 0, 1, cudaStreamLegacy) == cudaErrorStreamCaptureImplicit);
    CHECK(ended() == cudaErrorStreamCaptureInvalidated);
  }
  SECTION("waiting for an event from outside") {
    CHECK(cudaStreamWaitEvent(on, point) == cudaErrorStreamCaptureIsolation);
    CHECK(ended() == cudaErrorStreamCaptureInvalidated);
  }
  SECTION("querying a captured event") {
    ok(cudaEventRecord(point, on));
    CHECK(cudaEventQuery(point) == cudaErrorCapturedEvent);
    CHECK(ended() == cudaErrorStreamCaptureInvalidated);
  }
  SECTION("leaving a forked stream unjoined") {
    ok(cudaEventRecord(point, on));
    ok(cudaStreamWaitEvent(side, point));
    ok(cudaMemsetAsync(value, 0, 1, side));
    CHECK(ended() == cudaErrorStreamCaptureUnjoined);
  }
}

TEST_CASE("the legacy stream waits for blocking streams, and only for those") {
  job::get();
  for (const unsigned flags : {unsigned{cudaStreamDefault}, unsigned{cudaStreamNonBlocking}}) {
    const stream other(flags);
    const event reached;
    gate late(other);
    ok(cudaEventRecord(reached, cudaStreamLegacy));
    if (flags == cudaStreamDefault) {
      CHECK(stays([&] { return cudaEventQuery(reached) == cudaErrorNotReady; }));
      late.open();
    }
    ok(cudaEventSynchronize(reached));
  }
}

TEST_CASE("a device describes itself") {
  job::get();
  int device = -1;
  int major = 0;
  cudaDeviceProp properties{};
  ok(cudaGetDevice(&device));
  ok(cudaGetDeviceProperties(&properties, device));
  ok(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  CHECK(properties.major == major);
  CHECK(properties.name[0] != '\0');
  CHECK(properties.totalGlobalMem > 0);
  CHECK(cudaSetDevice(-1) == cudaErrorInvalidDevice);
  CHECK(cudaGetLastError() == cudaErrorInvalidDevice);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE_METHOD(world, "collectives take pinned and managed memory, and events time them") {
  int* pinned = nullptr;
  int* managed = nullptr;
  ok(cudaMallocHost(&pinned, sizeof(int)));
  ok(cudaMallocManaged(&managed, sizeof(int)));
  *pinned = 2;
  const event start;
  const event stop;
  ok(cudaEventRecord(start, on));
  ok(sum(pinned, managed, comm, on));
  ok(cudaEventRecord(stop, on));
  ok(cudaEventSynchronize(stop));
  CHECK(*managed == 2 * size);
  float milliseconds = -1;
  ok(cudaEventElapsedTime(&milliseconds, start, stop));
  CHECK(milliseconds >= 0);

  cudaPointerAttributes attributes{};
  ok(cudaPointerGetAttributes(&attributes, pinned));
  CHECK(attributes.type == cudaMemoryTypeHost);
  ok(cudaPointerGetAttributes(&attributes, &milliseconds));
  CHECK(attributes.type == cudaMemoryTypeUnregistered);
  ok(cudaFreeHost(pinned));
  ok(cudaFree(managed));
}

TEST_CASE_METHOD(world, "NCCL's own memory can be registered and used") {
  constexpr std::size_t bytes = 4096;
  void* memory = nullptr;
  void* registration = nullptr;
  const buffer<> out{0};
  ok(ncclMemAlloc(&memory, bytes));
  ok(ncclCommRegister(comm, memory, bytes, &registration));
  ok(cudaMemsetAsync(memory, 1, bytes, on));
  ok(sum(static_cast<int*>(memory), out, comm, on));
  CHECK(out.read(on) == ints{0x01010101 * size});
  ok(ncclCommDeregister(comm, registration));
#if NCCL_VERSION_CODE >= 22703
  if (loaded_version() >= 22703) {
    ncclWindow_t window = nullptr;
    ok(ncclCommWindowRegister(comm, memory, bytes, &window, NCCL_WIN_DEFAULT));
    ok(ncclCommWindowDeregister(comm, window));
  }
#endif
  ok(ncclMemFree(memory));
}
