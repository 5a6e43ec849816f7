#pragma once

#include <spancl/core/detail/call.hpp>
#include <spancl/mpi/detail/arithmetic.hpp>

#include <mpi.h>

#include <bit>
#include <cstddef>
#include <cstring>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail::host {

/// A `memcpy` that allows no bytes and equal pointers.
inline void copy_bytes(const std::byte* from, std::byte* to, std::size_t bytes) {
  if (bytes != 0 && from != to) std::memcpy(to, from, bytes);
}

/// A call's op as three steps: each rank contributes its input, the contributions are combined
/// pairwise, and the total is finished. Sizes are in bytes.
class reducer {
 public:
  reducer(const call& c, int ranks)
      : given_(c.op),
        type_(c.type.type),
        step_(step_of(c.op.code)),
        // Every scalar's size is a power of two, and a shift is cheaper than a division.
        width_log_(std::countr_zero(c.type.size) - std::countr_zero(c.type.lanes)),
        ranks_(ranks) {}

  [[nodiscard]] scalar type() const { return type_; }
  [[nodiscard]] op_code step() const { return step_; }
  [[nodiscard]] std::size_t scalars_in(std::size_t bytes) const { return bytes >> width_log_; }

  /// False if a rank's contribution is its input as it stands.
  [[nodiscard]] bool scales() const {
    return given_.code == op_code::premul_sum ||
           (given_.code == op_code::avg && !is_integer(type_));
  }

  void contribute(const std::byte* in, std::byte* out, std::size_t bytes) const {
    if (scales()) {
      visit_format(type_, [&]<class Format>(Format) {
        scale<Format>(in, factor<Format>(), out, scalars_in(bytes));
      });
    } else {
      copy_bytes(in, out, bytes);
    }
  }

  /// Calls `visit(Format, integral_constant<op_code>)` for the pairwise step.
  template <class Visit>
  auto visit_step(Visit visit) const {
    return visit_format(type_, [&](auto format) {
      switch (step_) {
        case op_code::prod: return visit(format, constant<op_code::prod>{});
        case op_code::minimum: return visit(format, constant<op_code::minimum>{});
        case op_code::maximum: return visit(format, constant<op_code::maximum>{});
        default: return visit(format, constant<op_code::sum>{});
      }
    });
  }

  void combine(const std::byte* left, const std::byte* right, std::byte* out,
               std::size_t bytes) const {
    visit_step([]<class Format, op_code Op>(Format, constant<Op>) {
      return &host::combine<Format, Op>;
    })(left, right, out, scalars_in(bytes));
  }

  void finish(std::byte* total, std::size_t bytes) const {
    if (given_.code != op_code::avg) return;
    visit_format(type_, [&]<class Format>(Format) {
      if constexpr (is_integer_format<Format>) {
        divide<stored_t<Format>>(total, ranks_, scalars_in(bytes));
      }
    });
  }

  template <op_code Op>
  using constant = std::integral_constant<op_code, Op>;

 private:
  static op_code step_of(op_code op) {
    if (op == op_code::logical_and) return op_code::minimum;
    if (op == op_code::logical_or) return op_code::maximum;
    return op == op_code::avg || op == op_code::premul_sum ? op_code::sum : op;
  }

  template <class Format>
  [[nodiscard]] stored_t<Format> factor() const {
    if (given_.code == op_code::avg) {
      return Format::narrow(static_cast<decltype(Format::widen({}))>(1.0 / ranks_));
    }
    return load<stored_t<Format>>(reinterpret_cast<const std::byte*>(&given_.host_factor), 0);
  }

  reduction given_;
  scalar type_;
  op_code step_;
  int width_log_;
  int ranks_;
};

/// A reducer's pairwise step as an MPI datatype and op: MPI's own op where that gives NCCL's
/// results, else one that is made for the length of the call.
class mpi_step {
 public:
  explicit mpi_step(const reducer& how) : type_(datatype_of(how)), op_(builtin_op_of(how)) {
    if (op_ != MPI_OP_NULL) return;
    MPI_User_function* function = how.visit_step(
        []<class Format, op_code Op>(Format, reducer::constant<Op>) { return &run<Format, Op>; });
    // If this fails, the collective reports the null op.
    is_own_ = MPI_Op_create(function, 1, &op_) == MPI_SUCCESS;
  }

  mpi_step(const mpi_step&) = delete;
  mpi_step& operator=(const mpi_step&) = delete;

  ~mpi_step() {
    if (is_own_) MPI_Op_free(&op_);
  }

  [[nodiscard]] MPI_Datatype type() const { return type_; }
  [[nodiscard]] MPI_Op op() const { return op_; }

 private:
  static bool compares(const reducer& how) {
    return how.step() == op_code::minimum || how.step() == op_code::maximum;
  }

  // Signed integers add and multiply as unsigned ones, which wrap.
  static MPI_Datatype datatype_of(const reducer& how) {
    switch (how.type()) {
      case scalar::int32: return compares(how) ? MPI_INT32_T : MPI_UINT32_T;
      case scalar::uint32: return MPI_UINT32_T;
      case scalar::int64: return compares(how) ? MPI_INT64_T : MPI_UINT64_T;
      case scalar::uint64: return MPI_UINT64_T;
      case scalar::float32: return MPI_FLOAT;
      case scalar::float64: return MPI_DOUBLE;
      case scalar::float16:
      case scalar::bfloat16: return MPI_UINT16_T;
      default: return MPI_UINT8_T;
    }
  }

  // MPI leaves the minimum of a NaN open, and Open MPI's vectorised 8-bit sum saturates.
  static MPI_Op builtin_op_of(const reducer& how) {
    const scalar type = how.type();
    const bool is_wide_integer = is_integer(type) && type != scalar::int8 && type != scalar::uint8;
    const bool is_wide_float = type == scalar::float32 || type == scalar::float64;
    if (type == scalar::boolean) return how.step() == op_code::minimum ? MPI_BAND : MPI_BOR;
    if (!is_wide_integer && (!is_wide_float || compares(how))) return MPI_OP_NULL;
    if (compares(how)) return how.step() == op_code::minimum ? MPI_MIN : MPI_MAX;
    return how.step() == op_code::prod ? MPI_PROD : MPI_SUM;
  }

  template <class Format, op_code Op>
  static void run(void* in, void* inout, int* count, MPI_Datatype* /*type*/) {
    auto* total = static_cast<std::byte*>(inout);
    combine<Format, Op>(static_cast<const std::byte*>(in), total, total,
                        static_cast<std::size_t>(*count));
  }

  MPI_Datatype type_;
  MPI_Op op_;
  bool is_own_ = false;
};

}  // namespace SPANCL_NAMESPACE::detail::host
