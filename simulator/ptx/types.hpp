// PTX's types, and the values that they give to a register's bits.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>

namespace sim::ptx {

/// One thread's register. Bits above the register's width mean nothing, so readers drop them.
using word = std::uint64_t;

/// A word with its `count` lowest bits set, for up to 64.
constexpr word low_bits(word count) { return count < 64 ? (word{1} << count) - 1 : ~word{0}; }

enum class rounding : unsigned char { nearest_even, toward_zero, down, up };

struct type {
  unsigned bits = 0;  // of one element
  bool is_signed = false;
  unsigned fraction = 0;  // the stored bits of a floating-point number's significand
  bool is_pair = false;   // such as f16x2

  [[nodiscard]] bool is_float() const { return fraction > 0; }
  [[nodiscard]] unsigned bytes() const { return (is_pair ? 2 : 1) * bits / 8; }
  [[nodiscard]] word sign_bit() const { return word{1} << (bits - 1); }

  /// An integer of this type, extended to 64 bits.
  [[nodiscard]] word extend(word value) const {
    const word low = value & (~word{0} >> (64 - bits));
    return is_signed ? (low ^ sign_bit()) - sign_bit() : low;
  }

  [[nodiscard]] bool less(word left, word right) const {
    const word flip = is_signed ? sign_bit() : 0;
    return ((left ^ flip) << (64 - bits)) < ((right ^ flip) << (64 - bits));
  }

  /// A subnormal number becomes a zero of the same sign.
  [[nodiscard]] word flush(word value) const {
    return (value & (sign_bit() - 1)) >> fraction == 0 ? value & sign_bit() : value;
  }
};

/// The type that a directive such as ".u32" names.
std::optional<type> type_named(std::string_view directive);

inline float as_f32(word bits) { return std::bit_cast<float>(static_cast<std::uint32_t>(bits)); }

double small_float_value(const type& format, word bits);

/// A number of any floating-point type, exactly.
inline double float_value(const type& format, word bits) {
  if (format.bits == 32) return as_f32(bits);
  return format.bits == 64 ? std::bit_cast<double>(bits) : small_float_value(format, bits);
}

/// Rounds once. With `finite`, what is too large becomes the largest number.
word float_bits(const type& format, double value, rounding mode, bool finite = false);

/// The same for `magnitude` times two to the `exponent`.
word float_bits(const type& format, bool negative, word magnitude, int exponent, rounding mode,
                bool finite = false);

}  // namespace sim::ptx
