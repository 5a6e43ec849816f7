#include "spy.hpp"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <new>

namespace spy {
namespace {

struct journal {
  std::mutex mutex;
  bool is_open = false;
  std::vector<call> calls;
};

// Never destroyed, because a thread that was left behind may still return from its call.
journal& the_journal() {
  static auto* const only = new journal;
  return *only;
}

thread_local int depth = 0;  // what the libraries do inside a call is not the caller's doing
thread_local std::size_t allocation_count = 0;

void* allocate(std::size_t bytes) noexcept {
  if (depth == 0) ++allocation_count;
  return std::malloc(bytes == 0 ? 1 : bytes);
}

/// Passes a call on to the next library that defines the function, and records it.
template <class Result, class... Arguments>
Result pass(const call& seen, Arguments... arguments) {
  ++depth;
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it views a whole literal
  void* const next = ::dlsym(RTLD_NEXT, seen.function.data());
  if (next == nullptr) {
    static_cast<void>(std::fprintf(stderr, "spy: %s\n", ::dlerror()));
    std::abort();
  }
  const Result result = reinterpret_cast<Result (*)(Arguments...)>(next)(arguments...);
  // Polls would only bury the other calls.
  if (depth == 1 && seen.function != "ncclCommGetAsyncError" && seen.function != "ncclCommCount") {
    journal& log = the_journal();
    const std::lock_guard lock(log.mutex);
    if (log.is_open) log.calls.push_back(seen);
  }
  --depth;
  return result;
}

template <class... Arguments>
ncclResult_t nccl(const call& seen, Arguments... arguments) {
  return pass<ncclResult_t>(seen, arguments...);
}

template <class... Arguments>
cudaError_t cuda(const call& seen, Arguments... arguments) {
  return pass<cudaError_t>(seen, arguments...);
}

call with_config(const char* function, const ncclConfig_t* config) {
  return {.function = function,
          .config = config != nullptr ? std::optional(*config) : std::nullopt};
}

}  // namespace

recording::recording() {
  const std::lock_guard lock(the_journal().mutex);
  the_journal().calls.clear();
  the_journal().is_open = true;
}

recording::~recording() {
  const std::lock_guard lock(the_journal().mutex);
  the_journal().is_open = false;
}

std::vector<call> recording::calls(std::string_view prefix) const {
  const std::lock_guard lock(the_journal().mutex);
  std::vector<call> found;
  for (const call& seen : the_journal().calls) {
    if (seen.function.starts_with(prefix)) found.push_back(seen);
  }
  return found;
}

std::string recording::names(std::string_view prefix) const {
  std::string text;
  for (const call& seen : calls(prefix)) text.append(text.empty() ? "" : " ").append(seen.function);
  return text;
}

std::size_t allocations() { return allocation_count; }

}  // namespace spy

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

void* operator new(std::size_t bytes) {
  if (void* memory = spy::allocate(bytes)) return memory;
  throw std::bad_alloc();
}
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  return spy::allocate(bytes);
}
// Not inlined, or g++ would warn that free() is given memory from operator new.
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

using spy::cuda;
using spy::nccl;

extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) { return nccl({__func__}, id); }
ncclResult_t ncclGroupStart() { return nccl({__func__}); }
ncclResult_t ncclGroupEnd() { return nccl({__func__}); }
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 22, 0)
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* info) { return nccl({__func__}, info); }
#endif

ncclResult_t ncclAllReduce(const void* in, void* out, size_t n, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t on) {
  return nccl({__func__, comm, on, out, n, -1, type, op}, in, out, n, type, op, comm, on);
}
ncclResult_t ncclReduce(const void* in, void* out, size_t n, ncclDataType_t type, ncclRedOp_t op,
                        int root, ncclComm_t comm, cudaStream_t on) {
  return nccl({__func__, comm, on, out, n, root, type, op, {}, in}, in, out, n, type, op, root,
              comm, on);
}
ncclResult_t ncclReduceScatter(const void* in, void* out, size_t n, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t on) {
  return nccl({__func__, comm, on, out, n, -1, type, op}, in, out, n, type, op, comm, on);
}
ncclResult_t ncclBroadcast(const void* in, void* out, size_t n, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t on) {
  return nccl({__func__, comm, on, out, n, root, type, ncclMaxRedOp, {}, in}, in, out, n, type,
              root, comm, on);
}
ncclResult_t ncclAllGather(const void* in, void* out, size_t n, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t on) {
  return nccl({__func__, comm, on, out, n, -1, type}, in, out, n, type, comm, on);
}
ncclResult_t ncclSend(const void* in, size_t n, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t on) {
  return nccl({__func__, comm, on, in, n, peer, type}, in, n, type, peer, comm, on);
}
ncclResult_t ncclRecv(void* out, size_t n, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t on) {
  return nccl({__func__, comm, on, out, n, peer, type}, out, n, type, peer, comm, on);
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
ncclResult_t ncclAlltoAll(const void* in, void* out, size_t n, ncclDataType_t type, ncclComm_t comm,
                          cudaStream_t on) {
  return nccl({__func__, comm, on, out, n, -1, type}, in, out, n, type, comm, on);
}
ncclResult_t ncclGather(const void* in, void* out, size_t n, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t on) {
  return nccl({__func__, comm, on, out, n, root, type, ncclMaxRedOp, {}, in}, in, out, n, type,
              root, comm, on);
}
ncclResult_t ncclScatter(const void* in, void* out, size_t n, ncclDataType_t type, int root,
                         ncclComm_t comm, cudaStream_t on) {
  return nccl({__func__, comm, on, out, n, root, type, ncclMaxRedOp, {}, in}, in, out, n, type,
              root, comm, on);
}
#endif

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* factor, ncclDataType_t type,
                                      ncclScalarResidence_t where, ncclComm_t comm) {
  return nccl({__func__, comm, nullptr, factor}, op, factor, type, where, comm);
}
ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
  return nccl({__func__, comm}, op, comm);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return nccl(spy::with_config(__func__, config), made, ranks, id, rank, config);
}
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* made,
                           ncclConfig_t* config) {
  return nccl(spy::with_config(__func__, config), comm, color, key, made, config);
}
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  return nccl({__func__, comm}, comm, state);
}
ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  return nccl({__func__, comm}, comm, count);
}
ncclResult_t ncclCommFinalize(ncclComm_t comm) { return nccl({__func__, comm}, comm); }
ncclResult_t ncclCommDestroy(ncclComm_t comm) { return nccl({__func__, comm}, comm); }
ncclResult_t ncclCommAbort(ncclComm_t comm) { return nccl({__func__, comm}, comm); }
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 7)
ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags) {
  return nccl({__func__, comm}, comm, flags);
}
#endif

ncclResult_t ncclMemAlloc(void** memory, size_t bytes) { return nccl({__func__}, memory, bytes); }
ncclResult_t ncclMemFree(void* memory) { return nccl({__func__}, memory); }
ncclResult_t ncclCommRegister(ncclComm_t comm, void* memory, size_t bytes, void** handle) {
  return nccl({__func__, comm, nullptr, memory, bytes}, comm, memory, bytes, handle);
}
ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle) {
  return nccl({__func__, comm, nullptr, handle}, comm, handle);
}
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* memory, size_t bytes,
                                    ncclWindow_t* window, int flags) {
  return nccl({__func__, comm, nullptr, memory, bytes}, comm, memory, bytes, window, flags);
}
ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window) {
  return nccl({__func__, comm, nullptr, window}, comm, window);
}
#endif

cudaError_t cudaGetDevice(int* device) { return cuda({__func__}, device); }
cudaError_t cudaSetDevice(int device) { return cuda({__func__}, device); }
cudaError_t cudaDeviceSynchronize() { return cuda({__func__}); }
cudaError_t cudaMalloc(void** memory, size_t bytes) { return cuda({__func__}, memory, bytes); }
cudaError_t cudaFree(void* memory) { return cuda({__func__}, memory); }
cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned flags) {
  return cuda({__func__}, memory, bytes, flags);
}
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* found, const void* address) {
  return cuda({__func__}, found, address);
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t on) {
  return cuda({__func__, nullptr, on}, to, from, bytes, kind, on);
}
cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t bytes, size_t rows, cudaMemcpyKind kind, cudaStream_t on) {
  return cuda({__func__, nullptr, on}, to, to_pitch, from, from_pitch, bytes, rows, kind, on);
}
cudaError_t cudaStreamIsCapturing(cudaStream_t on, cudaStreamCaptureStatus* status) {
  return cuda({__func__, nullptr, on}, on, status);
}
cudaError_t cudaStreamQuery(cudaStream_t on) { return cuda({__func__, nullptr, on}, on); }
cudaError_t cudaStreamSynchronize(cudaStream_t on) { return cuda({__func__, nullptr, on}, on); }
cudaError_t cudaStreamDestroy(cudaStream_t on) { return cuda({__func__, nullptr, on}, on); }
cudaError_t cudaStreamWaitEvent(cudaStream_t on, cudaEvent_t event, unsigned flags) {
  return cuda({__func__, nullptr, on}, on, event, flags);
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t on) {
  return cuda({__func__, nullptr, on}, event, on);
}

}  // extern "C"

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
