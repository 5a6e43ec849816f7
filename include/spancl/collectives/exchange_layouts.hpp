#pragma once

#include <spancl/collectives/detail/count_exchange.hpp>
#include <spancl/core/layout.hpp>

#include <concepts>
#include <initializer_list>
#include <source_location>
#include <span>
#include <vector>

namespace SPANCL_NAMESPACE {

/// Returns a layout of all ranks' counts for each of `my_counts`, in one round.
///
/// All ranks pass equally many counts, in the same form. That is a range of integers on the host,
/// or a `device_buffer`, an `any_span` or another buffer of 32- or 64-bit integers in the backend's
/// memory. Such a buffer is read after the work on the communicator's stream, with one wait in all.
///
/// A negative count is an `argument_error` on all ranks. The call blocks, and cannot be grouped or
/// captured.
template <class Comm, class Counts>
  requires(!std::convertible_to<const Counts&, std::span<const layout>>)
[[nodiscard]] std::vector<layout> exchange_layouts(
    const Comm& comm, const Counts& my_counts,
    std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts_counts<Comm, Counts>) {
    constexpr auto kind = detail::operation::exchange_layouts;
    const auto backend = detail::backend_of(comm, kind, where);
    const detail::call call = detail::call_on(backend, kind, where);
    const detail::count_lists lists = detail::exchange_lists<detail::operation::all_gather>(
        backend, call, my_counts, [](const detail::call& /*any length*/) {});
    return detail::layouts_from(backend.state(), call, lists.arrived);
  } else {
    return {};
  }
}

/// Returns a layout for each of a braced list of counts, under the same rules.
template <class Comm>
[[nodiscard]] std::vector<layout> exchange_layouts(
    const Comm& comm, std::initializer_list<any_count> my_counts,
    std::source_location where = std::source_location::current()) {
  return spancl::exchange_layouts(
      comm, std::span<const any_count>(my_counts.begin(), my_counts.size()), where);
}

/// Returns the `out_blocks` of several `all_to_all_v` calls in one round, given their `in_blocks`.
///
/// All ranks pass equally many layouts, such as one for each column of a table. The call blocks,
/// and cannot be grouped or captured.
template <class Comm>
[[nodiscard]] std::vector<layout> exchange_layouts(
    const Comm& comm, std::span<const layout> in_blocks,
    std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm>) {
    constexpr auto kind = detail::operation::transpose_layouts;
    const auto backend = detail::backend_of(comm, kind, where);
    detail::call call = detail::call_on(backend, kind, where);
    call.count = in_blocks.size();
    return detail::transpose_layouts(backend, call, in_blocks);
  } else {
    return {};
  }
}

/// Returns the `out_blocks` for each of a braced list of layouts, under the same rules.
template <class Comm>
[[nodiscard]] std::vector<layout> exchange_layouts(
    const Comm& comm, std::initializer_list<layout> in_blocks,
    std::source_location where = std::source_location::current()) {
  return spancl::exchange_layouts(
      comm, std::span<const layout>(in_blocks.begin(), in_blocks.size()), where);
}

}  // namespace SPANCL_NAMESPACE
