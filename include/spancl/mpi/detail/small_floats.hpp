#pragma once

// The 16- and 8-bit float formats, converted as CUDA converts them: to the nearest, ties to even.
// There are no branches, so that loops over them vectorise.

#include <spancl/core/detail/macros.hpp>

#include <bit>
#include <cstdint>

namespace SPANCL_NAMESPACE::detail::host {

[[gnu::always_inline]] inline std::uint32_t pick(bool condition, std::uint32_t yes,
                                                 std::uint32_t no) {
  const std::uint32_t mask = 0U - static_cast<std::uint32_t>(condition);
  return (yes & mask) | (no & ~mask);
}

/// For magnitudes, which fit a signed comparison: SSE2 and AVX2 have no other.
[[gnu::always_inline]] inline bool is_below(std::uint32_t left, std::uint32_t right) {
  return static_cast<std::int32_t>(left) < static_cast<std::int32_t>(right);
}

inline constexpr std::uint32_t float_magnitude = 0x7fffffffU;
inline constexpr std::uint32_t float_infinity = 0x7f800000U;

/// Rounds to the bits above the lowest `Shift`, which the caller then drops.
template <unsigned Shift>
[[gnu::always_inline]] inline std::uint32_t round_off(std::uint32_t bits) {
  return bits + ((1U << (Shift - 1)) - 1) + ((bits >> Shift) & 1U);
}

struct bfloat16_format {
  using stored = std::uint16_t;

  [[gnu::always_inline]] static float widen(stored bits) {
    return std::bit_cast<float>(std::uint32_t{bits} << 16U);
  }

  [[gnu::always_inline]] static stored narrow(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = is_below(float_infinity, bits & float_magnitude);
    return static_cast<stored>(pick(is_nan, float_magnitude, round_off<16>(bits)) >> 16U);
  }
};

/// A format with fewer exponent bits than float. Magnitudes above `Largest` are infinity or NaN,
/// and a value that is too large becomes `Overflow`.
template <class Stored, unsigned Mantissa, std::uint32_t Largest, std::uint32_t Overflow>
struct short_format {
  using stored = Stored;

  static constexpr unsigned sign_bit = (8 * sizeof(Stored)) - 1;
  static constexpr unsigned shift = 23 - Mantissa;
  static constexpr std::uint32_t nan = (1U << sign_bit) - 1;
  static constexpr std::uint32_t bias = (1U << (sign_bit - Mantissa - 1)) - 1;
  static constexpr std::uint32_t rebias = (127 - bias) << 23U;
  static constexpr std::uint32_t smallest_normal = rebias + (1U << 23U);
  // The float whose last bit is worth this format's smallest subnormal, so that the FPU rounds.
  static constexpr std::uint32_t anchor = smallest_normal + (shift << 23U);

  [[gnu::always_inline]] static float widen(stored bits) {
    const std::uint32_t magnitude = bits & nan;
    const float tiny = std::bit_cast<float>(anchor + magnitude) - std::bit_cast<float>(anchor);
    const std::uint32_t normal =
        ((magnitude << shift) + rebias) | pick(is_below(Largest, magnitude), float_infinity, 0);
    const std::uint32_t sign = (std::uint32_t{bits} >> sign_bit) << 31U;
    return std::bit_cast<float>(sign | pick(is_below(magnitude, 1U << Mantissa),
                                            std::bit_cast<std::uint32_t>(tiny), normal));
  }

  [[gnu::always_inline]] static stored narrow(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = bits & float_magnitude;
    const float anchored = std::bit_cast<float>(magnitude) + std::bit_cast<float>(anchor);
    const std::uint32_t rounded =
        pick(is_below(magnitude, smallest_normal), std::bit_cast<std::uint32_t>(anchored) - anchor,
             round_off<shift>(magnitude - rebias) >> shift);
    const std::uint32_t number =
        ((bits >> 31U) << sign_bit) | pick(is_below(Overflow, rounded), Overflow, rounded);
    return static_cast<stored>(pick(is_below(float_infinity, magnitude), nan, number));
  }
};

using float16_format = short_format<std::uint16_t, 10, 0x7bff, 0x7c00>;
// Both FP8 types saturate.
using float8_e4m3_format = short_format<std::uint8_t, 3, 0x7e, 0x7e>;
using float8_e5m2_format = short_format<std::uint8_t, 2, 0x7b, 0x7b>;

}  // namespace SPANCL_NAMESPACE::detail::host
