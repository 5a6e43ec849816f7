// Each instruction on memory, against the host.
#include "instruction_check.hpp"

#include <algorithm>

// Puts into `t` the address of 16 bytes of shared memory that are this thread's own.
#define SLOT                                                                                       \
  ".shared .align 16 .b8 slots[1536]; mov.u32 t, slots; mov.u32 u, %%tid.x; mad.lo.u32 t, u, 16, " \
  "t;"

namespace conformance {
namespace {

TEST_CASE("loads extend, and vectors keep their order") {
  CHECK_PTX(SLOT "st.shared.b64 [t], la; ld.shared.s8 rd, [t+1]",
            [](u64 a) -> s32 { return static_cast<std::int8_t>(a >> 8U); });
  CHECK_PTX(SLOT "st.shared.b64 [t], la; ld.shared.u16 ld, [t+6]",
            [](u64 a) -> u64 { return a >> 48U; });
  CHECK_PTX(SLOT "st.shared.b64 [t], la; ld.volatile.shared.s32 ld, [t+4]",
            [](s64 a) -> s64 { return a >> 32; });
  CHECK_PTX(
      SLOT "st.shared.b32 [t], ra; add.u32 u, t, 4; st.shared.u8 [u+-3], rb; ld.shared.b32 rd, [t]",
      [](u32 a, u32 b) -> u32 { return (a & 0xffff00ffU) | ((b % 256) << 8U); });
  CHECK_PTX(SLOT "st.shared.v4.b32 [t], {ra, rb, rc, 9}; ld.shared.v2.b64 {_, ld}, [t]",
            [](u32, u32, u32 c) -> u64 { return (u64{9} << 32U) | c; });
  CHECK_PTX(SLOT
            "cvt.u64.u32 lb, t; cvta.shared.u64 lb, lb; st.b64 [lb], la; cvta.to.shared.u64 lb, "
            "lb; ld.shared.b64 ld, [lb]",
            [](u64 a) -> u64 { return a; });
  CHECK_PTX(SLOT
            "cvt.u64.u32 lb, t; cvta.shared.u64 lb, lb; isspacep.shared p, lb; isspacep.global q, "
            "lb; selp.u32 rd, 1, 0, p; @q mov.u32 rd, 2",
            [](u32) -> u32 { return 1; });
  CHECK_PTX(
      ".local .align 8 .b8 own[16]; cvta.local.u64 lb, own; st.b64 [lb+8], la; ld.local.b64 ld, "
      "[own+8]",
      [](u64 a) -> u64 { return a; });
}

TEST_CASE("atomics change memory, and give its old value") {
  CHECK_PTX(SLOT "st.shared.b32 [t], ra; atom.shared.add.u32 ra, [t], rb; ld.shared.b32 rd, [t]",
            [](u32 a, u32 b) -> u32 { return a + b; });
  CHECK_PTX(SLOT "st.shared.b64 [t], la; atom.shared.add.u64 la, [t], lb; ld.shared.b64 ld, [t]",
            [](u64 a, u64 b) -> u64 { return a + b; });
  CHECK_PTX(SLOT "st.shared.b32 [t], ra; atom.shared.min.s32 ra, [t], rb; ld.shared.b32 rd, [t]",
            [](s32 a, s32 b) -> s32 { return std::min(a, b); });
  CHECK_PTX(SLOT "st.shared.b64 [t], la; atom.shared.max.u64 la, [t], lb; ld.shared.b64 ld, [t]",
            [](u64 a, u64 b) -> u64 { return std::max(a, b); });
  CHECK_PTX(SLOT "st.shared.b32 [t], ra; atom.shared.and.b32 ra, [t], rb; ld.shared.b32 rd, [t]",
            [](u32 a, u32 b) -> u32 { return a & b; });
  CHECK_PTX(SLOT "st.shared.b64 [t], la; atom.shared.or.b64 la, [t], lb; ld.shared.b64 ld, [t]",
            [](u64 a, u64 b) -> u64 { return a | b; });
  CHECK_PTX(SLOT "st.shared.b32 [t], ra; atom.shared.xor.b32 ra, [t], rb; ld.shared.b32 rd, [t]",
            [](u32 a, u32 b) -> u32 { return a ^ b; });
  CHECK_PTX(SLOT "st.shared.b32 [t], ra; atom.shared.inc.u32 ra, [t], rb; ld.shared.b32 rd, [t]",
            [](u32 a, u32 b) -> u32 { return a >= b ? 0 : a + 1; });
  CHECK_PTX(SLOT "st.shared.b32 [t], ra; atom.shared.dec.u32 ra, [t], rb; ld.shared.b32 rd, [t]",
            [](u32 a, u32 b) -> u32 { return a == 0 || a > b ? b : a - 1; });
  CHECK_PTX(SLOT
            "st.shared.b32 [t], ra; atom.shared.cas.b32 ra, [t], rb, rc; ld.shared.b32 rd, [t]",
            [](u32 a, u32 b, u32 c) -> u32 { return a == b ? c : a; });
  CHECK_PTX(SLOT
            "st.shared.b16 [t], ha; atom.shared.cas.b16 ha, [t], hb, hc; ld.shared.b16 hd, [t]",
            [](u16 a, u16 b, u16 c) -> u16 { return a == b ? c : a; });
  CHECK_PTX(SLOT "st.shared.b32 [t], ra; atom.shared.add.f32 ra, [t], rb; ld.shared.b32 rd, [t]",
            [](float a, float b) -> float { return a + b; });
  CHECK_PTX(SLOT "st.shared.b64 [t], la; atom.shared.add.f64 la, [t], lb; ld.shared.b64 ld, [t]",
            [](double a, double b) -> double { return a + b; });
  CHECK_PTX(SLOT
            "st.shared.b16 [t], ha; atom.shared.add.noftz.f16 ha, [t], hb; ld.shared.b16 hd, [t]",
            [](__half a, __half b) -> __half { return double{__half2float(a)} + __half2float(b); });
  CHECK_PTX(SLOT
            "st.shared.b32 [t], ra; atom.shared.exch.b32 u, [t], rb; ld.shared.b32 t, [t]; mov.b64 "
            "ld, {t, u}",
            [](u32 a, u32 b) -> u64 { return (u64{a} << 32U) | b; });
  CHECK_PTX(SLOT
            "st.shared.b32 [t], ra; red.relaxed.cta.shared.add.s32 [t], rb; ld.shared.b32 rd, [t]",
            [](u32 a, u32 b) -> u32 { return a + b; });
}

TEST_CASE("a branch goes where its table says") {
  CHECK_PTX(
      "and.b32 t, ra, 1; table: .branchtargets EVEN, ODD; brx.idx t, table; EVEN: add.u32 rd, rd, "
      "5; ODD: add.u32 rd, rd, 2",
      [](u32 a) -> u32 { return a % 2 == 0 ? 7 : 2; });
}

}  // namespace
}  // namespace conformance
