#pragma once

#include <spancl/collectives/detail/type_rules.hpp>
#include <spancl/detail/batch/open_batch.hpp>

#include <concepts>
#include <source_location>
#include <utility>

namespace SPANCL_NAMESPACE {

/// Runs `body`, and launches the calls that it makes together when it returns.
///
/// The calls may be on `comm` or on other communicators, and raw NCCL calls may stand among them.
/// On the GPU backend, all ranks must group their collectives alike. The calls run at once, so if
/// one writes memory that another reads or writes, `grouped` throws `argument_error` and launches
/// none. `grouped` calls may nest. A call that blocks is refused inside `body`.
///
/// Nothing is launched until the outermost body returns, on either backend. The memory of a
/// `device_buffer` is kept that long. Any other buffer must live that long, which a `std::vector`
/// that is local to `body`, or to a function that it calls, does not.
///
/// The transfers that a collective is made of go after the body's own. So on the GPU backend, if
/// such a collective shares a group with a `send` or a `recv`, the peer must group the two as well.
///
/// If an exception leaves a body, even an inner one, nothing is launched. The communicators that
/// had work waiting are failed, because other ranks may have launched theirs. On a communicator of
/// one rank, though, NCCL has already launched each collective.
///
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, std::invocable Body>
void grouped(const Comm& comm, Body&& body,
             std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm>) {
    const detail::call call{.kind = detail::operation::grouped, .where = where};
    detail::run_in_batch(detail::backend_of(comm, call.kind, where).state(), call,
                         std::forward<Body>(body));
  }
}

}  // namespace SPANCL_NAMESPACE
