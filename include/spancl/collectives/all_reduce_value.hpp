#pragma once

#include <spancl/collectives/detail/exchange.hpp>

#include <array>
#include <cstddef>
#include <memory>
#include <source_location>
#include <span>

namespace SPANCL_NAMESPACE {
namespace detail {

template <class Comm, class T, class Op>
void all_reduce_values(const Comm& comm, std::span<T> values, const Op& op,
                       std::source_location where) {
  constexpr auto kind = operation::all_reduce_value;
  call_on_values<operation::all_reduce>(detail::backend_of(comm, kind, where), {kind, where},
                                        values, detail::output_of(values), op);
}

}  // namespace detail

/// Returns the reduction of one host value from each rank.
///
/// The call blocks, and cannot be grouped or captured.
template <class Comm, class T, class Op>
[[nodiscard]] T all_reduce_value(const Comm& comm, T value, const Op& op,
                                 std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts_value<Comm, T, Op>) {
    detail::all_reduce_values(comm, std::span<T>(std::addressof(value), 1), op, where);
  }
  return value;
}

/// Returns the element-wise reduction of one host array from each rank, in one round.
///
/// The call blocks, and cannot be grouped or captured.
template <class Comm, class T, std::size_t Size, class Op>
  requires(!requires { element_traits<std::array<T, Size>>::lanes; })
[[nodiscard]] std::array<T, Size> all_reduce_value(
    const Comm& comm, std::array<T, Size> values, const Op& op,
    std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts_value<Comm, T, Op>) {
    detail::all_reduce_values(comm, std::span<T>(values), op, where);
  }
  return values;
}

}  // namespace SPANCL_NAMESPACE
