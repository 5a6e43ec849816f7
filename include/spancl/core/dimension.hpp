#pragma once

#include <spancl/core/detail/view_shape.hpp>
#include <spancl/core/layout.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <initializer_list>
#include <source_location>
#include <span>

namespace SPANCL_NAMESPACE {

/// One dimension of a row-major tensor, for the collectives that work along a dimension.
///
/// It sees the tensor as having the three extents `outer()`, `extent()` and `inner()`.
class dimension {
 public:
  /// Selects dimension `index` of `shape`. A negative index counts from the end, so -1 is the last.
  /// Throws `argument_error` if there is no such dimension, an extent is negative or the size
  /// overflows.
  dimension(std::initializer_list<any_count> shape, int index,
            std::source_location where = std::source_location::current()) {
    measure(shape, index, where);
  }

  /// Selects dimension `index` of a shape that is a range of any integer type.
  template <integer_range Shape>
  dimension(const Shape& shape, int index,
            std::source_location where = std::source_location::current()) {
    measure(shape, index, where);
  }

  /// Returns the product of the extents before this dimension.
  [[nodiscard]] std::size_t outer() const noexcept { return outer_; }
  /// Returns this dimension's extent.
  [[nodiscard]] std::size_t extent() const noexcept { return extent_; }
  /// Returns the product of the extents after this dimension.
  [[nodiscard]] std::size_t inner() const noexcept { return inner_; }
  /// Returns the number of elements in the tensor.
  [[nodiscard]] std::size_t total() const noexcept { return outer_ * extent_ * inner_; }

 private:
  friend detail::access;

  template <class Shape>
  void measure(const Shape& shape, int index, std::source_location where) {
    const auto dimensions = std::distance(std::begin(shape), std::end(shape));
    if (index < -dimensions || index >= dimensions) {
      detail::refuse_value("dimension", where, "there is no dimension ", index, " in a shape of ",
                           dimensions);
    }
    auto to_go = index < 0 ? index + dimensions : index;
    index_ = static_cast<std::size_t>(to_go);
    std::size_t size = 1;
    for (const any_count extent : shape) {
      if (extent.is_negative() || __builtin_mul_overflow(size, extent.value(), &size)) {
        detail::refuse_value("dimension", where, "the extent ", extent,
                             extent.is_negative() ? " is negative" : " makes the size overflow");
      }
      if (to_go > 0) outer_ *= extent.value();
      if (to_go == 0) extent_ = extent.value();
      if (to_go < 0) inner_ *= extent.value();
      --to_go;
      if (dimensions_ < shape_.size()) shape_[dimensions_] = extent.value();
      ++dimensions_;
    }
    view_ = detail::pack_shape(std::span(shape_).first(std::min(dimensions_, shape_.size())),
                               element_order::row_major);
  }

  std::size_t outer_ = 1;
  std::size_t extent_ = 1;
  std::size_t inner_ = 1;
  // For `all_to_all_along`, which joins along another dimension. A call must not allocate.
  std::array<std::size_t, 16> shape_{};
  std::size_t dimensions_ = 0;
  std::size_t index_ = 0;
  detail::view_shape view_{};
};

}  // namespace SPANCL_NAMESPACE
