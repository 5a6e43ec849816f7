#pragma once

#include <spancl/core/detail/type_name.hpp>

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

// Declared here so that CUDA's number types mean the same on every backend, with no CUDA include.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
struct __half;
struct __half2;
struct __nv_bfloat16;
struct __nv_bfloat162;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace SPANCL_NAMESPACE {

/// The bits of an IEEE half. It is the lane type for a half class of your own, and needs no CUDA.
struct float16_bits {
  std::uint16_t bits;  ///< The sign, exponent and fraction, from the top bit down.
};

/// The bits of a bfloat16. It is the lane type for a bfloat16 class of your own, and needs no CUDA.
struct bfloat16_bits {
  std::uint16_t bits;  ///< The sign, exponent and fraction, from the top bit down.
};

/// Specialise this, deriving from `lanes_of`, to reduce a type of your own.
///
///     template <> struct spancl::element_traits<vec3> : spancl::lanes_of<float, 3> {};
///
/// A trivially copyable type can be moved between ranks without it, but not reduced. A
/// specialisation also admits a type that is not formally trivially copyable.
///
/// The library has specialisations for `__half2`, `__nv_bfloat162`, CUDA's vector types such as
/// `float4`, Eigen's matrices and arrays of a fixed size, and the complex numbers of the standard
/// library, libcu++ and Thrust. Complex numbers reduce only with `sum` and `avg`.
template <class T>
struct element_traits {};

/// Says that an element is `Lanes` values of type `Lane`, with no padding. Ops apply lane by lane.
template <class Lane, std::size_t Lanes = 1>
struct lanes_of {
  using lane_type = Lane;                      ///< The type of one lane.
  static constexpr std::size_t lanes = Lanes;  ///< The number of lanes in one element.
};

template <>
struct element_traits<__half2> : lanes_of<__half, 2> {};
template <>
struct element_traits<__nv_bfloat162> : lanes_of<__nv_bfloat16, 2> {};

namespace detail {

/// Matches std::complex, cuda::std::complex and thrust::complex without including them.
template <class T>
concept complex_number = requires(const T& value) {
  { value.real() } -> std::convertible_to<typename T::value_type>;
  { value.imag() } -> std::convertible_to<typename T::value_type>;
} && sizeof(T) == 2 * sizeof(typename T::value_type);

/// The N of CUDA's `floatN`, `uintN` and their kin, or 0 for any other name.
consteval std::size_t cuda_vector_lanes(std::string_view name) {
  if (name.ends_with("_16a") || name.ends_with("_32a")) name.remove_suffix(4);
  if (name.starts_with('u')) name.remove_prefix(1);
  for (const std::string_view lane :
       {"char", "short", "int", "long", "longlong", "float", "double"}) {
    if (name.size() == lane.size() + 1 && name.starts_with(lane) && name.back() <= '4') {
      return static_cast<std::size_t>(name.back() - '0');
    }
  }
  return 0;
}

template <class T>
concept cuda_vector = std::is_arithmetic_v<decltype(T::x)> && std::is_aggregate_v<T> &&
                      sizeof(T) == cuda_vector_lanes(type_name<T>()) * sizeof(T::x);

/// Eigen's matrices and arrays of a fixed size, such as `Vector3f`, which hold their elements.
template <class T>
concept fixed_eigen_matrix =
    std::same_as<T, typename T::PlainObject> && std::is_trivially_copyable_v<typename T::Scalar> &&
    (T::SizeAtCompileTime > 0) &&
    sizeof(T) == static_cast<std::size_t>(T::SizeAtCompileTime) * sizeof(typename T::Scalar);

template <class T>
concept has_lanes = requires { typename element_traits<T>::lane_type; };

/// What one lane holds. The numbers are in NCCL's order, so that the GPU backend only casts.
enum class scalar : std::uint8_t {
  int8,
  uint8,
  int32,
  uint32,
  int64,
  uint64,
  float16,
  float32,
  float64,
  bfloat16,
  float8_e4m3,
  float8_e5m2,
  boolean,
  byte,  // part of a type that can only be moved
};

constexpr std::string_view name_of(scalar type) {
  constexpr std::array<std::string_view, 14> names{
      "int8",    "uint8",   "int32",    "uint32",      "int64",       "uint64", "float16",
      "float32", "float64", "bfloat16", "float8_e4m3", "float8_e5m2", "bool",   "byte"};
  const auto index = static_cast<std::size_t>(type);
  return index < names.size() ? names[index] : "unknown";
}

inline constexpr std::array<std::uint8_t, 14> scalar_sizes{1, 1, 4, 4, 8, 8, 2,
                                                           4, 8, 2, 1, 1, 1, 1};

constexpr std::uint32_t bytes_in(scalar type) {
  return scalar_sizes[static_cast<std::size_t>(type)];
}

constexpr bool is_number(scalar type) { return type < scalar::boolean; }
constexpr bool is_integer(scalar type) { return type < scalar::float16; }
constexpr bool is_float8(scalar type) {
  return type == scalar::float8_e4m3 || type == scalar::float8_e5m2;
}

template <class T, class... Candidates>
concept one_of = (std::same_as<T, Candidates> || ...);

template <class T>
consteval scalar scalar_of() {
  if constexpr (std::same_as<T, bool>) {
    return scalar::boolean;
  } else if constexpr (std::integral<T>) {
    constexpr bool is_signed = std::is_signed_v<T>;
    if (sizeof(T) == 1) return is_signed ? scalar::int8 : scalar::uint8;
    if (sizeof(T) == 4) return is_signed ? scalar::int32 : scalar::uint32;
    if (sizeof(T) == 8) return is_signed ? scalar::int64 : scalar::uint64;
  }
  if (std::same_as<T, float>) return scalar::float32;
  if (std::same_as<T, double>) return scalar::float64;
  if (one_of<T, __half, float16_bits>) return scalar::float16;
  if (one_of<T, __nv_bfloat16, bfloat16_bits>) return scalar::bfloat16;
  if (std::same_as<T, __nv_fp8_e4m3>) return scalar::float8_e4m3;
  if (std::same_as<T, __nv_fp8_e5m2>) return scalar::float8_e5m2;
  return scalar::byte;
}

/// An element type, erased: `lanes` scalars that fill `size` bytes.
struct element {
  scalar type = scalar::byte;
  std::uint32_t lanes = 1;
  std::uint32_t size = 1;
};

template <class T>
struct innermost_lane {
  using type = T;
  static constexpr std::size_t count = 1;
};

template <has_lanes T>
struct innermost_lane<T> {
  using inner = innermost_lane<typename element_traits<T>::lane_type>;
  using type = typename inner::type;
  static constexpr std::size_t count = element_traits<T>::lanes * inner::count;
};

template <class T>
using lane_t = typename innermost_lane<T>::type;

template <class T>
consteval bool holds_complex() {
  if constexpr (has_lanes<T>) {
    return complex_number<T> || holds_complex<typename element_traits<T>::lane_type>();
  }
  return false;
}

template <class T>
inline constexpr element element_of{
    scalar_of<lane_t<T>>(),
    scalar_of<lane_t<T>>() == scalar::byte ? sizeof(T) : innermost_lane<T>::count, sizeof(T)};

}  // namespace detail

template <detail::complex_number T>
struct element_traits<T> : lanes_of<typename T::value_type, 2> {};

template <detail::cuda_vector T>
struct element_traits<T> : lanes_of<decltype(T::x), sizeof(T) / sizeof(T::x)> {};

template <detail::fixed_eigen_matrix T>
struct element_traits<T> : lanes_of<typename T::Scalar, sizeof(T) / sizeof(typename T::Scalar)> {};

}  // namespace SPANCL_NAMESPACE
