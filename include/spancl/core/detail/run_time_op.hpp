#pragma once

// What `op_traits` does for an element type, done for a `dtype`.

#include <spancl/core/detail/float_encodings.hpp>
#include <spancl/core/dtype.hpp>
#include <spancl/core/op.hpp>

#include <cstdint>
#include <cstring>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail {

template <class Lane>
std::uint64_t in_first_bytes(const Lane& value) {
  std::uint64_t word = 0;
  std::memcpy(&word, &value, sizeof(value));
  return word;
}

/// `factor` as one lane of `type`.
template <class Factor>
std::uint64_t convert_factor(Factor factor, scalar type) {
  const auto value = static_cast<double>(factor);
  if (type == scalar::float64) return in_first_bytes(value);
  if (type == scalar::float32) return in_first_bytes(static_cast<float>(factor));
  if (is_small_float(type)) {
    return visit_encoding(
        type, [&]<class Encoding>(Encoding) { return in_first_bytes(round_to<Encoding>(value)); });
  }
  if constexpr (std::is_integral_v<Factor>) {
    const std::size_t size = size_of(static_cast<dtype>(type));
    if (size == 1) return in_first_bytes(static_cast<std::uint8_t>(factor));
    if (size == 4) return in_first_bytes(static_cast<std::uint32_t>(factor));
    return static_cast<std::uint64_t>(factor);
  }
  return 0;
}

template <class Value>
constexpr bool is_one_lane_of(dtype type) {
  return element_of<Value>.type == element_for(type).type && element_of<Value>.lanes == 1;
}

template <class Op>
constexpr bool op_fits(const Op& /*op*/, dtype type) {
  using operand_type = typename op_traits<Op>::operand_type;
  if constexpr (!std::is_void_v<operand_type>) return find_dtype<operand_type>() == type;
  return true;
}

template <class Factor>
constexpr bool op_fits(const premul_sum<Factor>& /*op*/, dtype type) {
  return is_one_lane_of<Factor>(type) || std::is_integral_v<Factor> ||
         (std::is_floating_point_v<Factor> && !is_integer(element_for(type).type));
}

template <class Value>
constexpr bool op_fits(const premul_sum<device_scalar<Value>>& /*op*/, dtype type) {
  return is_one_lane_of<Value>(type);
}

template <class Op>
reduction erase_op(const Op& op, dtype /*type*/) {
  return op_traits<Op>::template erase<void>(op);
}

template <class Factor>
  requires(!requires { op_traits<premul_sum<Factor>>::reads_device_memory; })
reduction erase_op(const premul_sum<Factor>& op, dtype type) {
  reduction erased{.code = op_code::premul_sum};
  if constexpr (std::is_arithmetic_v<Factor>) {
    erased.host_factor = convert_factor(op.factor(), element_for(type).type);
  } else if constexpr (sizeof(Factor) <= sizeof(erased.host_factor)) {
    erased.host_factor = in_first_bytes(op.factor());
  }
  return erased;
}

}  // namespace SPANCL_NAMESPACE::detail
