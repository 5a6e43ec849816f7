// Branches, barriers and fences.
#include "ptx/statement.hpp"
#include "ptx/warp.hpp"

#include <atomic>

namespace sim::ptx {
namespace {

void branch_by_index(warp& on, const instruction& how, mask lanes) {
  for_lanes(lanes, [&](unsigned lane) {
    const word index = on.value_of(how.operands[0], lane);
    if (index >= how.targets.size()) on.fail(lane, "branches outside its table");
    on.jump(lane_bit(lane), how.targets[index]);
  });
}

// Every barrier is given the operands of `bar.red`: result, barrier, threads and predicate.
unsigned barrier_of(warp& on, const instruction& how, mask lanes) {
  const word which = on.value_of(how.operands[1], first_lane(lanes));
  if (which >= barrier_count) on.fail(first_lane(lanes), "names a barrier that does not exist");
  return static_cast<unsigned>(which);
}

void wait_at_barrier(warp& on, const instruction& how, mask lanes) {
  const mask yes = on.where(how.operands[3]);
  for_lanes(lanes, [&](unsigned lane) { on.posted[lane] = (yes >> lane) % 2; });
  const auto threads = static_cast<unsigned>(on.value_of(how.operands[2], first_lane(lanes)));
  on.wait_at_barrier(lanes, barrier_of(on, how, lanes), threads / warp_size);
}

void arrive_at_barrier(warp& on, const instruction& how, mask lanes) {
  // The warp counts once, however its threads have parted.
  if ((lanes & lane_bit(first_lane(on.live()))) != 0)
    ++on.block.passed_by[barrier_of(on, how, lanes)];
  on.yield(lanes);
}

void give_tally(warp& on, const instruction& how, mask lanes) {
  for_lanes(lanes, [&](unsigned lane) {
    const word yes = on.posted[lane] & low_bits(32);
    const word all = on.posted[lane] >> 32U;
    on[how.operands[0]][lane] = std::array{yes, word{yes == all}, word{yes > 0}}[how.variant];
  });
}

handler decode_barrier(statement& s) {
  s.take(".cta");
  s.take(".aligned");
  auto& operands = s.made.operands;
  const auto form = s.take_one_of({".sync", ".arrive", ".red"});
  if (!form || operands.empty()) return nullptr;
  if (form == 2U) {
    s.made.variant = s.take_one_of({".popc", ".and", ".or"}).value_or(0);
    s.made.finish = give_tally;
  } else {
    operands.insert(operands.begin(), operand{});
    operands.emplace_back();
  }
  if (operands.size() == 3) operands.insert(operands.begin() + 2, operand{});
  return s.with_operands(4, form == 1U ? arrive_at_barrier : wait_at_barrier);
}

}  // namespace

handler decode_control(statement& s) {
  using I = const instruction&;
  s.take(".uni");
  if (s.is("bra") && s.made.targets.size() == 1) {
    return [](warp& on, I how, mask lanes) { on.jump(lanes, how.targets[0]); };
  }
  if (s.is("brx.idx")) return s.with_operands(1, branch_by_index);
  if (s.is("ret")) return [](warp& on, I, mask lanes) { on.return_from_call(lanes); };
  if (s.is("exit")) return [](warp& on, I, mask lanes) { on.exit(lanes); };
  if (s.is("trap")) return [](warp& on, I, mask lanes) { on.fail(first_lane(lanes), "traps"); };
  if (s.is("nanosleep")) return [](warp& on, I, mask lanes) { on.yield(lanes); };
  if (s.is("bar") || s.is("barrier")) return decode_barrier(s);
  if (s.is("membar") || s.is("fence")) {
    s.take_hints();
    while (s.take_one_of({".gl", ".sc", ".proxy", ".alias", ".async", ".global", ".shared::cta",
                          ".mbarrier_init"})) {
    }
    return [](warp&, I, mask) { std::atomic_thread_fence(std::memory_order_seq_cst); };
  }
  // A kernel starts only when those before it have ended.
  if (s.is("griddepcontrol.wait") || s.is("griddepcontrol.launch_dependents")) return do_nothing;
  if (s.is("prefetch") || s.is("prefetchu")) {
    s.take_hints();
    while (s.take_one_of({".global", ".local", ".L1", ".L2"})) continue;
    return do_nothing;
  }
  return nullptr;
}

}  // namespace sim::ptx
