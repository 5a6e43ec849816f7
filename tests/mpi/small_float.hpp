#pragma once

// A reference for 16- and 8-bit floats, which looks their values up in a table.

#include <spancl/core/dtype.hpp>
#include <spancl/core/op.hpp>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <limits>
#include <vector>

namespace host_test {

using spancl::dtype;
using spancl::detail::op_code;
using bytes = std::vector<std::byte>;

/// A 16- or 8-bit float, by the definition of its fields.
class small_float {
 public:
  small_float(dtype name, int fraction_bits, unsigned finite_values)
      : type(name), width(spancl::size_of(name)) {
    const int bias = static_cast<int>(sign() >> fraction_bits) / 2 - 1;
    // One more than is finite: what rounds to that value overflows.
    for (unsigned bits = 0; bits <= finite_values; ++bits) {
      const auto exponent = static_cast<int>(bits >> fraction_bits);
      const unsigned fraction = bits % (1U << fraction_bits);
      magnitudes_.push_back(std::ldexp(fraction + (exponent != 0 ? 1U << fraction_bits : 0),
                                       std::max(exponent, 1) - bias - fraction_bits));
    }
  }

  [[nodiscard]] unsigned sign() const { return 1U << ((8 * width) - 1); }

  [[nodiscard]] float value(unsigned bits) const {
    const unsigned magnitude = bits & (sign() - 1);
    const bool is_infinite = magnitude == overflow() && type != dtype::float8_e4m3;
    const float size = magnitude < overflow() ? static_cast<float>(magnitudes_[magnitude])
                       : is_infinite          ? std::numeric_limits<float>::infinity()
                                              : std::numeric_limits<float>::quiet_NaN();
    return (bits & sign()) != 0 ? -size : size;
  }

  /// The nearest, ties to even. FP8 saturates.
  [[nodiscard]] unsigned round(float number) const {
    if (std::isnan(number)) return sign() - 1;
    const double size = std::fabs(number);
    const double* first = magnitudes_.data();
    auto bits = static_cast<unsigned>(std::lower_bound(first, first + overflow(), size) - first);
    if (bits != 0) {
      const double middle = (first[bits - 1] + first[bits]) / 2;
      if (size < middle || (size == middle && bits % 2 != 0)) --bits;
    }
    if (width == 1) bits = std::min(bits, overflow() - 1);
    return bits | (std::signbit(number) ? sign() : 0);
  }

  [[nodiscard]] unsigned read(const bytes& data, std::size_t index) const {
    unsigned bits = 0;
    std::memcpy(&bits, &data[index * width], width);
    return bits;
  }

  void write(unsigned bits, bytes& data, std::size_t index) const {
    std::memcpy(&data[index * width], &bits, width);
  }

  /// Adds or multiplies in float and in rank order, and rounds once. `factors` may be empty.
  [[nodiscard]] bytes reduce(const std::vector<bytes>& inputs, op_code op,
                             const std::vector<float>& factors, float divisor = 1) const {
    bytes results(inputs.front().size());
    for (std::size_t index = 0; index < results.size() / width; ++index) {
      float total = 0;
      for (std::size_t rank = 0; rank < inputs.size(); ++rank) {
        // Volatile, so that no compiler fuses the multiplication with the addition.
        const volatile float next =
            value(read(inputs[rank], index)) * (factors.empty() ? 1 : factors[rank]);
        total = rank == 0 ? next : op == op_code::prod ? total * next : total + next;
      }
      write(round(total / divisor), results, index);
    }
    return results;
  }

  dtype type;
  std::size_t width;

 private:
  [[nodiscard]] unsigned overflow() const { return static_cast<unsigned>(magnitudes_.size()) - 1; }

  std::vector<double> magnitudes_;
};

inline const std::vector<small_float>& small_floats() {
  static const std::vector<small_float> all{{dtype::bfloat16, 7, 0x7f80},
                                            {dtype::float16, 10, 0x7c00},
                                            {dtype::float8_e4m3, 3, 0x7f},
                                            {dtype::float8_e5m2, 2, 0x7c}};
  return all;
}

}  // namespace host_test
