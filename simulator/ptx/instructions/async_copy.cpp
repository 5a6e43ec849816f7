// Asynchronous copies and their mbarriers, which CUB uses on newer GPUs. A copy is made at once.
#include "ptx/statement.hpp"
#include "ptx/warp.hpp"

#include <cstring>

namespace sim::ptx {
namespace {

constexpr std::size_t bulk_unit = 16;

/// The 8 bytes of an mbarrier, whose layout PTX leaves open.
struct mbarrier {
  std::uint16_t expected : 15;
  std::uint16_t phase : 1;
  std::uint16_t pending;
  std::int32_t bytes_due;
};

/// Changes the mbarrier at a generic address, and returns the phase that it was in.
template <class Change>
word update_mbarrier(warp& on, unsigned lane, word address, const Change& change) {
  char* const bytes = on.locate(lane, address, sizeof(mbarrier), access::atomic);
  mbarrier state{};
  std::memcpy(&state, bytes, sizeof state);
  const word phase = state.phase;
  change(state);
  if (state.pending == 0 && state.bytes_due == 0) {
    state.phase = phase == 0 ? 1 : 0;
    state.pending = state.expected;
  }
  std::memcpy(bytes, &state, sizeof state);
  return phase;
}

word shared_address(warp& on, const operand& named, unsigned lane) {
  return on.value_of(named, lane) + window_of(space::shared);
}

// The operands are the target, the source, the size, and how much of it is read: the rest is zero.
void copy_small(warp& on, const instruction& how, mask lanes) {
  for_lanes(lanes, [&](unsigned lane) {
    const word size = on.value_of(how.operands[2], lane);
    const operand& limit = how.operands.back();
    const word given = on.value_of(limit, lane);
    const word read = limit.bits == 1 ? (1 - given) * size : std::min(given, size);
    char* const to =
        on.locate(lane, shared_address(on, how.operands[0], lane), size, access::write);
    const word from = on.value_of(how.operands[1], lane);
    if (read == size) {
      std::memcpy(to, on.locate(lane, from, size, access::read), size);
      return;
    }
    for (word at = 0; at < size; ++at) {
      to[at] = at < read ? *on.locate(lane, from + at, 1, access::read) : '\0';
    }
  });
}

// `window` is the target's. A fourth operand is the mbarrier that counts the bytes.
void copy_bulk(warp& on, const instruction& how, mask lanes) {
  for_lanes(lanes, [&](unsigned lane) {
    const word to = on.value_of(how.operands[0], lane) + how.window;
    const word from = on.value_of(how.operands[1], lane) + window_of(space::shared) - how.window;
    const word size = on.value_of(how.operands[2], lane);
    for (word at = 0; at < size; at += bulk_unit) {
      std::memcpy(on.locate(lane, to + at, bulk_unit, access::write),
                  on.locate(lane, from + at, bulk_unit, access::read), bulk_unit);
    }
    if (how.operands.size() < 4) return;
    update_mbarrier(on, lane, shared_address(on, how.operands[3], lane),
                    [&](mbarrier& state) { state.bytes_due -= static_cast<std::int32_t>(size); });
  });
}

enum mbarrier_step : unsigned char { initialise = 1, expect_bytes = 2, arrive = 4 };

// The operands are the phase that it was in, the mbarrier, and a count of threads or of bytes.
void step_mbarrier(warp& on, const instruction& how, mask lanes) {
  for_lanes(lanes, [&](unsigned lane) {
    const word count = how.operands.size() > 2 ? on.value_of(how.operands[2], lane) : 1;
    const auto threads = static_cast<std::uint16_t>((how.variant & expect_bytes) != 0 ? 1 : count);
    const auto change = [&](mbarrier& state) {
      if (how.variant == initialise)
        state = {static_cast<std::uint16_t>(threads % 0x8000U), 0, threads, 0};
      if ((how.variant & expect_bytes) != 0) state.bytes_due += static_cast<std::int32_t>(count);
      if ((how.variant & arrive) != 0) state.pending -= threads;
    };
    const word address = on.value_of(how.operands[1], lane) + how.window;
    on[how.operands[0]][lane] = update_mbarrier(on, lane, address, change);
  });
}

void test_mbarrier(warp& on, const instruction& how, mask lanes) {
  mask early = 0;
  for_lanes(lanes, [&](unsigned lane) {
    const word address = on.value_of(how.operands[1], lane) + how.window;
    const word phase = update_mbarrier(on, lane, address, [](mbarrier&) {});
    const bool over = phase != on[how.operands[2]][lane] % 2;
    on[how.operands[0]][lane] = word{over};
    if (!over) early |= lane_bit(lane);
  });
  if (early != 0) on.yield(early);
}

handler decode_mbarrier(statement& s) {
  instruction& made = s.made;
  if (s.take_one_of({".shared", ".shared::cta"})) made.window = window_of(space::shared);
  if (s.take(".inval")) return do_nothing;
  if (s.take_one_of({".try_wait", ".test_wait"})) {
    s.take(".parity");  // a token is the parity too
    return made.operands.size() >= 3 ? test_mbarrier : nullptr;
  }
  if (s.take(".init")) made.variant = initialise;
  if (s.take(".expect_tx")) made.variant = expect_bytes;
  if (s.take(".arrive")) {
    made.variant |= arrive;
    s.take(".noComplete");
  } else {
    made.operands.insert(made.operands.begin(), {.index = sink});
  }
  return made.variant != 0 && made.operands.size() >= 2 ? step_mbarrier : nullptr;
}

}  // namespace

handler decode_async_copy(statement& s) {
  s.take_hints();
  if (s.is("mbarrier")) return decode_mbarrier(s);
  if (!s.is("cp.async")) return nullptr;
  const bool is_bulk = s.take(".bulk");
  if (s.take_one_of({".commit_group", ".wait_group", ".wait_all"})) {
    s.take(".read");
    return do_nothing;
  }
  // A block is a cluster of its own.
  const bool has_shared =
      s.take_one_of({".shared", ".shared::cta", ".shared::cluster"}).has_value();
  if (s.take(".mbarrier") && s.take(".arrive")) return do_nothing;  // it would add one, and arrive
  if (!has_shared || !s.take(".global") || s.made.operands.size() < 3) return nullptr;
  if (!is_bulk) return copy_small;
  if (s.take(".bulk_group")) return s.with_operands(3, copy_bulk);
  s.made.window = window_of(space::shared);
  return s.take(".mbarrier::complete_tx::bytes") ? s.with_operands(4, copy_bulk) : nullptr;
}

}  // namespace sim::ptx
