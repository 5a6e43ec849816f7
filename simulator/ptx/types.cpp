#include "ptx/types.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

namespace sim::ptx {
namespace {

int bias_of(const type& format) { return (1 << (format.bits - format.fraction - 2)) - 1; }

// E4M3 has no infinity, and spends only its last code on NaN.
bool is_e4m3(const type& format) { return format.fraction == 3; }

word largest_finite(const type& format) {
  return format.sign_bit() - 1 - (is_e4m3(format) ? 1 : word{1} << format.fraction);
}

word shifted_and_rounded(word value, int shift, bool negative, rounding mode) {
  if (shift <= 0) return value << -shift;
  const word kept = shift < 64 ? value >> shift : 0;
  const word lost = value & low_bits(static_cast<word>(shift));
  if (mode == rounding::nearest_even) {
    if (shift > 64) return 0;
    const word half = word{1} << (shift - 1);
    return lost > half || (lost == half && kept % 2 == 1) ? kept + 1 : kept;
  }
  return lost != 0 && mode == (negative ? rounding::down : rounding::up) ? kept + 1 : kept;
}

}  // namespace

std::optional<type> type_named(std::string_view directive) {
  // Never destroyed: a kernel may be decoded while the process exits.
  static const auto& types = *new std::map<std::string_view, type>{
      {".pred", {1}},
      {".b8", {8}},
      {".b16", {16}},
      {".b32", {32}},
      {".b64", {64}},
      {".u8", {8}},
      {".u16", {16}},
      {".u32", {32}},
      {".u64", {64}},
      {".s8", {8, true}},
      {".s16", {16, true}},
      {".s32", {32, true}},
      {".s64", {64, true}},
      {".u16x2", {16, false, 0, true}},
      {".s16x2", {16, true, 0, true}},
      {".f16", {16, false, 10}},
      {".bf16", {16, false, 7}},
      {".f32", {32, false, 23}},
      {".f64", {64, false, 52}},
      {".f16x2", {16, false, 10, true}},
      {".bf16x2", {16, false, 7, true}},
      {".e4m3x2", {8, false, 3, true}},
      {".e5m2x2", {8, false, 2, true}},
  };
  const auto found = types.find(directive);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

double small_float_value(const type& format, word bits) {
  const word code = bits & (format.sign_bit() - 1);
  double magnitude = std::numeric_limits<double>::quiet_NaN();
  if (code <= largest_finite(format)) {
    const word exponent = std::max<word>(code >> format.fraction, 1);
    const word significand = code - ((exponent - 1) << format.fraction);
    const int scale = static_cast<int>(exponent - format.fraction) - bias_of(format);
    magnitude = std::ldexp(static_cast<double>(significand), scale);
  } else if (!is_e4m3(format) && code == largest_finite(format) + 1) {
    magnitude = std::numeric_limits<double>::infinity();
  }
  return (bits & format.sign_bit()) != 0 ? -magnitude : magnitude;
}

word float_bits(const type& format, bool negative, word magnitude, int exponent, rounding mode,
                bool finite) {
  const word sign = negative ? format.sign_bit() : 0;
  if (magnitude == 0) return sign;
  const int least = 1 - bias_of(format);
  const int leading = std::max(63 - std::countl_zero(magnitude) + exponent, least);
  const int shift = leading - static_cast<int>(format.fraction) - exponent;
  // The significand's leading bit, and any carry out of it, add to the exponent's field.
  const word code = (static_cast<word>(leading - least) << format.fraction) +
                    shifted_and_rounded(magnitude, shift, negative, mode);
  const bool outward =
      mode == rounding::nearest_even || mode == (negative ? rounding::down : rounding::up);
  return sign | std::min(code, largest_finite(format) + (outward && !finite ? 1 : 0));
}

word float_bits(const type& format, double value, rounding mode, bool finite) {
  if (std::isnan(value)) return format.sign_bit() - 1;
  if (std::isinf(value)) {
    return (value < 0 ? format.sign_bit() : 0) | (largest_finite(format) + (finite ? 0 : 1));
  }
  int exponent = 0;
  const auto significand = static_cast<word>(std::frexp(std::abs(value), &exponent) * 0x1p53);
  return float_bits(format, std::signbit(value), significand, exponent - 53, mode, finite);
}

}  // namespace sim::ptx
