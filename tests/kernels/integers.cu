// Each instruction on integers and bits, against the host.
#include "instruction_check.hpp"

#include <algorithm>
#include <bit>

namespace conformance {
namespace {

using u128 = unsigned __int128;

s32 clamped(s64 value) { return static_cast<s32>(std::clamp<s64>(value, INT32_MIN, INT32_MAX)); }
s64 low_24(u32 value) { return static_cast<s32>(value << 8U) >> 8; }
bool bit(u64 value, u64 index) { return index < 64 && (value >> index) % 2 == 1; }
u32 byte(u64 value, u32 index) { return static_cast<u32>(value >> (8 * index)) % 256; }
s32 signed_byte(u32 value, u32 index) { return static_cast<std::int8_t>(byte(value, index)); }
u32 joined(int low, int high) {
  return static_cast<u16>(low) | (u32{static_cast<u16>(high)} << 16U);
}
s16 low_half(u32 pair) { return static_cast<s16>(pair); }
s16 high_half(u32 pair) { return static_cast<s16>(pair >> 16U); }

template <class T>
T divisor(T dividend, T value) {
  if (value == 0 || (value == T(-1) && dividend == std::numeric_limits<T>::min()))
    throw unspecified();
  return value;
}

__host__ __device__ s64 divided_product(s64 a, s64 b, s64 c) {
  const __int128 product = static_cast<__int128>(a) * b;
  return c == 0 ? 0 : static_cast<s64>((product / c) ^ (product % c));
}

template <class BitAt>
u64 bit_by_bit(u32 width, const BitAt& bit_at) {
  u64 value = 0;
  for (u32 index = 0; index < width; ++index) value |= u64{bit_at(index)} << index;
  return value;
}

u64 field(u64 value, u32 start, u32 length, u32 width, bool is_signed) {
  start %= 256;
  length %= 256;
  const bool sign = is_signed && length > 0 && bit(value, std::min(start + length, width) - 1);
  return bit_by_bit(
      width, [&](u32 i) { return i < length && start + i < width ? bit(value, start + i) : sign; });
}

u32 nth_set_bit(u32 bits, u32 base, int step, int count) {
  if (base > 31) throw unspecified();
  for (int at = static_cast<int>(base); at >= 0 && at < 32; at += step) {
    if (bit(bits, at) && --count == 0) return at;
  }
  return ~0U;
}

u32 permuted(u32 a, u32 b, u32 selectors) {
  return static_cast<u32>(bit_by_bit(32, [&](u32 i) {
    const u32 selector = (selectors >> (4 * (i / 8))) % 16;
    return bit(byte((u64{b} << 32U) | a, selector % 8), selector < 8 ? i % 8 : 7);
  }));
}

TEST_CASE("integers are added, multiplied and divided") {
  CHECK_PTX("add.s16 hd, ha, hb", [](u16 a, u16 b) -> u16 { return a + b; });
  CHECK_PTX("add.s32 rd, ra, -5", [](u32 a) -> u32 { return a - 5; });
  CHECK_PTX("add.u64 ld, la, lb", [](u64 a, u64 b) -> u64 { return a + b; });
  CHECK_PTX("add.sat.s32 rd, ra, rb", [](s32 a, s32 b) -> s32 { return clamped(s64{a} + b); });
  CHECK_PTX("sub.sat.s32 rd, ra, rb", [](s32 a, s32 b) -> s32 { return clamped(s64{a} - b); });
  CHECK_PTX("sub.s32 rd, ra, rb", [](u32 a, u32 b) -> u32 { return a - b; });
  CHECK_PTX("neg.s64 ld, la", [](u64 a) -> u64 { return 0 - a; });
  CHECK_PTX("abs.s32 rd, ra", [](s32 a) -> u32 { return std::abs(s64{a}); });
  CHECK_PTX("mul.lo.s32 rd, ra, rb", [](u32 a, u32 b) -> u32 { return a * b; });
  CHECK_PTX("mul.hi.s32 rd, ra, rb", [](s32 a, s32 b) -> s32 { return (s64{a} * b) >> 32; });
  CHECK_PTX("mul.hi.u16 hd, ha, hb", [](u16 a, u16 b) -> u16 { return (u32{a} * b) >> 16U; });
  CHECK_PTX("mul.hi.u64 ld, la, lb", [](u64 a, u64 b) -> u64 { return (u128{a} * b) >> 64U; });
  CHECK_PTX("mul.hi.s64 ld, la, lb", [](s64 a, s64 b) -> s64 { return (__int128{a} * b) >> 64; });
  CHECK_PTX("mul.wide.s32 ld, ra, rb", [](s32 a, s32 b) -> s64 { return s64{a} * b; });
  CHECK_PTX("mul.wide.u16 rd, ha, hb", [](u16 a, u16 b) -> u32 { return u32{a} * b; });
  CHECK_PTX("mad.lo.s64 ld, la, lb, lc", [](u64 a, u64 b, u64 c) -> u64 { return (a * b) + c; });
  CHECK_PTX("mad.hi.u32 rd, ra, rb, rc",
            [](u32 a, u32 b, u32 c) -> u32 { return ((u64{a} * b) >> 32U) + c; });
  CHECK_PTX("mad.wide.s32 ld, ra, rb, lc",
            [](s32 a, s32 b, u64 c) -> u64 { return (s64{a} * b) + c; });
  CHECK_PTX("mul24.lo.s32 rd, ra, rb", [](u32 a, u32 b) -> u32 { return low_24(a) * low_24(b); });
  CHECK_PTX("mul24.hi.u32 rd, ra, rb",
            [](u32 a, u32 b) -> u32 { return (u64{a & 0xffffffU} * (b & 0xffffffU)) >> 16U; });
  CHECK_PTX("mad24.lo.s32 rd, ra, rb, rc",
            [](u32 a, u32 b, u32 c) -> u32 { return (low_24(a) * low_24(b)) + c; });
  CHECK_PTX("sad.s32 rd, ra, rb, rc",
            [](s32 a, s32 b, u32 c) -> u32 { return std::abs(s64{a} - b) + c; });
  CHECK_PTX("div.s32 rd, ra, rb", [](s32 a, s32 b) -> s32 { return a / divisor(a, b); });
  CHECK_PTX("div.u16 hd, ha, hb", [](u16 a, u16 b) -> u16 { return a / divisor(a, b); });
  CHECK_PTX("div.s64 ld, la, lb", [](s64 a, s64 b) -> s64 { return a / divisor(a, b); });
  CHECK_PTX("rem.s32 rd, ra, rb", [](s32 a, s32 b) -> s32 { return a % divisor(a, b); });
  CHECK_PTX("rem.u64 ld, la, lb", [](u64 a, u64 b) -> u64 { return a % divisor(a, b); });
  CHECK_PTX("min.s16 hd, ha, hb", [](s16 a, s16 b) -> s16 { return std::min(a, b); });
  CHECK_PTX("min.u32 rd, ra, rb", [](u32 a, u32 b) -> u32 { return std::min(a, b); });
  CHECK_PTX("max.s64 ld, la, lb", [](s64 a, s64 b) -> s64 { return std::max(a, b); });
  CHECK_PTX("min.relu.s32 rd, ra, rb",
            [](s32 a, s32 b) -> s32 { return std::max(std::min(a, b), 0); });
  CHECK_PTX("add.s16x2 rd, ra, rb", [](u32 a, u32 b) -> u32 {
    return joined(low_half(a) + low_half(b), high_half(a) + high_half(b));
  });
  CHECK_PTX("max.s16x2 rd, ra, rb", [](u32 a, u32 b) -> u32 {
    return joined(std::max(low_half(a), low_half(b)), std::max(high_half(a), high_half(b)));
  });
  CHECK_PTX("vabsdiff4.u32.u32.u32 rd, ra, rb, rc", [](u32 a, u32 b) -> u32 {
    u32 bytes = 0;
    for (u32 i = 0; i < 4; ++i) bytes |= std::abs(s64{byte(a, i)} - byte(b, i)) << (8 * i);
    return bytes;
  });
  CHECK_PTX("vabsdiff4.u32.u32.u32.add rd, ra, rb, rc", [](u32 a, u32 b, u32 c) -> u32 {
    for (u32 i = 0; i < 4; ++i) c += std::abs(s64{byte(a, i)} - byte(b, i));
    return c;
  });
  CHECK_PTX("dp4a.s32.u32 rd, ra, rb, rc", [](u32 a, u32 b, u32 c) -> u32 {
    for (u32 i = 0; i < 4; ++i) c += signed_byte(a, i) * byte(b, i);
    return c;
  });
  CHECK_PTX("dp2a.hi.s32.s32 rd, ra, rb, rc", [](u32 a, u32 b, u32 c) -> u32 {
    return c + (low_half(a) * signed_byte(b, 2)) + (high_half(a) * signed_byte(b, 3));
  });
}

TEST_CASE("a carry goes from one instruction to the next") {
  CHECK_PTX("sub.cc.u32 t, ra, rb; addc.u32 rd, 0, 0", [](u32 a, u32 b) -> u32 { return a >= b; });
  CHECK_PTX("add.cc.u32 t, ra, rb; addc.u32 u, rc, 0; mov.b64 ld, {t, u}",
            [](u32 a, u32 b, u32 c) -> u64 { return (u64{c} << 32U) + a + b; });
  CHECK_PTX("sub.cc.u32 t, ra, rb; subc.u32 u, rc, 0; mov.b64 ld, {t, u}",
            [](u32 a, u32 b, u32 c) -> u64 { return (u64{c} << 32U) + a - b; });
  CHECK_PTX("add.cc.u64 la, la, lb; addc.cc.u64 la, lc, 0; addc.u64 ld, 0, 0",
            [](u64 a, u64 b, u64 c) -> u64 { return (((u128{a} + b) >> 64U) + c) >> 64U; });
  CHECK_PTX("mad.lo.cc.u32 t, ra, rb, rc; madc.hi.u32 u, ra, rb, 0; mov.b64 ld, {t, u}",
            [](u32 a, u32 b, u32 c) -> u64 { return (u64{a} * b) + c; });
}

TEST_CASE("nvcc's own code for 128-bit integers") {
  const auto on_device = [] __device__(const word* in) -> word {
    return divided_product(in[0], in[1], in[2]);
  };
  check_instruction("a * b / c", kernel_of(on_device), divided_product);
}

TEST_CASE("bits are combined, shifted, counted and moved") {
  CHECK_PTX("and.b64 ld, la, lb", [](u64 a, u64 b) -> u64 { return a & b; });
  CHECK_PTX("or.b16 hd, ha, hb", [](u16 a, u16 b) -> u16 { return a | b; });
  CHECK_PTX("xor.b32 rd, ra, rb", [](u32 a, u32 b) -> u32 { return a ^ b; });
  CHECK_PTX("not.b32 rd, ra", [](u32 a) -> u32 { return ~a; });
  CHECK_PTX("cnot.b32 rd, ra", [](u32 a) -> u32 { return a == 0; });
  CHECK_PTX("lop3.b32 rd, ra, rb, rc, 0xca",
            [](u32 a, u32 b, u32 c) -> u32 { return (a & b) | (~a & c); });
  CHECK_PTX("shl.b32 rd, ra, rb", [](u32 a, u32 b) -> u32 { return b < 32 ? a << b : 0; });
  CHECK_PTX("shl.b64 ld, la, rb", [](u64 a, u32 b) -> u64 { return b < 64 ? a << b : 0; });
  CHECK_PTX("shr.u32 rd, ra, rb", [](u32 a, u32 b) -> u32 { return b < 32 ? a >> b : 0; });
  CHECK_PTX("shr.s16 hd, ha, rb", [](s16 a, u32 b) -> s16 { return a >> std::min(b, 15U); });
  CHECK_PTX("shr.s64 ld, la, rb", [](s64 a, u32 b) -> s64 { return a >> std::min(b, 63U); });
  CHECK_PTX("shf.l.wrap.b32 rd, ra, ra, rb",
            [](u32 a, u32 b) -> u32 { return std::rotl(a, static_cast<int>(b % 32)); });
  CHECK_PTX("shf.l.clamp.b32 rd, ra, rb, rc", [](u32 a, u32 b, u32 c) -> u32 {
    return (((u64{b} << 32U) | a) << std::min(c, 32U)) >> 32U;
  });
  CHECK_PTX("shf.r.clamp.b32 rd, ra, rb, rc",
            [](u32 a, u32 b, u32 c) -> u32 { return ((u64{b} << 32U) | a) >> std::min(c, 32U); });
  CHECK_PTX("popc.b32 rd, ra", [](u32 a) -> s32 { return std::popcount(a); });
  CHECK_PTX("popc.b64 rd, la", [](u64 a) -> s32 { return std::popcount(a); });
  CHECK_PTX("clz.b32 rd, ra", [](u32 a) -> s32 { return std::countl_zero(a); });
  CHECK_PTX("clz.b64 rd, la", [](u64 a) -> s32 { return std::countl_zero(a); });
  CHECK_PTX("bfind.u64 rd, la",
            [](u64 a) -> s32 { return static_cast<s32>(std::bit_width(a)) - 1; });
  CHECK_PTX("bfind.s32 rd, ra",
            [](s32 a) -> s32 { return static_cast<s32>(std::bit_width<u32>(a < 0 ? ~a : a)) - 1; });
  CHECK_PTX("bfind.shiftamt.u32 rd, ra",
            [](u32 a) -> s32 { return a == 0 ? -1 : std::countl_zero(a); });
  CHECK_PTX("fns.b32 rd, ra, rb, 2", [](u32 a, u32 b) -> u32 { return nth_set_bit(a, b, 1, 2); });
  CHECK_PTX("fns.b32 rd, ra, rb, -1", [](u32 a, u32 b) -> u32 { return nth_set_bit(a, b, -1, 1); });
  CHECK_PTX("brev.b32 rd, ra",
            [](u32 a) -> u32 { return bit_by_bit(32, [&](u32 i) { return bit(a, 31 - i); }); });
  CHECK_PTX("brev.b64 ld, la",
            [](u64 a) -> u64 { return bit_by_bit(64, [&](u32 i) { return bit(a, 63 - i); }); });
  CHECK_PTX("bfe.u32 rd, ra, rb, rc",
            [](u32 a, u16 b, u16 c) -> u32 { return field(a, b, c, 32, false); });
  CHECK_PTX("bfe.s32 rd, ra, rb, rc",
            [](u32 a, u16 b, u16 c) -> u32 { return field(a, b, c, 32, true); });
  CHECK_PTX("bfe.s64 ld, la, rb, rc",
            [](u64 a, std::uint8_t b, std::uint8_t c) -> u64 { return field(a, b, c, 64, true); });
  CHECK_PTX("bfi.b32 rd, ra, 0x5a5a5a5a, rb, rc", [](u32 a, std::uint8_t b, std::uint8_t c) -> u32 {
    return bit_by_bit(
        32, [&](u32 i) { return i >= b && i - b < c ? bit(a, i - b) : bit(0x5a5a5a5a, i); });
  });
  CHECK_PTX("bmsk.clamp.b32 rd, ra, rb", [](u32 a, u32 b) -> u32 {
    return bit_by_bit(32, [&](u32 i) { return i >= a && i - a < b; });
  });
  CHECK_PTX("bmsk.wrap.b32 rd, ra, rb", [](u32 a, u32 b) -> u32 {
    return bit_by_bit(32, [&](u32 i) { return i >= a % 32 && i - (a % 32) < b % 32; });
  });
  CHECK_PTX("szext.clamp.s32 rd, ra, rb",
            [](u32 a, u32 b) -> u32 { return field(a, 0, std::min(b, 32U), 32, true); });
  CHECK_PTX("szext.wrap.u32 rd, ra, rb",
            [](u32 a, u32 b) -> u32 { return field(a, 0, b % 32, 32, false); });
  CHECK_PTX("prmt.b32 rd, ra, rb, rc",
            [](u32 a, u32 b, u32 c) -> u32 { return permuted(a, b, c); });
  CHECK_PTX("mov.b32 rd, {ha, hb}", [](u16 a, u16 b) -> u32 { return joined(a, b); });
  CHECK_PTX("mov.b64 {_, rd}, la", [](u64 a) -> u32 { return a >> 32U; });
  CHECK_PTX("mov.b64 {ha, hb, hd, hc}, la", [](u64 a) -> u16 { return a >> 32U; });
}

TEST_CASE("integers are compared, and predicates choose") {
  CHECK_PTX("setp.lt.s32 p, ra, rb; selp.u32 rd, 1, 0, p",
            [](s32 a, s32 b) -> u32 { return a < b; });
  CHECK_PTX("setp.le.u16 p, ha, hb; selp.u32 rd, 1, 0, p",
            [](u16 a, u16 b) -> u32 { return a <= b; });
  CHECK_PTX("setp.gt.s64 p, la, lb; selp.u32 rd, 1, 0, p",
            [](s64 a, s64 b) -> u32 { return a > b; });
  CHECK_PTX("setp.hs.u64 p, la, lb; selp.u32 rd, 1, 0, p",
            [](u64 a, u64 b) -> u32 { return a >= b; });
  CHECK_PTX("setp.lo.u32 p, ra, rb; selp.u32 rd, 1, 0, p",
            [](u32 a, u32 b) -> u32 { return a < b; });
  CHECK_PTX("setp.eq.b16 p, ha, hb; @p mov.u32 rd, 7",
            [](u16 a, u16 b) -> u32 { return a == b ? 7 : 0; });
  CHECK_PTX("setp.ne.s32 p, ra, rb; @!p mov.u32 rd, 7",
            [](u32 a, u32 b) -> u32 { return a != b ? 0 : 7; });
  CHECK_PTX("setp.ge.and.s32 p|q, ra, rb, !pc; selp.u32 rd, 1, 0, p; @q mov.u32 rd, 2",
            [](s32 a, s32 b, u32 c) -> u32 { return c % 2 == 1 ? 0
                                                    : a >= b   ? 1
                                                               : 2; });
  CHECK_PTX("set.lt.xor.u32.s32 rd, ra, rb, pc",
            [](s32 a, s32 b, u32 c) -> u32 { return (a < b) != (c % 2 == 1) ? ~0U : 0; });
  CHECK_PTX("setp.lt.u32 p, ra, rb; not.pred q, p; or.pred p, q, pc; selp.b64 ld, 3, 4, p",
            [](u32 a, u32 b, u32 c) -> u64 { return a >= b || c % 2 == 1 ? 3 : 4; });
}

TEST_CASE("integers change their width") {
  CHECK_PTX("cvt.s64.s32 ld, ra", [](s32 a) -> s64 { return a; });
  CHECK_PTX("cvt.u64.s16 ld, ha", [](s16 a) -> s64 { return a; });
  CHECK_PTX("cvt.s32.s8 rd, ra", [](u32 a) -> s32 { return signed_byte(a, 0); });
  CHECK_PTX("cvt.u32.u8 rd, ra", [](u32 a) -> u32 { return byte(a, 0); });
  CHECK_PTX("cvt.sat.s32.s64 rd, la", [](s64 a) -> s32 { return clamped(a); });
  CHECK_PTX("cvt.sat.u16.s32 hd, ra", [](s32 a) -> u16 { return std::clamp(a, 0, 65535); });
  CHECK_PTX("cvt.sat.s16.u64 hd, la", [](u64 a) -> s16 { return std::min<u64>(a, 32767); });
}

}  // namespace
}  // namespace conformance
