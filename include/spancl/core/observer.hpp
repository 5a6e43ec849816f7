#pragma once

#include <spancl/core/detail/shared_object.hpp>

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <string_view>

namespace SPANCL_NAMESPACE {

/// One call, as an observer is told of it. Its text is valid until the observer returns.
struct call_info {
  /// The communicator's name.
  std::string_view group;
  /// This rank in that communicator.
  int rank = 0;
  /// This rank in the job.
  int global_rank = 0;
  /// The number that messages give the call, equal on all ranks. Collectives count from 1, and
  /// `send` and `recv` carry the last one's number.
  std::uint64_t number = 0;
  /// The function's name, such as "all_gather_v".
  std::string_view kind;
  /// The size of this rank's input or output, whichever is larger.
  std::size_t bytes = 0;
  /// Where it was called.
  std::source_location where;
};

/// Hears of each collective, `send` and `recv` that passes its checks. Derive from it, and set
/// `options::observer`.
///
/// It runs on the caller's thread, so it must be thread-safe if communicators that share it are
/// used from several threads. It must not use the communicator.
class call_observer {
 public:
  call_observer() { detail::keep_this_code_loaded(); }
  call_observer(const call_observer&) = delete;
  call_observer& operator=(const call_observer&) = delete;
  virtual ~call_observer() = default;

  /// Before the call is handed to NCCL or MPI.
  virtual void begin(const call_info& call) noexcept = 0;

  /// After that has returned or thrown. Work on a GPU has then only been enqueued, unless the call
  /// blocks, and work in `grouped` only queued.
  virtual void end(const call_info& /*call*/) noexcept {}
};

}  // namespace SPANCL_NAMESPACE
