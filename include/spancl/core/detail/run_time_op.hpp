#pragma once

// What `op_traits::fits` says of an element type, said of a `dtype`.

#include <spancl/core/dtype.hpp>
#include <spancl/core/op.hpp>

#include <type_traits>

namespace SPANCL_NAMESPACE::detail {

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

}  // namespace SPANCL_NAMESPACE::detail
