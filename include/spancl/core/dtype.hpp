#pragma once

#include <spancl/core/element.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace SPANCL_NAMESPACE {

/// An element type that is known only at run time. Later releases add values at the end.
enum class dtype : std::uint8_t {
  int8,         ///< `std::int8_t`.
  uint8,        ///< `std::uint8_t`.
  int32,        ///< `std::int32_t`.
  uint32,       ///< `std::uint32_t`.
  int64,        ///< `std::int64_t`.
  uint64,       ///< `std::uint64_t`.
  float16,      ///< `__half`.
  float32,      ///< `float`.
  float64,      ///< `double`.
  bfloat16,     ///< `__nv_bfloat16`.
  float8_e4m3,  ///< `__nv_fp8_e4m3`. NCCL reduces it from 2.24, on sm_90 and later.
  float8_e5m2,  ///< `__nv_fp8_e5m2`. NCCL reduces it from 2.24, on sm_90 and later.
  boolean,      ///< `bool`, as one byte that is 0 or 1.
  byte,         ///< `std::byte`. It can be moved but not reduced.
  int16,        ///< `std::int16_t`. It can be moved but not reduced, as NCCL has no such type.
  uint16,       ///< `std::uint16_t`. It can be moved but not reduced.
  complex32,    ///< A complex number of two `float16`.
  complex64,    ///< A complex number of two `float32`.
  complex128,   ///< A complex number of two `float64`.
};

namespace detail {

static_assert(static_cast<int>(dtype::byte) == static_cast<int>(scalar::byte));

/// Stands for an element that no `dtype` describes, such as a struct.
inline constexpr auto no_dtype = static_cast<dtype>(0xff);

constexpr bool is_valid(dtype type) { return type <= dtype::complex128; }
constexpr bool is_complex(dtype type) { return type >= dtype::complex32 && is_valid(type); }

/// What `element_of` gives for the same type, so that typed and untyped ranks agree.
[[SPANCL_DETAIL_INLINE]] constexpr element element_for(dtype type) {
  if (type <= dtype::byte) [[likely]] {
    const auto lane = static_cast<scalar>(type);
    return {lane, 1, bytes_in(lane)};
  }
  switch (type) {
    case dtype::int16:
    case dtype::uint16: return {scalar::byte, 2, 2};
    case dtype::complex32: return {scalar::float16, 2, 4};
    case dtype::complex64: return {scalar::float32, 2, 8};
    case dtype::complex128: return {scalar::float64, 2, 16};
    default: return {};
  }
}

template <class T>
consteval dtype find_dtype() {
  constexpr element known = element_of<T>;
  if (std::same_as<T, std::byte>) return dtype::byte;
  if (std::integral<T> && sizeof(T) == 2) return std::is_signed_v<T> ? dtype::int16 : dtype::uint16;
  if (complex_number<T> && known.type == scalar::float16) return dtype::complex32;
  if (complex_number<T> && known.type == scalar::float32) return dtype::complex64;
  if (complex_number<T> && known.type == scalar::float64) return dtype::complex128;
  return known.type != scalar::byte && known.lanes == 1 ? static_cast<dtype>(known.type) : no_dtype;
}

}  // namespace detail

/// Returns the `dtype` of a number type, `bool` or `std::byte`, as in `dtype_of<float>()`.
template <class T>
constexpr dtype dtype_of() {
  constexpr dtype type = detail::find_dtype<std::remove_cv_t<T>>();
  static_assert(type != detail::no_dtype, "spancl: no dtype describes this element type");
  return type;
}

/// Returns the size of one element in bytes.
constexpr std::size_t size_of(dtype type) { return detail::element_for(type).size; }

/// Returns the name that messages use for the type, such as "bfloat16" or "bool".
constexpr std::string_view to_string(dtype type) {
  switch (type) {
    case dtype::int16: return "int16";
    case dtype::uint16: return "uint16";
    case dtype::complex32: return "complex32";
    case dtype::complex64: return "complex64";
    case dtype::complex128: return "complex128";
    default: return detail::name_of(static_cast<detail::scalar>(type));
  }
}

}  // namespace SPANCL_NAMESPACE
