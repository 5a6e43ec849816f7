#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>
#include <spancl/nccl/detail/versions.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// Every function of NCCL's that the library calls. A communicator calls through its own copy.
struct nccl_api {
  /// The loaded library's.
  int version = 0;

  decltype(&ncclAllReduce) all_reduce = nullptr;
  decltype(&ncclReduce) reduce = nullptr;
  decltype(&ncclReduceScatter) reduce_scatter = nullptr;
  decltype(&ncclBroadcast) broadcast = nullptr;
  decltype(&ncclAllGather) all_gather = nullptr;
  decltype(&ncclSend) send = nullptr;
  decltype(&ncclRecv) recv = nullptr;
  decltype(&ncclGroupStart) group_start = nullptr;
  decltype(&ncclGroupEnd) group_end = nullptr;
  decltype(&ncclRedOpCreatePreMulSum) create_premul_sum = nullptr;
  decltype(&ncclRedOpDestroy) destroy_op = nullptr;
  decltype(&ncclGetUniqueId) unique_id = nullptr;
  decltype(&ncclCommInitRankConfig) init_rank = nullptr;
  decltype(&ncclCommSplit) split = nullptr;
  decltype(&ncclCommFinalize) finalize = nullptr;
  decltype(&ncclCommDestroy) destroy = nullptr;
  decltype(&ncclCommAbort) abort = nullptr;
  decltype(&ncclCommCount) count = nullptr;
  decltype(&ncclCommUserRank) user_rank = nullptr;
  decltype(&ncclCommCuDevice) device = nullptr;
  decltype(&ncclCommGetAsyncError) async_error = nullptr;
  decltype(&ncclGetErrorString) error_string = nullptr;
  decltype(&ncclGetLastError) last_error = nullptr;
  decltype(&ncclCommRegister) register_buffer = nullptr;
  decltype(&ncclCommDeregister) deregister_buffer = nullptr;
  decltype(&ncclMemAlloc) allocate = nullptr;
  decltype(&ncclMemFree) free = nullptr;

  // These are null where NCCL lacks them. Their types are spelt out, since nccl.h may lack them.
  ncclResult_t (*init_scalable)(ncclComm_t*, int ranks, int rank, int id_count, ncclUniqueId*,
                                ncclConfig_t*) = nullptr;
  ncclResult_t (*shrink)(ncclComm_t, int* lost, int lost_count, ncclComm_t*, ncclConfig_t*,
                         int flags) = nullptr;
  ncclResult_t (*register_window)(ncclComm_t, void*, std::size_t, void** window,
                                  int flags) = nullptr;
  ncclResult_t (*deregister_window)(ncclComm_t, void* window) = nullptr;
  decltype(&ncclAllGather) all_to_all = nullptr;
  decltype(&ncclBroadcast) gather = nullptr;
  decltype(&ncclBroadcast) scatter = nullptr;
  ncclResult_t (*revoke)(ncclComm_t, int flags) = nullptr;
  ncclResult_t (*suspend)(ncclComm_t, int flags) = nullptr;
  ncclResult_t (*resume)(ncclComm_t) = nullptr;
  ncclResult_t (*memory_stats)(ncclComm_t, int statistic, std::uint64_t*) = nullptr;

  /// True if both the header and the loaded library are at least that version.
  [[nodiscard]] bool has(int feature) const {
    return NCCL_VERSION_CODE >= feature && version >= feature;
  }

  /// "ncclAllReduce failed: invalid usage (NCCL's last message: ...)". Must follow the failure at
  /// once: the whole process shares one buffer for that message.
  [[nodiscard, gnu::cold, gnu::noinline]] std::string describe(const char* function,
                                                               ncclResult_t result) const {
    const char* last = last_error(nullptr);
    const std::string hint = last != nullptr ? last : "";
    return concat(function, " failed: ", error_string(result),
                  hint.empty() ? "" : " (NCCL's last message: " + hint + ")");
  }

  void check(const char* function, ncclResult_t result) const {
    if (result != ncclSuccess && result != ncclInProgress) {
      throw backend_error(describe(function, result), result);
    }
  }

  /// The communicator's asynchronous state: success, in progress or an error.
  ///
  /// An older NCCL keeps a non-blocking call's job in the calling thread's storage until another
  /// call on the communicator completes it, and crashes if that thread ends or uses another
  /// communicator first. So every such call must be followed by this on its thread, even one that
  /// succeeds at once.
  ncclResult_t state_of(ncclComm_t comm) const {
    ncclResult_t state = ncclSuccess;
    if (const ncclResult_t asked = async_error(comm, &state); asked != ncclSuccess) return asked;
    int ranks = 0;
    return state == ncclSuccess && version < since::jobs_end_by_polling ? count(comm, &ranks)
                                                                        : state;
  }

  /// Waits until a non-blocking communicator has nothing in progress, or for `limit`. Returns its
  /// state then.
  ncclResult_t settled_state_of(
      ncclComm_t comm, std::chrono::milliseconds limit = std::chrono::milliseconds::max()) const {
    ncclResult_t now = ncclSuccess;
    poll_until(limit, [&] { return (now = state_of(comm)) != ncclInProgress; });
    return now;
  }
};

// Weak, so that a program still loads with a library that lacks them.
#define SPANCL_DETAIL_WEAK(member, symbol) \
  [[gnu::weak]] std::remove_pointer_t<decltype(nccl_api::member)> weak_##member __asm__(#symbol)
SPANCL_DETAIL_WEAK(init_scalable, ncclCommInitRankScalable);
SPANCL_DETAIL_WEAK(shrink, ncclCommShrink);
SPANCL_DETAIL_WEAK(register_window, ncclCommWindowRegister);
SPANCL_DETAIL_WEAK(deregister_window, ncclCommWindowDeregister);
SPANCL_DETAIL_WEAK(all_to_all, ncclAlltoAll);
SPANCL_DETAIL_WEAK(gather, ncclGather);
SPANCL_DETAIL_WEAK(scatter, ncclScatter);
SPANCL_DETAIL_WEAK(revoke, ncclCommRevoke);
SPANCL_DETAIL_WEAK(suspend, ncclCommSuspend);
SPANCL_DETAIL_WEAK(resume, ncclCommResume);
SPANCL_DETAIL_WEAK(memory_stats, ncclCommMemStats);
#undef SPANCL_DETAIL_WEAK

/// The functions of the NCCL that the program is linked with.
[[gnu::cold, gnu::noinline]] inline nccl_api linked_nccl() {
  nccl_api api{.all_reduce = ncclAllReduce,
               .reduce = ncclReduce,
               .reduce_scatter = ncclReduceScatter,
               .broadcast = ncclBroadcast,
               .all_gather = ncclAllGather,
               .send = ncclSend,
               .recv = ncclRecv,
               .group_start = ncclGroupStart,
               .group_end = ncclGroupEnd,
               .create_premul_sum = ncclRedOpCreatePreMulSum,
               .destroy_op = ncclRedOpDestroy,
               .unique_id = ncclGetUniqueId,
               .init_rank = ncclCommInitRankConfig,
               .split = ncclCommSplit,
               .finalize = ncclCommFinalize,
               .destroy = ncclCommDestroy,
               .abort = ncclCommAbort,
               .count = ncclCommCount,
               .user_rank = ncclCommUserRank,
               .device = ncclCommCuDevice,
               .async_error = ncclCommGetAsyncError,
               .error_string = ncclGetErrorString,
               .last_error = ncclGetLastError,
               .register_buffer = ncclCommRegister,
               .deregister_buffer = ncclCommDeregister,
               .allocate = ncclMemAlloc,
               .free = ncclMemFree};
  api.check("ncclGetVersion", ncclGetVersion(&api.version));
  if (api.has(since::scalable)) api.init_scalable = weak_init_scalable;
  if (api.has(since::shrink)) api.shrink = weak_shrink;
  if (api.has(since::windows)) {
    api.register_window = weak_register_window;
    api.deregister_window = weak_deregister_window;
  }
  if (api.has(since::all_to_all)) {
    api.all_to_all = weak_all_to_all;
    api.gather = weak_gather;
    api.scatter = weak_scatter;
  }
  if (api.has(since::revoke)) api.revoke = weak_revoke;
  if (api.version >= since::suspend) {
    api.suspend = weak_suspend;
    api.resume = weak_resume;
    api.memory_stats = weak_memory_stats;
  }
  return api;
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
