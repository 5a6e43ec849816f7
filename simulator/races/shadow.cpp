#include "races/shadow.hpp"

#include <algorithm>

namespace sim {
namespace {

constexpr std::size_t fewest_worth_pruning = 1024;

bool is_exclusive(use how) { return how >= use::write; }

page_mask bytes_within(std::uintptr_t begin, std::uintptr_t end, const footprint& used) {
  page_mask bytes;
  bytes.insert(begin, end);
  if (used.only) bytes.intersect(*used.only);
  return bytes;
}

// Narrows a race to the first run of bytes that both sides use, if there is one.
std::optional<race> narrowed(race found) {
  if (!found.first.only && !found.second.only) return found;
  page_mask both = bytes_within(found.begin, found.end, found.first);
  if (found.second.only) both.intersect(*found.second.only);
  if (both.empty()) return std::nullopt;
  while (!both.contains(found.begin)) ++found.begin;
  std::uintptr_t end = found.begin;
  while (end < found.end && both.contains(end)) ++end;
  found.end = end;
  return found;
}

// Takes the bytes of `added` from `old`, and says whether none are left.
bool is_replaced(footprint& old, const footprint& added, std::uintptr_t begin, std::uintptr_t end) {
  if (!added.only) return true;
  page_mask rest = bytes_within(begin, end, old);
  rest.subtract(*added.only);
  if (rest.empty()) return true;
  old.only = std::make_shared<const page_mask>(rest);
  return false;
}

}  // namespace

shadow::interval_map::iterator shadow::cut(std::uintptr_t at) {
  const auto next = intervals_.lower_bound(at);
  if (next == intervals_.begin()) return next;
  interval& around = std::prev(next)->second;
  if (around.end <= at) return next;
  return intervals_.emplace_hint(next, at,
                                 interval{std::exchange(around.end, at), around.footprints});
}

std::optional<race> shadow::add(const used_bytes& bytes, std::shared_ptr<const culprit> by,
                                const predicate& is_before) {
  const footprint added{std::move(by), bytes.how, bytes.only};
  std::uintptr_t begin = bytes.begin;
  const std::uintptr_t end = bytes.end;
  cut(end);
  auto next = cut(begin);
  for (interval* last = nullptr; begin < end; begin = last->end) {
    if (next == intervals_.end() || next->first > begin) {
      const std::uintptr_t gap_end = next == intervals_.end() ? end : std::min(end, next->first);
      next = intervals_.emplace_hint(next, begin, interval{gap_end, {}});
    }
    std::vector<footprint>& footprints = next->second.footprints;
    for (footprint& old : footprints) {
      const bool is_alike = old.how == added.how;
      if (is_before(old)) {
        const bool is_weaker = is_alike || is_exclusive(added.how);
        if (is_weaker && is_replaced(old, added, begin, next->second.end)) old.by = nullptr;
      } else if (!is_alike || is_exclusive(added.how)) {
        if (auto found = narrowed({old, added, begin, next->second.end})) return found;
      }
    }
    std::erase_if(footprints, [](const footprint& old) { return !old.by; });
    footprints.push_back(added);
    ++added_;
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
  if (added_ < kept_ + fewest_worth_pruning) return;
  kept_ = added_ = 0;
  for (auto next = intervals_.begin(); next != intervals_.end();) {
    std::erase_if(next->second.footprints, std::cref(obsolete));
    kept_ += next->second.footprints.size();
    next = next->second.footprints.empty() ? intervals_.erase(next) : std::next(next);
  }
}

}  // namespace sim
