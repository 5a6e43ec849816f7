#pragma once

#include <spancl/detail/compare/text.hpp>
#include <spancl/detail/compare/trail.hpp>
#include <spancl/detail/state/call_ring.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Checksums of calls that another rank makes in the same order.
struct call_checksums {
  running_checksum calls;
  /// Only of those with a view. Its low half depends on nothing but which calls they are, so ranks
  /// whose low halves are equal must have equal high halves.
  running_checksum views;

  /// `before` is the end of `calls`, which the caller has read.
  [[SPANCL_DETAIL_INLINE]] void add(milestone before, const call_summary& what) noexcept {
    if (what.view != view_shape::flat) {
      const std::uint64_t hash = static_cast<std::uint64_t>(what.view) * 0x9e3779b97f4a7c15U;
      views.add((hash >> 32U << 32U) + before.count);
    }
    calls.put(before.after(checksum_term(what)));
  }
};

/// Which of a communicator's graphs this is, from 1, and where it was captured.
struct graph_name {
  std::uint64_t number = 0;
  call_site site = {};
};

/// The last calls of a communicator, and checksums of them all. One thread records; any may read.
class call_history {
 public:
  static constexpr std::size_t capacity = call_ring::capacity;

  explicit call_history(int ranks)
      : pairs_(2 * static_cast<std::size_t>(ranks)), blocks_(pairs_.size()) {}

  /// Nothing until a call from the same source file has been recorded.
  [[nodiscard, SPANCL_DETAIL_INLINE]] std::optional<file_names::id> file_of(
      const call& c) const noexcept {
    return ring_.files.find(c.where.file_name());
  }

  /// A captured transfer is not counted. Each replay records it again.
  void record(const call& c, bool is_captured = false) noexcept {
    record_from(ring_.site_of(c.where).file, c, is_captured);
  }

  [[SPANCL_DETAIL_INLINE]] void record_from(file_names::id file, const call& c,
                                            bool is_captured = false) noexcept {
    auto what = summary_of(c);
    const call_site site{static_cast<std::uint32_t>(file), c.where.line()};
    if (!is_point_to_point(c.kind)) {
      const milestone before = collectives_.calls.end();
      ring_.put(before.count + transfers_.load(relaxed), what, site);
      if (is_pairwise(c.kind)) balances_.add(what.typed_balance());
      collectives_.add(before, what);
      return;
    }
    call_checksums& pair = pairs_[index_of(c.peer, c.kind == operation::send)];
    const milestone before = pair.calls.end();
    ring_.put(next_index(), what, site, is_captured ? 0 : before.count + 1);
    if (!is_captured) pair.add(before, what);
    increment(transfers_);
  }

  void record_replay(const call& c, graph_name graph) noexcept {
    const call_summary what{.kind = c.kind, .count = graph.number};
    ring_.put(next_index(), what, ring_.site_of(c.where), graph.site.to_word());
    collectives_.add(collectives_.calls.end(), what);
  }

  /// For a backend that pairs a collective's transfers with any others. The two ends of a transfer
  /// must then have launched equally many such blocks before it.
  [[SPANCL_DETAIL_INLINE]] void count_block(int peer, bool is_send) noexcept {
    ++blocks_[index_of(peer, is_send)];
  }

  /// The history before a capture.
  struct checkpoint {
    call_checksums collectives;
    running_checksum balances;
    std::uint64_t transfers;
    std::vector<std::uint64_t> blocks;
  };

  [[nodiscard]] checkpoint begin_capture() {
    checkpoint start{collectives_, balances_, transfers_, blocks_};
    ++captures_begun_;
    return start;
  }

  /// A capture that is not kept may have been this rank's alone, so its calls are forgotten.
  void end_capture(const checkpoint& start, bool is_kept) noexcept {
    std::copy(start.blocks.begin(), start.blocks.end(), blocks_.begin());  // none was launched
    if (!is_kept) {
      ring_.note_overwritten_before(recorded());
      collectives_ = start.collectives;
      balances_ = start.balances;
      transfers_ = start.transfers;
    }
    ++captures_ended_;
  }

  [[nodiscard]] graph_name name_graph(std::source_location where) noexcept {
    return {++graphs_, ring_.site_of(where)};
  }

  /// What is read between asking the first and the second can be forgotten, unless they are equal.
  [[nodiscard]] std::uint64_t captures_ended() const noexcept { return captures_ended_; }
  [[nodiscard]] std::uint64_t captures_begun() const noexcept { return captures_begun_; }

  [[nodiscard]] const call_checksums& of_collectives() const { return collectives_; }
  /// Of the pairwise collectives. Over all ranks it comes to zero.
  [[nodiscard]] const running_checksum& balances() const { return balances_; }
  [[nodiscard]] const call_checksums& transfers_with(int peer, bool is_send) const {
    return pairs_[index_of(peer, is_send)];
  }

  /// Calls of every kind so far.
  [[nodiscard]] std::uint64_t recorded() const noexcept { return collectives() + transfers_; }

  /// Calls that every rank makes, so far. Ranks share this numbering.
  [[nodiscard]] std::uint64_t collectives() const noexcept { return collectives_.calls.count(); }

  [[nodiscard]] operation last_kind() const noexcept {
    return recorded() == 0 ? operation::query : ring_.kind_at(recorded() - 1);
  }

  /// `c` as it would be recorded next. Only the recording thread may ask.
  [[nodiscard]] past_call upcoming(const call& c) const {
    past_call next{collectives() + 1, summary_of(c), concat(c.where), 0, text_of(c.label)};
    if (!is_point_to_point(c.kind)) return next;
    next.number = collectives();
    next.place_in_pair = transfers_with(c.peer, c.kind == operation::send).calls.count() + 1;
    return next;
  }

  [[nodiscard]] label_id add_label(std::string_view text) { return ring_.labels.add(text); }
  [[nodiscard]] std::string text_of(label_id label) const { return ring_.labels[label]; }

  /// At most `most` of the last calls, newest first.
  [[nodiscard, gnu::cold, gnu::noinline]] std::vector<past_call> last(std::size_t most) const {
    std::uint64_t number = 0;
    std::uint64_t transfers = 0;
    do {
      transfers = transfers_;
      number = collectives();
    } while (transfers != transfers_);
    const std::uint64_t end = number + transfers;
    std::vector<past_call> calls;
    while (calls.size() < std::min(most, ring_.kept_before(end, end))) {
      calls.push_back(ring_.at(end - 1 - calls.size()));
      calls.back().number = is_point_to_point(calls.back().what.kind) ? number : number--;
    }
    // Calls that were recorded meanwhile have overwritten the oldest.
    calls.resize(std::min(calls.size(), ring_.kept_before(end, recorded())));
    return calls;
  }

  /// One line per call, oldest first.
  [[nodiscard]] std::string print() const {
    std::string text;
    for (const past_call& one : last(63)) text.insert(0, describe(one) + "\n");
    return text;
  }

 private:
  using word = std::atomic<std::uint64_t>;
  static constexpr auto relaxed = std::memory_order_relaxed;

  /// With one writer, this needs no locked instruction.
  [[SPANCL_DETAIL_INLINE]] static void increment(word& counter) noexcept {
    counter.store(counter.load(relaxed) + 1, std::memory_order_release);
  }

  static std::size_t index_of(int peer, bool is_send) {
    return (2 * static_cast<std::size_t>(peer)) + (is_send ? 1 : 0);
  }

  [[nodiscard, SPANCL_DETAIL_INLINE]] std::uint64_t next_index() const noexcept {
    return collectives_.calls.end().count + transfers_.load(relaxed);
  }

  [[nodiscard, SPANCL_DETAIL_INLINE]] call_summary summary_of(const call& c) const noexcept {
    auto what = call_summary::of(c);
    if (is_point_to_point(c.kind))
      what.shape = blocks_[index_of(c.peer, c.kind == operation::send)];
    return what;
  }

  word transfers_{0};
  call_checksums collectives_;
  running_checksum balances_;
  std::vector<call_checksums> pairs_;
  std::vector<std::uint64_t> blocks_;  // only for the recording thread
  word captures_begun_{0};
  word captures_ended_{0};
  std::uint64_t graphs_ = 0;
  call_ring ring_;
};

}  // namespace SPANCL_NAMESPACE::detail
