#pragma once

#include <spancl/core/layout.hpp>

#include <array>
#include <cstddef>
#include <initializer_list>
#include <source_location>

namespace SPANCL_NAMESPACE {

/// One dimension of a row-major tensor, seen as `outer()` x `extent()` x `inner()`.
class dimension {
 public:
  /// Dimension `index` of `shape`; -1 is the last. Throws `argument_error` if there is none, an
  /// extent is negative or the size overflows.
  dimension(std::initializer_list<detail::any_count> shape, int index,
            std::source_location where = std::source_location::current()) {
    measure(shape, index, where);
  }

  /// The same, from a range of any integer type.
  template <detail::integer_range Shape>
  dimension(const Shape& shape, int index,
            std::source_location where = std::source_location::current()) {
    measure(shape, index, where);
  }

  /// The product of the extents before this dimension.
  [[nodiscard]] std::size_t outer() const noexcept { return outer_; }
  /// This dimension's extent.
  [[nodiscard]] std::size_t extent() const noexcept { return extent_; }
  /// The product of the extents after this dimension.
  [[nodiscard]] std::size_t inner() const noexcept { return inner_; }
  /// The tensor's elements.
  [[nodiscard]] std::size_t total() const noexcept { return outer_ * extent_ * inner_; }

 private:
  template <class Shape>
  void measure(const Shape& shape, int index, std::source_location where) {
    const auto dimensions = std::distance(std::begin(shape), std::end(shape));
    if (index < -dimensions || index >= dimensions) {
      detail::refuse_value("dimension", where, "there is no dimension ", index, " in a shape of ",
                           dimensions);
    }
    auto to_go = index < 0 ? index + dimensions : index;
    std::size_t size = 1;
    for (const detail::any_count extent : shape) {
      if (extent.is_negative || __builtin_mul_overflow(size, extent.bits, &size)) {
        detail::refuse_value("dimension", where, "the extent ", extent,
                             extent.is_negative ? " is negative" : " makes the size overflow");
      }
      if (to_go > 0) outer_ *= extent.bits;
      if (to_go == 0) extent_ = extent.bits;
      if (to_go < 0) inner_ *= extent.bits;
      --to_go;
    }
  }

  std::size_t outer_ = 1;
  std::size_t extent_ = 1;
  std::size_t inner_ = 1;
};

}  // namespace SPANCL_NAMESPACE
