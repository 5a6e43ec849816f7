#pragma once

// The library's element types and ops as NCCL's enumerators.

#include <spancl/core/op.hpp>
#include <spancl/nccl/detail/versions.hpp>

namespace SPANCL_NAMESPACE::detail {

static_assert(static_cast<int>(scalar::int8) == ncclInt8 &&
              static_cast<int>(scalar::uint8) == ncclUint8 &&
              static_cast<int>(scalar::int32) == ncclInt32 &&
              static_cast<int>(scalar::uint32) == ncclUint32 &&
              static_cast<int>(scalar::int64) == ncclInt64 &&
              static_cast<int>(scalar::uint64) == ncclUint64 &&
              static_cast<int>(scalar::float16) == ncclFloat16 &&
              static_cast<int>(scalar::float32) == ncclFloat32 &&
              static_cast<int>(scalar::float64) == ncclFloat64 &&
              static_cast<int>(scalar::bfloat16) == ncclBfloat16);
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 24, 0)
static_assert(static_cast<int>(scalar::float8_e4m3) == ncclFloat8e4m3 &&
              static_cast<int>(scalar::float8_e5m2) == ncclFloat8e5m2);
#endif
static_assert(static_cast<int>(op_code::sum) == ncclSum &&
              static_cast<int>(op_code::prod) == ncclProd &&
              static_cast<int>(op_code::maximum) == ncclMax &&
              static_cast<int>(op_code::minimum) == ncclMin &&
              static_cast<int>(op_code::avg) == ncclAvg);

constexpr ncclDataType_t reduced_as(scalar type) {
  return is_number(type) ? static_cast<ncclDataType_t>(type) : ncclUint8;
}

/// FP8 moves as bytes, which every NCCL can do.
constexpr ncclDataType_t moved_as(scalar type) {
  return is_float8(type) ? ncclUint8 : reduced_as(type);
}

/// On bytes that are 0 or 1, min and max are the logical ops, and unlike a sum they give 0 or 1.
constexpr ncclRedOp_t to_nccl(op_code op) {
  if (op == op_code::logical_and) return ncclMin;
  if (op == op_code::logical_or) return ncclMax;
  return static_cast<ncclRedOp_t>(op);
}

template <>
struct op_traits<ncclRedOp_t> : plain_op<op_code::run_time> {
  static constexpr reduction erase(ncclRedOp_t op) {
    return {.code = static_cast<unsigned>(op) <= ncclAvg ? static_cast<op_code>(op) : code};
  }
};

// clang-format off
template <class T>
consteval ncclDataType_t nccl_type_of() {
  constexpr scalar type = element_of<T>.type;
  static_assert(type != scalar::byte, "spancl: NCCL has no type for this element; it can only be moved, as bytes");
  static_assert(!is_float8(type) || NCCL_VERSION_CODE >= since::float8, "spancl: NCCL's FP8 types need NCCL 2.24 or later");
  return reduced_as(type);
}

template <class Op>
consteval ncclRedOp_t nccl_op_of() {
  constexpr bool is_constant = op_traits<Op>::code < op_code::premul_sum;
  static_assert(is_constant, "spancl: NCCL has no constant for this op");
  return is_constant ? to_nccl(op_traits<Op>::code) : ncclSum;
}
// clang-format on

}  // namespace SPANCL_NAMESPACE::detail
