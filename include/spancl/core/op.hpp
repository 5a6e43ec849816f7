#pragma once

#include <spancl/core/element.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>
#include <type_traits>

namespace SPANCL_NAMESPACE {

/// The type of `sum`.
struct sum_t {};
/// The type of `prod`.
struct prod_t {};
/// The type of `maximum`.
struct maximum_t {};
/// The type of `minimum`.
struct minimum_t {};
/// The type of `avg`.
struct avg_t {};
/// The type of `logical_and`.
struct logical_and_t {};
/// The type of `logical_or`.
struct logical_or_t {};

/// The op that adds, also written `std::plus`. Integers wrap around, and the backend chooses the
/// order of a floating-point sum.
inline constexpr sum_t sum{};
/// The op that multiplies, also written `std::multiplies`. Integers wrap around.
inline constexpr prod_t prod{};
/// The op that takes the largest value. NaN is ignored unless every rank holds it.
inline constexpr maximum_t maximum{};
/// The op that takes the smallest value. NaN is ignored unless every rank holds it.
inline constexpr minimum_t minimum{};
/// The op that takes the mean. Floating-point numbers are multiplied by 1/n and then added. The
/// mean of integers is rounded towards zero, and is exact on the host backend. NCCL divides their
/// sum after it has wrapped around, so the GPU backend refuses 8-bit integers.
inline constexpr avg_t avg{};
/// The op that gives true where every rank holds true, also written `std::logical_and`. It reduces
/// only `bool`.
inline constexpr logical_and_t logical_and{};
/// The op that gives true where any rank holds true, also written `std::logical_or`. It reduces
/// only `bool`.
inline constexpr logical_or_t logical_or{};

/// A factor for `premul_sum` that is in device memory, for the GPU backend only.
///
/// The value is read when the collective runs, and again at each replay of a graph that holds the
/// collective, so it must stay valid that long.
template <class T>
class device_scalar {
 public:
  /// Refers to the value at `address`.
  explicit constexpr device_scalar(const T* address) : address_(address) {}

  /// Returns the value's address.
  [[nodiscard]] constexpr const T* data() const { return address_; }

 private:
  const T* address_;
};

/// The op that multiplies each rank's input by that rank's factor, and then adds.
///
/// The factor has the type of one lane of the element, or is a built-in number that converts to it.
/// A floating-point factor never converts to an integer. One that is outside the lane's range, or
/// too close to zero for it, is an `argument_error`. The host backend scales 16- and 8-bit floats
/// in `float`, so there the range is that of `float`. On the GPU, FP8 elements need more than one
/// rank.
template <class Factor>
class premul_sum {
 public:
  /// Makes the op. `factor` is a host value, which is copied, or a `device_scalar`.
  explicit constexpr premul_sum(Factor factor) : factor_(factor) {}

  /// Returns this rank's factor.
  [[nodiscard]] constexpr const Factor& factor() const { return factor_; }

 private:
  Factor factor_;
};

namespace detail {

/// The first five are in NCCL's order, so that the GPU backend only casts.
enum class op_code : std::uint8_t {
  sum,
  prod,
  maximum,
  minimum,
  avg,
  logical_and,
  logical_or,
  premul_sum,
  functor,
  run_time,  // the value decides; a `reduction` keeps this code only if the value is no op
  none,
};

constexpr std::string_view name_of(op_code op) {
  constexpr std::array<std::string_view, 9> names{"sum",        "prod",       "maximum",
                                                  "minimum",    "avg",        "logical_and",
                                                  "logical_or", "premul_sum", "a functor"};
  const auto index = static_cast<std::size_t>(op);
  return index < names.size() ? names[index] : "an unknown op";
}

/// An op, erased.
struct reduction {
  op_code code = op_code::none;
  const void* device_factor = nullptr;
  std::uint64_t host_factor = 0;  // one lane of the backend's `factor_type`, in the first bytes
};

/// Knows an op type: its `code`, and whether it `fits` elements of type T, and how to `erase` a
/// value of it.
template <class Op>
struct op_traits {
  static constexpr op_code code = op_code::none;
};

/// `Operand` is the one element type that the op is for, or void for any.
template <op_code Code, class Operand = void>
struct plain_op {
  static constexpr op_code code = Code;
  using operand_type = Operand;

  template <class T>
  static constexpr bool fits = std::is_void_v<Operand> || std::is_same_v<Operand, T>;

  template <class Op>
  static constexpr reduction erase(const Op& /*op*/) {
    return {.code = Code};
  }
};

// clang-format off
template <> struct op_traits<sum_t> : plain_op<op_code::sum> {};
template <> struct op_traits<prod_t> : plain_op<op_code::prod> {};
template <> struct op_traits<maximum_t> : plain_op<op_code::maximum> {};
template <> struct op_traits<minimum_t> : plain_op<op_code::minimum> {};
template <> struct op_traits<avg_t> : plain_op<op_code::avg> {};
template <> struct op_traits<logical_and_t> : plain_op<op_code::logical_and> {};
template <> struct op_traits<logical_or_t> : plain_op<op_code::logical_or> {};
template <class T> struct op_traits<std::plus<T>> : plain_op<op_code::sum, T> {};
template <class T> struct op_traits<std::multiplies<T>> : plain_op<op_code::prod, T> {};
template <class T> struct op_traits<std::logical_and<T>> : plain_op<op_code::logical_and, T> {};
template <class T> struct op_traits<std::logical_or<T>> : plain_op<op_code::logical_or, T> {};
// clang-format on

/// True if a `Value` is exactly one lane of T.
template <class Value, class T>
concept one_lane_of = element_of<Value>.type == element_of<T>.type && element_of<Value>.lanes == 1;

template <class Factor>
struct op_traits<premul_sum<Factor>> {
  static constexpr op_code code = op_code::premul_sum;

  // A literal such as 0.5 converts to any float type, but never to an integer.
  template <class T>
  static constexpr bool fits =
      one_lane_of<Factor, T> || (std::is_arithmetic_v<Factor> &&
                                 (std::is_integral_v<Factor> || !is_integer(element_of<T>.type)));

  // The factor is converted for the backend, by `call_for`.
  static constexpr bool has_host_factor = true;

  static constexpr reduction erase(const premul_sum<Factor>& /*op*/) { return {.code = code}; }
};

template <class Value>
struct op_traits<premul_sum<device_scalar<Value>>> {
  static constexpr op_code code = op_code::premul_sum;
  static constexpr bool reads_device_memory = true;

  template <class T>
  static constexpr bool fits = one_lane_of<Value, T>;

  static reduction erase(const premul_sum<device_scalar<Value>>& op) {
    const void* factor = op.factor().data();
    return {.code = factor != nullptr ? code : op_code::run_time, .device_factor = factor};
  }
};

}  // namespace detail
}  // namespace SPANCL_NAMESPACE
