#pragma once

#include <spancl/core/dtype.hpp>
#include <spancl/mpi/detail/reducer.hpp>

#include <mpi.h>

#include <array>
#include <bit>
#include <cstddef>

namespace SPANCL_NAMESPACE::detail::host {

/// A reduction that MPI carries out. Each rank turns its input into a contribution, MPI combines
/// those in pairs, and the total is finished. Sizes are in bytes of the caller's elements.
///
/// The op is MPI's own where that gives NCCL's results, else one that lives as long as this does.
class mpi_reduction {
 public:
  /// How many times as long as the input a contribution is. Small floats travel as floats, unless
  /// there is only one operation to round. The integers of an average travel as `wide_sum`s.
  static std::size_t growth(const call& c, int ranks) {
    if (averages_integers(c)) return bytes_in(c.type.type) == 1 ? 8 : 2;
    const bool scales = c.op.code == op_code::avg || c.op.code == op_code::premul_sum;
    if (!accumulates_in_float(c) || ranks <= (scales ? 1 : 2)) return 1;
    return is_float8(c.type.type) ? 4 : 2;
  }

  mpi_reduction(const call& c, int ranks)
      : how_(c, ranks),
        growth_(growth(c, ranks)),
        sent_(!widens()              ? how_.type()
              : averages_integers(c) ? scalar::int64
                                     : scalar::float32),
        // Every scalar's size is a power of two, and a shift is cheaper than a division.
        width_log_(std::countr_zero(bytes_in(sent_))),
        op_(builtin_op()) {
    if (op_ != MPI_OP_NULL) return;
    // If this fails, the collective reports the null op.
    is_own_ = MPI_Op_create(user_function(), 1, &op_) == MPI_SUCCESS;
  }

  mpi_reduction(const mpi_reduction&) = delete;
  mpi_reduction& operator=(const mpi_reduction&) = delete;

  ~mpi_reduction() {
    if (is_own_) MPI_Op_free(&op_);
  }

  [[nodiscard]] std::size_t growth() const { return growth_; }
  [[nodiscard]] bool widens() const { return growth_ != 1; }
  /// False if a rank's contribution is its input as it stands.
  [[nodiscard]] bool converts() const { return widens() || how_.scales(); }

  [[nodiscard]] int count(std::size_t bytes) const {
    return static_cast<int>((bytes * growth_) >> width_log_);
  }
  [[nodiscard]] MPI_Op op() const { return op_; }

  // Signed integers add and multiply as unsigned ones, which wrap.
  [[nodiscard]] MPI_Datatype type() const {
    switch (sent_) {
      case scalar::int32: return compares() ? MPI_INT32_T : MPI_UINT32_T;
      case scalar::uint32: return MPI_UINT32_T;
      case scalar::int64: return compares() ? MPI_INT64_T : MPI_UINT64_T;
      case scalar::uint64: return MPI_UINT64_T;
      case scalar::float32: return MPI_FLOAT;
      case scalar::float64: return MPI_DOUBLE;
      case scalar::float16:
      case scalar::bfloat16: return MPI_UINT16_T;
      default: return MPI_UINT8_T;
    }
  }

  void contribute(const std::byte* in, std::byte* contribution, std::size_t bytes) const {
    if (widens()) return how_.widen(in, contribution, bytes);
    if (!how_.scales()) return copy_bytes(in, contribution, bytes);
    std::array<term, 1> only{{{in, how_.factor(), {}}}};
    how_.reduce(only, contribution, contribution, bytes);
  }

  void finish(const std::byte* total, std::byte* out, std::size_t bytes) const {
    if (widens()) return how_.narrow(total, out, bytes);
    copy_bytes(total, out, bytes);
  }

 private:
  [[nodiscard]] bool compares() const {
    return how_.step() == op_code::minimum || how_.step() == op_code::maximum;
  }

  // MPI leaves the minimum of a NaN open, Open MPI's vectorised 8-bit sum saturates, and MPICH 4.0
  // compares unsigned numbers as signed.
  [[nodiscard]] MPI_Op builtin_op() const {
    const bool is_minimum = how_.step() == op_code::minimum;
    const bool is_wide_integer =
        is_integer(sent_) && sent_ != scalar::int8 && sent_ != scalar::uint8;
    const bool is_wide_float = sent_ == scalar::float32 || sent_ == scalar::float64;
    if (sent_ == scalar::boolean) return is_minimum ? MPI_BAND : MPI_BOR;
    if (compares()) {
      if (sent_ != scalar::int32 && sent_ != scalar::int64) return MPI_OP_NULL;
      return is_minimum ? MPI_MIN : MPI_MAX;
    }
    if (!is_wide_integer && !is_wide_float) return MPI_OP_NULL;
    return how_.step() == op_code::prod ? MPI_PROD : MPI_SUM;
  }

  // MPI passes a function no state, so there is one for each type and step.
  [[nodiscard]] MPI_User_function* user_function() const {
    switch (sent_) {
      case scalar::int8: return user_function_of<scalar::int8>();
      case scalar::uint32: return user_function_of<scalar::uint32>();
      case scalar::uint64: return user_function_of<scalar::uint64>();
      case scalar::float16: return user_function_of<scalar::float16>();
      case scalar::float32: return user_function_of<scalar::float32>();
      case scalar::float64: return user_function_of<scalar::float64>();
      case scalar::bfloat16: return user_function_of<scalar::bfloat16>();
      case scalar::float8_e4m3: return user_function_of<scalar::float8_e4m3>();
      case scalar::float8_e5m2: return user_function_of<scalar::float8_e5m2>();
      default: return user_function_of<scalar::uint8>();
    }
  }

  template <scalar Type>
  [[nodiscard]] MPI_User_function* user_function_of() const {
    switch (how_.step()) {
      case op_code::prod: return &combine<Type, op_code::prod>;
      case op_code::minimum: return &combine<Type, op_code::minimum>;
      case op_code::maximum: return &combine<Type, op_code::maximum>;
      default: return &combine<Type, op_code::sum>;
    }
  }

  template <scalar Type, op_code Step>
  static void combine(void* in, void* inout, int* count, MPI_Datatype* /*type*/) {
    combine_pair(Type, Step, static_cast<std::byte*>(in), static_cast<std::byte*>(inout), *count);
  }

  [[gnu::noinline]] static void combine_pair(scalar type, op_code step, const std::byte* in,
                                             std::byte* total, int count) {
    std::array<term, 2> terms{{{in, 0, {}}, {total, 0, {}}}};
    const std::size_t bytes = static_cast<std::size_t>(count) * size_of(static_cast<dtype>(type));
    run_kernel(kernel_for(type, step, widest_instruction_set()), {terms, total, total, bytes});
  }

  reducer how_;
  std::size_t growth_;
  scalar sent_;
  int width_log_;
  MPI_Op op_;
  bool is_own_ = false;
};

}  // namespace SPANCL_NAMESPACE::detail::host
