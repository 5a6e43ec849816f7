#pragma once

#include <spancl/collectives/detail/submit.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <source_location>

namespace SPANCL_NAMESPACE {

namespace detail {
inline call barrier_call(std::source_location where) {
  return {operation::barrier, where, 1, element_of<std::uint8_t>, {op_code::maximum}};
}
}  // namespace detail

/// Waits until every rank has called it, and the work before it on the communicator's stream is
/// done.
///
/// It throws `timeout_error` after the communicator's timeout. The call blocks, and cannot be
/// grouped or captured.
template <class Comm>
void barrier(const Comm& comm, std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm>) {
    const auto backend = detail::backend_of(comm, detail::operation::barrier, where);
    auto call = detail::barrier_call(where);
    call.label = backend.label();
    detail::begin_blocking(backend, call);
    std::byte* token = backend.stage(call, 2);
    *token = std::byte{0};
    detail::submit_and_wait<detail::operation::barrier>(backend, call, {token, 1}, {token + 1, 1});
  }
}

/// Waits for every rank for up to `limit`, in place of the communicator's timeout.
///
/// Use it when a rank is known to be slow, as while it loads a model. The watchdog also allows this
/// process that long. The call blocks, and cannot be grouped or captured.
template <class Comm>
void barrier(const Comm& comm, std::chrono::milliseconds limit,
             std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm>) {
    const detail::call call{.kind = detail::operation::barrier, .where = where};
    const detail::limit_scope scope(detail::backend_of(comm, call.kind, where).state(), call,
                                    limit);
    spancl::barrier(comm, where);
  }
}

namespace detail {

template <>
struct composition<operation::barrier> : takes<> {
  // It moves a real byte, because a collective of no elements does not synchronise.
  template <class Backend>
  static status run(const Backend& b, const call& c, input in, output out) {
    return b.launch(tag<operation::all_reduce>{}, c, in, out);
  }
};

}  // namespace detail
}  // namespace SPANCL_NAMESPACE
