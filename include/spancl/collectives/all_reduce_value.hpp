#pragma once

#include <spancl/collectives/detail/submit.hpp>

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
    const auto call = detail::typed<T>({detail::operation::all_reduce_value, where, 1}, op);
    const auto backend = detail::backend_of(comm, call.kind, where);
    detail::begin_blocking(backend, call);
    std::byte* staged = backend.stage(call, sizeof(T));
    std::memcpy(staged, &value, sizeof(T));
    detail::submit_and_wait<detail::operation::all_reduce>(backend, call, {staged, 1}, {staged, 1});
    std::memcpy(static_cast<void*>(&value), staged, sizeof(T));
  }
  return value;
}

}  // namespace SPANCL_NAMESPACE
