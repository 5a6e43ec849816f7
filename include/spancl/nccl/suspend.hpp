#pragma once

// Gives a communicator's GPU memory back for a while.

#include <spancl/nccl/communicator.hpp>
#include <spancl/nccl/communicator_memory.hpp>
#include <spancl/nccl/communicator_set.hpp>

#include <source_location>

namespace SPANCL_NCCL_NAMESPACE {

/// Waits for all work on the device, and frees the memory of the communicator's connections.
///
/// Until `resume`, calls on the communicator and replays of its graphs throw `argument_error`, but
/// it may be closed. Raw NCCL calls are not checked, and would touch unmapped memory. Suspending
/// twice is an `argument_error`, and so is suspending a communicator that has ever shared its
/// resources through `config::split_share`. The call waits for any `capture` on the device to end,
/// because NCCL invalidates all that are open.
///
/// All ranks call it, and `comm` may be a `communicator_set`. It throws `backend_error` if the
/// loaded NCCL is older than 2.29.7. The call blocks, and cannot be grouped or captured.
template <class Comm>
void suspend(const Comm& comm, std::source_location where = std::source_location::current()) {
  const detail::call call{.kind = detail::operation::suspend, .where = where};
  detail::set_suspended(comm, call);
}

/// Makes a suspended communicator usable again, along with the graphs that captured it.
///
/// All ranks call it, and `comm` may be a `communicator_set`. It throws `argument_error` if the
/// communicator is not suspended, and `backend_error` if the loaded NCCL is older than 2.29.7. The
/// call blocks, and cannot be grouped or captured.
template <class Comm>
void resume(const Comm& comm, std::source_location where = std::source_location::current()) {
  const detail::call call{.kind = detail::operation::resume, .where = where};
  detail::set_suspended(comm, call);
}

/// Returns how much GPU memory NCCL holds for this rank of the communicator.
///
/// The call is local, and is allowed while the communicator is suspended. It throws `backend_error`
/// if the loaded NCCL is older than 2.29.7.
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
