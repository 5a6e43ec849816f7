// cvt.
#include "ptx/instructions/lanewise.hpp"

#include <algorithm>
#include <cmath>

namespace sim::ptx {
namespace {

enum conversion_option : unsigned char { to_whole_number = 1, stays_finite = 2 };

word greatest_of(const type& of) { return low_bits(of.is_signed ? of.bits - 1 : of.bits); }
word least_of(const type& of) { return of.is_signed ? ~greatest_of(of) : 0; }

word between_integers(const instruction& how, word input) {
  const word value = how.source.extend(input);
  if (!how.sat) return how.result.extend(value);
  if (!how.source.less(input, 0)) return std::min(value, greatest_of(how.result));
  return how.result.is_signed ? std::max(value, least_of(how.result)) : 0;
}

double number_in(const instruction& how, word input) {
  const type& of = how.source;
  const double value = float_value(of, how.ftz && of.bits == 32 ? of.flush(input) : input);
  if ((how.variant & to_whole_number) == 0) return value;
  switch (how.mode) {
    case rounding::toward_zero: return std::trunc(value);
    case rounding::down: return std::floor(value);
    case rounding::up: return std::ceil(value);
    default: return std::nearbyint(value);
  }
}

word float_to_integer(const instruction& how, word input) {
  const type& to = how.result;
  const double value = number_in(how, input);
  if (std::isnan(value))
    return how.source.bits == 64 || to.bits == 64 ? to.extend(to.sign_bit()) : 0;
  if (value >= static_cast<double>(greatest_of(to))) return greatest_of(to);
  if (value > 0) return static_cast<word>(value);
  const auto least = static_cast<double>(static_cast<std::int64_t>(least_of(to)));
  return static_cast<word>(static_cast<std::int64_t>(std::max(value, least)));
}

word integer_to_float(const instruction& how, word input) {
  const bool negative = how.source.less(input, 0);
  const word value = how.source.extend(input);
  return float_bits(how.result, negative, negative ? 0 - value : value, 0, how.mode);
}

word between_floats(const instruction& how, word input) {
  double value = number_in(how, input);
  if (how.sat) value = value > 0 ? std::min(value, 1.0) : 0;
  if (how.relu && value <= 0) value = 0;
  const word result = float_bits(how.result, value, how.mode, (how.variant & stays_finite) != 0);
  return how.ftz && how.result.bits == 32 ? how.result.flush(result) : result;
}

word pair_of_floats(const instruction& how, word high, word low) {
  return (between_floats(how, high) << how.result.bits) | between_floats(how, low);
}

}  // namespace

handler decode_conversion(statement& s) {
  using I = const instruction&;
  if (!s.is("cvt")) return nullptr;
  instruction& made = s.made;
  const unsigned mode =
      s.take_one_of({".rn", ".rz", ".rm", ".rp", ".rni", ".rzi", ".rmi", ".rpi"}).value_or(0);
  made.mode = static_cast<rounding>(mode % 4);
  if (mode >= 4) made.variant |= to_whole_number;
  if (s.take(".satfinite")) made.variant |= stays_finite;
  made.ftz = s.take(".ftz");
  made.relu = s.take(".relu");
  if (!made.source.is_float() && made.result.is_float()) {
    return lanewise(s, [](I i, word a) { return integer_to_float(i, a); });
  }
  made.sat = s.take(".sat");
  if (!made.source.is_float())
    return lanewise(s, [](I i, word a) { return between_integers(i, a); });
  if (!made.result.is_float())
    return lanewise(s, [](I i, word a) { return float_to_integer(i, a); });
  if (!made.result.is_pair) return lanewise(s, [](I i, word a) { return between_floats(i, a); });
  if (made.source.is_pair) {
    return lanewise(s, [](I i, word a) { return pair_of_floats(i, a >> i.source.bits, a); });
  }
  return lanewise(s, [](I i, word a, word b) { return pair_of_floats(i, a, b); });
}

}  // namespace sim::ptx
