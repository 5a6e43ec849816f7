#pragma once

// Giving a communicator's GPU memory back for a while. All of this needs NCCL 2.29.7 in the loaded
// library, and throws `backend_error` with an older one.

#include <spancl/nccl/communicator.hpp>
#include <spancl/nccl/communicator_memory.hpp>
#include <spancl/nccl/communicator_set.hpp>

#include <source_location>

namespace SPANCL_NCCL_NAMESPACE {

/// Waits for all work on the device, and frees the memory of the communicator's connections. Until
/// `resume`, calls on it and replays of its graphs throw `argument_error`.
/// All ranks call it; `comm` may be a `communicator_set`. Blocks; cannot be grouped or captured.
template <class Comm>
void suspend(const Comm& comm, std::source_location where = std::source_location::current()) {
  detail::set_suspended(comm, {.kind = detail::operation::suspend, .where = where});
}

/// Undoes `suspend`. Graphs that were captured before it can be replayed again.
/// All ranks call it; `comm` may be a `communicator_set`. Blocks; cannot be grouped or captured.
template <class Comm>
void resume(const Comm& comm, std::source_location where = std::source_location::current()) {
  detail::set_suspended(comm, {.kind = detail::operation::resume, .where = where});
}

/// This rank's memory. Local, and allowed while the communicator is suspended.
template <class Comm>
[[nodiscard]] communicator_memory memory_stats(
    const Comm& comm, std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts_on_gpu<Comm>) {
    const detail::call call{.kind = detail::operation::memory_stats, .where = where};
    return detail::query_memory(detail::backend_of(comm, call.kind, where).state(), call);
  } else {
    return {};
  }
}

}  // namespace SPANCL_NCCL_NAMESPACE
