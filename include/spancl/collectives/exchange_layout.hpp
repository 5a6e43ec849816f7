#pragma once

#include <spancl/collectives/all_to_all.hpp>
#include <spancl/collectives/detail/exchange.hpp>
#include <spancl/core/layout.hpp>

#include <cstdint>
#include <source_location>

namespace SPANCL_NAMESPACE {

/// Returns the layout of all ranks' counts, given this rank's.
///
/// A negative count is an `argument_error` on all ranks. The call blocks, and cannot be grouped or
/// captured.
template <class Comm>
[[nodiscard]] layout exchange_layout(const Comm& comm, any_count my_count,
                                     std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm>) {
    constexpr auto kind = detail::operation::exchange_layout;
    const auto backend = detail::backend_of(comm, kind, where);
    const detail::call call = detail::call_on(backend, kind, where);
    detail::begin_blocking(backend, call);
    const auto counts = detail::exchange_values<detail::operation::all_gather>(
        backend, call, {static_cast<std::int64_t>(my_count.value())});
    return detail::layouts_from(backend.state(), call, counts).front();
  } else {
    return {};
  }
}

/// Returns the `out_blocks` of an `all_to_all_v`, given its `in_blocks`.
///
/// `in_blocks` has a count for each rank, and count r of the result is what rank r sends to this
/// rank. The call blocks, and cannot be grouped or captured.
template <class Comm>
[[nodiscard]] layout exchange_layout(const Comm& comm, const layout& in_blocks,
                                     std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm>) {
    constexpr auto kind = detail::operation::transpose_layout;
    const auto backend = detail::backend_of(comm, kind, where);
    return detail::transpose_layouts(backend, detail::call_on(backend, kind, where),
                                     {&in_blocks, 1})
        .front();
  } else {
    return {};
  }
}

/// Does not compile, and says to write `spancl::layout(counts)`.
template <class Comm, integer_range Counts, class... Rest>
layout exchange_layout(const Comm&, const Counts&, const Rest&...) {
  static_cast<void>(detail::accepts_as_layout<Counts>);
  return {};
}

}  // namespace SPANCL_NAMESPACE
