#include "ptx/warp.hpp"

#include <algorithm>
#include <cstring>
#include <sstream>
#include <utility>

namespace sim::ptx {
namespace {

constexpr unsigned loops_in_a_turn = 1024;
constexpr std::size_t most_local_bytes = std::size_t{512} << 10U;  // as on a GPU
constexpr std::size_t deepest_call = 1024;

std::uintptr_t order_of(const instruction* each) { return reinterpret_cast<std::uintptr_t>(each); }

}  // namespace

warp::warp(block_state& shared_state, unsigned index) : block(shared_state) {
  const launch& shape = block.shape;
  banks_[static_cast<std::size_t>(bank::specials)] = specials_.data();
  specials_[warpid].fill(index);
  specials_[dynamic_smem_size].fill(shape.dynamic_shared);
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    unsigned rest = (index * warp_size) + lane;
    for (unsigned axis = 0; axis < 3; ++axis) {
      specials_[tid + axis][lane] = rest % shape.block[axis];
      specials_[ntid + axis][lane] = shape.block[axis];
      specials_[nctaid + axis][lane] = shape.grid[axis];
      rest /= shape.block[axis];
    }
    if (rest == 0) present_ |= lane_bit(lane);
    specials_[laneid][lane] = lane;
    specials_[lanemask_eq][lane] = lane_bit(lane);
    specials_[lanemask_lt][lane] = low_bits(lane);
    specials_[lanemask_le][lane] = low_bits(lane + 1);
    specials_[lanemask_gt][lane] = ~low_bits(lane + 1);
    specials_[lanemask_ge][lane] = ~low_bits(lane);
  }
}

void warp::start(const code& entry, const std::array<unsigned, 3>& block_index) {
  for (unsigned axis = 0; axis < 3; ++axis) specials_[ctaid + axis].fill(block_index[axis]);
  specials_[frame_pointer].fill(0);
  registers_.resize(std::max(registers_.size(), entry.registers));
  positions_.fill({entry.instructions.data(), &entry, 0});
  for (auto& each : callers_) each.clear();
  for (std::string& each : local_) each.resize(entry.frame_size, unwritten);
  live_ = present_;
}

bool warp::run() {
  resting_ = 0;
  loops_left_ = loops_in_a_turn;
  if (!select()) return false;
  do {
    const auto threads = static_cast<unsigned>(std::popcount(active_));
    for (; order_of(current_.next) < rejoin_; block.instructions += threads) {
      const instruction& each = *(running_ = current_.next++);
      const mask lanes = each.guard ? active_ & where(*each.guard) : active_;
      if (lanes != 0) each.execute(*this, each, lanes);
    }
    leave(active_, current_.next);
  } while (select());
  return true;
}

// Of the lanes that can run, activates those in the deepest call that are furthest behind.
bool warp::select() {
  if (meeting_ != 0) end_meetings();
  const mask ready = live_ & ~(resting_ | meeting_ | at_barrier_);
  if (ready == 0) return false;
  const auto urgency = [&](unsigned lane) {
    return std::pair(~positions_[lane].first_register, order_of(positions_[lane].next));
  };
  auto least = urgency(first_lane(ready));
  for_lanes(ready, [&](unsigned lane) { least = std::min(least, urgency(lane)); });
  rejoin_ = UINTPTR_MAX;
  for_lanes(ready, [&](unsigned lane) {
    const auto own = urgency(lane);
    if (own == least) {
      active_ |= lane_bit(lane);
    } else if (own.first == least.first) {
      rejoin_ = std::min(rejoin_, own.second);
    }
  });
  focus(first_lane(active_));
  return true;
}

// Lanes in different functions may use the same rows, since each keeps to its own column.
void warp::focus(unsigned lane) {
  current_ = positions_[lane];
  banks_[static_cast<std::size_t>(bank::registers)] = registers_.data() + current_.first_register;
  // No instruction writes to a constant.
  banks_[static_cast<std::size_t>(bank::constants)] =
      const_cast<row*>(current_.function->constants.data());
}

void warp::leave(mask lanes, const instruction* next) {
  for_lanes(lanes, [&](unsigned lane) { positions_[lane].next = next; });
  active_ &= ~lanes;
  rejoin_ = 0;
}

mask warp::where(const operand& predicate) {
  const word* const values = (*this)[predicate];
  mask lanes = 0;
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    lanes |= static_cast<mask>(values[lane] & 1U) << lane;
  }
  return predicate.negated ? ~lanes : lanes;
}

void warp::jump(mask lanes, std::size_t target) {
  const instruction* const next = &current_.function->instructions[target];
  if (next < current_.next && --loops_left_ == 0) {
    loops_left_ = loops_in_a_turn;
    resting_ |= lanes;
    leave(lanes, next);
  } else if (lanes == active_) {
    current_.next = next;
  } else {
    leave(lanes, next);
  }
}

void warp::yield(mask lanes) {
  resting_ |= lanes;
  leave(lanes, current_.next);
}

void warp::call(unsigned lane, const code& callee, std::span<const operand> places) {
  word& frame = specials_[frame_pointer][lane];
  const word callee_frame = frame + current_.function->frame_size;
  if (callers_[lane].size() == deepest_call ||
      callee_frame + callee.frame_size > most_local_bytes) {
    fail(lane, "overflows its stack");
  }
  if (places.size() != callee.interface.size()) fail(lane, "calls a function of another type");
  local_[lane].resize(callee_frame + callee.frame_size, unwritten);
  char* const local = local_[lane].data();
  for (std::size_t each = 0; each < places.size(); ++each) {
    const auto [offset, size] = callee.interface[each];
    std::memmove(local + callee_frame + offset, local + frame + places[each].offset, size);
  }

  leave(lane_bit(lane), current_.next);
  callers_[lane].push_back({positions_[lane], std::exchange(frame, callee_frame), places});
  // One more, so that a deeper call always has later registers.
  const std::size_t first = current_.first_register + current_.function->registers + 1;
  positions_[lane] = {callee.instructions.data(), &callee, first};
  registers_.resize(std::max(registers_.size(), first + callee.registers));
  banks_[static_cast<std::size_t>(bank::registers)] = registers_.data() + current_.first_register;
}

void warp::return_from_call(mask lanes) {
  if (current_.first_register == 0) return exit(lanes);
  leave(lanes, nullptr);
  for_lanes(lanes, [&](unsigned lane) {
    const caller from = callers_[lane].back();
    callers_[lane].pop_back();
    positions_[lane] = from.back;
    const word callee_frame = std::exchange(specials_[frame_pointer][lane], from.frame);
    if (from.places.empty()) return;
    // With no result this is the first argument, which the caller does not read again.
    const auto [offset, size] = current_.function->interface.front();
    char* const local = local_[lane].data();
    std::memmove(local + from.frame + from.places.front().offset, local + callee_frame + offset,
                 size);
  });
}

void warp::exit(mask lanes) {
  live_ &= ~lanes;
  leave(lanes, nullptr);
}

void warp::meet(const instruction& how, mask lanes) {
  mask needed = 0;
  for_lanes(lanes, [&](unsigned lane) {
    if ((members[lane] & lane_bit(lane)) == 0) fail(lane, "is not in its own mask");
    needed |= members[lane];
  });
  if ((needed & live_ & ~lanes) == 0) return how.finish(*this, how, lanes);
  meeting_ |= lanes;
  leave(lanes, current_.next);
}

// The members of a meeting may have come to it on different branches.
void warp::end_meetings() {
  for_lanes(meeting_, [&](unsigned lane) {
    mask came = 0;
    for_lanes(meeting_ & members[lane], [&](unsigned other) {
      if (members[other] == members[lane]) came |= lane_bit(other);
    });
    if (came != (members[lane] & live_)) return;
    meeting_ &= ~came;
    finish_waiting(came);
  });
}

void warp::wait_at_barrier(mask lanes, unsigned which, unsigned warps) {
  barrier_ = {which, warps};
  at_barrier_ |= lanes;
  leave(lanes, current_.next);
}

void warp::pass_barrier() { finish_waiting(std::exchange(at_barrier_, 0)); }

void warp::finish_waiting(mask lanes) {
  for_lanes(lanes, [&](unsigned lane) {
    const instruction& waited = positions_[lane].next[-1];
    if (waited.finish == nullptr) return;
    focus(lane);
    waited.finish(*this, waited, lane_bit(lane));
  });
}

void warp::fail(unsigned lane, const std::string& what) const {
  std::ostringstream text;
  for (const auto& [noun, first] :
       {std::pair("in thread (", tid), std::pair(" of block (", ctaid)}) {
    text << noun << specials_[first][lane] << ", " << specials_[first + 1U][lane] << ", "
         << specials_[first + 2U][lane] << ")";
  }
  text << " " << what << "\n  at the PTX instruction:";
  const bool waits = ((meeting_ | at_barrier_) & lane_bit(lane)) != 0;
  std::istringstream words(std::string((waits ? positions_[lane].next - 1 : running_)->text));
  for (std::string each; words >> each;) text << " " << each;
  throw fault(text.str());
}

void warp::fail_access(unsigned lane, word address, std::size_t size, std::optional<access> how,
                       std::string_view why) const {
  std::ostringstream text;
  text << (how.value_or(access::read) == access::read ? "reads " : "writes ") << size
       << " bytes at 0x" << std::hex << address << ", " << why;
  fail(lane, text.str());
}

}  // namespace sim::ptx
