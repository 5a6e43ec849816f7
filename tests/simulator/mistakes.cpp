// Mistakes that must go wrong on the simulator. None of this is safe on a GPU.
#include "processes.hpp"
#include "support/contexts.hpp"
#include "two_ranks.hpp"

#include <dlfcn.h>

#include <csignal>
#include <utility>

using namespace conformance;

namespace {

// Rank 0 sums with these buffers.
void sum_from(two_ranks& pair, const int* in, int* out, std::size_t count) {
  ok(ncclAllReduce(in, out, count, ncclInt, ncclSum, pair.a.comm, pair.a.on));
  ok(ncclAllReduce(pair.b.in, pair.b.out, count, ncclInt, ncclSum, pair.b.comm, pair.b.on));
  ok(cudaStreamSynchronize(pair.a.on));
}

// Makes this process rank 1 of 2. Rank 0, which hosts the id, sums once and then gets `signal`.
pid_t lose_rank_zero(ncclComm_t& comm, int signal, const char* its_host) {
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  ncclUniqueId id;
  const pid_t child = fork();
  const int rank = child == 0 ? 0 : 1;
  if (rank == 0) {
    setenv("NCCL_HOSTID", its_host, 1);
    id = new_id();
  }
  REQUIRE((rank == 0 ? write(ends[1], &id, sizeof id) : read(ends[0], &id, sizeof id)) ==
          sizeof id);
  ok(cudaSetDevice(rank));
  ok(ncclCommInitRank(&comm, 2, id, rank));
  const buffer<> value{1};
  ok(sum(value, value, comm, nullptr));
  REQUIRE(value.read(nullptr) == ints{2});
  if (rank == 0) raise(signal);
  REQUIRE(waitpid(child, nullptr, WUNTRACED) == child);
  return child;
}

}  // namespace

TEST_CASE("unchecked, a missing stream wait gives wrong data, and the wait cures it") {
  in_new_process({"SPANCL_SIM_RACES=0"}, [] {
    two_ranks pair;
    side& a = pair.a;
    const stream reader;
    const event summed;
    int stale_without_wait = 0;
    for (int round = 0; round < 100; ++round) {
      const bool waits = round % 2 == 1;
      a.out.write({-1, -1});
      pair.sum_both();
      ok(cudaEventRecord(summed, a.on));
      if (waits) ok(cudaStreamWaitEvent(reader, summed));
      const bool stale = a.out.read(reader)[0] != 2;
      REQUIRE_FALSE((stale && waits));
      stale_without_wait += stale ? 1 : 0;
      ok(cudaStreamSynchronize(a.on));
    }
    CHECK(stale_without_wait > 0);
  });
}

TEST_CASE("unchecked, an operation cannot consume the output of another in its group") {
  in_new_process({"SPANCL_SIM_RACES=0"}, [] {
    two_ranks pair;
    pair.both([](side& each, int) {
      ok(sum(each.in, each.out, each.comm, each.on));
      ok(sum(each.out, each.out + 1, each.comm, each.on));
    });
    CHECK(pair.a.out.read(pair.a.on) == ints{2, -2});
  });
}

TEST_CASE("unchecked, waiting for an event recorded inside a group gives wrong data") {
  in_new_process({"SPANCL_SIM_RACES=0"}, [] {
    two_ranks pair;
    const stream reader;
    const event too_early;
    const gate late(pair.b.on);
    pair.both([&](side& each, int rank) {
      ok(sum(each.in, each.out, each.comm, each.on));
      if (rank == 0) ok(cudaEventRecord(too_early, each.on));
    });
    ok(cudaStreamWaitEvent(reader, too_early));
    CHECK(pair.a.out.read(reader)[0] == -1);
  });
}

TEST_CASE("cudaStreamPerThread names the launch thread's stream in non-blocking mode") {
  in_new_process({"SPANCL_SIM_NCCL_VERSION=22809", "SPANCL_SIM_RACES=0"}, [] {
    two_ranks pair(0);
    const gate late(pair.b.on);
    pair.both([](side& each, int rank) {
      ok(sum(each.in, each.out, each.comm, rank == 0 ? cudaStreamPerThread : +each.on));
    });
    CHECK(pair.a.out.read(cudaStreamPerThread)[0] == -1);
  });
}

TEST_CASE("the host cannot read device memory, and is told so") {
  const auto read = [] { CHECK(*static_cast<volatile int*>(buffer<>{1}) == 1); };
  in_new_process({}, read, "which is device memory. Copy it with cudaMemcpy");
  in_new_process({}, read, "Segmentation");
  const auto read_freed = [] {
    int* pinned = nullptr;
    ok(cudaMallocHost(&pinned, sizeof(int)));
    ok(cudaFreeHost(pinned));
    CHECK(*static_cast<volatile int*>(pinned) == 1);
  };
  in_new_process({}, read_freed, "which is freed or unallocated pinned or managed memory");
}

TEST_CASE("the program's own handler still gets a segmentation fault") {
  const auto faulting = [](auto fault) {
    return [fault] {
      std::signal(SIGSEGV, [](int) { _exit(write(STDERR_FILENO, "handled", 7) == 7 ? 1 : 2); });
      fault(buffer<>{1});
    };
  };
  in_new_process({}, faulting([](volatile int* device) { *device = 2; }), ".\nhandled");
  in_new_process({}, faulting([](int*) { raise(SIGSEGV); }), "handled");
}

TEST_CASE("peer access opens another device's memory, but a pool's needs its own") {
  const auto sums_pooled = [](bool is_granted) {
    return [is_granted] {
      two_ranks pair;
      ok(cudaDeviceEnablePeerAccess(1, 0));
      sum_from(pair, pair.b.in, pair.a.out, 1);
      CHECK(pair.a.out.read(pair.a.on)[0] == 2);
      int* pooled = nullptr;
      cudaMemPool_t pool = nullptr;
      const cudaMemAccessDesc access{{cudaMemLocationTypeDevice, 0},
                                     cudaMemAccessFlagsProtReadWrite};
      ok(cudaDeviceGetDefaultMemPool(&pool, 1));
      if (is_granted) ok(cudaMemPoolSetAccess(pool, &access, 1));
      ok(cudaMallocAsync(&pooled, sizeof(int), pair.b.on));
      sum_from(pair, pair.a.in, pooled, 1);
    };
  };
  in_new_process({}, sums_pooled(true));
  in_new_process({}, sums_pooled(false), "from device 0, which has no peer access");
}

TEST_CASE("a collective on the wrong memory ends the process, and says why") {
  const auto with = [](auto body) {
    return [body] {
      two_ranks pair;
      body(pair, pair.a);
    };
  };
  in_new_process({}, with([](two_ranks& pair, side& a) { sum_from(pair, a.in + 1, a.out, 2); }),
                 "past the end of the allocation of 8 bytes");
  in_new_process({}, with([](two_ranks& pair, side& a) { sum_from(pair, pair.b.in, a.out, 1); }),
                 "belong to device 1, from device 0");
  in_new_process({},
                 with([](two_ranks& pair, side& a) { sum_from(pair, ints{1}.data(), a.out, 1); }),
                 "not device, pinned or managed memory");
  in_new_process({}, with([](two_ranks& pair, side& a) { sum_from(pair, a.in, a.in + 1, 2); }),
                 "buffers that overlap");
  in_new_process({}, with([](two_ranks& pair, side& a) {
                   int* scratch = nullptr;
                   ok(cudaMallocAsync(&scratch, sizeof(int), a.on));
                   ok(ncclGroupStart());
                   sum_from(pair, a.in, scratch, 1);
                   ok(cudaFreeAsync(scratch, a.on));
                   ok(ncclGroupEnd());
                   ok(cudaStreamSynchronize(a.on));
                 }),
                 "freed or unallocated device memory");
}

TEST_CASE("a freed communicator ends the process") {
  const auto body = [] {
    const two_ranks pair;
    ok(ncclCommAbort(pair.a.comm));
    state_of(pair.a.comm);
  };
  in_new_process({}, body, "was destroyed or never created");
}

TEST_CASE_METHOD(two_ranks, "calls that differ but move the same bytes finish, with wrong data") {
  const buffer<> ones(ints(8, 1));
  ok(cudaSetDevice(1));
  const buffer<> twos(ints(8, 2));
  const auto reduce = [](const side& each, int* data, std::size_t count, ncclDataType_t type,
                         ncclRedOp_t op) {
    ok(ncclAllReduce(data, data, count, type, op, each.comm, each.on));
  };
  ints expected_at_a{3, 3, 3, 3, 2, 2, 2, 2};  // each rank reduces one half, in its own way
  ints expected_at_b = expected_at_a;
  SECTION("operators") {
    reduce(a, ones, 8, ncclInt, ncclSum);
    reduce(b, twos, 8, ncclInt, ncclMax);
  }
  SECTION("types") {
    reduce(a, ones, 8, ncclInt, ncclProd);
    reduce(b, twos, 4, ncclInt64, ncclProd);
    expected_at_a = expected_at_b = {2, 2, 2, 2, 2, 4, 2, 4};
  }
  SECTION("roots") {
    ok(ncclBcast(ones, 8, ncclInt, 0, a.comm, a.on));
    ok(ncclBcast(twos, 8, ncclInt, 1, b.comm, b.on));
    CHECK(ones.read(a.on) == ints(8, 1));
    CHECK(twos.read(b.on) == ints(8, 2));
    // What neither received is taken for a part of the next call, which matches.
    ok(cudaMemsetAsync(ones, 0, ones.bytes(), a.on));
    ok(ncclBcast(ones, 8, ncclInt, 0, a.comm, a.on));
    ok(ncclBcast(twos, 8, ncclInt, 0, b.comm, b.on));
    expected_at_a = ints(8, 0);
    expected_at_b = ints(8, 1);
  }
  SECTION("two calls exchanged") {
    ok(ncclAllGather(ones, ones, 4, ncclInt, a.comm, a.on));
    ok(ncclReduceScatter(ones, ones, 4, ncclInt, ncclSum, a.comm, a.on));
    ok(ncclReduceScatter(twos, twos + 4, 4, ncclInt, ncclSum, b.comm, b.on));
    ok(ncclAllGather(twos + 4, twos, 4, ncclInt, b.comm, b.on));
    expected_at_a = {4, 4, 4, 4, 2, 2, 2, 2};
    expected_at_b = {2, 2, 2, 2, 3, 3, 3, 3};
  }
  SECTION("a transfer of another type, and longer than its receive") {
    ok(ncclSend(ones, 8, ncclFloat, 1, a.comm, a.on));
    ok(ncclRecv(twos, 3, ncclInt, 0, b.comm, b.on));
    expected_at_a = ints(8, 1);
    expected_at_b = {1, 1, 1, 2, 2, 2, 2, 2};
  }
  CHECK(ones.read(a.on) == expected_at_a);
  CHECK(twos.read(b.on) == expected_at_b);
  CHECK(state_of(a.comm) == ncclSuccess);
}

TEST_CASE_METHOD(two_ranks, "a small sum hangs if its peer's is shorter") {
  ok(ncclAllReduce(a.in, a.out, 2, ncclInt, ncclSum, a.comm, a.on));
  ok(sum(b.in, b.out, b.comm, b.on));
  CHECK(hangs(a.on));
  CHECK(state_of(a.comm) == ncclSuccess);
}

TEST_CASE_METHOD(two_ranks, "calls that wait for what nobody sends hang, with no error") {
  SECTION("each names the other as the root") {
    both([](side& each, int rank) {
      ok(ncclBcast(each.in, 1, ncclInt, 1 - rank, each.comm, each.on));
    });
  }
  SECTION("group boundaries") {
    ok(ncclGroupStart());
    for (const int i : {0, 1}) ok(sum(a.in + i, a.out + i, a.comm, a.on));
    ok(ncclGroupEnd());
    for (const int i : {0, 1}) ok(sum(b.in + i, b.out + i, b.comm, b.on));
  }
  SECTION("an empty send that the receiver leaves out") {
    for (const std::size_t count : {0U, 1U}) ok(ncclSend(a.in, count, ncclInt, 1, a.comm, a.on));
    ok(ncclRecv(b.out, 1, ncclInt, 0, b.comm, b.on));
  }
  SECTION("both ranks send before they receive, outside a group") {
    ok(ncclSend(a.in, 1, ncclInt, 1, a.comm, a.on));
    ok(ncclSend(b.in, 1, ncclInt, 0, b.comm, b.on));
    ok(ncclRecv(a.out, 1, ncclInt, 1, a.comm, a.on));
    ok(ncclRecv(b.out, 1, ncclInt, 0, b.comm, b.on));
  }
  CHECK(hangs(a.on));
  CHECK(hangs(b.on));
  CHECK(state_of(a.comm) == ncclSuccess);
}

TEST_CASE_METHOD(two_ranks, "on one host an empty receive does not wait for its peer") {
  ok(ncclRecv(b.out, 0, ncclInt, 0, b.comm, b.on));
  ok(cudaStreamSynchronize(b.on));
  ok(ncclSend(a.in, 1, ncclInt, 1, a.comm, a.on));  // it is lost
  ok(cudaStreamSynchronize(a.on));
  CHECK(b.out.read(b.on) == ints{-1, -1});
}

TEST_CASE("the first collective blocks the host until the peer's thread arrives") {
  const two_ranks pair(1, false);
  const side& a = pair.a;
  const side& b = pair.b;
  std::atomic<ncclResult_t> result = ncclInProgress;
  std::thread other([&] { result = sum(b.in, b.out, b.comm, b.on); });
  CHECK(stays([&] { return result == ncclInProgress; }));
  CHECK(sum(a.in, a.out, a.comm, a.on) == ncclSuccess);
  other.join();
  CHECK(result == ncclSuccess);
  // On one host every collective goes round the same ring.
  for (const side* each : {&a, &b})
    ok(ncclAllGather(each->in, each->out, 1, ncclInt, each->comm, each->on));
  CHECK(b.out.read(b.on) == ints{1, 1});
}

TEST_CASE("aborting one communicator stops the whole non-blocking group that is launching") {
  in_new_process({"SPANCL_SIM_NCCL_VERSION=22809"}, [] {
    const two_ranks first(0, false);
    two_ranks second(0, false);
    ok(ncclGroupStart());
    for (const side* each : {&first.a, &std::as_const(second).a}) {
      ok(ncclAllGather(each->in, each->out, 1, ncclInt, each->comm, each->on));
    }
    CHECK(ncclGroupEnd() == ncclInProgress);
    ok(ncclCommAbort(std::exchange(second.a.comm, nullptr)));
    CHECK(state_of(first.a.comm) == ncclInternalError);
  });
}

TEST_CASE("an abort after a split whose config was refused ends the process") {
  const auto body = [] {
    const two_ranks pair;
    ncclConfig_t config = config_with(2);
    ncclComm_t child = nullptr;
    CHECK(ncclCommSplit(pair.a.comm, 0, 0, &child, &config) == ncclInvalidArgument);
  };
  in_new_process({}, body, "a child whose config was refused");
}

TEST_CASE("two ranks cannot share a GPU") {
  const ints devices{0, 0};
  std::array<ncclComm_t, 2> comms{};
  CHECK(ncclCommInitAll(comms.data(), 2, devices.data()) == ncclInvalidUsage);
  for (ncclComm_t comm : comms) ok(ncclCommAbort(comm));
}

TEST_CASE("a killed or stopped peer on the same host hangs the others until they abort") {
  const auto losing = [](int signal) {
    return [signal] {
      ncclComm_t comm = nullptr;
      const pid_t peer = lose_rank_zero(comm, signal, "");
      const buffer<> value{1};
      CHECK(sum(value, value, comm, nullptr) == ncclSuccess);
      CHECK(hangs(nullptr));
      CHECK(state_of(comm) == ncclSuccess);
      CHECK(ncclCommAbort(comm) == ncclSuccess);
      if (signal == SIGSTOP && kill(peer, SIGKILL) == 0) waitpid(peer, nullptr, 0);
      CHECK(value.read(nullptr) != ints{1});  // an aborted kernel's output is rubbish
    };
  };
  in_new_process({}, losing(SIGKILL));
  in_new_process({}, losing(SIGSTOP));
}

TEST_CASE("a killed peer on another host is an asynchronous error") {
  in_new_process({}, [] {
    ncclComm_t comm = nullptr;
    lose_rank_zero(comm, SIGKILL, "elsewhere");
    const buffer<> value{1};
    ok(sum(value, value, comm, nullptr));
    while (state_of(comm) == ncclSuccess) std::this_thread::yield();
    CHECK(state_of(comm) == ncclRemoteError);
    CHECK(hangs(nullptr));
    ok(ncclCommAbort(comm));
  });
}

#if NCCL_VERSION_CODE >= 22703
TEST_CASE("a survivor shrinks away from a dead rank 0, with a kernel stuck") {
  in_new_process({}, [] {
    ncclComm_t comm = nullptr;
    ncclComm_t rest = nullptr;
    int lost = 0;
    lose_rank_zero(comm, SIGKILL, "");
    const buffer<> in{5};
    const buffer<> out{0};
    ok(sum(in, out, comm, nullptr));
    ok(ncclCommShrink(comm, &lost, 1, &rest, nullptr, NCCL_SHRINK_ABORT));
    ok(sum(in, out, rest, nullptr));
    CHECK(out.read(nullptr) == ints{5});
    ok(ncclCommAbort(comm));
    ok(ncclCommDestroy(rest));
  });
}
#endif

TEST_CASE("a process can exit while a thread is blocked in NCCL") {
  in_new_process({}, [] {
    static std::atomic<bool> returned = false;
    std::thread([id = new_id()] {
      ncclComm_t comm = nullptr;
      ncclCommInitRank(&comm, 2, id, 0);
      returned = true;
    }).detach();
    CHECK(stays([] { return !returned; }));
  });
}

TEST_CASE("a call that the simulator lacks ends the process with its name") {
  cudaIpcMemHandle_t handle;
  in_new_process({}, [&] { cudaIpcGetMemHandle(&handle, nullptr); }, "cudaIpcGetMemHandle is not");
  in_new_process(
      {}, [] { cudaLaunchCooperativeKernel(nullptr, 1, 1, nullptr, 0, nullptr); },
      "cudaLaunchCooperativeKernel is not simulated");
}

TEST_CASE("the simulator behaves like the older NCCL that it reports") {
  const std::vector<std::string> old{"SPANCL_SIM_NCCL_VERSION=22203"};
  in_new_process(old, [] {
    CHECK(loaded_version() == 22203);
    const two_ranks pair(0);
    const side& a = pair.a;
    CHECK(sum(a.in, a.out, a.comm, a.on) == ncclSuccess);  // no launch thread
    const auto fp8 = static_cast<ncclDataType_t>(10);
    CHECK(ncclAllGather(a.in, a.out, 1, fp8, a.comm, a.on) == ncclInvalidArgument);
#if NCCL_VERSION_CODE >= 22703
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.nvlsCTAs = -1;
    ncclComm_t comm = nullptr;
    ok(cudaSetDevice(2));
    CHECK(ncclCommInitRankConfig(&comm, 1, new_id(), 0, &config) == ncclSuccess);
#endif
  });
  using revoke = ncclResult_t (*)(ncclComm_t, int);
  const auto newer = reinterpret_cast<revoke>(dlsym(RTLD_DEFAULT, "ncclCommRevoke"));
  in_new_process(old, [&] { newer(nullptr, 0); }, "ncclCommRevoke does not exist in NCCL 22203");
}

TEST_CASE("before NCCL 2.26, polling does not complete a non-blocking call") {
  const std::vector<std::string> old{"SPANCL_SIM_NCCL_VERSION=22501"};
  const auto from_ended_thread = [](bool completes) {
    return [completes] {
      ncclComm_t comm = nullptr;
      int count = 0;
      std::thread([&] {
        ncclConfig_t config = config_with(0);
        accepted(ncclCommInitRankConfig(&comm, 1, new_id(), 0, &config));
        ok(settled(comm));
        if (completes) ok(ncclCommCount(comm, &count));
      }).join();
      ok(ncclCommCount(comm, &count));
    };
  };
  in_new_process(old, from_ended_thread(true));
  in_new_process(old, from_ended_thread(false), "a thread ended without completing");
  const auto use_two = [] {
    two_ranks first(0);
    const two_ranks second(0);
    first.sum_both();
  };
  in_new_process(old, use_two, "a thread used another communicator");
}

TEST_CASE("teardown waits for a host's other ranks where NCCL's does") {
  const auto waits_for_rank_1 = [](auto call) {
    return [call] {
      const two_ranks pair;
      std::atomic<bool> has_returned = false;
      std::thread first([&] { has_returned = call(pair.a.comm) == ncclSuccess; });
      CHECK(stays([&] { return !has_returned; }));
      ok(call(pair.b.comm));
      first.join();
      CHECK(has_returned);
    };
  };
  in_new_process({"SPANCL_SIM_NCCL_VERSION=23203"}, waits_for_rank_1(ncclCommFinalize));
#if NCCL_VERSION_CODE >= 22807
  const auto revoke = [](ncclComm_t comm) { return ncclCommRevoke(comm, 0); };
  in_new_process({"NCCL_NVLS_ENABLE=1"}, waits_for_rank_1(revoke));
#endif
}

TEST_CASE("destroying waits until the host's other processes have finalized") {
  in_new_process({}, [] {
    ncclComm_t comm = nullptr;
    const pid_t peer = lose_rank_zero(comm, SIGSTOP, "");
    ok(ncclCommFinalize(comm));
    std::atomic<ncclResult_t> result = ncclInProgress;
    std::thread destroying([&] { result = ncclCommDestroy(comm); });
    CHECK(stays([&] { return result == ncclInProgress; }));
    if (kill(peer, SIGKILL) == 0) waitpid(peer, nullptr, 0);
    destroying.join();
    CHECK(result == ncclSuccess);
  });
}

#if NCCL_VERSION_CODE >= 22807
TEST_CASE("a revoked kernel whose peer is waiting still delivers the rubbish in its input") {
  const two_ranks stuck;
  const two_ranks behind;
  const side& a = stuck.a;
  ok(sum(a.in, a.out, a.comm, a.on));
  ok(sum(a.out, a.out, behind.a.comm, a.on));
  ok(sum(behind.b.in, behind.b.out, behind.b.comm, behind.b.on));
  CHECK(hangs(behind.b.on));
  ok(ncclGroupStart());
  for (ncclComm_t comm : {behind.a.comm, a.comm}) ok(ncclCommRevoke(comm, 0));
  ok(ncclGroupEnd());
  CHECK(behind.b.out.read(behind.b.on)[0] == static_cast<int>(0xCDCDCDCD) + 1);
}
#endif

TEST_CASE("before 2.29.7 a long group of uneven transfers hangs") {
  const auto exchanges = [](std::size_t longest, bool finishes) {
    return [=] {
      constexpr int ranks = 8;
      constexpr int passes = 40;
      std::array<ncclComm_t, ranks> comms{};
      ok(ncclCommInitAll(comms.data(), ranks, nullptr));
      char* memory = nullptr;
      ok(cudaMallocHost(&memory, (1 + (passes * ranks)) * (longest + ranks)));
      char* unused = memory + longest;
      ok(ncclGroupStart());
      for (int pass = 0; pass < passes; ++pass) {
        for (int from = 0; from < ranks; ++from) {
          for (int to = 0; to < ranks; ++to) {
            const std::size_t bytes = from == 0 ? longest : 1;
            ok(ncclSend(memory, bytes, ncclChar, to, comms.at(std::size_t(from)), nullptr));
            ok(ncclRecv(unused, bytes, ncclChar, from, comms.at(std::size_t(to)), nullptr));
            unused += bytes;
          }
        }
      }
      ok(ncclGroupEnd());
      finishes ? ok(cudaStreamSynchronize(nullptr)) : [] { CHECK(hangs(nullptr)); }();
    };
  };
  in_new_process({"SPANCL_SIM_NCCL_VERSION=22809"}, exchanges(32768, false));
  in_new_process({"SPANCL_SIM_NCCL_VERSION=22809"}, exchanges(1, true));
  in_new_process({"SPANCL_SIM_NCCL_VERSION=22907"}, exchanges(32768, true));
}

TEST_CASE("NCCL 2.30 has faults in suspending and registering") {
  const std::vector<std::string> version{"SPANCL_SIM_NCCL_VERSION=23007"};
  const auto suspend =
      reinterpret_cast<ncclResult_t (*)(ncclComm_t, int)>(dlsym(RTLD_DEFAULT, "ncclCommSuspend"));
  const auto alone = [] {
    ncclConfig_t config = config_with(1);
    config.splitShare = 1;
    ncclComm_t comm = nullptr;
    ok(ncclCommInitRankConfig(&comm, 1, new_id(), 0, &config));
    return comm;
  };
  const auto after_sharing = [&] {
    ncclComm_t parent = alone();
    ncclComm_t child = nullptr;
    ok(ncclCommSplit(parent, 0, 0, &child, nullptr));
    ok(ncclCommDestroy(child));
    suspend(parent, 1);
  };
  in_new_process(version, after_sharing, "had shared its resources");
  in_new_process(version, [&] {
    ncclComm_t comm = alone();
    void* memory = nullptr;
    void* registration = nullptr;
    ok(cudaMallocAsync(&memory, 4, nullptr));
    ok(cudaStreamSynchronize(nullptr));
    CHECK(ncclCommRegister(comm, memory, 4, &registration) == ncclUnhandledCudaError);

    std::size_t before = 0;
    std::size_t after = 0;
    ok(cudaMemGetInfo(&before, nullptr));
    ok(suspend(comm, 1));
    ok(ncclCommDestroy(comm));
    ok(cudaMemGetInfo(&after, nullptr));
    CHECK(after < before);
  });
}

TEST_CASE("a thread that has set no device makes a context on device 0") {
  in_new_process({}, [] {
    ok(cudaSetDevice(1));
    CHECK(test::devices_with_context() == ints{1});
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    std::thread([&] { cudaThreadExchangeStreamCaptureMode(&mode); }).join();
    CHECK(test::devices_with_context() == ints{0, 1});
  });
}

TEST_CASE("with NVLS every capture waits for the host's other ranks") {
  in_new_process({"NCCL_NVLS_ENABLE=1"}, [] {
    const two_ranks pair;
    const auto capture = [](const side& each) {
      cudaGraph_t graph = nullptr;
      return cudaStreamBeginCapture(each.on, cudaStreamCaptureModeThreadLocal) == cudaSuccess &&
             sum(each.in, each.out, each.comm, each.on) == ncclSuccess &&
             cudaStreamEndCapture(each.on, &graph) == cudaSuccess &&
             cudaGraphDestroy(graph) == cudaSuccess;
    };
    std::atomic<bool> has_returned = false;
    std::thread first([&] { has_returned = capture(pair.a); });
    CHECK(stays([&] { return !has_returned; }));
    CHECK(capture(pair.b));
    first.join();
    CHECK(has_returned);
  });
}

#if NCCL_VERSION_CODE >= 22803
TEST_CASE("an all-to-all in place ends, and leaves rubbish") {
  two_ranks pair;
  pair.both(
      [](side& each, int) { ok(ncclAlltoAll(each.in, each.in, 1, ncclInt, each.comm, each.on)); });
  CHECK(pair.a.in.read(pair.a.on) != ints{1, 1});
}
#endif
