#pragma once

#include <spancl/collectives/detail/count_exchange.hpp>
#include <spancl/core/layout.hpp>

#include <source_location>
#include <string>

namespace SPANCL_NAMESPACE {

/// The two layouts of an `all_to_all_v`.
struct exchanged_counts {
  /// What this rank sends to each rank.
  layout sent;
  /// What it gets from each.
  layout received;
};

/// Returns both layouts of an `all_to_all_v`, given the count that this rank sends to each rank.
///
/// `sent_counts` is as `exchange_layouts` takes it, so a kernel's counts can stay on the device. A
/// negative count is an `argument_error` on its sender and its receiver. The call blocks, and
/// cannot be grouped or captured.
template <class Comm, class Counts>
[[nodiscard]] exchanged_counts exchange_counts(
    const Comm& comm, const Counts& sent_counts,
    std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts_counts<Comm, Counts>) {
    constexpr auto kind = detail::operation::exchange_counts;
    const auto backend = detail::backend_of(comm, kind, where);
    auto& state = backend.state();
    const detail::call call = detail::call_on(backend, kind, where);
    const auto [own, arrived] = detail::exchange_lists<detail::operation::all_to_all>(
        backend, call, sent_counts, [&](const detail::call& sized) {
          detail::require_entries(state, sized, "the list of counts", sized.count);
        });
    const std::string fault = detail::exchange_fault(own, arrived, state.size, state.rank, "rank");
    if (!fault.empty()) throw argument_error(state.message(call, fault));
    return {detail::layouts_from(state, call, own).front(),
            detail::layouts_from(state, call, arrived).front()};
  } else {
    return {};
  }
}

}  // namespace SPANCL_NAMESPACE
