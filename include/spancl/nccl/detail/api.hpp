#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>
#include <spancl/nccl/detail/versions.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

// clang-format off
// The functions that every supported NCCL has: member, symbol.
#define SPANCL_DETAIL_NCCL_FUNCTIONS(X) \
  X(all_reduce, ncclAllReduce) \
  X(reduce, ncclReduce) \
  X(reduce_scatter, ncclReduceScatter) \
  X(broadcast, ncclBroadcast) \
  X(all_gather, ncclAllGather) \
  X(send, ncclSend) \
  X(recv, ncclRecv) \
  X(group_start, ncclGroupStart) \
  X(group_end, ncclGroupEnd) \
  X(create_premul_sum, ncclRedOpCreatePreMulSum) \
  X(destroy_op, ncclRedOpDestroy) \
  X(unique_id, ncclGetUniqueId) \
  X(init_rank, ncclCommInitRankConfig) \
  X(split, ncclCommSplit) \
  X(finalize, ncclCommFinalize) \
  X(destroy, ncclCommDestroy) \
  X(abort, ncclCommAbort) \
  X(count, ncclCommCount) \
  X(user_rank, ncclCommUserRank) \
  X(device, ncclCommCuDevice) \
  X(async_error, ncclCommGetAsyncError) \
  X(error_string, ncclGetErrorString) \
  X(last_error, ncclGetLastError) \
  X(register_buffer, ncclCommRegister) \
  X(deregister_buffer, ncclCommDeregister) \
  X(allocate, ncclMemAlloc) \
  X(free, ncclMemFree)

// The later ones: member, symbol, when to use it, and the parameters, since nccl.h may lack it.
#define SPANCL_DETAIL_LATER_NCCL_FUNCTIONS(X) \
  X(simulate_group_end, ncclGroupSimulateEnd, version >= since::simulated_groups, void* info) \
  X(init_scalable, ncclCommInitRankScalable, has(since::scalable), ncclComm_t*, int ranks, int rank, int ids, ncclUniqueId*, ncclConfig_t*) \
  X(shrink, ncclCommShrink, has(since::shrink), ncclComm_t, int* lost, int count, ncclComm_t*, ncclConfig_t*, int flags) \
  X(register_window, ncclCommWindowRegister, has(since::windows), ncclComm_t, void*, std::size_t, void** window, int flags) \
  X(deregister_window, ncclCommWindowDeregister, has(since::windows), ncclComm_t, void* window) \
  X(all_to_all, ncclAlltoAll, has(since::all_to_all), const void*, void*, std::size_t, ncclDataType_t, ncclComm_t, cudaStream_t) \
  X(gather, ncclGather, has(since::all_to_all), const void*, void*, std::size_t, ncclDataType_t, int root, ncclComm_t, cudaStream_t) \
  X(scatter, ncclScatter, has(since::all_to_all), const void*, void*, std::size_t, ncclDataType_t, int root, ncclComm_t, cudaStream_t) \
  X(revoke, ncclCommRevoke, has(since::revoke), ncclComm_t, int flags) \
  X(suspend, ncclCommSuspend, version >= since::suspend, ncclComm_t, int flags) \
  X(resume, ncclCommResume, version >= since::suspend, ncclComm_t) \
  X(memory_stats, ncclCommMemStats, version >= since::suspend, ncclComm_t, int statistic, std::uint64_t*)
// clang-format on

// NOLINTBEGIN(bugprone-macro-parentheses): `member` is a name that is declared
#define SPANCL_DETAIL_MEMBER(member, symbol) decltype(&(symbol)) member = nullptr;
#define SPANCL_DETAIL_LATER_MEMBER(member, symbol, condition, ...) \
  ncclResult_t (*member)(__VA_ARGS__) = nullptr;
// NOLINTEND(bugprone-macro-parentheses)

/// Every function of NCCL's that the library calls, or null for one that this NCCL lacks.
/// `find_nccl` fills it, and a communicator calls through its own copy.
struct nccl_api {
  int version = 0;  // the loaded library's

  SPANCL_DETAIL_NCCL_FUNCTIONS(SPANCL_DETAIL_MEMBER)
  SPANCL_DETAIL_LATER_NCCL_FUNCTIONS(SPANCL_DETAIL_LATER_MEMBER)

  /// True if both the header and the loaded library are at least that version.
  [[nodiscard]] bool has(int feature) const {
    return NCCL_VERSION_CODE >= feature && version >= feature;
  }

  /// NCCL's last warning, of which the whole process shares one. Those that `drop_group` and
  /// `is_in_group` provoke explain nothing, and are left out.
  [[nodiscard]] std::string_view last_warning() const {
    const char* last = last_error(nullptr);
    const std::string_view text = last != nullptr ? last : "";
    return text.ends_with("comm argument is NULL") || text.starts_with("ncclSimInfo_t") ? "" : text;
  }

  /// "ncclAllReduce failed: invalid usage (NCCL's last message: ...)". Must follow the failure at
  /// once.
  [[nodiscard, gnu::cold, gnu::noinline]] std::string describe(const char* function,
                                                               ncclResult_t result) const {
    const std::string hint(last_warning());
    return concat(function, " failed: ", error_string(result),
                  hint.empty() ? "" : " (NCCL's last message: " + hint + ")");
  }

  void check(const char* function, ncclResult_t result) const {
    if (result != ncclSuccess && result != ncclInProgress) {
      throw backend_error(describe(function, result), result);
    }
  }

  /// Ends one level of this thread's group, and sees to it that nothing of the group is launched.
  /// NCCL cannot cancel a group, but after any error in one, its end drops all that is queued.
  [[nodiscard]] ncclResult_t drop_group() const {
    static_cast<void>(all_reduce(nullptr, nullptr, 0, ncclUint8, ncclSum, nullptr, nullptr));
    return group_end();
  }

  /// Whether this thread has a group open, which may then be dropped. NCCL cannot be asked, but
  /// only the outermost end of a group reports a fault. So the answer "no" costs a warning.
  [[nodiscard]] bool is_in_group() const {
    check("ncclGroupStart", group_start());
    std::size_t empty_info = 0;
    // The first way shows a profiler no collective.
    return (simulate_group_end != nullptr ? simulate_group_end(&empty_info) : drop_group()) ==
           ncclSuccess;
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

#undef SPANCL_DETAIL_MEMBER
#undef SPANCL_DETAIL_LATER_MEMBER

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
