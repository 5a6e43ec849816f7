// The instructions at which the lanes of a mask meet: shuffles, votes, matches and reductions.
#include "ptx/statement.hpp"
#include "ptx/warp.hpp"

namespace sim::ptx {
namespace {

// Each has its result first, then the value that a lane brings, and its mask last.
void post_and_meet(warp& on, const instruction& how, mask lanes) {
  const word* const values = on[how.operands[1]];
  const word flip = how.operands[1].negated ? 1 : 0;
  const word* const masks = on[how.operands.back()];
  for_lanes(lanes, [&](unsigned lane) {
    on.posted[lane] = how.source.extend(values[lane] ^ flip);
    on.members[lane] = static_cast<mask>(masks[lane]);
  });
  on.meet(how, lanes);
}

enum shuffle_mode : unsigned char { up, down, butterfly, indexed };

void shuffle(warp& on, const instruction& how, mask lanes) {
  word* const out = on[how.operands[0]];
  word* const in_range = on[how.second];
  const word* const distances = on[how.operands[2]];
  const word* const limits = on[how.operands[3]];
  for_lanes(lanes, [&](unsigned own) {
    const auto lane = static_cast<int>(own);
    const auto distance = static_cast<int>(distances[own] % warp_size);
    const auto segment = static_cast<int>((limits[own] >> 8U) % warp_size);
    const int limit = (lane & segment) | (static_cast<int>(limits[own] % warp_size) & ~segment);
    const int from = std::array{lane - distance, lane + distance, lane ^ distance,
                                (lane & segment) | (distance & ~segment)}[how.variant];
    const bool valid = how.variant == up ? from >= limit : from <= limit;
    out[own] = on.posted[valid ? static_cast<unsigned>(from) : own];
    in_range[own] = word{valid};
  });
}

/// Sets each lane's result from its meeting's members, and those of them that posted `wanted`.
template <class Wanted, class Answer>
void poll(warp& on, const instruction& how, mask lanes, const Wanted& wanted,
          const Answer& answer) {
  word last = 0;
  mask agree = 0;
  for_lanes(lanes, [&](unsigned lane) {
    if (lane == first_lane(lanes) || wanted(lane) != last) {
      last = wanted(lane);
      agree = 0;
      for (unsigned other = 0; other < warp_size; ++other) {
        agree |= mask{on.posted[other] == last} << other;
      }
    }
    const mask all = on.members[lane] & on.live();
    on[how.operands[0]][lane] = answer(lane, all, agree & all);
  });
}

void vote(warp& on, const instruction& how, mask lanes) {
  poll(
      on, how, lanes, [](unsigned) { return word{1}; },
      [&](unsigned, mask all, mask yes) {
        return std::array{word{yes}, word{yes == all}, word{yes != 0},
                          word{yes == 0 || yes == all}}[how.variant];
      });
}

void match(warp& on, const instruction& how, mask lanes) {
  poll(
      on, how, lanes, [&](unsigned lane) { return on.posted[lane]; },
      [&](unsigned lane, mask all, mask same) {
        on[how.second][lane] = word{same == all};
        return how.variant == 0 || same == all ? same : 0;
      });
}

void reduce(warp& on, const instruction& how, mask lanes) {
  mask reduced = 0;
  word total = 0;
  for_lanes(lanes, [&](unsigned lane) {
    if (const mask all = on.members[lane] & on.live(); all != reduced) {
      reduced = all;
      total = on.posted[first_lane(all)];
      for_lanes(all & (all - 1),
                [&](unsigned other) { total = how.combine(how, total, on.posted[other], 0); });
    }
    on[how.operands[0]][lane] = total;
  });
}

void elect(warp& on, const instruction& how, mask lanes) {
  for_lanes(lanes, [&](unsigned lane) {
    const unsigned leader = first_lane(on.members[lane] & on.live());
    on[how.operands[0]][lane] = leader;
    on[how.second][lane] = word{lane == leader};
  });
}

handler meeting(statement& s, std::size_t operands, handler finish,
                std::optional<unsigned> variant = 0) {
  s.made.finish = finish;
  s.made.variant = variant.value_or(0);
  if (s.made.source.bits == 0) s.made.source.bits = 1;
  return variant ? s.with_operands(operands, post_and_meet) : nullptr;
}

}  // namespace

handler decode_warp_wide(statement& s) {
  auto& operands = s.made.operands;
  if (s.is("activemask")) {
    return s.with_operands(1, [](warp& on, const instruction& how, mask lanes) {
      for_lanes(lanes, [&](unsigned lane) { on[how.operands[0]][lane] = lanes; });
    });
  }
  if (s.is("bar.warp.sync")) {
    operands.insert(operands.begin(), 2, operand{});
    return meeting(s, 3, do_nothing);
  }
  if (s.is("shfl.sync")) {
    return meeting(s, 5, shuffle, s.take_one_of({".up", ".down", ".bfly", ".idx"}));
  }
  if (s.is("vote.sync")) {
    s.made.source = {1};  // a ballot names only its result's type
    return meeting(s, 3, vote, s.take_one_of({".ballot", ".all", ".any", ".uni"}));
  }
  if (s.is("match.sync")) return meeting(s, 3, match, s.take_one_of({".any", ".all"}));
  if (s.is("elect.sync")) return meeting(s, 2, elect);
  if (s.is("redux.sync")) {
    s.made.combine = take_combiner(s);
    return s.made.combine != nullptr ? meeting(s, 3, reduce) : nullptr;
  }
  return nullptr;
}

}  // namespace sim::ptx
