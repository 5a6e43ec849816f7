#pragma once

// Compares two ranks' versions of a series: a communicator's collectives, or the transfers from one
// rank to another. Checksums cover all of it, and the calls that are still kept say where it
// differs.

#include <spancl/detail/compare/summary.hpp>
#include <spancl/detail/compare/trail.hpp>

#include <cstdint>
#include <limits>
#include <map>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// What `call_checksums` held at one moment.
struct series_trails {
  trail calls;
  trail views;

  /// True if neither more milestones nor the calls themselves could show a difference.
  [[nodiscard]] bool ends_like(const series_trails& other) const {
    return end_of(calls) == end_of(other.calls) &&
           (views.empty() || other.views.empty() || end_of(views) == end_of(other.views));
  }

  static void fields(auto& self, auto visit) { visit(self.calls, self.views); }
};

/// Places in a series count from 1.
inline constexpr std::uint64_t nowhere = std::numeric_limits<std::uint64_t>::max();

struct series_difference {
  std::uint64_t agreed_to = 0;         // the checksums are equal up to here
  std::uint64_t differs_by = nowhere;  // and are not by here
  std::uint64_t first_kept = nowhere;  // the first kept call that differs
  std::uint64_t lines_part = nowhere;  // the first that was made at another source line

  [[nodiscard]] bool exists() const { return differs_by != nowhere; }
  /// True if no call before `first_kept` can be the cause.
  [[nodiscard]] bool is_named() const { return first_kept <= agreed_to + 1; }
};

class call_series {
 public:
  using kept_calls = std::map<std::uint64_t, const past_call*>;  // by place

  call_series(const series_trails& marks, kept_calls kept) : kept_(std::move(kept)) {
    for (const milestone& mark : marks.calls) checksums_[mark.count] = mark.checksum;
    for (milestone mark = end_of(marks.calls); at(mark.count) != nullptr;) {
      mark = mark.before(checksum_term(at(mark.count)->what));
      checksums_[mark.count] = mark.checksum;
    }
  }

  /// Null if it is not kept.
  [[nodiscard]] const past_call* at(std::uint64_t place) const {
    const auto found = kept_.find(place);
    return found != kept_.end() ? found->second : nullptr;
  }

  /// It takes time for this one's length, and little for that of `other`.
  [[nodiscard]] series_difference compare(const call_series& other) const {
    series_difference found;
    for (const auto& [count, checksum] : checksums_) {
      const auto theirs = other.checksums_.find(count);
      if (theirs == other.checksums_.end() || found.exists()) continue;
      (theirs->second == checksum ? found.agreed_to : found.differs_by) = count;
    }
    for (const auto& [place, own] : kept_) {
      const past_call* theirs = other.at(place);
      if (theirs == nullptr) continue;
      if (own->where != theirs->where && found.lines_part == nowhere) found.lines_part = place;
      if (agree(own->what, theirs->what)) continue;
      found.first_kept = place;
      if (place < found.differs_by) found.differs_by = place;
      break;
    }
    return found;
  }

 private:
  kept_calls kept_;
  std::map<std::uint64_t, std::uint64_t> checksums_;  // by count
};

enum class view_comparison : std::uint8_t {
  agreed,
  unknown,  // they gave views to different calls, so only the calls themselves can be compared
  differs,
};

inline view_comparison compare_views(const trail& one, const trail& other) {
  if (one.empty() || other.empty()) return view_comparison::agreed;
  milestone latest;
  std::uint64_t differing_bits = 1;
  for (const milestone& own : one) {
    for (const milestone& theirs : other) {
      if (own.count != theirs.count || own.count < latest.count) continue;
      latest = own;
      differing_bits = own.checksum ^ theirs.checksum;
    }
  }
  if (static_cast<std::uint32_t>(differing_bits) != 0) return view_comparison::unknown;
  return differing_bits != 0 ? view_comparison::differs : view_comparison::agreed;
}

}  // namespace SPANCL_NAMESPACE::detail
