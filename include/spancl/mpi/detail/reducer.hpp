#pragma once

#include <spancl/core/detail/call.hpp>
#include <spancl/mpi/detail/arithmetic.hpp>
#include <spancl/mpi/detail/copying.hpp>

#include <bit>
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

/// A call's op in the kernels' terms: each rank's input may be scaled by a factor of its own, the
/// inputs are combined, and the total may be divided. Sizes are in bytes.
class reducer {
 public:
  reducer(const call& c, int ranks) : type_(c.type.type), step_(c.op.code), ranks_(ranks) {
    if (step_ == op_code::logical_and) step_ = op_code::minimum;
    if (step_ == op_code::logical_or) step_ = op_code::maximum;
    if (step_ == op_code::premul_sum) set_factor(c.op);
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
    run_kernel(kernel_for(type_, step_, widest_instruction_set()),
               {terms, out, copy, bytes, divisor_});
    if (!divides_integers_) return;
    divide_integers(out, bytes);
    copy_bytes(out, copy, bytes);
  }

  /// Finishes an integer average, and leaves any other total alone.
  void divide_integers(std::byte* total, std::size_t bytes) const {
    if (!divides_integers_) return;
    switch (type_) {
      case scalar::int8: return divide<std::int8_t>(total, ranks_, bytes);
      case scalar::int32: return divide<std::int32_t>(total, ranks_, bytes);
      case scalar::uint32: return divide<std::uint32_t>(total, ranks_, bytes);
      case scalar::int64: return divide<std::int64_t>(total, ranks_, bytes);
      case scalar::uint64: return divide<std::uint64_t>(total, ranks_, bytes);
      default: return divide<std::uint8_t>(total, ranks_, bytes);
    }
  }

  /// Turns `count` small floats into scaled floats.
  void widen(const std::byte* in, std::byte* floats, std::size_t count) const {
    float factor = 1;
    if (scales()) std::memcpy(&factor, &factor_, sizeof factor);
    visit_encoding(
        type_, [&]<class Encoding>(Encoding) { host::widen<Encoding>(in, factor, floats, count); });
  }

  /// Turns `count` totals of what `widen` gave into results.
  void narrow(const std::byte* floats, std::byte* out, std::size_t count) const {
    visit_encoding(type_, [&]<class Encoding>(Encoding) {
      host::narrow<Encoding>(floats, divisor_, out, count);
    });
  }

 private:
  template <class Number>
  void scale_by(Number factor) {
    step_ = op_code::premul_sum;
    std::memcpy(&factor_, &factor, sizeof factor);
  }

  void set_factor(const reduction& op) {
    if (!is_small_float(type_)) return scale_by(op.host_factor);
    scale_by(1.0F);
    std::byte factor[sizeof(float)];
    widen(reinterpret_cast<const std::byte*>(&op.host_factor), factor, 1);
    scale_by(std::bit_cast<float>(factor));
  }

  // As in NCCL, floats are scaled before they are added, so that the sum cannot overflow. Small
  // floats are scaled by a power of two, which is exact, and the total is divided by the rest.
  void set_average() {
    if (is_integer(type_)) {
      step_ = op_code::sum;
      divides_integers_ = true;
    } else if (type_ == scalar::float64) {
      scale_by(1.0 / ranks_);
    } else if (type_ == scalar::float32) {
      scale_by(static_cast<float>(1.0 / ranks_));
    } else {
      const auto power = static_cast<float>(std::bit_ceil(static_cast<unsigned>(ranks_)));
      scale_by(1 / power);
      divisor_ = static_cast<float>(ranks_) / power;
    }
  }

  scalar type_;
  op_code step_;
  bool divides_integers_ = false;
  int ranks_;
  float divisor_ = 1;
  std::uint64_t factor_ = 0;
};

}  // namespace SPANCL_NAMESPACE::detail::host
