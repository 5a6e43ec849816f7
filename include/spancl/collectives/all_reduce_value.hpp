#pragma once

#include <spancl/collectives/detail/value_rules.hpp>

#include <cstddef>
#include <cstring>
#include <source_location>
#include <span>

namespace SPANCL_NAMESPACE {

/// Returns the reduction of one host value from each rank.
///
/// The call blocks, and cannot be grouped or captured.
template <class Comm, class T, class Op>
[[nodiscard]] T all_reduce_value(const Comm& comm, T value, const Op& op,
                                 std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, std::span<T>, std::span<T>, Op>) {
    constexpr auto kind = detail::operation::all_reduce_value;
    const auto backend = detail::backend_of(comm, kind, where);
    const auto call = detail::call_for(backend, detail::call_facts<std::span<T>, std::span<T>>{},
                                       {kind, where, 1}, op);
    detail::begin_blocking(backend, call);
    std::byte* result = backend.stage(call, 2 * sizeof(T));
    std::byte* own = result + sizeof(T);
    std::memcpy(own, &value, sizeof(T));
    detail::submit_and_wait<detail::operation::all_reduce>(backend, call, {own, 1}, {result, 1});
    std::memcpy(static_cast<void*>(&value), result, sizeof(T));
  }
  return value;
}

}  // namespace SPANCL_NAMESPACE
