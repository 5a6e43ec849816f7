// Moves, logic, shifts and bit fields.
#include "ptx/instructions/lanewise.hpp"

#include <algorithm>
#include <chrono>

namespace sim::ptx {
namespace {

constexpr word none_found = 0xffffffff;

word u32(word value) { return value & low_bits(32); }

word shifted_left(word value, word count) { return count < 64 ? value << count : 0; }

word shifted_right(const type& of, word value, word count) {
  const word fill = of.is_signed && (value & of.sign_bit()) != 0 ? ~word{0} : 0;
  return count < 64 ? ((of.extend(value) ^ fill) >> count) ^ fill : fill;
}

// `variant` says whether it clamps or wraps.
word shift_count(const instruction& how, word count) {
  return how.variant == 0 ? std::min<word>(u32(count), 32) : count % 32;
}

word extract_field(const type& of, word value, word start, word length) {
  const word rest = shifted_right(of, value, start % 256);
  const auto bits = static_cast<unsigned>(std::min<word>(length % 256, 64));
  return bits == 0 ? 0 : type{bits, of.is_signed}.extend(rest);
}

word highest_bit(const instruction& how, word value) {
  const type& of = how.result;
  const word bits = of.less(value, 0) ? ~of.extend(value) : of.extend(value);
  if (bits == 0) return none_found;
  const auto position = static_cast<word>(63 - std::countl_zero(bits));
  return how.variant != 0 ? of.bits - 1 - position : position;
}

word nth_set_bit(word bits, word base, word offset) {
  const auto steps = static_cast<std::int32_t>(offset);
  word position = u32(base);
  if (steps == 0) return position < 32 && (bits >> position) % 2 == 1 ? position : none_found;
  for (auto left = std::abs(std::int64_t{steps}); position < 32;
       position = steps > 0 ? position + 1 : position - 1) {
    if ((bits >> position) % 2 == 1 && --left == 0) return position;
  }
  return none_found;
}

word reversed(const type& of, word value) {
  word result = 0;
  for (unsigned bit = 0; bit < of.bits; ++bit) result = (result << 1U) | ((value >> bit) & 1U);
  return result;
}

word permuted(word low, word high, word selectors) {
  const word bytes = u32(low) | (high << 32U);
  word result = 0;
  for (unsigned index = 0; index < 4; ++index) {
    const word selector = selectors >> (4 * index);
    const word chosen = (bytes >> (8 * (selector % 8))) % 256;
    result |= ((selector & 8U) != 0 ? (chosen / 128) * 255 : chosen) << (8 * index);
  }
  return result;
}

word by_truth_table(word a, word b, word c, word table) {
  word result = 0;
  for (unsigned entry = 0; entry < 8; ++entry) {
    if ((table >> entry) % 2 == 0) continue;
    result |=
        ((entry & 4U) != 0 ? a : ~a) & ((entry & 2U) != 0 ? b : ~b) & ((entry & 1U) != 0 ? c : ~c);
  }
  return result;
}

// Also `cvta`, which adds its window.
void move(warp& on, const instruction& how, mask lanes) {
  word* const out = on[how.operands[0]];
  const word* const in = on[how.operands[1]];
  const word kept = low_bits(how.operands[1].bits);
  const word added = how.operands[1].offset + how.window;
  for_lanes(lanes, [&](unsigned lane) { out[lane] = (in[lane] & kept) + added; });
}

void read_clock(warp& on, const instruction& how, mask lanes) {
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  std::fill_n(on[nanoseconds], warp_size, static_cast<word>(now.count()));
  move(on, how, lanes);
}

void pack(warp& on, const instruction& how, mask lanes) {
  const unsigned bits = how.result.bits / how.count;
  for_lanes(lanes, [&](unsigned lane) {
    word whole = 0;
    for (unsigned part = 0; part < how.count; ++part) {
      whole |= (on[how.operands[1 + part]][lane] & low_bits(bits)) << (part * bits);
    }
    on[how.operands[0]][lane] = whole;
  });
}

void unpack(warp& on, const instruction& how, mask lanes) {
  const unsigned bits = how.result.bits / how.count;
  for_lanes(lanes, [&](unsigned lane) {
    const word whole = on[how.operands.back()][lane];
    for (unsigned part = 0; part < how.count; ++part) {
      on[how.operands[part]][lane] = whole >> (part * bits);
    }
  });
}

handler decode_move(statement& s) {
  if (s.widths.size() != 2) return nullptr;
  s.made.count = static_cast<unsigned>(s.made.operands.size() - 1);
  if (s.made.count > 1) return s.widths[0] == 1 ? pack : unpack;
  const operand& from = s.made.operands.back();
  return from.in == bank::specials && from.index == nanoseconds ? read_clock : move;
}

handler decode_address_space(statement& s) {
  const auto index = s.take_one_of({".global", ".shared", ".local", ".param", ".const"});
  if (!index && !s.take(".shared::cta")) return nullptr;
  const auto named = static_cast<space>(index.value_or(1) % 4);  // constant memory is global
  s.made.window = window_of(named);
  if (s.is("isspacep")) {
    return lanewise(s, [](const instruction& how, word address) {
      return word{(address & ~low_bits(space_shift)) == how.window};
    });
  }
  if (s.take(".to")) s.made.window = 0 - s.made.window;
  return s.with_operands(2, move);
}

handler decode_shift(statement& s) {
  using I = const instruction&;
  if (s.is("shl")) return lanewise(s, [](I, word a, word b) { return shifted_left(a, u32(b)); });
  if (s.is("shr")) {
    return lanewise(s, [](I i, word a, word b) { return shifted_right(i.result, a, u32(b)); });
  }
  s.made.variant = s.take_one_of({".clamp", ".wrap"}).value_or(0);
  if (s.is("shf.l")) {
    return lanewise(s, [](I i, word a, word b, word c) {
      return ((b << 32U) | u32(a)) >> (32 - shift_count(i, c));
    });
  }
  if (s.is("shf.r")) {
    return lanewise(
        s, [](I i, word a, word b, word c) { return ((b << 32U) | u32(a)) >> shift_count(i, c); });
  }
  if (s.is("bmsk")) {
    return lanewise(
        s, [](I i, word a, word b) { return low_bits(shift_count(i, b)) << shift_count(i, a); });
  }
  if (s.is("szext")) {
    return lanewise(
        s, [](I i, word a, word b) { return extract_field(i.result, a, 0, shift_count(i, b)); });
  }
  return nullptr;
}

}  // namespace

handler decode_logic(statement& s) {
  using I = const instruction&;
  if (s.is("cvta") || s.is("isspacep")) return decode_address_space(s);
  if (s.made.result.bits == 0) return nullptr;
  // Only the instructions that ask `warp::where` honour a `!`.
  if (std::ranges::any_of(s.made.operands, &operand::negated)) return nullptr;
  if (s.is("mov")) return decode_move(s);
  if (s.is("selp"))
    return lanewise(s, [](I, word a, word b, word c) { return c % 2 == 1 ? a : b; });
  if (s.is("and")) return lanewise(s, [](I, word a, word b) { return a & b; });
  if (s.is("or")) return lanewise(s, [](I, word a, word b) { return a | b; });
  if (s.is("xor")) return lanewise(s, [](I, word a, word b) { return a ^ b; });
  if (s.is("not")) return lanewise(s, [](I, word a) { return ~a; });
  if (s.is("cnot")) return lanewise(s, [](I i, word a) { return word{i.result.extend(a) == 0}; });
  if (s.is("lop3")) {
    return lanewise(s,
                    [](I, word a, word b, word c, word d) { return by_truth_table(a, b, c, d); });
  }
  if (s.is("popc")) {
    return lanewise(
        s, [](I i, word a) { return static_cast<word>(std::popcount(i.result.extend(a))); });
  }
  if (s.is("clz")) {
    return lanewise(s, [](I i, word a) {
      return static_cast<word>(std::countl_zero(i.result.extend(a))) + i.result.bits - 64;
    });
  }
  if (s.is("bfind")) {
    s.made.variant = s.take(".shiftamt") ? 1 : 0;
    return lanewise(s, [](I i, word a) { return highest_bit(i, a); });
  }
  if (s.is("fns"))
    return lanewise(s, [](I, word a, word b, word c) { return nth_set_bit(a, b, c); });
  if (s.is("brev")) return lanewise(s, [](I i, word a) { return reversed(i.result, a); });
  if (s.is("prmt")) return lanewise(s, [](I, word a, word b, word c) { return permuted(a, b, c); });
  if (s.is("bfe")) {
    return lanewise(s,
                    [](I i, word a, word b, word c) { return extract_field(i.result, a, b, c); });
  }
  if (s.is("bfi")) {
    return lanewise(s, [](I, word field, word into, word start, word length) {
      const word replaced = shifted_left(low_bits(length % 256), start % 256);
      return (into & ~replaced) | (shifted_left(field, start % 256) & replaced);
    });
  }
  return decode_shift(s);
}

}  // namespace sim::ptx
