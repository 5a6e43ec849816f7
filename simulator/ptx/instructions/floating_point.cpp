// Floating-point arithmetic. The host's is IEEE 754 too, so only the approximate forms differ.
#include "ptx/instructions/lanewise.hpp"

#include <algorithm>
#include <cfenv>
#include <cmath>

namespace sim::ptx {
namespace {

constexpr unsigned keeps_nan = 1;

/// Applies a function of numbers to registers. Half and bfloat16 are computed in double, which has
/// so many more bits that the second rounding is harmless.
template <class Function, class... Words>
word compute(const instruction& how, Words... inputs) {
  const type& format = how.result;
  if (how.ftz) ((inputs = format.flush(inputs)), ...);
  const auto limited = [&]<class Number>(Number value) {
    if (how.sat) return value > 0 ? std::min(value, Number{1}) : 0;
    return how.relu && value <= 0 ? 0 : value;
  };
  word result = 0;
  if (format.bits == 32) {
    const float value = limited(Function()(how, as_f32(inputs)...));
    result = std::isnan(value) ? format.sign_bit() - 1 : std::bit_cast<std::uint32_t>(value);
  } else {
    const double value = limited(Function()(how, float_value(format, inputs)...));
    result = format.bits == 64 ? std::bit_cast<word>(value)
                               : float_bits(format, value, rounding::nearest_even);
  }
  return how.ftz ? format.flush(result) : result;
}

template <class Function>
handler arithmetic(const statement& parsed, Function /*function*/) {
  return [&]<std::size_t... Input>(std::index_sequence<Input...>) {
    return elementwise(parsed, [](const instruction& how, decltype(word{Input})... inputs) {
      return compute<Function>(how, inputs...);
    });
  }(std::make_index_sequence<arity<Function>()>());
}

// A double cannot hold every exact result of bfloat16's. Rounding to odd keeps the sign of what it
// loses, for the second rounding to see.
double fused_for_narrowing(double a, double b, double c) {
  const double product = a * b;  // exact
  const double sum = product + c;
  const double from_c = sum - product;
  const double error = (product - (sum - from_c)) + (c - from_c);
  if (!std::isfinite(sum) || error == 0 || std::bit_cast<word>(sum) % 2 == 1) return sum;
  return std::nextafter(sum, std::copysign(HUGE_VAL, error));
}

template <class Number>
Number extreme(const instruction& how, Number a, Number b, bool least) {
  if (std::isnan(a) || std::isnan(b)) {
    return how.variant == keeps_nan ? a + b : std::isnan(a) ? b : a;
  }
  return (a < b || (a == b && std::signbit(a))) == least ? a : b;
}

void with_host_rounding(warp& on, const instruction& how, mask lanes) {
  constexpr std::array modes{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  std::fesetround(modes[static_cast<std::size_t>(how.mode)]);
  how.finish(on, how, lanes);
  std::fesetround(FE_TONEAREST);
}

constexpr auto plus = [](const instruction&, auto a, auto b) { return a + b; };

handler decode_operation(statement& s) {
  using I = const instruction&;
  if (s.is("add")) return arithmetic(s, plus);
  if (s.is("sub")) return arithmetic(s, [](I, auto a, auto b) { return a - b; });
  if (s.is("mul")) return arithmetic(s, [](I, auto a, auto b) { return a * b; });
  if ((s.is("fma") || s.is("mad")) && s.made.result.bits == 16) {
    return arithmetic(s, [](I, auto a, auto b, auto c) {
      return static_cast<decltype(a)>(fused_for_narrowing(
          static_cast<double>(a), static_cast<double>(b), static_cast<double>(c)));
    });
  }
  if (s.is("fma") || s.is("mad")) {
    return arithmetic(s, [](I, auto a, auto b, auto c) { return std::fma(a, b, c); });
  }
  if (s.is("abs")) return arithmetic(s, [](I, auto a) { return std::fabs(a); });
  if (s.is("neg")) return arithmetic(s, [](I, auto a) { return -a; });
  if (s.is("copysign")) {
    return lanewise(s, [](I i, word a, word b) { return b ^ ((a ^ b) & i.result.sign_bit()); });
  }
  if (s.is("min") || s.is("max")) s.made.variant = s.take(".NaN") ? keeps_nan : 0;
  if (s.is("min")) return arithmetic(s, [](I i, auto a, auto b) { return extreme(i, a, b, true); });
  if (s.is("max"))
    return arithmetic(s, [](I i, auto a, auto b) { return extreme(i, a, b, false); });

  // The host's results lie within the error that PTX allows these.
  s.take_one_of({".approx", ".full"});
  if (s.is("div")) return arithmetic(s, [](I, auto a, auto b) { return a / b; });
  if (s.is("rcp")) return arithmetic(s, [](I, auto a) { return 1 / a; });
  if (s.is("sqrt")) return arithmetic(s, [](I, auto a) { return std::sqrt(a); });
  if (s.is("rsqrt")) return arithmetic(s, [](I, auto a) { return 1 / std::sqrt(a); });
  if (s.is("sin")) return arithmetic(s, [](I, auto a) { return std::sin(a); });
  if (s.is("cos")) return arithmetic(s, [](I, auto a) { return std::cos(a); });
  if (s.is("tanh")) return arithmetic(s, [](I, auto a) { return std::tanh(a); });
  if (s.is("lg2")) return arithmetic(s, [](I, auto a) { return std::log2(a); });
  if (s.is("ex2")) return arithmetic(s, [](I, auto a) { return std::exp2(a); });
  return nullptr;
}

}  // namespace

handler decode_float(statement& s) {
  instruction& made = s.made;
  if (!made.result.is_float() || made.result.bits != made.source.bits) return nullptr;
  made.mode = static_cast<rounding>(s.take_one_of({".rn", ".rz", ".rm", ".rp"}).value_or(0));
  made.ftz = s.take(".ftz");
  made.sat = s.take(".sat");
  made.relu = s.take(".relu");
  made.finish = decode_operation(s);
  return made.finish != nullptr && made.mode != rounding::nearest_even ? with_host_rounding
                                                                       : made.finish;
}

word float_sum(const instruction& how, word left, word right, word /*unused*/) {
  return on_elements(compute<decltype(plus), word, word>, how, left, right);
}

}  // namespace sim::ptx
