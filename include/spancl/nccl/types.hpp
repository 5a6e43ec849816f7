#pragma once

#include <spancl/core/dtype.hpp>
#include <spancl/core/element.hpp>
#include <spancl/core/layout.hpp>
#include <spancl/core/op.hpp>
#include <spancl/nccl/detail/enums.hpp>

#include <nccl.h>

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <type_traits>

namespace SPANCL_NCCL_NAMESPACE {
/// NCCL's data type for `T`, or for each of its lanes. Integers go by size and sign, so `long` and
/// `long long` are both `ncclInt64`, and `bool` is `ncclUint8`.
template <class T>
inline constexpr ncclDataType_t nccl_type_v = detail::nccl_type_of<std::remove_cv_t<T>>();

/// The number of `nccl_type_v<T>` values in one `T`, such as 2 for a complex number.
template <class T>
inline constexpr std::size_t nccl_lanes_v = detail::element_of<std::remove_cv_t<T>>.lanes;

/// NCCL's op for the type of an op, so that `nccl_op_v<sum_t>` is `ncclSum`. For `logical_and_t` it
/// is `ncclMin`, and for `logical_or_t` it is `ncclMax`.
template <class Op>
inline constexpr ncclRedOp_t nccl_op_v = detail::nccl_op_of<std::remove_cvref_t<Op>>();

/// Returns the `dtype` that `type` stands for. Throws `argument_error` if it is not one of NCCL's.
constexpr dtype dtype_of(ncclDataType_t type,
                         std::source_location where = std::source_location::current()) {
  const auto code = static_cast<int>(type);
  if (code < 0 || code >= ncclNumTypes || code > static_cast<int>(dtype::float8_e5m2)) {
    detail::refuse_value("dtype_of", where, code, " is no NCCL data type");
  }
  return static_cast<dtype>(code);
}

/// Returns `visitor(std::type_identity<T>{})` for the `T` that `type` stands for.
///
/// It throws `argument_error` if `type` is not one of NCCL's. An op that is known only at run time
/// needs no such step, since every reduction of real numbers accepts `ncclSum`, `ncclProd`,
/// `ncclMin`, `ncclMax` and `ncclAvg`.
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

}  // namespace SPANCL_NCCL_NAMESPACE
