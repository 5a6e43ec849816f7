// setp, set and testp.
#include "ptx/instructions/lanewise.hpp"

#include <cmath>

namespace sim::ptx {
namespace {

// A comparison is the set of the relations for which it holds.
enum relation : unsigned char { below = 1, equal = 2, above = 4, unordered = 8 };

bool holds(const instruction& how, word a, word b) {
  const type& of = how.source;
  relation found = equal;
  if (of.is_float()) {
    const double x = float_value(of, how.ftz ? of.flush(a) : a);
    const double y = float_value(of, how.ftz ? of.flush(b) : b);
    found = x < y ? below : x > y ? above : x == y ? equal : unordered;
  } else {
    found = of.less(a, b) ? below : of.less(b, a) ? above : equal;
  }
  return (how.variant & found) != 0;
}

void set_one_predicate(warp& on, const instruction& how, mask lanes) {
  word* const out = on[how.operands[0]];
  const word* const a = on[how.operands[1]];
  const word* const b = on[how.operands[2]];
  for_lanes(lanes, [&](unsigned lane) { out[lane] = word{holds(how, a[lane], b[lane])}; });
}

/// Gives `store` each lane's two answers: for both halves of a pair, or else yes and no.
template <class Store>
void compare(warp& on, const instruction& how, mask lanes, const Store& store) {
  const mask third = how.combine != nullptr ? on.where(how.operands[3]) : 0;
  for_lanes(lanes, [&](unsigned lane) {
    const auto combined = [&](bool answer) {
      if (how.combine == nullptr) return word{answer};
      return how.combine(how, word{answer}, (third >> lane) % 2, 0);
    };
    const word a = on[how.operands[1]][lane];
    const word b = on[how.operands[2]][lane];
    const bool first = holds(how, a, b);
    store(lane, combined(first),
          combined(how.source.is_pair ? holds(how, a >> 16U, b >> 16U) : !first));
  });
}

void set_predicates(warp& on, const instruction& how, mask lanes) {
  compare(on, how, lanes, [&](unsigned lane, word first, word second) {
    on[how.operands[0]][lane] = first;
    on[how.second][lane] = second;
  });
}

void set_number(warp& on, const instruction& how, mask lanes) {
  const word yes = how.result.is_float() ? float_bits(how.result, 1.0, rounding::nearest_even)
                                         : low_bits(how.source.is_pair ? 16 : 32);
  compare(on, how, lanes, [&](unsigned lane, word first, word second) {
    on[how.operands[0]][lane] = (first * yes) | (how.source.is_pair ? second * yes << 16U : 0);
  });
}

std::optional<unsigned> take_relations(statement& s) {
  // In the order of their sets, from 1.
  if (const auto index = s.take_one_of({".lt", ".eq", ".le", ".gt", ".ne", ".ge", ".num", ".nan",
                                        ".ltu", ".equ", ".leu", ".gtu", ".neu", ".geu"})) {
    return *index + 1;
  }
  constexpr std::array<unsigned, 4> of_unsigned{below, below | equal, above, above | equal};
  const auto index = s.take_one_of({".lo", ".ls", ".hi", ".hs"});
  return index ? std::optional(of_unsigned[*index]) : std::nullopt;
}

handler decode_class_test(statement& s) {
  const auto index =
      s.take_one_of({".finite", ".infinite", ".number", ".notanumber", ".normal", ".subnormal"});
  if (!index) return nullptr;
  s.made.variant = *index;
  return lanewise(s, [](const instruction& how, word a) {
    const double value = float_value(how.source, a);
    const bool subnormal = value != 0 && float_value(how.source, how.source.flush(a)) == 0;
    // PTX counts zero as normal.
    const std::array answers{std::isfinite(value),
                             std::isinf(value),
                             !std::isnan(value),
                             std::isnan(value),
                             std::isfinite(value) && !subnormal,
                             subnormal};
    return word{answers[how.variant]};
  });
}

}  // namespace

handler decode_comparison(statement& s) {
  if (s.is("testp")) return decode_class_test(s);
  if (!s.is("setp") && !s.is("set")) return nullptr;
  instruction& made = s.made;
  const auto relations = take_relations(s);
  if (!relations) return nullptr;
  made.variant = *relations;
  made.ftz = s.take(".ftz");
  made.combine = take_combiner(s);
  const std::size_t operands = made.combine != nullptr ? 4 : 3;
  if (s.is("set")) return s.with_operands(operands, set_number);
  const bool is_plain = made.combine == nullptr && made.second.in == bank::specials;
  return s.with_operands(operands, is_plain ? set_one_predicate : set_predicates);
}

}  // namespace sim::ptx
