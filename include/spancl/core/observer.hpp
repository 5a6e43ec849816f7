#pragma once

#include <spancl/core/detail/shared_object.hpp>

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <string_view>

namespace SPANCL_NAMESPACE {

/// What a `call_observer` is told about one call. The strings are valid until the observer returns.
struct call_info {
  /// The communicator's name.
  std::string_view group;
  /// This rank's number in that communicator.
  int rank = 0;
  /// This rank's number in the job.
  int global_rank = 0;
  /// The number that messages give the call, which is the same on all ranks. Collectives count from
  /// 1, and `send` and `recv` carry the number of the last collective.
  std::uint64_t number = 0;
  /// The function's name, such as "all_gather_v".
  std::string_view kind;
  /// The size in bytes of this rank's input or output, whichever is larger.
  std::size_t bytes = 0;
  /// The caller's file and line.
  std::source_location where;
  /// The text that was given to `labelled`, or nothing.
  std::string_view label{};
};

/// Is told of each call that a communicator makes. Derive from it, and set `options::observer`.
///
/// It hears of the collectives, `send`, `recv`, `barrier`, the `_value` and `exchange_` calls
/// and `split`. It does not hear of a call that is refused, of `warm_up`, of registering, or of a
/// graph's replay. Children inherit it, and the ranks need not have the same one.
///
/// It runs on the caller's thread, so it must be thread-safe if communicators that share it are
/// used from several threads. It must not use the communicator.
class call_observer {
 public:
  call_observer() { detail::keep_this_code_loaded(); }
  call_observer(const call_observer&) = delete;
  call_observer& operator=(const call_observer&) = delete;
  virtual ~call_observer() = default;

  /// Runs before the call is handed to NCCL or MPI.
  virtual void begin(const call_info& call) noexcept = 0;

  /// Runs after NCCL or MPI has returned or thrown. Unless the call blocks, work on a GPU has then
  /// only been enqueued, and work inside `grouped` has not been launched yet.
  virtual void end(const call_info& /*call*/) noexcept {}
};

}  // namespace SPANCL_NAMESPACE
