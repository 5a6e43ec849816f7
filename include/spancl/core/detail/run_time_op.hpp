#pragma once

// What `op_traits` does for an element type, done for a `dtype`.

#include <spancl/core/dtype.hpp>
#include <spancl/core/op.hpp>

#include <cstdint>
#include <cstring>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail {

/// A floating-point format of at most 16 bits.
struct narrow_format {
  int exponent_bits;
  int fraction_bits;
  std::uint16_t overflow;  // what CUDA gives beyond the range: infinity, or FP8's largest number
};

/// The bits of the nearest number, with ties to even, as CUDA's conversions give them.
inline std::uint16_t round_to(narrow_format format, double value) {
  const unsigned sign_bit = 1U << (format.exponent_bits + format.fraction_bits);
  if (__builtin_isnan(value)) return static_cast<std::uint16_t>(sign_bit - 1);
  const double magnitude = __builtin_fabs(value);
  const int lowest = 2 - (1 << (format.exponent_bits - 1));
  const int exponent =
      magnitude < __builtin_ldexp(1.0, lowest) ? lowest : __builtin_ilogb(magnitude);
  // Rounding up may carry into the exponent, which the sum takes care of.
  const double bits =
      __builtin_ldexp(static_cast<double>(exponent) - lowest, format.fraction_bits) +
      __builtin_nearbyint(__builtin_ldexp(magnitude, format.fraction_bits - exponent));
  const unsigned rounded = bits < format.overflow ? static_cast<unsigned>(bits) : format.overflow;
  return static_cast<std::uint16_t>(rounded | (__builtin_signbit(value) != 0 ? sign_bit : 0U));
}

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
  const auto fp8 = [&](narrow_format format) {
    return in_first_bytes(static_cast<std::uint8_t>(round_to(format, value)));
  };
  switch (type) {
    case scalar::float64: return in_first_bytes(value);
    case scalar::float32: return in_first_bytes(static_cast<float>(factor));
    case scalar::float16: return in_first_bytes(round_to({5, 10, 0x7c00}, value));
    case scalar::bfloat16: return in_first_bytes(round_to({8, 7, 0x7f80}, value));
    case scalar::float8_e4m3: return fp8({4, 3, 0x7e});
    case scalar::float8_e5m2: return fp8({5, 2, 0x7b});
    default: break;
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
