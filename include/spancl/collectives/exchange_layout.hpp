#pragma once

#include <spancl/collectives/all_to_all.hpp>
#include <spancl/collectives/detail/exchange.hpp>
#include <spancl/core/layout.hpp>

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <vector>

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
    return detail::layout_from(backend, call,
                               detail::exchange_values<detail::operation::all_gather>(
                                   backend, call, {static_cast<std::int64_t>(my_count.value())}));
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
    const detail::call call = detail::call_on(backend, kind, where);
    detail::begin_blocking(backend, call);
    detail::require_entries(backend.state(), call, "the layout", in_blocks.size());
    std::vector<std::int64_t> sent(static_cast<std::size_t>(in_blocks.size()));
    int rank = 0;
    for (std::int64_t& count : sent) count = static_cast<std::int64_t>(in_blocks.count(rank++));
    return detail::layout_from(
        backend, call, detail::exchange_values<detail::operation::all_to_all>(backend, call, sent));
  } else {
    return {};
  }
}

}  // namespace SPANCL_NAMESPACE
