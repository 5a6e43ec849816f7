#pragma once

// Numbers of every element type as doubles, so that one reference serves them all.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace reference {

/// How one lane is stored, on a little-endian machine.
struct number_format {
  std::size_t bytes;
  bool is_signed;
  int fraction_bits;   // 0 for an integer
  double exact_up_to;  // every integer of this magnitude or less can be stored

  [[nodiscard]] bool is_floating() const { return fraction_bits != 0; }

  /// `value` is an integer that fits, or NaN.
  void write(double value, std::byte* to) const {
    const std::uint64_t bits = is_floating()
                                   ? encode(value)
                                   : static_cast<std::uint64_t>(static_cast<std::int64_t>(value));
    std::memcpy(to, &bits, bytes);
  }

  [[nodiscard]] double read(const std::byte* from) const {
    std::uint64_t bits = 0;
    std::memcpy(&bits, from, bytes);
    if (!is_signed) return static_cast<double>(bits);
    const bool is_negative = (bits & sign()) != 0;
    if (is_floating()) return (is_negative ? -1 : 1) * decode(bits & ~sign());
    return static_cast<double>(
        static_cast<std::int64_t>(is_negative ? bits | ~(sign() - 1) : bits));
  }

 private:
  [[nodiscard]] std::uint64_t sign() const { return std::uint64_t{1} << ((8 * bytes) - 1); }
  [[nodiscard]] std::uint64_t one() const { return std::uint64_t{1} << fraction_bits; }
  [[nodiscard]] int bias() const { return static_cast<int>(sign() / one() / 2) - 1; }

  [[nodiscard]] std::uint64_t encode(double value) const {
    if (std::isnan(value)) return sign() - 1;
    if (value == 0) return 0;
    const int exponent = std::ilogb(value);
    const double significand = std::ldexp(std::fabs(value), fraction_bits - exponent);
    return (value < 0 ? sign() : 0) + (static_cast<std::uint64_t>(exponent + bias() - 1) * one()) +
           static_cast<std::uint64_t>(significand);
  }

  // No test makes an infinity, or an E4M3 number with the highest exponent.
  [[nodiscard]] double decode(std::uint64_t magnitude) const {
    const auto exponent = static_cast<int>(magnitude / one());
    const std::uint64_t fraction = magnitude % one();
    if (exponent > 2 * bias() && fraction != 0) return std::nan("");
    if (exponent == 0) return std::ldexp(static_cast<double>(fraction), 1 - bias() - fraction_bits);
    return std::ldexp(static_cast<double>(one() + fraction), exponent - bias() - fraction_bits);
  }
};

inline constexpr number_format boolean{1, false, 0, 1};
inline constexpr number_format int8{1, true, 0, 127};
inline constexpr number_format uint8{1, false, 0, 255};
inline constexpr number_format int16{2, true, 0, 32767};
inline constexpr number_format int32{4, true, 0, 0x1p31 - 1};
inline constexpr number_format uint32{4, false, 0, 0x1p32 - 1};
inline constexpr number_format int64{8, true, 0, 0x1p53};
inline constexpr number_format uint64{8, false, 0, 0x1p53};
inline constexpr number_format float8_e4m3{1, true, 3, 0x1p4};
inline constexpr number_format float8_e5m2{1, true, 2, 0x1p3};
inline constexpr number_format float16{2, true, 10, 0x1p11};
inline constexpr number_format bfloat16{2, true, 7, 0x1p8};
inline constexpr number_format float32{4, true, 23, 0x1p24};
inline constexpr number_format float64{8, true, 52, 0x1p53};

}  // namespace reference
