#pragma once

#include <spancl/detail/compare/summary.hpp>
#include <spancl/detail/state/file_names.hpp>
#include <spancl/detail/state/label_texts.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <source_location>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// A source line, with its file among a ring's `files`.
struct call_site {
  std::uint32_t file = 0;
  std::uint32_t line = 0;

  [[nodiscard]] std::uint64_t to_word() const { return (std::uint64_t{file} << 32U) | line; }
};

/// The last calls, by their index among all. One thread puts; any may read, and must afterwards ask
/// whether what it read was still kept.
class call_ring {
 public:
  static constexpr std::size_t capacity = 2048;

  [[nodiscard]] call_site site_of(std::source_location where) noexcept {
    const std::optional<file_names::id> known = files.find(where.file_name());
    return {static_cast<std::uint32_t>(known ? *known : files.add(where.file_name())),
            where.line()};
  }

  /// `more` is a transfer's place in its pair, or where a replay's graph was captured. Neither has
  /// a balance, so it takes that word.
  [[SPANCL_DETAIL_INLINE]] void put(std::uint64_t index, const call_summary& what, call_site site,
                                    std::uint64_t more = 0) noexcept {
    entry& to = entries_[index % capacity];
    const auto [codes, count, ranks, shape, view, balance, label] = what.to_words();
    // The compiler usually knows, and then a plain call stores less.
    const bool is_long = (ranks | shape | balance | more | label) != 0;
    to.what[0].store(codes, relaxed);
    to.what[1].store(count, relaxed);
    to.line.store(site.line, relaxed);
    if (view != 0) {
      to.what[4].store(view, relaxed);
      site.file |= has_view;
    }
    if (is_long) {
      to.what[2].store(ranks, relaxed);
      to.what[3].store(shape, relaxed);
      to.what[5].store(balance | more, relaxed);
      to.what[6].store(label, relaxed);
      site.file |= has_rest;
    }
    to.file.store(site.file, relaxed);
  }

  [[nodiscard]] operation kind_at(std::uint64_t index) const noexcept {
    return call_summary::of(call_summary::words{entries_[index % capacity].what[0]}).kind;
  }

  /// All but its number.
  [[nodiscard]] past_call at(std::uint64_t index) const {
    const entry& from = entries_[index % capacity];
    const std::uint32_t file = from.file;
    const bool is_long = (file & has_rest) != 0;
    call_summary::words words{};
    std::copy_n(from.what.begin(), is_long ? words.size() : 2, words.begin());
    words[4] = (file & has_view) != 0 ? from.what[4].load() : 0;
    past_call past{0, call_summary::of(words),
                   concat(files[file % has_view], ":", from.line.load())};
    past.label = labels[past.what.label];
    if (is_pairwise(past.what.kind)) return past;
    const std::uint64_t more = std::exchange(past.what.balance, 0);
    if (past.what.kind != operation::graph_launch) {
      past.place_in_pair = more;
    } else {
      past.where += concat(", captured at ", files[more >> 32U], ":", more & 0xffffffffU);
    }
    return past;
  }

  /// How many calls before index `end` are kept, once there have been `recorded`.
  [[nodiscard]] std::size_t kept_before(std::uint64_t end, std::uint64_t recorded) const noexcept {
    // The next may be half way through its entry.
    const std::uint64_t reached = std::max(recorded, furthest_.load()) + 1;
    return end - std::min(end, reached - std::min<std::uint64_t>(reached, capacity));
  }

  /// For when the indexes go back from `recorded`.
  void note_overwritten_before(std::uint64_t recorded) noexcept {
    furthest_ = std::max(furthest_.load(), recorded);
  }

  file_names files;
  label_texts labels;

 private:
  using word = std::atomic<std::uint64_t>;
  static constexpr auto relaxed = std::memory_order_relaxed;

  static constexpr std::uint32_t has_view = 1U << 16U;
  static constexpr std::uint32_t has_rest = 1U << 17U;

  struct alignas(64) entry {  // one cache line
    std::array<word, 7> what;
    std::atomic<std::uint32_t> file;  // and above it, which words were stored
    std::atomic<std::uint32_t> line;
  };

  word furthest_{0};
  std::vector<entry> entries_ = std::vector<entry>(capacity);
};

}  // namespace SPANCL_NAMESPACE::detail
