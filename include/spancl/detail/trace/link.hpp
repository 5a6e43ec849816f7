#pragma once

#include <spancl/core/observer.hpp>

#include <chrono>
#include <cstdint>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {

/// The wall clock, so that the files of several machines line up roughly.
using trace_clock = std::chrono::system_clock;

/// What the trace says of a call besides its `call_info`.
struct traced_call {
  std::uint64_t index;  // among all the calls in the history
  int peer;             // of a transfer; otherwise -1
  bool is_grouped;
};

/// Work that ran apart from the calls that asked for it: on the device, or at the end of a batch.
struct traced_launch {
  std::uint64_t first_call;  // an index; 0 stands for the batch's first
  std::uint64_t last_call;
  trace_clock::time_point start;
  trace_clock::time_point end;
};

/// A communicator's way to its rank's trace. Any thread may use it.
class trace_link {
 public:
  virtual ~trace_link() = default;

  /// `token` is equal on all ranks of the job, and comes before any call.
  virtual void name_job(std::string_view token) = 0;
  virtual void begin(const call_info& call, const traced_call& more) noexcept = 0;
  virtual void end(const call_info& call) noexcept = 0;
  virtual void add(const traced_launch& launch) noexcept = 0;
};

}  // namespace SPANCL_NAMESPACE::detail
