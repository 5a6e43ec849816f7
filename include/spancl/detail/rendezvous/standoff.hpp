#pragma once

// Finds a standoff through the store. A rank that has waited for a while posts whom it waits for,
// and follows those entries, which may lead back to it.

#include <spancl/core/detail/codec.hpp>
#include <spancl/detail/compare/waiter.hpp>
#include <spancl/detail/rendezvous/store_round.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// For one rank's wait in one rendezvous.
class standoff_finder {
 public:
  /// `board` has an entry for each rank of the parent. `wanted` says in words what `topic` is.
  standoff_finder(store& shared, std::string board, int rank, int ranks, std::string_view topic,
                  std::string wanted)
      : store_(shared),
        board_(std::move(board)),
        entries_(shared, board_, ranks),
        own_{waiter::of(rank, topic, std::move(wanted))} {}

  standoff_finder(const standoff_finder&) = delete;
  standoff_finder& operator=(const standoff_finder&) = delete;

  /// The ranks of a standoff leave together, so that none tries again with one that has not heard.
  ~standoff_finder() {
    if (!has_posted_) return;
    try {
      const std::optional<entry> last = read(own_.rank);
      entries_.erase_entry(own_.rank);
      if (last && last->attempt == own_.attempt && !last->finding.empty())
        store_round(store_, concat(board_, "/", last->finder), last->readers).wait_for_readers();
    } catch (...) {  // the store has gone
    }
  }

  /// What the ranks disagree about, or nothing. `absent` are those that this one waits for.
  std::string look(std::span<const int> absent) {
    if (absent.empty() || !pause_.expired()) return "";
    pause_ = deadline(period);
    const std::optional<entry> posted = has_posted_ ? read(own_.rank) : std::nullopt;
    const bool is_current = posted && posted->attempt == own_.attempt;
    if (is_current && !posted->finding.empty()) return posted->finding;

    const std::vector<entry> waiting = read_waiting(absent);
    own_.awaited = waiting.empty() ? absent.front() : waiting.front().rank;
    has_posted_ = true;
    if (!is_current || posted->awaited != own_.awaited) entries_.post(own_.rank, encode(own_));

    // The entries are read one by one, and may be out of date. So the circle must be seen twice.
    const std::vector<entry> circle = waiting.empty() ? waiting : circle_through(waiting.front());
    const std::string before = std::exchange(last_circle_, encode(circle));
    return circle.empty() || before != last_circle_ ? "" : tell_all(circle);
  }

 private:
  static constexpr std::chrono::milliseconds period{250};
  static constexpr std::size_t longest_circle = 64;

  struct entry : waiter {
    int awaited = 0;
    // The rank that finds a standoff adds these.
    std::string finding = {};
    std::string finder = {};
    int readers = 0;

    static void fields(auto& self, auto visit) {
      waiter::fields(self, visit);
      visit(self.awaited, self.finding, self.finder, self.readers);
    }
  };

  [[nodiscard]] std::optional<entry> read(int rank) const {
    const std::optional<std::string> bytes = entries_.entry(rank, {});
    return bytes ? std::optional(decode<entry>(*bytes)) : std::nullopt;
  }

  [[nodiscard]] std::vector<entry> read_waiting(std::span<const int> ranks) const {
    std::vector<entry> waiting;
    for (const auto& bytes : entries_.read(ranks, deadline({}))) {
      if (bytes) waiting.push_back(decode<entry>(*bytes));
    }
    std::erase_if(waiting, [](const entry& one) { return !one.finding.empty(); });
    return waiting;
  }

  /// Empty unless there is one, with several topics, and this is its lowest rank.
  [[nodiscard]] std::vector<entry> circle_through(const entry& first) const {
    std::vector<entry> circle{own_};
    for (std::optional<entry> next = first;
         next && next->finding.empty() && next->rank > own_.rank && circle.size() < longest_circle;
         next = read(next->awaited)) {
      circle.push_back(*next);
      if (next->awaited == own_.rank) return is_standoff(circle) ? circle : std::vector<entry>();
    }
    return {};
  }

  /// Tells the ranks of the circle, and those that wait for one of them or in the same rendezvous.
  std::string tell_all(const std::vector<entry>& circle) {
    std::vector<entry> stuck = read_waiting(entries_.all_ranks());
    std::erase_if(stuck, [&](const entry& one) {
      return std::none_of(circle.begin(), circle.end(), [&](const entry& member) {
        return one.topic == member.topic || one.awaited == member.rank;
      });
    });
    std::string finding = describe_standoff(stuck);
    for (entry& one : stuck) {
      one.finding = finding;
      one.finder = own_.attempt;
      one.readers = static_cast<int>(stuck.size());
      entries_.post(one.rank, encode(one));
    }
    return finding;
  }

  store& store_;
  std::string board_;
  store_round entries_;
  entry own_;
  deadline pause_{period};
  bool has_posted_ = false;
  std::string last_circle_;
};

}  // namespace SPANCL_NAMESPACE::detail
