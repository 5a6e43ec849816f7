#pragma once

// Counts and ranks as callers give them.

#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <source_location>
#include <span>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail {

struct access;

inline constexpr std::size_t largest_count = std::numeric_limits<std::int64_t>::max();

template <class T>
concept integer = std::integral<T> && !std::same_as<T, bool> && sizeof(T) <= sizeof(std::size_t);

template <class Range>
concept integer_range = requires(const Range& range) {
  requires integer<std::remove_cvref_t<decltype(*std::begin(range))>>;
};

/// A count of any integer type, so that a negative one is seen and not wrapped.
struct any_count {
  template <integer T>
  constexpr any_count(T value)  // NOLINT(google-explicit-constructor)
      : bits(static_cast<std::size_t>(value + std::conditional_t<sizeof(T) < 4, int, T>{})),
        is_negative(std::is_signed_v<T> && bits > largest_count) {}

  operator piece() const {  // NOLINT(google-explicit-constructor)
    return is_negative ? piece(static_cast<std::int64_t>(bits)) : piece(bits);
  }

  std::size_t bits;
  bool is_negative;
};

/// A braced list or any contiguous range of ranks, for the length of a call.
class rank_list : public std::span<const int> {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  rank_list(std::initializer_list<int> ranks) : span(ranks.begin(), ranks.size()) {}

  template <std::convertible_to<std::span<const int>> Ranks>
  rank_list(const Ranks& ranks) : span(ranks) {}
  // NOLINTEND(google-explicit-constructor)
};

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void refuse_value(const char* what,
                                                         std::source_location where,
                                                         Parts... parts) {
  throw argument_error(concat_pieces({what, " at ", where, ": ", parts...}));
}

/// For `scaled`.
[[SPANCL_DETAIL_INLINE]] inline std::size_t scale_total(const char* what, std::size_t total,
                                                        any_count width,
                                                        std::source_location where) {
  std::size_t product = 0;
  if (width.is_negative || __builtin_mul_overflow(total, width.bits, &product) ||
      product > largest_count) [[unlikely]] {
    refuse_value(what, where, "cannot scale ", total, " elements by ", width,
                 width.is_negative ? ", which is negative" : ": the total overflows");
  }
  return product;
}

/// For `subspan`.
inline void require_within(const char* what, std::size_t offset, std::size_t count,
                           std::size_t size, std::source_location where) {
  if (offset > size || count > size - offset) {
    refuse_value(what, where, count, " elements from ", offset, " are not within its ", size);
  }
}

}  // namespace SPANCL_NAMESPACE::detail
