#pragma once

#include <spancl/core/element.hpp>

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace SPANCL_NAMESPACE {

/// An element type that is known at run time. Later releases add to the end.
enum class dtype : std::uint8_t {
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
  boolean,     ///< One byte that is 0 or 1.
  byte,        ///< Can be moved but not reduced.
  int16,       ///< Can be moved but not reduced, since NCCL has no such type.
  uint16,      ///< The same.
  complex32,   ///< Two `float16`.
  complex64,   ///< Two `float32`.
  complex128,  ///< Two `float64`.
};

namespace detail {

static_assert(static_cast<int>(dtype::byte) == static_cast<int>(scalar::byte));

/// Stands for an element that no `dtype` describes, such as a struct.
inline constexpr auto no_dtype = static_cast<dtype>(0xff);

constexpr bool is_valid(dtype type) { return type <= dtype::complex128; }
constexpr bool is_complex(dtype type) { return type >= dtype::complex32 && is_valid(type); }

/// What `element_of` gives for the same type, so that typed and untyped ranks agree.
constexpr element element_for(dtype type) {
  switch (type) {
    case dtype::int16:
    case dtype::uint16: return {scalar::byte, 2, 2};
    case dtype::complex32: return {scalar::float16, 2, 4};
    case dtype::complex64: return {scalar::float32, 2, 8};
    case dtype::complex128: return {scalar::float64, 2, 16};
    default: break;
  }
  if (!is_valid(type)) return {};
  constexpr std::array<std::uint8_t, 14> sizes{1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1, 1, 1};
  return {static_cast<scalar>(type), 1, sizes[static_cast<std::size_t>(type)]};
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

/// The `dtype` of a number type, `bool` or `std::byte`: `dtype_of<float>()`.
template <class T>
constexpr dtype dtype_of() {
  constexpr dtype type = detail::find_dtype<std::remove_cv_t<T>>();
  static_assert(type != detail::no_dtype, "spancl: no dtype describes this element type");
  return type;
}

/// The bytes of one element.
constexpr std::size_t size_of(dtype type) { return detail::element_for(type).size; }

/// The name that messages use: "bfloat16", "bool".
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
