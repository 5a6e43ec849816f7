#pragma once

#include <spancl/collectives/detail/packed/local_work.hpp>
#include <spancl/core/detail/call.hpp>
#include <spancl/mpi/detail/arithmetic.hpp>
#include <spancl/mpi/detail/copying.hpp>
#include <spancl/mpi/detail/integer_mean.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace SPANCL_NAMESPACE::detail::host {

/// True if `c` computes in float, and so must not round a partial result to its element type.
constexpr bool accumulates_in_float(const call& c) {
  return is_small_float(c.type.type) && c.op.code != op_code::minimum &&
         c.op.code != op_code::maximum;
}

constexpr bool averages_integers(const call& c) {
  return c.op.code == op_code::avg && is_integer(c.type.type);
}

/// A call's op in the kernels' terms: each rank's input may be scaled by a factor of its own, the
/// inputs are combined, and the total may be divided. Sizes are in bytes.
class reducer {
 public:
  reducer(const call& c, int ranks) : type_(c.type.type), step_(c.op.code), ranks_(ranks) {
    if (step_ == op_code::logical_and) step_ = op_code::minimum;
    if (step_ == op_code::logical_or) step_ = op_code::maximum;
    if (step_ == op_code::premul_sum) scale_by(c.op.host_factor);
    if (step_ == op_code::avg) set_average();
  }

  [[nodiscard]] scalar type() const { return type_; }
  /// One of the steps that `kernel_for` takes.
  [[nodiscard]] op_code step() const { return step_; }
  [[nodiscard]] bool scales() const { return step_ == op_code::premul_sum; }
  /// This rank's, as a `term` holds it.
  [[nodiscard]] std::uint64_t factor() const { return factor_; }

  /// `out` and `copy` are as in `kernel_arguments`.
  void reduce(std::span<term> terms, std::byte* out, std::byte* copy, std::size_t bytes) const {
    if (averages_integers_) {
      average_integers(type_, terms, out, bytes);
      return copy_bytes(out, copy, bytes);
    }
    run_kernel(kernel_for(type_, step_, widest_instruction_set()),
               {terms, out, copy, bytes, divisor_});
  }

  /// Turns small floats into scaled floats, or the integers of an average into `wide_sum`s.
  void widen(const std::byte* in, std::byte* wide, std::size_t bytes) const {
    if (averages_integers_) return widen_integers(type_, in, wide, bytes);
    float factor = 1;
    if (scales()) std::memcpy(&factor, &factor_, sizeof factor);
    visit_encoding(type_, [&]<class Encoding>(Encoding) {
      host::widen<Encoding>(in, factor, wide, bytes / sizeof(typename Encoding::stored));
    });
  }

  /// Turns totals of what `widen` gave into `bytes` of results.
  void narrow(const std::byte* wide, std::byte* out, std::size_t bytes) const {
    if (averages_integers_) return divide_sums(type_, wide, ranks_, out, bytes);
    visit_encoding(type_, [&]<class Encoding>(Encoding) {
      host::narrow<Encoding>(wide, divisor_, out, bytes / sizeof(typename Encoding::stored));
    });
  }

 private:
  template <class Number>
  void scale_by(Number factor) {
    step_ = op_code::premul_sum;
    std::memcpy(&factor_, &factor, sizeof factor);
  }

  void set_average() {
    if (is_integer(type_)) {
      step_ = op_code::sum;
      averages_integers_ = true;
      return;
    }
    const mean_scale scale = mean_scale::of(type_, ranks_);
    type_ == scalar::float64 ? scale_by(scale.factor) : scale_by(static_cast<float>(scale.factor));
    divisor_ = scale.divisor;
  }

  scalar type_;
  op_code step_;
  bool averages_integers_ = false;
  int ranks_;
  float divisor_ = 1;
  std::uint64_t factor_ = 0;
};

}  // namespace SPANCL_NAMESPACE::detail::host
