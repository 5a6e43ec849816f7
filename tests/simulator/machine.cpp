// The simulator as a guest of a machine: its variables, its memory, and how programs reach it.
#include "processes.hpp"
#include "two_ranks.hpp"

#include <dlfcn.h>

#include <cstdint>
#include <filesystem>

using namespace conformance;

namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20U;

// Gives this process and its children a budget that no other test shares.
struct own_budget : pinned_down {
  own_budget() {
    REQUIRE(mkdtemp(folder.data()) != nullptr);
    setenv("SPANCL_SIM_SOCKET_DIR", folder.c_str(), 1);
  }
  ~own_budget() { std::filesystem::remove_all(folder); }

  std::string folder = "/tmp/spancl-sim-XXXXXX";
};

// A process that has asked for memory on a device, and then stopped.
class stopped_rank : pinned_down {
 public:
  stopped_rank(int device, std::size_t size) : id_(fork()) {
    if (id_ == 0) {
      void* address = nullptr;
      cudaSetDevice(device);
      if (cudaMalloc(&address, size) == cudaSuccess) raise(SIGSTOP);
      _exit(1);
    }
    int status = 0;
    REQUIRE(waitpid(id_, &status, WUNTRACED) == id_);
    if (!WIFSTOPPED(status)) id_ = 0;
  }
  ~stopped_rank() {
    if (id_ == 0) return;
    kill(id_, SIGKILL);
    waitpid(id_, nullptr, 0);
  }

  bool has_memory() const { return id_ != 0; }

 private:
  pid_t id_;
};

std::size_t peak_memory() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<std::size_t>(usage.ru_maxrss) * 1024;
}

template <class Function>
Function* found_in(void* library, const char* name) {
  REQUIRE(library != nullptr);
  void* const function = dlsym(library, name);
  REQUIRE(function != nullptr);
  return reinterpret_cast<Function*>(function);
}

}  // namespace

TEST_CASE("the simulator honours its variables, NCCL's and CUDA's") {
  const auto has_devices = [](int expected) {
    return [expected] {
      int count = 0;
      ok(cudaGetDeviceCount(&count));
      CHECK(count == expected);
    };
  };
  in_new_process({"SPANCL_SIM_DEVICES=3"}, has_devices(3));
  in_new_process({"CUDA_VISIBLE_DEVICES=5,2,99,1"}, has_devices(2));
  in_new_process({"SPANCL_SIM_DEVICES=many"}, has_devices(0), "must be a number from 0 to 1024");
  in_new_process({"NCCL_COMM_BLOCKING=0"}, [] {
    ncclConfig_t config = config_with(1);
    ncclComm_t comm = nullptr;
    CHECK(ncclCommInitRankConfig(&comm, 2, new_id(), 0, &config) == ncclInProgress);
    ok(ncclCommAbort(comm));
  });
  in_new_process({"NCCL_CHECK_POINTERS=1"}, [] {
    const two_ranks pair;
    CHECK(sum(pair.b.in, pair.a.out, pair.a.comm, pair.a.on) == ncclInvalidArgument);
    CHECK(ncclAllGather(nullptr, nullptr, 0, ncclInt, pair.a.comm, nullptr) == ncclInvalidArgument);
  });
}

TEST_CASE("by default the budget is at most a third of the machine's memory") {
  const auto machine = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  const std::size_t too_much = (machine / 3) + (2 * mebibyte);
  std::size_t available = 0;
  void* address = nullptr;
  ok(cudaMemGetInfo(&available, nullptr));
  CHECK(available < too_much);
  CHECK(cudaMallocManaged(&address, too_much) == cudaErrorMemoryAllocation);
  CHECK(cudaGetLastError() == cudaErrorMemoryAllocation);
}

TEST_CASE("every kind of allocation draws on one budget, and freeing returns it") {
  in_new_process({"SPANCL_SIM_MEMORY_MIB=8"}, [] {
    const own_budget budget;
    const std::size_t most = 5 * mebibyte;
    void* first = nullptr;
    void* second = nullptr;
    ok(cudaMalloc(&first, most));
    ok(cudaSetDevice(1));
    CHECK(cudaMalloc(&second, most) == cudaErrorMemoryAllocation);
    CHECK(cudaMalloc(&second, SIZE_MAX) == cudaErrorMemoryAllocation);
    CHECK(cudaMallocAsync(&second, most, nullptr) == cudaErrorMemoryAllocation);
    CHECK(cudaMallocHost(&second, most) == cudaErrorMemoryAllocation);
    CHECK(cudaMallocManaged(&second, most) == cudaErrorMemoryAllocation);
    CHECK(ncclMemAlloc(&second, most) == ncclUnhandledCudaError);
    ok(cudaFree(first));
    ok(cudaMalloc(&second, most));
    ok(cudaDeviceReset());
    ok(cudaMalloc(&second, 8 * mebibyte));
  });
  const auto exceed = [] {
    void* address = nullptr;
    ok(cudaMalloc(&address, 9 * mebibyte));
  };
  in_new_process({"SPANCL_SIM_MEMORY_MIB=8"}, exceed, "GPUs share 8 MiB (SPANCL_SIM_MEMORY_MIB)");
}

TEST_CASE("processes share the budget, and a killed one returns its part") {
  in_new_process({"SPANCL_SIM_MEMORY_MIB=8"}, [] {
    const own_budget budget;
    const stopped_rank first(0, 2 * mebibyte);
    const stopped_rank second(1, mebibyte);
    {
      const stopped_rank third(2, 3 * mebibyte);
      CHECK((first.has_memory() && second.has_memory() && third.has_memory()));
      CHECK_FALSE(stopped_rank(3, (2 * mebibyte) + 1).has_memory());
      CHECK(stopped_rank(3, 2 * mebibyte).has_memory());
    }
    CHECK(stopped_rank(3, 5 * mebibyte).has_memory());
  });
}

TEST_CASE("a large collective does not copy its whole buffer for each rank") {
  in_new_process({}, [] {
    const two_ranks pair;
    const std::size_t size = 64 * mebibyte;
    void* large = nullptr;
    ok(cudaMalloc(&large, size));
    const std::size_t before = peak_memory();
    ok(ncclAllReduce(large, large, size, ncclUint8, ncclSum, pair.a.comm, pair.a.on));
    CHECK(hangs(pair.a.on));
    CHECK(peak_memory() - before < size);
  });
}

TEST_CASE("a program that opens NCCL or the runtime itself reaches the simulator") {
  const std::string cudart = "libcudart.so." + std::to_string(CUDART_VERSION / 1000);
  int count = 0;
  void* const runtime = dlopen(cudart.c_str(), RTLD_NOW);
  ok(found_in<decltype(cudaGetDeviceCount)>(runtime, "cudaGetDeviceCount")(&count));
  CHECK(count > 0);
  CHECK(found_in<decltype(cudaGetErrorName)>(runtime, "cudaGetErrorName")(cudaErrorNotReady) ==
        std::string("cudaErrorNotReady"));

  // The simulator lacks the profiling names, so this is the real library's.
  Dl_info real{};
  REQUIRE(dladdr(dlsym(RTLD_DEFAULT, "pncclGetErrorString"), &real) != 0);
  const auto real_text =
      found_in<decltype(ncclGetErrorString)>(dlopen(nullptr, RTLD_NOW), "pncclGetErrorString");
  for (const char* name : {"libnccl.so.2", "libnccl.so", real.dli_fname}) {
    INFO(name);
    void* const nccl = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    ncclComm_t comm = nullptr;
    ok(found_in<decltype(ncclCommInitAll)>(nccl, "ncclCommInitAll")(&comm, 1, nullptr));
    ok(ncclCommDestroy(comm));
    CHECK(found_in<decltype(ncclGetErrorString)>(nccl, "ncclGetErrorString")(ncclInvalidUsage) ==
          std::string(real_text(ncclInvalidUsage)));
    CHECK(dlclose(nccl) == 0);
  }
  CHECK(dlopen("/no/such/folder/libnccl.so.2", RTLD_NOW) == nullptr);
  CHECK(dlerror() != nullptr);
}

TEST_CASE("other libraries are still looked for from the program's own place") {
  if (dlsym(RTLD_DEFAULT, "__interceptor_dlopen") != nullptr) {
    SKIP("a sanitizer's own dlopen hides the caller");
  }
  CHECK(dlopen("$ORIGIN/../../simulator/libspancl_sim.so", RTLD_NOW) != nullptr);
}
