#pragma once

#include <spancl/core/op.hpp>

#include <type_traits>
#include <utility>

namespace SPANCL_NAMESPACE {

/// The op that gives `op(op(op(x0, x1), x2), ...)` over the ranks' elements. The bits are the same
/// for any size, offset or split of a buffer, on any network, and on both backends, apart from
/// those within a NaN. 16- and 8-bit floats are accumulated in `float` and rounded once. The `avg`
/// of integers is exact.
///
/// `Op` is any op but `premul_sum`, and here also reduces 16-bit integers. It may instead be a
/// functor, such as `std::bit_or<>`, that makes one element of two, and need not commute. The
/// elements may then be structs, and on the GPU backend its call operator must be `__device__`.
///
/// It is for `all_reduce`, `reduce_scatter` and `reduce_scatter_v`, where it moves as many bytes as
/// a ring, and for `reduce`, whose root receives every rank's input. On the GPU backend the calling
/// file needs nvcc. Group such calls with `grouped`: inside your own `ncclGroupStart` they
/// throw. `Wire` is set by `sent_as`.
template <class Op, class Wire = void>
class in_rank_order {
 public:
  /// Makes the op from a copy of `op`.
  explicit constexpr in_rank_order(Op op) : op_(std::move(op)) {}

  /// Returns the op that it applies.
  [[nodiscard]] constexpr const Op& op() const { return op_; }

 private:
  Op op_;
};

/// Returns `in_rank_order(op)` for `float` buffers, which travel as `Wire`: half or bfloat16.
///
/// Each input is rounded once, and the rest is done in `float`. `all_reduce` rounds the result to
/// `Wire` once more, so that all ranks hold the same bits. The other calls keep it in `float`.
template <class Wire, class Op>
[[nodiscard]] constexpr in_rank_order<Op, Wire> sent_as(Op op) {
  return in_rank_order<Op, Wire>(std::move(op));
}

namespace detail {

template <class Op>
inline constexpr bool is_in_rank_order = false;
template <class Op, class Wire>
inline constexpr bool is_in_rank_order<in_rank_order<Op, Wire>> = true;

}  // namespace detail
}  // namespace SPANCL_NAMESPACE
