// Integer arithmetic. It is done in 64 bits, whose low ones are right for any narrower type.
#include "ptx/instructions/lanewise.hpp"

#include <algorithm>

namespace sim::ptx {
namespace {

__extension__ using double_word = unsigned __int128;

std::int64_t as_signed(word value) { return static_cast<std::int64_t>(value); }

word high_product(const type& of, word a, word b) {
  const auto wide = [&](word value) {
    return of.is_signed ? static_cast<double_word>(as_signed(of.extend(value)))
                        : double_word{of.extend(value)};
  };
  return static_cast<word>(wide(a) * wide(b) >> of.bits);
}

word product_of_24_bits(const type& of, word a, word b) {
  const type narrow{24, of.is_signed};
  return narrow.extend(a) * narrow.extend(b);
}

word saturated_s32(word value) {
  return static_cast<word>(std::clamp<std::int64_t>(as_signed(value), INT32_MIN, INT32_MAX));
}

// A GPU does not trap on a division by zero, nor on one that overflows.
word quotient(const type& of, word a, word b) {
  const word divisor = of.extend(b);
  if (divisor == 0) return ~word{0};
  if (!of.is_signed) return of.extend(a) / divisor;
  if (as_signed(divisor) == -1) return 0 - a;
  return static_cast<word>(as_signed(of.extend(a)) / as_signed(divisor));
}

word least(const instruction& how, word a, word b, word /*unused*/ = 0) {
  return how.result.less(a, b) ? a : b;
}

word greatest(const instruction& how, word a, word b, word /*unused*/ = 0) {
  return how.result.less(a, b) ? b : a;
}

word rectified(const instruction& how, word value) {
  return how.relu ? greatest(how, value, 0) : value;
}

// The sum of the products of the `count` parts of `a` with as many bytes of `b`.
word dot_product(const instruction& how, word a, word b, unsigned count) {
  const type of_a{32 / count, how.result.is_signed};
  const type of_b{8, how.source.is_signed};
  word sum = 0;
  for (unsigned part = 0; part < count; ++part) {
    sum += of_a.extend(a >> (part * of_a.bits)) * of_b.extend(b >> (part * 8));
  }
  return sum;
}

// With `adds`, their sum and `c`; otherwise each in its own byte.
word byte_differences(word a, word b, word c, bool adds) {
  word result = adds ? c : 0;
  for (unsigned shift = 0; shift < 32; shift += 8) {
    const word difference = std::max((a >> shift) % 256, (b >> shift) % 256) -
                            std::min((a >> shift) % 256, (b >> shift) % 256);
    result += adds ? difference : difference << shift;
  }
  return result;
}

enum carrying : unsigned char { takes_carry = 1, gives_carry = 2, subtracts = 4, takes_high = 8 };

void add_with_carry(warp& on, const instruction& how, mask lanes) {
  const type plain{how.result.bits};
  const bool multiplies = how.operands.size() == 4;
  for_lanes(lanes, [&](unsigned lane) {
    word first = on[how.operands[1]][lane];
    if (multiplies) {
      const word factor = on[how.operands[2]][lane];
      first = (how.variant & takes_high) != 0 ? high_product(how.result, first, factor)
                                              : first * factor;
    }
    // As in the hardware, a subtraction adds the complement, so its flag is set unless it borrows.
    // The manual says otherwise, but nvcc's own 128-bit division relies on this.
    const bool negates = (how.variant & subtracts) != 0;
    const word second = on[how.operands.back()][lane];
    const double_word sum = double_word{plain.extend(first)} +
                            plain.extend(negates ? ~second : second) +
                            ((how.variant & takes_carry) != 0 ? on[carry][lane] : word{negates});
    on[how.operands[0]][lane] = static_cast<word>(sum);
    if ((how.variant & gives_carry) != 0) on[carry][lane] = (sum >> plain.bits) != 0 ? 1 : 0;
  });
}

handler decode_carrying(statement& s) {
  unsigned& variant = s.made.variant;
  if (s.is("addc") || s.is("subc") || s.is("madc")) variant |= takes_carry;
  if (s.take(".cc")) variant |= gives_carry;
  if (variant == 0) return nullptr;
  if (s.name.starts_with("sub")) variant |= subtracts;
  if (s.take_one_of({".lo", ".hi"}) == 1U) variant |= takes_high;
  return s.with_operands(s.name.starts_with("mad") ? 4 : 3, add_with_carry);
}

handler decode_product(statement& s) {
  using I = const instruction&;
  if (s.is("mul.lo")) return lanewise(s, [](I, word a, word b) { return a * b; });
  if (s.is("mad.lo")) return lanewise(s, [](I, word a, word b, word c) { return (a * b) + c; });
  if (s.is("mul.hi")) {
    return lanewise(s, [](I i, word a, word b) { return high_product(i.result, a, b); });
  }
  if (s.is("mad.hi")) {
    return lanewise(s,
                    [](I i, word a, word b, word c) { return high_product(i.result, a, b) + c; });
  }
  if (s.is("mul.wide")) {
    return lanewise(s, [](I i, word a, word b) { return i.result.extend(a) * i.result.extend(b); });
  }
  if (s.is("mad.wide")) {
    return lanewise(s, [](I i, word a, word b, word c) {
      return (i.result.extend(a) * i.result.extend(b)) + c;
    });
  }
  s.made.variant = s.take_one_of({".lo", ".hi"}) == 1U ? 16 : 0;
  if (s.is("mul24")) {
    return lanewise(
        s, [](I i, word a, word b) { return product_of_24_bits(i.result, a, b) >> i.variant; });
  }
  if (s.is("mad24")) {
    return lanewise(s, [](I i, word a, word b, word c) {
      return (product_of_24_bits(i.result, a, b) >> i.variant) + c;
    });
  }
  if (s.is("dp4a")) {
    return lanewise(s, [](I i, word a, word b, word c) { return dot_product(i, a, b, 4) + c; });
  }
  if (s.is("dp2a")) {
    return lanewise(
        s, [](I i, word a, word b, word c) { return dot_product(i, a, b >> i.variant, 2) + c; });
  }
  return nullptr;
}

}  // namespace

handler decode_integer(statement& s) {
  using I = const instruction&;
  if (s.made.result.bits == 0 || s.made.result.is_float()) return nullptr;
  if (const handler carrying = decode_carrying(s)) return carrying;
  if (s.is("add.sat")) {
    return lanewise(s, [](I i, word a, word b) {
      return saturated_s32(i.result.extend(a) + i.result.extend(b));
    });
  }
  if (s.is("sub.sat")) {
    return lanewise(s, [](I i, word a, word b) {
      return saturated_s32(i.result.extend(a) - i.result.extend(b));
    });
  }
  if (s.is("add")) return elementwise(s, [](I, word a, word b) { return a + b; });
  if (s.is("sub")) return lanewise(s, [](I, word a, word b) { return a - b; });
  if (s.is("neg")) return lanewise(s, [](I, word a) { return 0 - a; });
  if (s.is("abs")) return lanewise(s, [](I i, word a) { return greatest(i, a, 0 - a); });
  if (s.is("div")) return lanewise(s, [](I i, word a, word b) { return quotient(i.result, a, b); });
  if (s.is("rem")) {
    return lanewise(s, [](I i, word a, word b) { return a - (quotient(i.result, a, b) * b); });
  }
  if (s.is("sad")) {
    return lanewise(
        s, [](I i, word a, word b, word c) { return greatest(i, a, b) - least(i, a, b) + c; });
  }
  if (s.is("vabsdiff4") && !s.made.source.is_signed) {
    s.made.variant = s.take(".add") ? 1 : 0;
    return lanewise(
        s, [](I i, word a, word b, word c) { return byte_differences(a, b, c, i.variant == 1); });
  }
  if (s.is("min") || s.is("max")) s.made.relu = s.take(".relu");
  if (s.is("min")) {
    return elementwise(s, [](I i, word a, word b) { return rectified(i, least(i, a, b)); });
  }
  if (s.is("max")) {
    return elementwise(s, [](I i, word a, word b) { return rectified(i, greatest(i, a, b)); });
  }
  return decode_product(s);
}

combiner take_combiner(statement& s) {
  using I = const instruction&;
  if (s.take(".and")) return [](I, word a, word b, word) { return a & b; };
  if (s.take(".or")) return [](I, word a, word b, word) { return a | b; };
  if (s.take(".xor")) return [](I, word a, word b, word) { return a ^ b; };
  if (s.made.result.is_float()) return s.take(".add") ? float_sum : nullptr;
  if (s.take(".min")) return least;
  if (s.take(".max")) return greatest;
  if (s.take(".add")) return [](I, word a, word b, word) { return a + b; };
  if (s.take(".exch")) return [](I, word, word b, word) { return b; };
  if (s.take(".cas")) {
    return [](I i, word a, word b, word c) { return i.result.extend(a ^ b) == 0 ? c : a; };
  }
  if (s.take(".inc"))
    return [](I i, word a, word b, word) { return i.result.less(a, b) ? a + 1 : 0; };
  if (s.take(".dec")) {
    return [](I i, word a, word b, word) { return a == 0 || i.result.less(b, a) ? b : a - 1; };
  }
  return nullptr;
}

}  // namespace sim::ptx
