#pragma once

// What the tests of the GPU backend share.

#include "support/spy.hpp"

#include <spancl/spancl.hpp>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

/// Checks that a call throws the spancl error `type`, with `part` in its message.
#define CHECK_FAILS(call, type, part)      \
  CHECK_THROWS_MATCHES(call, spancl::type, \
                       Catch::Matchers::MessageMatches(Catch::Matchers::ContainsSubstring(part)))

namespace rig {

using ints = std::vector<int>;
using buffer = spancl::device_buffer<int>;
using communicator = spancl::communicator<spancl::owned_stream>;

inline spancl::options patient() { return {.timeout = std::chrono::seconds(60)}; }

inline void ok(cudaError_t result) { REQUIRE(result == cudaSuccess); }
inline void ok(ncclResult_t result) {
  REQUIRE((result == ncclSuccess || result == ncclInProgress));
}

inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

inline bool is_simulated() { return variable("SPANCL_TEST_MODE") == "simulator"; }
inline bool is_forced_non_blocking() { return variable("NCCL_COMM_BLOCKING") == "0"; }

/// True if the library is at least NCCL 2.`minor`.`patch`.
inline bool loads_nccl(int minor, int patch = 0) {
  int loaded = 0;
  ok(ncclGetVersion(&loaded));
  return loaded >= NCCL_VERSION(2, minor, patch);
}

/// True if the header is too.
inline bool has_nccl(int minor, int patch = 0) {
  return loads_nccl(minor, patch) && NCCL_VERSION_CODE >= NCCL_VERSION(2, minor, patch);
}

/// The calls that free one rank's handle.
inline std::string freeing_calls() {
  return loads_nccl(31) ? "ncclCommDestroy" : "ncclCommFinalize ncclCommDestroy";
}

inline buffer holding(const ints& values) { return buffer(values); }

/// Stands in for a kernel.
inline void copy(const buffer& from, buffer& to, cudaStream_t on) {
  ok(cudaMemcpyAsync(to.data(), from.data(), from.size() * sizeof(int), cudaMemcpyDefault, on));
}

/// The number of ranks, as a sum of ones over `comm`.
inline int head_count(spancl::communicator_ref comm) {
  buffer ones = holding({1});
  spancl::all_reduce(comm, ones, spancl::sum);
  comm.synchronize();
  return ones.to_host().front();
}

class stream {
 public:
  stream() { ok(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking)); }
  stream(const stream&) = delete;
  stream& operator=(const stream&) = delete;
  ~stream() { cudaStreamDestroy(handle_); }

  operator cudaStream_t() const { return handle_; }

 private:
  cudaStream_t handle_ = nullptr;
};

/// Holds streams up until it is opened. CUDA may run one host function at a time, so there is one.
class gate {
 public:
  gate() { is_open = false; }
  gate(const gate&) = delete;
  gate& operator=(const gate&) = delete;
  ~gate() { open(); }

  void hold(cudaStream_t on) const {
    ok(cudaLaunchHostFunc(on, [](void*) { is_open.wait(false); }, nullptr));
  }

  void open() const {
    is_open = true;
    is_open.notify_all();
  }

 private:
  static inline std::atomic<bool> is_open;
};

/// True if `on` is still busy after another stream has done some work from start to end.
inline bool is_held(cudaStream_t on) {
  static_cast<void>(cudaStreamQuery(on));
  const stream other;
  ok(cudaStreamSynchronize(other));
  return cudaStreamQuery(on) == cudaErrorNotReady;
}

/// A graph that the library knows nothing about, captured in CUDA's strictest mode.
class users_graph {
 public:
  template <class Body>
  users_graph(cudaStream_t on, const Body& body) {
    ok(cudaStreamBeginCapture(on, cudaStreamCaptureModeGlobal));
    body();
    cudaGraph_t captured = nullptr;
    ok(cudaStreamEndCapture(on, &captured));
    ok(cudaGraphInstantiateWithFlags(&executable_, captured, 0));
    ok(cudaGraphDestroy(captured));
  }
  users_graph(const users_graph&) = delete;
  users_graph& operator=(const users_graph&) = delete;
  ~users_graph() { cudaGraphExecDestroy(executable_); }

  void launch(cudaStream_t on) const { ok(cudaGraphLaunch(executable_, on)); }

 private:
  cudaGraphExec_t executable_ = nullptr;
};

inline void settle(ncclComm_t handle) {
  ncclResult_t state = ncclSuccess;
  while (ncclCommGetAsyncError(handle, &state) == ncclSuccess && state == ncclInProgress) {
    std::this_thread::yield();
  }
  REQUIRE(state == ncclSuccess);
}

inline void destroy(ncclComm_t handle) {
  ok(ncclCommFinalize(handle));
  settle(handle);
  ok(ncclCommDestroy(handle));
}

/// A store that all ranks share, apart from the job's own.
inline std::shared_ptr<spancl::store> side_store() {
  static const auto shared = std::make_shared<spancl::directory_store>(
      variable("TMPDIR").empty() ? "/tmp" : variable("TMPDIR"), variable("TORCHELASTIC_RUN_ID"));
  return shared;
}

/// The fixture of most cases: a communicator of all ranks, which is theirs alone.
struct job {
  communicator comm = spancl::connect(patient(), spancl::owned_stream{});
  int rank = comm.rank();
  int size = comm.size();

  /// 0 to `size - 1`.
  [[nodiscard]] ints everyone() const {
    ints ranks(static_cast<std::size_t>(size));
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }

  /// A handle of all ranks that plain NCCL made.
  [[nodiscard]] ncclComm_t raw_handle(bool is_blocking = true) const {
    std::vector<ncclUniqueId> id(1);
    if (rank == 0) ok(ncclGetUniqueId(id.data()));
    spancl::device_buffer<ncclUniqueId> shared(id);
    spancl::broadcast(comm, shared, 0);
    comm.synchronize();
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = is_blocking ? 1 : 0;
    ncclComm_t handle = nullptr;
    ok(ncclCommInitRankConfig(&handle, size, shared.to_host().front(), rank, &config));
    settle(handle);
    return handle;
  }
};

}  // namespace rig
