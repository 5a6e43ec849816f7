#pragma once

#include <spancl/detail/compare/text.hpp>
#include <spancl/detail/state/file_names.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// The transfers in one direction between this rank and one other.
struct transfer_count {
  std::atomic<std::uint64_t> count{0};
  std::atomic<std::uint64_t> checksum{0};
};

/// The last calls of a communicator. One thread records; any thread may read.
class call_history {
 public:
  static constexpr std::size_t capacity = 2048;

  explicit call_history(int ranks) : pairs_(2 * static_cast<std::size_t>(ranks)) {}

  /// Nothing until a call from the same source file has been recorded.
  [[nodiscard, SPANCL_DETAIL_INLINE]] std::optional<file_names::id> file_of(
      const call& c) const noexcept {
    return files_.find(c.where.file_name());
  }

  /// A captured transfer is not counted. Each replay records it again.
  void record(const call& c, bool is_captured = false) noexcept {
    const std::optional<file_names::id> known = file_of(c);
    record_from(known ? *known : files_.add(c.where.file_name()), c, is_captured);
  }

  [[SPANCL_DETAIL_INLINE]] void record_from(file_names::id file, const call& c,
                                            bool is_captured = false) noexcept {
    auto what = call_summary::of(c);
    if (!is_point_to_point(c.kind)) {
      checksum_ = next_checksum(checksum_, what);
    } else {
      increment(transfers_);
      if (!is_captured) {
        transfer_count& pair = pairs_[index_of(c.peer, c.kind == operation::send)];
        pair.checksum.store(next_checksum(pair.checksum.load(relaxed), what), relaxed);
        increment(pair.count);
      }
    }
    const std::uint64_t index = recorded_.load(relaxed);
    entry& to = entries_[index % capacity];
    to.checksum.store(checksum_, relaxed);
    const auto [codes, ranks, count, shape] = what.to_words();
    to.what[0].store(codes, relaxed);
    to.what[1].store(ranks, relaxed);
    to.what[2].store(count, relaxed);
    to.what[3].store(shape, relaxed);
    to.file.store(static_cast<std::uint32_t>(is_captured ? file | captured : file), relaxed);
    to.line.store(c.where.line(), relaxed);
    recorded_.store(index + 1, std::memory_order_release);
  }

  [[nodiscard]] const transfer_count& transfers_with(int peer, bool is_send) const {
    return pairs_[index_of(peer, is_send)];
  }

  /// Calls of every kind so far.
  [[nodiscard]] std::uint64_t recorded() const noexcept { return recorded_; }

  /// Calls that every rank makes, so far. Ranks share this numbering.
  [[nodiscard]] std::uint64_t collectives() const noexcept {
    const std::uint64_t transfers = transfers_;
    const std::uint64_t all = recorded();
    return all > transfers ? all - transfers : 0;
  }

  [[nodiscard]] operation last_kind() const noexcept {
    const std::uint64_t all = recorded();
    return all == 0 ? operation::query : entries_[(all - 1) % capacity].summary().kind;
  }

  /// `c` as it would be recorded next. Only the recording thread may ask.
  [[nodiscard]] past_call upcoming(const call& c) const {
    const auto what = call_summary::of(c);
    if (is_point_to_point(c.kind)) return {collectives(), what, concat(c.where), checksum_};
    return {collectives() + 1, what, concat(c.where), next_checksum(checksum_, what)};
  }

  /// At most `most` of the last calls, newest first.
  [[nodiscard, gnu::cold, gnu::noinline]] std::vector<past_call> last(std::size_t most) const {
    std::uint64_t end = 0;
    std::uint64_t transfers = 0;
    do {
      transfers = transfers_;
      end = recorded();
    } while (transfers != transfers_);
    std::uint64_t number = end - std::min(end, transfers);
    std::vector<past_call> calls;
    while (calls.size() < std::min({most, readable, std::size_t{end}})) {
      const entry& from = entries_[(end - 1 - calls.size()) % capacity];
      calls.push_back({number, from.summary(),
                       concat(files_[from.file & ~captured], ":", from.line.load()), from.checksum,
                       (from.file & captured) != 0});
      if (!is_point_to_point(calls.back().what.kind)) --number;
    }
    // Calls that were recorded meanwhile have overwritten the oldest.
    calls.resize(std::min(calls.size(), readable - std::min(recorded() - end, readable)));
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
  // The recording thread may be half way through one entry.
  static constexpr std::size_t readable = capacity - 1;

  static constexpr std::uint32_t captured = 1U << 31U;

  struct alignas(64) entry {  // one cache line
    std::array<word, 4> what;
    word checksum;
    std::atomic<std::uint32_t> file;  // and `captured`
    std::atomic<std::uint32_t> line;

    [[nodiscard]] call_summary summary() const {
      return call_summary::of(call_summary::words{what[0], what[1], what[2], what[3]});
    }
  };

  /// With one writer, this needs no locked instruction.
  [[SPANCL_DETAIL_INLINE]] static void increment(word& counter) noexcept {
    counter.store(counter.load(relaxed) + 1, std::memory_order_release);
  }

  static std::size_t index_of(int peer, bool is_send) {
    return (2 * static_cast<std::size_t>(peer)) + (is_send ? 1 : 0);
  }

  word recorded_{0};
  word transfers_{0};
  std::uint64_t checksum_ = 0;
  std::vector<transfer_count> pairs_;
  file_names files_;
  std::vector<entry> entries_ = std::vector<entry>(capacity);
};

}  // namespace SPANCL_NAMESPACE::detail
