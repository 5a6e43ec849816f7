// Each instruction on floating-point numbers, against the host and CUDA's own host conversions.
#include "instruction_check.hpp"

#include <cuda_fp8.h>

#include <algorithm>
#include <cfenv>

namespace conformance {
namespace {

using f16 = __half;
using bf16 = __nv_bfloat16;

/// The inputs are read as volatile, so that the compiler does not compute before the mode is set.
template <class Function, class... Inputs>
auto rounded(int mode, const Function& function, Inputs... inputs) {
  std::fesetround(mode);
  const volatile auto result = function(Inputs(*static_cast<volatile Inputs*>(&inputs))...);
  std::fesetround(FE_TONEAREST);
  return result;
}

float flushed(float value) { return std::fpclassify(value) == FP_SUBNORMAL ? value * 0 : value; }
float saturated(float value) { return value > 0 ? std::min(value, 1.0F) : 0; }
double wide(f16 value) { return __half2float(value); }
double wide(bf16 value) { return __bfloat162float(value); }

template <class T>
T least(T a, T b) {
  return a == 0 && b == 0 ? (std::signbit(a) ? a : b) : std::fmin(a, b);
}

template <class Integer>
Integer whole(double value) {
  using limits = std::numeric_limits<Integer>;
  if (std::isnan(value)) return sizeof(Integer) == 8 ? Integer(INT64_MIN) : 0;
  if (value >= static_cast<double>(limits::max())) return limits::max();
  return static_cast<Integer>(std::max(value, static_cast<double>(limits::min())));
}

/// For the instructions whose error is bounded only on a range.
float within(float value, float low, float high) {
  if (!(std::abs(value) >= low && std::abs(value) <= high)) throw unspecified();
  return value;
}

/// For a result that is compared as bits.
template <class T>
T number(T value) {
  if (std::isnan(static_cast<float>(value))) throw unspecified();
  return value;
}

u32 pair(u64 low, u64 high) { return static_cast<u32>(low | (high << 16U)); }

u16 fp8_pair(float low, float high, __nv_fp8_interpretation_t format) {
  return __nv_cvt_float2_to_fp8x2({number(low), number(high)}, __NV_SATFINITE, format);
}

TEST_CASE("floats and doubles follow IEEE 754") {
  CHECK_PTX("add.rn.f32 rd, ra, rb", [](float a, float b) -> float { return a + b; });
  CHECK_PTX("add.f32 rd, ra, 1.5", [](float a) -> float { return a + 1.5F; });
  CHECK_PTX("add.f64 ld, la, 0d3FF8000000000000", [](double a) -> double { return a + 1.5; });
  CHECK_PTX("sub.rn.f64 ld, la, lb", [](double a, double b) -> double { return a - b; });
  CHECK_PTX("mul.rn.f32 rd, ra, rb", [](float a, float b) -> float { return a * b; });
  CHECK_PTX("mul.rn.f64 ld, la, lb", [](double a, double b) -> double { return a * b; });
  CHECK_PTX("fma.rn.f32 rd, ra, rb, rc",
            [](float a, float b, float c) -> float { return std::fma(a, b, c); });
  CHECK_PTX("mad.rn.f64 ld, la, lb, lc",
            [](double a, double b, double c) -> double { return std::fma(a, b, c); });
  CHECK_PTX("div.rn.f32 rd, ra, rb", [](float a, float b) -> float { return a / b; });
  CHECK_PTX("div.rn.f64 ld, la, lb", [](double a, double b) -> double { return a / b; });
  CHECK_PTX("rcp.rn.f32 rd, ra", [](float a) -> float { return 1 / a; });
  CHECK_PTX("sqrt.rn.f64 ld, la", [](double a) -> double { return std::sqrt(a); });
  CHECK_PTX("abs.f32 rd, ra", [](float a) -> float { return std::abs(a); });
  CHECK_PTX("neg.f64 ld, la", [](double a) -> double { return -a; });
  CHECK_PTX("copysign.f32 rd, ra, rb",
            [](float a, float b) -> float { return std::copysign(b, a); });
  CHECK_PTX("min.f32 rd, ra, rb", [](float a, float b) -> float { return least(a, b); });
  CHECK_PTX("max.f64 ld, la, lb", [](double a, double b) -> double { return -least(-a, -b); });
  CHECK_PTX("min.NaN.f32 rd, ra, rb",
            [](float a, float b) -> float { return std::isunordered(a, b) ? NAN : least(a, b); });
  CHECK_PTX("add.rz.f32 rd, ra, rb",
            [](float a, float b) -> float { return rounded(FE_TOWARDZERO, std::plus(), a, b); });
  CHECK_PTX("sub.rm.f64 ld, la, lb",
            [](double a, double b) -> double { return rounded(FE_DOWNWARD, std::minus(), a, b); });
  CHECK_PTX("mul.rp.f32 rd, ra, rb",
            [](float a, float b) -> float { return rounded(FE_UPWARD, std::multiplies(), a, b); });
  CHECK_PTX("div.rz.f64 ld, la, lb", [](double a, double b) -> double {
    return rounded(FE_TOWARDZERO, std::divides(), a, b);
  });
  CHECK_PTX("fma.rm.f32 rd, ra, rb, rc", [](float a, float b, float c) -> float {
    return rounded(FE_DOWNWARD, ::fmaf, a, b, c);
  });
  CHECK_PTX("mul.rn.ftz.f32 rd, ra, rb",
            [](float a, float b) -> float { return flushed(flushed(a) * flushed(b)); });
  CHECK_PTX("add.rn.sat.f32 rd, ra, rb",
            [](float a, float b) -> float { return saturated(a + b); });
}

TEST_CASE("approximate instructions are within their bounds") {
  CHECK_PTX(
      "div.approx.f32 rd, ra, rb",
      [](float a, float b) -> float { return within(a, 0, 1e6) / within(b, 1e-6, 1e6); }, 1e-6);
  CHECK_PTX("div.full.f32 rd, ra, rb", [](float a, float b) -> float { return a / b; }, 1e-6);
  CHECK_PTX("rcp.approx.f32 rd, ra", [](float a) -> float { return 1 / a; }, 1e-6);
  CHECK_PTX(
      "rcp.approx.ftz.f64 ld, la",
      [](double a) -> double {
        within(static_cast<float>(a), 1e-30, 1e30);
        return 1 / a;
      },
      1e-5);
  CHECK_PTX("sqrt.approx.f32 rd, ra", [](float a) -> float { return std::sqrt(double{a}); }, 1e-6);
  CHECK_PTX(
      "rsqrt.approx.f32 rd, ra", [](float a) -> float { return 1 / std::sqrt(double{a}); }, 1e-6);
  CHECK_PTX(
      "sin.approx.f32 rd, ra", [](float a) -> float { return std::sin(double{within(a, 0, 3)}); },
      1e-6);
  CHECK_PTX(
      "cos.approx.f32 rd, ra", [](float a) -> float { return std::cos(double{within(a, 0, 3)}); },
      1e-6);
  CHECK_PTX("tanh.approx.f32 rd, ra", [](float a) -> float { return std::tanh(double{a}); }, 1e-3);
  CHECK_PTX("lg2.approx.f32 rd, ra", [](float a) -> float { return std::log2(double{a}); }, 1e-6);
  CHECK_PTX(
      "ex2.approx.ftz.f32 rd, ra", [](float a) -> float { return std::exp2(double{a}); }, 1e-6);
  CHECK_PTX("ex2.approx.f16 hd, ha", [](f16 a) -> f16 { return std::exp2(wide(a)); }, 2e-3);
  CHECK_PTX("tanh.approx.bf16 hd, ha", [](bf16 a) -> bf16 { return std::tanh(wide(a)); }, 1e-2);
}

TEST_CASE("half and bfloat16 round once") {
  CHECK_PTX("add.f16 hd, ha, hb", [](f16 a, f16 b) -> f16 { return wide(a) + wide(b); });
  CHECK_PTX("sub.bf16 hd, ha, hb", [](bf16 a, bf16 b) -> bf16 { return wide(a) - wide(b); });
  CHECK_PTX("mul.f16 hd, ha, hb", [](f16 a, f16 b) -> f16 { return wide(a) * wide(b); });
  CHECK_PTX("mul.bf16 hd, ha, hb", [](bf16 a, bf16 b) -> bf16 { return wide(a) * wide(b); });
  CHECK_PTX("fma.rn.f16 hd, ha, hb, hc",
            [](f16 a, f16 b, f16 c) -> f16 { return std::fma(wide(a), wide(b), wide(c)); });
  CHECK_PTX("fma.rn.bf16 hd, ha, hb, ha",
            [](bf16 a, bf16 b) -> bf16 { return std::fma(wide(a), wide(b), wide(a)); });
  // 1.5 times 1.0078125 lies half way between two numbers, so the smallest addend decides.
  CHECK_PTX(
      "mov.b16 ha, 0x3fc0; mov.b16 hb, 0x3f81; mov.b16 hc, 0x8001; fma.rn.bf16 hd, ha, hb, hc",
      [](u16) -> u16 { return 0x3fc1; });
  CHECK_PTX("mov.b16 hc, 0; fma.rn.relu.f16 hd, ha, hb, hc", [](f16 a, f16 b) -> f16 {
    const double product = wide(a) * wide(b);
    return product <= 0 ? 0 : product;
  });
  CHECK_PTX("add.sat.f16 hd, ha, hb",
            [](f16 a, f16 b) -> f16 { return saturated(__half2float(f16(wide(a) + wide(b)))); });
  CHECK_PTX("neg.bf16 hd, ha", [](bf16 a) -> bf16 { return -wide(a); });
  CHECK_PTX("abs.f16 hd, ha", [](f16 a) -> f16 { return std::abs(wide(a)); });
  CHECK_PTX("min.bf16 hd, ha, hb", [](bf16 a, bf16 b) -> bf16 { return least(wide(a), wide(b)); });
  CHECK_PTX("mov.b32 t, {ha, hb}; mov.b32 u, {hc, ha}; add.f16x2 rd, t, u",
            [](f16 a, f16 b, f16 c) -> u32 {
              return pair(bits_of(number(f16(wide(a) + wide(c)))),
                          bits_of(number(f16(wide(b) + wide(a)))));
            });
  CHECK_PTX("mov.b32 t, {ha, hb}; mul.bf16x2 rd, t, t", [](bf16 a, bf16 b) -> u32 {
    return pair(bits_of(number(bf16(wide(a) * wide(a)))), bits_of(number(bf16(wide(b) * wide(b)))));
  });
}

TEST_CASE("floats are compared and classified") {
  CHECK_PTX("set.eq.u32.f32 rd, ra, rb", [](float a, float b) -> s32 { return a == b ? -1 : 0; });
  CHECK_PTX("set.ne.u32.f32 rd, ra, rb",
            [](float a, float b) -> s32 { return std::islessgreater(a, b) ? -1 : 0; });
  CHECK_PTX("set.lt.u32.f32 rd, ra, rb", [](float a, float b) -> s32 { return a < b ? -1 : 0; });
  CHECK_PTX("set.le.u32.f32 rd, ra, rb", [](float a, float b) -> s32 { return a <= b ? -1 : 0; });
  CHECK_PTX("set.gt.u32.f32 rd, ra, rb", [](float a, float b) -> s32 { return a > b ? -1 : 0; });
  CHECK_PTX("set.ge.u32.f32 rd, ra, rb", [](float a, float b) -> s32 { return a >= b ? -1 : 0; });
  CHECK_PTX("set.equ.u32.f32 rd, ra, rb",
            [](float a, float b) -> s32 { return !std::islessgreater(a, b) ? -1 : 0; });
  CHECK_PTX("set.neu.u32.f32 rd, ra, rb", [](float a, float b) -> s32 { return a != b ? -1 : 0; });
  CHECK_PTX("set.ltu.u32.f32 rd, ra, rb",
            [](float a, float b) -> s32 { return !(a >= b) ? -1 : 0; });
  CHECK_PTX("set.leu.u32.f32 rd, ra, rb",
            [](float a, float b) -> s32 { return !(a > b) ? -1 : 0; });
  CHECK_PTX("set.gtu.u32.f32 rd, ra, rb",
            [](float a, float b) -> s32 { return !(a <= b) ? -1 : 0; });
  CHECK_PTX("set.geu.u32.f32 rd, ra, rb",
            [](float a, float b) -> s32 { return !(a < b) ? -1 : 0; });
  CHECK_PTX("set.num.u32.f32 rd, ra, rb",
            [](float a, float b) -> s32 { return !std::isunordered(a, b) ? -1 : 0; });
  CHECK_PTX("set.nan.u32.f32 rd, ra, rb",
            [](float a, float b) -> s32 { return std::isunordered(a, b) ? -1 : 0; });
  CHECK_PTX("setp.ltu.f64 p, la, lb; selp.u32 rd, 1, 0, p",
            [](double a, double b) -> u32 { return !(a >= b); });
  CHECK_PTX("setp.eq.ftz.f32 p, ra, rb; selp.u32 rd, 1, 0, p",
            [](float a, float b) -> u32 { return flushed(a) == flushed(b); });
  CHECK_PTX("setp.gt.bf16 p, ha, hb; selp.u32 rd, 1, 0, p",
            [](bf16 a, bf16 b) -> u32 { return wide(a) > wide(b); });
  CHECK_PTX("set.le.f16.f16 hd, ha, hb",
            [](f16 a, f16 b) -> f16 { return wide(a) <= wide(b) ? 1.0 : 0.0; });
  CHECK_PTX("mov.b32 t, {ha, hb}; mov.b32 u, {hb, ha}; set.lt.u32.f16x2 rd, t, u",
            [](f16 a, f16 b) -> u32 {
              return pair(wide(a) < wide(b) ? 0xffff : 0, wide(b) < wide(a) ? 0xffff : 0);
            });
  CHECK_PTX(
      "mov.b32 t, {ha, hb}; mov.b32 u, {hb, ha}; setp.lt.f16x2 p|q, t, u; selp.u32 rd, 1, 0, q",
      [](f16 a, f16 b) -> u32 { return wide(b) < wide(a); });
  CHECK_PTX("testp.finite.f32 p, ra; selp.u32 rd, 1, 0, p",
            [](float a) -> u32 { return std::isfinite(a); });
  CHECK_PTX("testp.infinite.f64 p, la; selp.u32 rd, 1, 0, p",
            [](double a) -> u32 { return std::isinf(a); });
  CHECK_PTX("testp.notanumber.f32 p, ra; selp.u32 rd, 1, 0, p",
            [](float a) -> u32 { return std::isnan(a); });
  CHECK_PTX("testp.subnormal.f32 p, ra; selp.u32 rd, 1, 0, p",
            [](float a) -> u32 { return std::fpclassify(a) == FP_SUBNORMAL; });
}

TEST_CASE("conversions round as they say, and saturate") {
  CHECK_PTX("cvt.rn.f32.s32 rd, ra", [](s32 a) -> float { return a; });
  CHECK_PTX("cvt.rn.f32.u64 rd, la", [](u64 a) -> float { return a; });
  CHECK_PTX("cvt.rn.f64.s64 ld, la", [](s64 a) -> double { return a; });
  CHECK_PTX("cvt.rp.f32.s64 rd, la", [](s64 a) -> float {
    return rounded(FE_UPWARD, [](s64 x) { return static_cast<float>(x); }, a);
  });
  CHECK_PTX("cvt.rn.f16.s32 hd, ra", [](s32 a) -> f16 { return static_cast<double>(a); });
  CHECK_PTX("cvt.rzi.s32.f32 rd, ra", [](float a) -> s32 { return whole<s32>(a); });
  CHECK_PTX("cvt.rni.u32.f32 rd, ra", [](float a) -> u32 { return whole<u32>(std::nearbyint(a)); });
  CHECK_PTX("cvt.rmi.s64.f64 ld, la", [](double a) -> s64 { return whole<s64>(std::floor(a)); });
  CHECK_PTX("cvt.rpi.u64.f32 ld, ra", [](float a) -> u64 { return whole<u64>(std::ceil(a)); });
  CHECK_PTX("cvt.rzi.s16.f16 hd, ha", [](f16 a) -> s16 { return whole<s16>(wide(a)); });
  CHECK_PTX("cvt.rni.f32.f32 rd, ra", [](float a) -> float { return std::nearbyint(a); });
  CHECK_PTX("cvt.rmi.f64.f64 ld, la", [](double a) -> double { return std::floor(a); });
  CHECK_PTX("cvt.sat.f32.f32 rd, ra", [](float a) -> float { return saturated(a); });
  CHECK_PTX("cvt.f64.f32 ld, ra", [](float a) -> double { return a; });
  CHECK_PTX("cvt.ftz.f64.f32 ld, ra", [](float a) -> double { return flushed(a); });
  CHECK_PTX("cvt.rn.f32.f64 rd, la", [](double a) -> float { return a; });
  CHECK_PTX("cvt.rz.f32.f64 rd, la", [](double a) -> float {
    return rounded(FE_TOWARDZERO, [](double x) { return static_cast<float>(x); }, a);
  });
  CHECK_PTX("cvt.f32.f16 rd, ha", [](u16 a) -> float { return __half2float(from_bits<f16>(a)); });
  CHECK_PTX("cvt.f32.bf16 rd, ha", [](bf16 a) -> float { return __bfloat162float(a); });
  CHECK_PTX("cvt.rn.f16.f32 hd, ra", [](float a) -> f16 { return __float2half_rn(a); });
  CHECK_PTX("cvt.rz.f16.f32 hd, ra", [](float a) -> f16 { return __float2half_rz(a); });
  CHECK_PTX("cvt.rm.f16.f32 hd, ra", [](float a) -> f16 { return __float2half_rd(a); });
  CHECK_PTX("cvt.rp.f16.f32 hd, ra", [](float a) -> f16 { return __float2half_ru(a); });
  CHECK_PTX("cvt.rn.f16.f64 hd, la", [](double a) -> f16 { return __double2half(a); });
  CHECK_PTX("cvt.rn.bf16.f32 hd, ra", [](float a) -> bf16 { return __float2bfloat16_rn(a); });
  CHECK_PTX("cvt.rn.bf16x2.f32 rd, ra, rb", [](float a, float b) -> u32 {
    return pair(bits_of(bf16(number(b))), bits_of(bf16(number(a))));
  });
  CHECK_PTX("cvt.rn.satfinite.e4m3x2.f32 hd, ra, rb",
            [](float a, float b) -> u16 { return fp8_pair(b, a, __NV_E4M3); });
  CHECK_PTX("cvt.rn.satfinite.e5m2x2.f32 hd, ra, rb",
            [](float a, float b) -> u16 { return fp8_pair(b, a, __NV_E5M2); });
  CHECK_PTX("mov.b32 t, {ha, hb}; cvt.rn.satfinite.e4m3x2.f16x2 hd, t", [](f16 a, f16 b) -> u16 {
    return fp8_pair(__half2float(a), __half2float(b), __NV_E4M3);
  });
  CHECK_PTX("cvt.rn.f16x2.e4m3x2 t, ha; mov.b32 {hd, hb}, t",
            [](u16 a) -> f16 { return __nv_cvt_fp8_to_halfraw(a % 256, __NV_E4M3); });
  CHECK_PTX("cvt.rn.f16x2.e5m2x2 t, ha; mov.b32 {hb, hd}, t",
            [](u16 a) -> f16 { return __nv_cvt_fp8_to_halfraw(a / 256, __NV_E5M2); });
}

}  // namespace
}  // namespace conformance
