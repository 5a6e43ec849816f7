#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>
#include <spancl/nccl/detail/namespace.hpp>

#include <chrono>
#include <cstdint>
#include <string>

// What the loaded NCCL can do, and what it says when it fails.

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

// Newer functions under weak names, so that a program built with a new header still loads with an
// old library. They are null where the library lacks them.
// clang-format off
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 23, 4)
[[gnu::weak]] decltype(ncclCommInitRankScalable) weak_init_scalable __asm__("ncclCommInitRankScalable");
#endif
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
[[gnu::weak]] decltype(ncclCommShrink) weak_shrink __asm__("ncclCommShrink");
[[gnu::weak]] decltype(ncclCommWindowRegister) weak_register_window __asm__("ncclCommWindowRegister");
[[gnu::weak]] decltype(ncclCommWindowDeregister) weak_deregister_window __asm__("ncclCommWindowDeregister");
#endif
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
[[gnu::weak]] decltype(ncclAlltoAll) weak_all_to_all __asm__("ncclAlltoAll");
[[gnu::weak]] decltype(ncclGather) weak_gather __asm__("ncclGather");
[[gnu::weak]] decltype(ncclScatter) weak_scatter __asm__("ncclScatter");
#endif
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 7)
[[gnu::weak]] decltype(ncclCommRevoke) weak_revoke __asm__("ncclCommRevoke");
#endif
// These take only numbers, so they can be declared without a header that has them.
[[gnu::weak]] ncclResult_t weak_suspend(ncclComm_t, int flags) __asm__("ncclCommSuspend");
[[gnu::weak]] ncclResult_t weak_resume(ncclComm_t) __asm__("ncclCommResume");
[[gnu::weak]] ncclResult_t weak_memory_stats(ncclComm_t, int statistic, std::uint64_t*) __asm__("ncclCommMemStats");
// clang-format on

/// The first version with each feature.
namespace since {
inline constexpr int scalable = NCCL_VERSION(2, 23, 4);
inline constexpr int float8 = NCCL_VERSION(2, 24, 0);
inline constexpr int jobs_end_by_polling = NCCL_VERSION(2, 26, 0);
inline constexpr int shrink = NCCL_VERSION(2, 27, 0);
inline constexpr int windows = NCCL_VERSION(2, 27, 0);
inline constexpr int all_to_all = NCCL_VERSION(2, 28, 0);  // gather and scatter too
inline constexpr int revoke = NCCL_VERSION(2, 28, 7);
inline constexpr int transfers_keep_order = NCCL_VERSION(2, 29, 7);
inline constexpr int suspend = NCCL_VERSION(2, 29, 7);
// It is in 2.32 and not in 2.30.
inline constexpr int finalize_barrier = NCCL_VERSION(2, 31, 0);
}  // namespace since

/// "ncclAllReduce failed: invalid usage (NCCL's last message: ...)". Must follow the failure at
/// once: the whole process shares one buffer for that message.
[[gnu::cold, gnu::noinline]] inline std::string describe_nccl_failure(const char* function,
                                                                      ncclResult_t result) {
  const char* last = ncclGetLastError(nullptr);
  const std::string hint = last != nullptr ? last : "";
  return concat(function, " failed: ", ncclGetErrorString(result),
                hint.empty() ? "" : " (NCCL's last message: " + hint + ")");
}

inline void check_nccl(const char* function, ncclResult_t result) {
  if (result != ncclSuccess && result != ncclInProgress) {
    throw backend_error(describe_nccl_failure(function, result), result);
  }
}

inline int loaded_nccl_version() {
  int version = 0;
  check_nccl("ncclGetVersion", ncclGetVersion(&version));
  return version;
}

/// The communicator's asynchronous state: success, in progress or an error.
///
/// An older NCCL keeps a non-blocking call's job in the calling thread's storage until another call
/// on the communicator completes it, and crashes if that thread ends or uses another communicator
/// first. So every such call must be followed by this on its thread, even one that succeeds at
/// once.
inline ncclResult_t state_of(ncclComm_t handle) {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t asked = ncclCommGetAsyncError(handle, &state);
  if (asked != ncclSuccess) return asked;
  int number = 0;
  if (state == ncclSuccess && ncclGetVersion(&number) == ncclSuccess &&
      number < since::jobs_end_by_polling) {
    return ncclCommCount(handle, &number);
  }
  return state;
}

/// Waits, without limit, until a non-blocking communicator has nothing in progress.
inline void wait_until_ready(const char* function, ncclComm_t handle) {
  ncclResult_t now = ncclSuccess;
  poll_until(std::chrono::milliseconds::max(),
             [&] { return (now = state_of(handle)) != ncclInProgress; });
  check_nccl(function, now);
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
