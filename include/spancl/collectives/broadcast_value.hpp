#pragma once

#include <spancl/collectives/detail/exchange.hpp>

#include <memory>
#include <source_location>
#include <span>

namespace SPANCL_NAMESPACE {

/// Returns the host value of `root` on every rank. The other ranks' values give only the type.
///
/// The value is of any type that a buffer can hold. The call blocks, and cannot be grouped or
/// captured.
template <class Comm, class T>
[[nodiscard]] T broadcast_value(const Comm& comm, T value, int root,
                                std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts_value<Comm, T>) {
    constexpr auto kind = detail::operation::broadcast_value;
    const std::span<T> own(std::addressof(value), 1);
    detail::call_on_values<detail::operation::broadcast>(
        detail::backend_of(comm, kind, where),
        detail::call{.kind = kind, .where = where, .root = root}, own, detail::output_of(own));
  }
  return value;
}

}  // namespace SPANCL_NAMESPACE
