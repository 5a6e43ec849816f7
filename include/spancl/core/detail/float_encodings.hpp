#pragma once

// The 16- and 8-bit float formats, converted as CUDA converts them: to the nearest, ties to even,
// with one pattern for every NaN.
//
// nvcc takes neither a constant vector nor a scalar as an arm of `?:`. So a choice of a constant
// is written as an expression that the optimiser folds to one, such as `magnitude | nan`.

#include <spancl/core/detail/vector_of.hpp>
#include <spancl/core/element.hpp>

#include <bit>
#include <cstdint>

namespace SPANCL_NAMESPACE::detail {

// An encoding converts between floats and 32-bit words that hold a value in their low bits.
// `decode` ignores the other bits, and `encode` clears them.

struct bfloat16_encoding {
  using stored = std::uint16_t;
  static constexpr std::uint32_t largest = 0x7f80;  // the largest magnitude that is not a NaN
  static constexpr unsigned fraction_bits = 7;

  template <class Words, class Floats>
  [[SPANCL_DETAIL_INLINE]] static void decode(const Words& bits, Floats& value) {
    value = reinterpret_cast<Floats>(bits << 16U);
  }

  /// Leaves the result in the high half. A NaN survives, because one that was computed from
  /// bfloat16 values has nothing in its low half.
  template <class Floats, class Words>
  [[SPANCL_DETAIL_INLINE]] static void round(const Floats& value, Words& bits) {
    bits = reinterpret_cast<Words>(value);
    bits += 0x7fffU + ((bits >> 16U) & 1U);
  }

  template <class Floats, class Words>
  [[SPANCL_DETAIL_INLINE]] static void encode(const Floats& value, Words& bits) {
    round(value, bits);
    bits >>= 16U;
    // By the float, since rounding can make another number of a NaN that came from elsewhere.
    const Words magnitude = reinterpret_cast<Words>(value) & 0x7fffffffU;
    bits = SPANCL_DETAIL_SELECT(magnitude > (largest << 16U), (magnitude >> 16U) | 0x7fffU, bits);
  }
};

/// An encoding with fewer exponent bits than float. Magnitudes above `Finite` are infinity or NaN,
/// those above `Largest` are NaN, and a value that is too large becomes `Overflow`.
template <class Stored, unsigned Mantissa, int Finite, int Largest, int Overflow>
struct short_encoding {
  using stored = Stored;
  static constexpr std::uint32_t largest = Largest;
  static constexpr unsigned fraction_bits = Mantissa;

  static constexpr unsigned sign_bit = (8 * sizeof(Stored)) - 1;
  static constexpr unsigned shift = 23 - Mantissa;
  static constexpr int nan = (1 << sign_bit) - 1;
  static constexpr int bias = (1 << (sign_bit - Mantissa - 1)) - 1;
  static constexpr int rebias = (127 - bias) << 23U;
  static constexpr int smallest_normal = rebias + (1 << 23U);
  static constexpr int float_infinity = 0x7f800000;
  // The float whose last bit is worth this encoding's smallest subnormal, so that the FPU rounds.
  static constexpr int anchor = smallest_normal + (shift << 23U);
  static constexpr float anchor_value = std::bit_cast<float>(anchor);

  // Magnitudes are signed, because SSE2 and AVX2 have no other comparison.

  template <class Words, class Floats>
  [[SPANCL_DETAIL_INLINE]] static void decode(const Words& bits, Floats& value) {
    using ints = vector_of<std::int32_t, sizeof(Words)>;
    const ints magnitude = reinterpret_cast<ints>(bits) & nan;
    const Floats tiny = reinterpret_cast<Floats>(magnitude + anchor) - anchor_value;
    ints wide = (magnitude << shift) + rebias;
    wide = SPANCL_DETAIL_SELECT(magnitude > Finite, wide | float_infinity, wide);
    wide = SPANCL_DETAIL_SELECT(magnitude < (1 << Mantissa), reinterpret_cast<ints>(tiny), wide);
    value = reinterpret_cast<Floats>(reinterpret_cast<Words>(wide) | (bits >> sign_bit << 31U));
  }

  template <class Floats, class Words>
  [[SPANCL_DETAIL_INLINE]] static void encode(const Floats& value, Words& bits) {
    using ints = vector_of<std::int32_t, sizeof(Words)>;
    const ints magnitude = reinterpret_cast<ints>(value) & INT32_MAX;
    const ints tiny = reinterpret_cast<ints>(reinterpret_cast<Floats>(magnitude) + anchor_value);
    const ints odd = (magnitude >> shift) & 1;
    ints rounded = (magnitude - rebias + ((1 << (shift - 1)) - 1) + odd) >> shift;
    rounded = SPANCL_DETAIL_SELECT(magnitude < smallest_normal, tiny - anchor, rounded);
    rounded = SPANCL_DETAIL_SELECT(rounded > Overflow, (rounded | Overflow) & Overflow, rounded);
    rounded |= reinterpret_cast<ints>(reinterpret_cast<Words>(value) >> 31U << sign_bit);
    bits = reinterpret_cast<Words>(
        SPANCL_DETAIL_SELECT(magnitude > float_infinity, (rounded | nan) & nan, rounded));
  }
};

using float16_encoding = short_encoding<std::uint16_t, 10, 0x7bff, 0x7c00, 0x7c00>;
// Both FP8 types saturate.
using float8_e4m3_encoding = short_encoding<std::uint8_t, 3, 0x7e, 0x7e, 0x7e>;
using float8_e5m2_encoding = short_encoding<std::uint8_t, 2, 0x7b, 0x7c, 0x7b>;

constexpr bool is_small_float(scalar type) {
  return type == scalar::float16 || type == scalar::bfloat16 || is_float8(type);
}

/// Calls `visit` with the encoding of a small float.
template <class Visit>
auto visit_encoding(scalar type, Visit visit) {
  switch (type) {
    case scalar::float16: return visit(float16_encoding{});
    case scalar::bfloat16: return visit(bfloat16_encoding{});
    case scalar::float8_e4m3: return visit(float8_e4m3_encoding{});
    default: return visit(float8_e5m2_encoding{});
  }
}

/// Rounds one double. The float between is rounded to odd, so that only the second rounding counts.
template <class Encoding>
typename Encoding::stored round_to(double value) {
  const auto nearest = static_cast<float>(value);
  auto between = std::bit_cast<std::uint32_t>(nearest);
  if (__builtin_fabs(nearest) > __builtin_fabs(value)) --between;
  if (nearest != value) between |= 1U;
  if (__builtin_isnan(value)) between = 0x7fc00000;
  const vector_of<float, 16> floats{std::bit_cast<float>(between)};
  vector_of<std::uint32_t, 16> bits;
  Encoding::encode(floats, bits);
  return static_cast<typename Encoding::stored>(bits[0]);
}

}  // namespace SPANCL_NAMESPACE::detail
