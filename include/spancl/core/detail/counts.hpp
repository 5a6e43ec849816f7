#pragma once

// The checks on counts that callers give.

#include <spancl/core/any_count.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <source_location>
#include <string>

namespace SPANCL_NAMESPACE::detail {

struct access;

inline constexpr std::size_t largest_count = std::numeric_limits<std::int64_t>::max();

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
  if (width.is_negative() || __builtin_mul_overflow(total, width.value(), &product) ||
      product > largest_count) [[unlikely]] {
    refuse_value(what, where, "cannot scale ", total, " elements by ", width,
                 width.is_negative() ? ", which is negative" : ": the total overflows");
  }
  return product;
}

/// Why the count of `rank` cannot follow counts of `total` in a layout, or nothing.
inline std::string count_fault(int rank, any_count count, std::size_t total) {
  if (count.is_negative()) return concat("rank ", rank, " has the negative count ", count);
  if (count.value() <= largest_count - total) return "";
  return concat("the total overflows at rank ", rank, ", which adds ", count, " to ", total);
}

/// For `subspan`.
inline void require_within(const char* what, std::size_t offset, std::size_t count,
                           std::size_t size, std::source_location where) {
  if (offset > size || count > size - offset) {
    refuse_value(what, where, count, " elements from ", offset, " are not within its ", size);
  }
}

}  // namespace SPANCL_NAMESPACE::detail
