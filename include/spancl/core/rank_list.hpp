#pragma once

#include <spancl/core/detail/macros.hpp>

#include <concepts>
#include <initializer_list>
#include <span>

namespace SPANCL_NAMESPACE {

/// The type of a parameter that takes ranks. It is a view, so do not keep one in a variable.
class rank_list : public std::span<const int> {
 public:
  /// No ranks. Without this constructor nvcc turns `{}` into `{{}}`, which is rank 0.
  rank_list() = default;

  // NOLINTBEGIN(google-explicit-constructor)
  /// Views a braced list of ranks.
  rank_list(std::initializer_list<int> ranks) : span(ranks.begin(), ranks.size()) {}

  /// Views a contiguous range of `int`.
  template <std::convertible_to<std::span<const int>> Ranks>
  rank_list(const Ranks& ranks) : span(ranks) {}
  // NOLINTEND(google-explicit-constructor)
};

}  // namespace SPANCL_NAMESPACE
