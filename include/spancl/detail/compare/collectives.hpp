#pragma once

// What checked mode adds to the comparison of calls: layouts, refusals and whole batches.

#include <spancl/core/detail/blocks.hpp>
#include <spancl/core/detail/codec.hpp>
#include <spancl/detail/compare/calls.hpp>
#include <spancl/detail/compare/verdict.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// What one rank hands in about a collective that it is about to launch, or has refused.
struct checked_call {
  /// With more ranks, the summary's sums stand for the counts, so that the size of this has a
  /// bound.
  static constexpr int most_listed = 32;

  past_call made;
  std::string refusal = {};
  std::string layout = {};                   // must be the same on all ranks
  std::vector<std::uint64_t> sends = {};     // by peer; empty unless each pair has its own count
  std::vector<std::uint64_t> receives = {};  // likewise

  [[nodiscard]] std::string as_cause_of_drop() const {
    return concat("its group was dropped, because the call", describe_label(made.label), " at ",
                  made.where, " was refused: ", refusal);
  }

  static checked_call of(past_call made, int ranks, const operand& in, const operand& out) {
    checked_call mine{std::move(made)};
    const call_summary& what = mine.made.what;
    const auto counts = [&](const operand& side) {
      std::vector<std::uint64_t> by_peer;
      by_peer.reserve(static_cast<std::size_t>(ranks));
      for (int peer = 0; peer < ranks; ++peer) {
        by_peer.push_back(side.is_list() || peer == what.root ? side[peer].count : 0);
      }
      return by_peer;
    };
    if (!in.is_list() && !out.is_list()) {
      mine.layout = "equal counts";
    } else if (is_any(what.kind, operation::all_gather_v, operation::reduce_scatter_v)) {
      const std::vector<std::uint64_t> all = counts(in.is_list() ? in : out);
      mine.layout = "the counts " + join(all, most_listed);
      if (ranks > most_listed)
        mine.layout += ", with the checksum " + to_hex(stable_hash(encode(all)));
    } else {
      mine.layout = "unequal counts";
      if (ranks > most_listed) return mine;
      mine.sends = counts(in);
      mine.receives = counts(out);
    }
    return mine;
  }

  static void fields(auto& self, auto visit) {
    visit(self.made, self.refusal, self.layout, self.sends, self.receives);
  }
};

/// All ranks' versions of one call.
using checked_versions = std::vector<const checked_call*>;

/// A sender whose count is not the one that its receiver expects, or nothing.
inline std::string find_unequal_pair(const checked_versions& by_rank,
                                     std::span<const rank_call> versions,
                                     const named_group& group) {
  for (std::size_t from = 0; from < by_rank.size(); ++from) {
    const std::vector<std::uint64_t>& sends = by_rank[from]->sends;
    for (std::size_t to = 0; to < sends.size(); ++to) {
      const std::uint64_t expected = by_rank.at(to)->receives.at(from);
      if (sends[to] == expected) continue;
      return describe_unequal_pair(versions, group, from, to, concat(sends[to]),
                                   concat("but rank ", to, " expects ", expected));
    }
  }
  return compare_balances(versions, group);
}

inline verdict judge_call(const checked_versions& by_rank, const named_group& group) {
  const past_call& first = by_rank.front()->made;
  std::vector<rank_call> versions;
  tally refusals;
  tally layouts;
  bool has_one_kind = true;
  for (const checked_call* one : by_rank) {
    const auto rank = static_cast<int>(versions.size());
    versions.push_back({rank, &one->made});
    has_one_kind = has_one_kind && one->made.what.kind == first.what.kind;
    if (one->refusal.empty()) {
      layouts.add(rank, "gave " + one->layout);
    } else {
      refusals.add(rank, "refused it at " + one->made.where + ": " + one->refusal);
    }
  }
  std::string text = compare_calls(versions, group);
  std::string counts;
  if (layouts.size() > 1 && has_one_kind) {
    counts = indented(layouts.lines(group.global_ranks));
  } else if (text.empty() && refusals.size() == 0) {
    counts = find_unequal_pair(by_rank, versions, group);
  }
  const bool differs = !text.empty() || !counts.empty();
  // If all have refused it, each has had its own error, and they are still in step.
  if (!differs && (refusals.size() == 0 || layouts.size() == 0)) return {};
  if (text.empty()) text = disagreement_within(first, group);
  return {differs ? verdict::mismatch : verdict::refused,
          text + counts + indented(refusals.lines(group.global_ranks))};
}

/// Judges what each rank is about to launch: one call, or a batch's.
inline verdict judge_launch(const std::vector<std::vector<checked_call>>& by_rank,
                            const named_group& group) {
  tally lengths;
  std::size_t shortest = std::numeric_limits<std::size_t>::max();
  for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
    lengths.add(static_cast<int>(rank), concat("launched ", by_rank[rank].size(), " together"));
    shortest = std::min(shortest, by_rank[rank].size());
  }
  for (std::size_t index = 0; index < shortest; ++index) {
    checked_versions versions;
    versions.reserve(by_rank.size());
    for (const auto& calls : by_rank) versions.push_back(&calls[index]);
    if (verdict found = judge_call(versions, group); found.result != verdict::agreed) return found;
  }
  if (lengths.size() == 1 || shortest == 0) return {};
  const past_call& first = by_rank[0][0].made;
  return {verdict::mismatch, concat(disagreement_about(first, group),
                                    " their groups hold different numbers of collectives, from ",
                                    describe(first), indented(lengths.lines(group.global_ranks)))};
}

}  // namespace SPANCL_NAMESPACE::detail
