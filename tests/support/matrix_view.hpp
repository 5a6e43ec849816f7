#pragma once

#include <spancl/core/buffer_traits.hpp>

#include <array>
#include <cstddef>

namespace test {

/// A view that both backends take.
struct matrix_view {
  int* first;
  std::size_t rows;
  std::size_t columns;
  spancl::element_order order = spancl::element_order::row_major;

  [[nodiscard]] int* data() const { return first; }
  [[nodiscard]] std::size_t size() const { return rows * columns; }
};

}  // namespace test

template <>
struct spancl::buffer_traits<test::matrix_view> {
  static element_order order(const test::matrix_view& view) { return view.order; }
  static auto shape(const test::matrix_view& view) { return std::array{view.rows, view.columns}; }
};
