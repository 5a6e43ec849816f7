#pragma once

#include <spancl/core/detail/expert_counts.hpp>
#include <spancl/core/layout.hpp>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <source_location>
#include <span>
#include <string>
#include <vector>

namespace SPANCL_NAMESPACE {

/// One rank's plan for `dispatch` and `combine`: how many rows it sends to each expert, and how
/// many each of its own experts gets from each rank.
///
/// Every rank holds `experts_per_rank()` experts, and expert e is on rank
/// `e / experts_per_rank()`. A plan comes from `exchange_routing`, or from counts that the
/// program has. It cannot be changed, and its copies share their counts.
class routing {
 public:
  /// Makes a plan for no ranks.
  routing() = default;

  /// Makes the plan of `rank`, with no communication.
  ///
  /// `all_counts` holds, for each rank in turn, the rows that it sends to each expert of
  /// the job. It is the same on all ranks. The call throws `argument_error` if there is no such
  /// rank, the ranks do not divide the counts or the experts, a count is negative or the total
  /// overflows.
  template <class Counts>
  routing(const Counts& all_counts, int rank_count, int rank,
          std::source_location where = std::source_location::current())
      : routing(from_all(detail::count_list(all_counts), rank_count, rank, where)) {}

  /// Makes the plan of `rank` from a braced list of all ranks' counts.
  routing(std::initializer_list<any_count> all_counts, int rank_count, int rank,
          std::source_location where = std::source_location::current())
      : routing(from_all({all_counts.begin(), all_counts.size()}, rank_count, rank, where)) {}

  /// Makes the plan of `rank` from counts that the program has exchanged itself.
  ///
  /// `sent` holds this rank's rows for each expert of the job. `received` is what an `all_to_all`
  /// of those gives: for each rank in turn, the rows that it sends to each of this rank's experts.
  /// All ranks make their plans in this way. The call throws `argument_error` as the constructor
  /// does, and if the two lists differ in length or in what this rank sends itself.
  template <class Sent, class Received>
  [[nodiscard]] static routing from_exchanged(
      const Sent& sent, const Received& received, int rank_count, int rank,
      std::source_location where = std::source_location::current()) {
    const std::vector<any_count> own = detail::count_list(sent);
    const std::vector<any_count> arrived = detail::count_list(received);
    const std::string fault = detail::exchange_fault(own, arrived, rank_count, rank, "expert");
    if (!fault.empty()) detail::refuse_value("routing", where, fault);
    return {own, arrived, rank_count, rank};
  }

  /// Returns the number of ranks.
  [[nodiscard]] int rank_count() const noexcept { return ranks_; }
  /// Returns the rank whose plan this is.
  [[nodiscard]] int rank() const noexcept { return rank_; }
  /// Returns the number of experts that each rank holds.
  [[nodiscard]] int experts_per_rank() const noexcept { return received_.size(); }

  /// Returns the layout of the input of `dispatch`, with a count for each expert of the job.
  [[nodiscard]] layout sent() const noexcept { return sent_; }
  /// Returns the layout of the output of `dispatch`, with a count for each of this rank's experts.
  [[nodiscard]] layout received() const noexcept { return received_; }
  /// Returns the layout of that output by expert and sender. Entry `e * rank_count() + r` is what
  /// local expert e gets from rank r.
  [[nodiscard]] layout received_by_sender() const noexcept { return received_by_sender_; }

  /// Returns this plan with every count multiplied by `width`, so that rows become elements. It
  /// does not allocate. Throws `argument_error` if `width` is negative or the total of all ranks
  /// overflows.
  [[nodiscard]] routing scaled(any_count width,
                               std::source_location where = std::source_location::current()) const {
    routing result = *this;
    result.total_ = detail::scale_total("routing", total_, width, where);
    result.balance_ *= width.value();
    result.sent_ = sent_.scaled(width, where);
    result.received_ = received_.scaled(width, where);
    result.received_by_sender_ = received_by_sender_.scaled(width, where);
    return result;
  }

 private:
  friend detail::access;

  /// The lists have passed `exchange_fault`, and `arrived` is by sender.
  routing(std::span<const any_count> own, std::span<const any_count> arrived, int ranks, int rank)
      : ranks_(ranks), rank_(rank) {
    const std::size_t each = own.size() / static_cast<std::size_t>(ranks);
    std::vector<std::size_t> counts;
    for (const any_count count : own) counts.push_back(count.value());
    sent_ = layout(counts);
    std::vector<std::size_t> totals(each);
    detail::count_sums sends;
    detail::count_sums receives;
    auto next = counts.begin();
    for (std::size_t expert = 0; expert < each; ++expert) {
      // So that rows for another expert of the same rank do not balance.
      const std::uint64_t weight = expert == 0 ? 1 : detail::mix(expert) | 1U;
      for (int peer = 0; peer < ranks; ++peer) {
        const std::size_t at = (static_cast<std::size_t>(peer) * each) + expert;
        sends.add(peer, own[at].value() * weight);
        receives.add(peer, arrived[at].value() * weight);
        totals[expert] += * next++ = arrived[at].value();
      }
    }
    balance_ = detail::balance_of(rank, sends, receives);
    received_ = layout(totals);
    received_by_sender_ = layout(counts);
  }

  /// With a summary of every rank's list, which have passed `routing_fault`.
  routing(std::span<const any_count> own, std::span<const any_count> arrived,
          std::span<const detail::count_summary> by_rank, int rank)
      : routing(own, arrived, static_cast<int>(by_rank.size()), rank) {
    for (const detail::count_summary& one : by_rank) {
      total_ += one.total;
      checksum_ = detail::mix(checksum_ + one.checksum);
    }
  }

  static routing from_all(std::span<const any_count> all, int ranks, int rank,
                          std::source_location where) {
    if (rank < 0 || rank >= ranks) {
      detail::refuse_value("routing", where, "there is no rank ", rank, " among ", ranks);
    }
    std::vector<detail::count_summary> by_rank(static_cast<std::size_t>(ranks));
    if (all.size() % by_rank.size() != 0) {
      detail::refuse_value("routing", where, all.size(), " counts do not divide evenly among ",
                           ranks, " ranks");
    }
    const std::size_t experts = all.size() / by_rank.size();
    const auto list_of = [&](std::size_t sender) { return all.subspan(sender * experts, experts); };
    for (std::size_t sender = 0; sender < by_rank.size(); ++sender) {
      by_rank[sender] = detail::count_summary::of(list_of(sender));
    }
    if (const std::string fault = detail::routing_fault(by_rank); !fault.empty()) {
      detail::refuse_value("routing", where, fault);
    }
    const auto own = static_cast<std::size_t>(rank);
    const std::size_t each = experts / by_rank.size();
    std::vector<any_count> arrived;
    for (std::size_t sender = 0; sender < by_rank.size(); ++sender) {
      for (const any_count count : list_of(sender).subspan(own * each, each))
        arrived.push_back(count);
    }
    return {list_of(own), arrived, by_rank, rank};
  }

  layout sent_;
  layout received_;
  layout received_by_sender_;
  // These two cover all ranks' counts. They are equal on all ranks whose plans fit each other, and
  // 0 in a plan that knows only its own counts.
  std::size_t total_ = 0;
  std::uint64_t checksum_ = 0;
  std::uint64_t balance_ = 0;
  int ranks_ = 0;
  int rank_ = 0;
};

}  // namespace SPANCL_NAMESPACE
