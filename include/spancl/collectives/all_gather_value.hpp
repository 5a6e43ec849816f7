#pragma once

#include <spancl/collectives/detail/exchange.hpp>

#include <cstddef>
#include <memory>
#include <source_location>
#include <span>
#include <type_traits>
#include <vector>

namespace SPANCL_NAMESPACE {

/// Returns one host value from each rank, in rank order.
///
/// The value is of any type that a buffer can hold. The call blocks, and cannot be grouped or
/// captured.
template <class Comm, class T>
[[nodiscard]] std::vector<T> all_gather_value(
    const Comm& comm, T value, std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts_value<Comm, T>) {
    constexpr auto kind = detail::operation::all_gather_value;
    const auto backend = detail::backend_of(comm, kind, where);
    // A vector of `bool` has no `data()`.
    using stored = std::conditional_t<std::is_same_v<T, bool>, unsigned char, T>;
    std::vector<stored> all(backend.state().global_ranks.size(), value);
    detail::call_on_values<detail::operation::all_gather>(
        backend, {kind, where}, std::span<T>(std::addressof(value), 1), detail::output_of(all));
    if constexpr (std::is_same_v<T, bool>) {
      return {all.begin(), all.end()};
    } else {
      return all;
    }
  } else {
    return {};
  }
}

}  // namespace SPANCL_NAMESPACE
