#include "races/vector_clock.hpp"

#include <algorithm>

namespace sim {
namespace {

bool knows_all_of(std::span<const stamp> mine, std::span<const stamp> theirs) {
  const stamp* next = mine.data();
  const stamp* const end = next + mine.size();
  for (const stamp& each : theirs) {
    while (next != end && next->chain < each.chain) ++next;
    if (next == end || next->chain != each.chain || next->tick < each.tick) return false;
  }
  return true;
}

}  // namespace

vector_clock::vector_clock(std::vector<stamp> latest) {
  if (!latest.empty()) latest_ = std::make_shared<const std::vector<stamp>>(std::move(latest));
}

bool vector_clock::covers(stamp time) const {
  const auto all = stamps();
  const auto found = std::ranges::lower_bound(all, time.chain, {}, &stamp::chain);
  return found != all.end() && found->chain == time.chain && found->tick >= time.tick;
}

void vector_clock::join(const vector_clock& other) {
  if (latest_ == other.latest_ || knows_all_of(stamps(), other.stamps())) return;
  if (knows_all_of(other.stamps(), stamps())) {
    latest_ = other.latest_;
    return;
  }
  std::vector<stamp> both;
  both.reserve(latest_->size() + other.latest_->size());
  auto mine = latest_->begin();
  for (stamp theirs : *other.latest_) {
    for (; mine != latest_->end() && mine->chain <= theirs.chain; ++mine) {
      if (mine->chain < theirs.chain) both.push_back(*mine);
      if (mine->chain == theirs.chain) theirs.tick = std::max(theirs.tick, mine->tick);
    }
    both.push_back(theirs);
  }
  both.insert(both.end(), mine, latest_->end());
  *this = vector_clock(std::move(both));
}

}  // namespace sim
