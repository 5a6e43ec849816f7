#pragma once

#include <spancl/core/element.hpp>
#include <spancl/core/layout.hpp>
#include <spancl/core/op.hpp>
#include <spancl/nccl/detail/library.hpp>

#include <nccl.h>

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <type_traits>
#include <utility>

namespace spancl::inline v1 {
namespace detail {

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
  template <class T>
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

}  // namespace detail

/// NCCL's type for T, or for each of its lanes.
template <class T>
inline constexpr ncclDataType_t nccl_type_v = detail::nccl_type_of<std::remove_cv_t<T>>();

/// How many values of `nccl_type_v<T>` make one T: 2 for a complex number.
template <class T>
inline constexpr std::size_t nccl_lanes_v = detail::element_of<std::remove_cv_t<T>>.lanes;

/// NCCL's op for the type of an op: `nccl_op_v<decltype(spancl::sum)>` is `ncclSum`.
template <class Op>
inline constexpr ncclRedOp_t nccl_op_v = detail::nccl_op_of<std::remove_cvref_t<Op>>();

/// Returns `visitor(std::type_identity<T>{})` for the T that `type` stands for, or throws
/// `argument_error`. The op that goes with it is an `ncclRedOp_t`, which every reduction accepts.
template <class Visitor>
decltype(auto) visit(ncclDataType_t type, Visitor&& visitor,
                     std::source_location where = std::source_location::current()) {
  switch (type) {
    case ncclInt8: return visitor(std::type_identity<std::int8_t>{});
    case ncclUint8: return visitor(std::type_identity<std::uint8_t>{});
    case ncclInt32: return visitor(std::type_identity<std::int32_t>{});
    case ncclUint32: return visitor(std::type_identity<std::uint32_t>{});
    case ncclInt64: return visitor(std::type_identity<std::int64_t>{});
    case ncclUint64: return visitor(std::type_identity<std::uint64_t>{});
    case ncclFloat16: return visitor(std::type_identity<__half>{});
    case ncclFloat32: return visitor(std::type_identity<float>{});
    case ncclFloat64: return visitor(std::type_identity<double>{});
    case ncclBfloat16: return visitor(std::type_identity<__nv_bfloat16>{});
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 24, 0)
    case ncclFloat8e4m3: return visitor(std::type_identity<__nv_fp8_e4m3>{});
    case ncclFloat8e5m2: return visitor(std::type_identity<__nv_fp8_e5m2>{});
#endif
    default: detail::refuse_value("visit", where, static_cast<int>(type), " is no NCCL data type");
  }
}

}  // namespace spancl::inline v1
