#pragma once

#include <spancl/core/detail/macros.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <type_traits>

namespace SPANCL_NAMESPACE {

/// The type of a parameter that takes a count of any integer type but `bool`.
///
/// It keeps the sign, so that a negative count is an `argument_error` instead of wrapping around.
class any_count {
 public:
  /// Keeps `count`.
  template <std::integral Integer>
    requires(!std::same_as<Integer, bool> && sizeof(Integer) <= sizeof(std::size_t))
  constexpr any_count(Integer count)  // NOLINT(google-explicit-constructor)
      : value_(static_cast<std::size_t>(+count)),
        is_negative_(std::is_signed_v<Integer> && static_cast<std::int64_t>(value_) < 0) {}

  /// Returns the count, converted as by a cast.
  [[nodiscard]] constexpr std::size_t value() const noexcept { return value_; }
  /// Returns true if the count is less than zero.
  [[nodiscard]] constexpr bool is_negative() const noexcept { return is_negative_; }

 private:
  std::size_t value_;
  bool is_negative_;
};

/// A range of counts, of any integer type but `bool`.
template <class Range>
concept integer_range = requires(const Range& range) {
  requires std::integral<std::remove_cvref_t<decltype(*std::begin(range))>>;
  any_count(*std::begin(range));
};

}  // namespace SPANCL_NAMESPACE
