#pragma once

#include <spancl/core/detail/codec.hpp>
#include <spancl/detail/compare/counts.hpp>
#include <spancl/detail/compare/text.hpp>
#include <spancl/detail/state/communicator_state.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <tuple>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// What checked mode compares of one rank's call.
struct call_summary {
  /// With more ranks, checksums stand for the counts, so that a summary's size has a bound.
  static constexpr int most_listed = 32;

  past_call made;
  std::string refusal;
  std::string layout;                   // must be the same on all ranks
  std::vector<std::uint64_t> sends;     // by peer; empty where a pair's size is not the pair's own
  std::vector<std::uint64_t> receives;  // likewise
  count_checksum pairs = {};            // in place of those two

  [[nodiscard]] std::string as_cause_of_drop() const {
    return concat("its group was dropped, because the call at ", made.where,
                  " was refused: ", refusal);
  }

  static call_summary of(const communicator_state& state, const call& c) {
    return {state.history.upcoming(c), {}, {}, {}, {}};
  }

  static call_summary of(const communicator_state& state, const call& c, const operand& in,
                         const operand& out) {
    call_summary mine = of(state, c);
    const auto counts = [&](const operand& side) {
      std::vector<std::uint64_t> by_peer;
      by_peer.reserve(static_cast<std::size_t>(state.size));
      for (int peer = 0; peer < state.size; ++peer) {
        by_peer.push_back(side.is_list() || peer == c.root ? side[peer].count : 0);
      }
      return by_peer;
    };
    if (!in.is_list() && !out.is_list()) {
      mine.layout = "equal counts";
    } else if (is_any(c.kind, collective::all_gather_v, collective::reduce_scatter_v)) {
      const std::vector<std::uint64_t> all = counts(in.is_list() ? in : out);
      mine.layout = "the counts " + join(all, most_listed);
      if (state.size > most_listed)
        mine.layout += ", with the checksum " + to_hex(stable_hash(encode(all)));
    } else if (state.size > most_listed) {
      mine.layout = "unequal counts";
      int peer = 0;
      for (const std::uint64_t count : counts(in)) mine.pairs.add(state.rank, peer++, count);
      peer = 0;
      for (const std::uint64_t count : counts(out)) mine.pairs.add(peer++, state.rank, -count);
    } else {
      mine.layout = "unequal counts";
      mine.sends = counts(in);
      mine.receives = counts(out);
    }
    return mine;
  }

  static auto fields(auto& self) {
    return std::tie(self.made, self.refusal, self.layout, self.sends, self.receives, self.pairs);
  }
};

inline std::string name_ends(int sender, int receiver) {
  return concat("the sender is global rank ", sender, ", and the receiver global rank ", receiver);
}

inline std::string find_unequal_checksum(const std::vector<const call_summary*>& by_rank,
                                         std::span<const int> global_ranks) {
  count_checksum total;
  for (const call_summary* one : by_rank) {
    if (!one->refusal.empty() || one->layout != by_rank[0]->layout) return "";
    total += one->pairs;
  }
  if (total == count_checksum{}) return "";
  const std::string start = concat(" in ", describe_arguments(by_rank[0]->made), ",");
  const auto pair = total.only_pair(static_cast<int>(by_rank.size()));
  if (!pair) {
    return concat(start, " at ", by_rank[0]->made.where,
                  " several ranks send other counts than their receivers expect; with up to ",
                  call_summary::most_listed, " ranks, one such pair would be named");
  }
  const auto from = static_cast<std::size_t>(pair->from);
  const auto to = static_cast<std::size_t>(pair->to);
  const bool is_more = pair->surplus > 0;
  return start +
         indented({concat("rank ", from, " sends ", is_more ? total.surplus : -total.surplus,
                          is_more ? " more" : " fewer", " elements to rank ", to, " at ",
                          by_rank[from]->made.where),
                   concat("than rank ", to, " expects at ", by_rank[to]->made.where),
                   name_ends(global_ranks[from], global_ranks[to])});
}

inline std::string find_unequal_pair(const std::vector<const call_summary*>& by_rank,
                                     std::span<const int> global_ranks) {
  for (const call_summary* one : by_rank) {
    if (one->sends.size() != by_rank.size() || one->receives.size() != by_rank.size()) return "";
  }
  for (std::size_t from = 0; from < by_rank.size(); ++from) {
    for (std::size_t to = 0; to < by_rank.size(); ++to) {
      const call_summary& sender = *by_rank[from];
      const call_summary& receiver = *by_rank[to];
      if (sender.sends[to] == receiver.receives[from]) continue;
      return concat(" in ", describe_arguments(sender.made), ",",
                    indented({concat("rank ", from, " sends ", sender.sends[to],
                                     " elements to rank ", to, " at ", sender.made.where, ","),
                              concat("but rank ", to, " expects ", receiver.receives[from], " at ",
                                     receiver.made.where),
                              name_ends(global_ranks[from], global_ranks[to])}));
    }
  }
  return "";
}

/// Compares all ranks' versions of one call. The text does not yet say which call it is.
inline comparison compare_call(const std::vector<const call_summary*>& by_rank,
                               std::span<const int> global_ranks) {
  std::vector<const past_call*> calls;
  tally refusals;
  tally layouts;
  for (const call_summary* one : by_rank) {
    const auto rank = static_cast<int>(calls.size());
    calls.push_back(&one->made);
    if (one->refusal.empty()) {
      layouts.add(rank, "gave " + one->layout);
    } else {
      refusals.add(rank, "refused it at " + one->made.where + ": " + one->refusal);
    }
  }
  std::string text = find_disagreement(calls, global_ranks);
  const bool has_layouts =
      layouts.size() > 1 && std::all_of(calls.begin(), calls.end(), [&](auto* one) {
        return one->what.kind() == calls[0]->what.kind();
      });
  if (has_layouts) {
    if (text.empty()) text = " in " + describe_arguments(*calls[0]) + " at " + calls[0]->where;
    text += indented(layouts.lines(global_ranks));
  }
  if (text.empty()) text = find_unequal_pair(by_rank, global_ranks);
  if (text.empty()) text = find_unequal_checksum(by_rank, global_ranks);
  if (refusals.size() == 0) {
    return {text.empty() ? comparison::outcome::agreed : comparison::outcome::mismatch, text};
  }
  const std::string who = indented(refusals.lines(global_ranks));
  if (!text.empty()) return {comparison::outcome::mismatch, text + who};
  // Each has had its own error then, and they are still in step.
  if (layouts.size() == 0) return {};
  return {comparison::outcome::refused, " " + describe_arguments(*calls[0]) + who};
}

/// Compares what each rank is about to launch: one call, or a batch's.
inline comparison compare_summaries(const communicator_state& state,
                                    const std::vector<std::vector<call_summary>>& by_rank) {
  const auto about = [&](const call_summary& subject) {
    return concat("the ranks of ", quote(state.settings.name), " disagree about call ",
                  subject.made.number, ":");
  };
  tally lengths;
  std::size_t shortest = std::numeric_limits<std::size_t>::max();
  for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
    lengths.add(static_cast<int>(rank), concat("launched ", by_rank[rank].size(), " together"));
    shortest = std::min(shortest, by_rank[rank].size());
  }
  for (std::size_t index = 0; index < shortest; ++index) {
    std::vector<const call_summary*> versions;
    versions.reserve(by_rank.size());
    for (const auto& summaries : by_rank) versions.push_back(&summaries[index]);
    const comparison found = compare_call(versions, state.global_ranks);
    if (found.result != comparison::outcome::agreed) {
      return {found.result, about(*versions[0]) + found.text};
    }
  }
  if (lengths.size() == 1 || shortest == 0) return {};
  return {comparison::outcome::mismatch,
          about(by_rank[0][0]) + " their groups hold different numbers of collectives, from " +
              describe(by_rank[0][0].made) + indented(lengths.lines(state.global_ranks))};
}

}  // namespace SPANCL_NAMESPACE::detail
