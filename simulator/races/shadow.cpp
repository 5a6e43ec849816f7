#include "races/shadow.hpp"

#include <algorithm>

namespace sim {
namespace {

constexpr std::size_t fewest_worth_pruning = 1024;

bool is_exclusive(use how) { return how >= use::write; }

}  // namespace

shadow::interval_map::iterator shadow::cut(std::uintptr_t at) {
  const auto next = intervals_.lower_bound(at);
  if (next == intervals_.begin()) return next;
  interval& around = std::prev(next)->second;
  if (around.end <= at) return next;
  return intervals_.emplace_hint(next, at,
                                 interval{std::exchange(around.end, at), around.footprints});
}

std::optional<race> shadow::add(std::uintptr_t begin, std::uintptr_t end, const footprint& added,
                                const predicate& is_before) {
  cut(end);
  auto next = cut(begin);
  for (interval* last = nullptr; begin < end; begin = last->end) {
    if (next == intervals_.end() || next->first > begin) {
      const std::uintptr_t gap_end = next == intervals_.end() ? end : std::min(end, next->first);
      next = intervals_.emplace_hint(next, begin, interval{gap_end, {}});
    }
    std::vector<footprint>& footprints = next->second.footprints;
    for (const footprint& old : footprints) {
      const bool may_share = old.how == added.how && !is_exclusive(added.how);
      if (!may_share && !is_before(old)) return race{old, added, begin, next->second.end};
    }
    std::erase_if(footprints, [&](const footprint& old) {
      return is_exclusive(added.how) || (old.how == added.how && is_before(old));
    });
    footprints.push_back(added);
    if (last != nullptr && last->footprints == footprints) {
      last->end = next->second.end;
      next = intervals_.erase(next);
    } else {
      last = &(next++)->second;
    }
  }
  return std::nullopt;
}

void shadow::erase(std::uintptr_t begin, std::uintptr_t end) {
  const auto first = cut(begin);
  intervals_.erase(first, cut(end));
}

void shadow::prune(const predicate& obsolete) {
  if (intervals_.size() < (2 * size_when_pruned_) + fewest_worth_pruning) return;
  for (auto next = intervals_.begin(); next != intervals_.end();) {
    std::erase_if(next->second.footprints, std::cref(obsolete));
    next = next->second.footprints.empty() ? intervals_.erase(next) : std::next(next);
  }
  size_when_pruned_ = intervals_.size();
}

}  // namespace sim
