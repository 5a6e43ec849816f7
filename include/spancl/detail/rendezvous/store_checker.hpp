#pragma once

#include <spancl/core/detail/codec.hpp>
#include <spancl/core/detail/thread.hpp>
#include <spancl/detail/compare/collectives.hpp>
#include <spancl/detail/rendezvous/leftovers.hpp>
#include <spancl/detail/rendezvous/store_round.hpp>
#include <spancl/detail/state/communicator_state.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Checked mode through the job's store.
///
/// Collectives are compared in a round. The last rank to post, or the first to time out, reads the
/// entries, so posting never waits. The two ends of a transfer each post a summary, and the second
/// compares them, so a correct transfer does not wait for its peer.
///
/// Its overrides are cold, or g++ would guess them as the targets of virtual calls, and compile
/// them in a file that has no store.
class store_checker final : public call_checker {
 public:
  store_checker(communicator_state& state, std::shared_ptr<store> shared, std::string key)
      : state_(state), store_(std::move(shared)), key_(std::move(key)) {}

  store_checker(const store_checker&) = delete;
  store_checker& operator=(const store_checker&) = delete;

  [[gnu::cold]] ~store_checker() override {
    try {
      posted_counts own{rounds_, {}};
      for (const auto& [pair, count] : transfers_posted_) own.transfers.push_back({pair, count});
      finishes_in_time(
          state_.failed() ? deadline(last_wait) : state_.new_deadline(),
          [held = store_, key = key_, rank = state_.rank, size = state_.size, own,
           failed = state_.failed()] { leave_comparisons(*held, key, rank, size, own, failed); });
    } catch (...) {  // the store has gone
    }
  }

  [[gnu::cold]] void note_call(const call& c, const operand& in, const operand& out) override {
    if (!is_point_to_point(c.kind)) {
      summaries_.push_back(checked_call::of(state_.history.upcoming(c), state_.size, in, out));
      return;
    }
    // NCCL waits for the peer inside a transfer that makes a connection, where no error could
    // reach this rank any more. So that one waits here instead.
    const bool is_send = c.kind == operation::send;
    transfers_.push_back(
        {{state_.history.upcoming(c), !state_.may_be_connected(c.peer, is_send)}, {}});
  }

  [[gnu::cold]] void note_refusal(const call& c, std::string_view cause) override {
    summaries_.push_back({state_.history.upcoming(c), std::string(cause)});
  }

  [[gnu::cold]] void post() override {
    for (transfer& one : transfers_) post_transfer(one);
    if (summaries_.empty()) return;
    posted_ = summaries_.front().made;
    state_.links.watch()->note_comparing(posted_);
    const store_round now = round(++rounds_);
    now.post(state_.rank, encode(std::exchange(summaries_, {})));
    if (now.arrive()) compare_if_elected(now);
  }

  [[gnu::cold]] verdict await() override {
    const deadline limit = state_.interruptible_deadline();
    verdict found = std::exchange(found_, {});
    const std::vector<transfer> transfers = std::exchange(transfers_, {});
    const std::optional<past_call> posted = std::exchange(posted_, {});
    if (const std::string told = std::exchange(told_, {}); !told.empty())
      pair_round(told).wait_for_readers();
    if (posted && found.result == verdict::agreed)
      found = await_result(round(rounds_), *posted, limit);
    for (const transfer& one : transfers) {
      if (one.key.empty() || found.result != verdict::agreed) continue;
      found = await_result(pair_round(one.key), one.end.made, limit);
      pair_round(one.key).erase_result();
    }
    return found;
  }

  [[gnu::cold]] void drop() override {
    transfers_.clear();
    const auto is_refused = [](const checked_call& one) { return !one.refusal.empty(); };
    const auto refused = std::find_if(summaries_.begin(), summaries_.end(), is_refused);
    if (refused != summaries_.end()) {
      const std::string cause = refused->as_cause_of_drop();
      for (checked_call& one : summaries_) one.refusal = is_refused(one) ? one.refusal : cause;
      post();
      round(rounds_).wait_for_readers();
    }
    summaries_.clear();
    if (std::exchange(posted_, {})) state_.links.watch()->note_comparing({});
    found_ = {};
    told_.clear();
  }

 private:
  struct transfer_end {
    past_call made;
    bool is_waiting = false;  // and so not launched

    static void fields(auto& self, auto visit) { visit(self.made, self.is_waiting); }
  };

  struct transfer {
    transfer_end end;
    std::string key;  // of its round, while it waits for the other end
  };

  [[nodiscard]] store_round round(std::uint64_t number) const {
    return {*store_, round_key(key_, number), state_.size};
  }
  [[nodiscard]] store_round pair_round(const std::string& key) const { return {*store_, key, 2}; }

  void post_transfer(transfer& one) {
    const past_call& own = one.end.made;
    const bool is_send = own.what.kind == operation::send;
    const int peer = own.what.peer;
    const std::string one_way = concat(key_, "/transfer/", is_send ? state_.rank : peer, "/",
                                       is_send ? peer : state_.rank, "/");
    const std::string key = concat(one_way, ++transfers_posted_[one_way]);
    const store_round pair = pair_round(key);
    pair.post(is_send ? 0 : 1, encode(one.end));
    if (!pair.arrive()) {
      if (one.end.is_waiting) one.key = key;
      if (one.end.is_waiting && !state_.in_batch.is_member())
        state_.links.watch()->note_comparing(own);
      return;
    }
    const auto other = decode<transfer_end>(pair.entry(is_send ? 1 : 0, {}).value_or(""));
    pair.erase_all();
    const std::string fault = compare_calls(own, other.made, state_.group());
    const verdict found{fault.empty()      ? verdict::agreed
                        : other.is_waiting ? verdict::mismatch
                                           : verdict::late_mismatch,
                        fault};
    if (other.is_waiting) pair.publish(encode(found));
    if (found.result == verdict::mismatch && told_.empty()) told_ = key;
    if (found.result > found_.result) found_ = found;
  }

  verdict await_result(const store_round& from, const past_call& own, const deadline& limit) {
    std::optional<std::string> result;
    limit.wait([&](std::chrono::milliseconds slice) {
      result = from.result(slice);
      return result || state_.failed();
    });
    // Winning the election keeps a late rank from launching its half.
    if (!result && !is_point_to_point(own.what.kind)) {
      compare_if_elected(from);
      result = from.result(last_wait);
    }
    auto found = result ? decode<verdict>(*result) : verdict{verdict::timeout, ""};
    if (found.result == verdict::timeout) {
      found.text =
          concat("timed out after ", limit.timeout(), " in checked mode; pending: ", describe(own));
    } else if (found.result != verdict::agreed) {
      from.wait_for_readers();
    }
    return found;
  }

  void compare_if_elected(const store_round& now) {
    if (!now.elect()) return;
    std::vector<std::vector<checked_call>> by_rank;
    for (const auto& entry : now.read(now.all_ranks())) {
      if (entry) by_rank.push_back(decode<std::vector<checked_call>>(*entry));
    }
    now.erase_entries();
    if (std::cmp_less(by_rank.size(), state_.size)) {
      now.publish(encode(verdict{verdict::timeout, ""}));
      return;
    }
    // Every rank has read the last result, or it would not have come to this round.
    if (rounds_ > 1) round(rounds_ - 1).erase_result();
    now.publish(encode(judge_launch(by_rank, state_.group())));
  }

  // How long a rank that has failed or timed out still waits for the store.
  static constexpr std::chrono::milliseconds last_wait{2000};

  communicator_state& state_;
  const std::shared_ptr<store> store_;
  const std::string key_;
  std::vector<checked_call> summaries_;
  std::optional<past_call> posted_;  // the first call of the round that is under way
  std::uint64_t rounds_ = 0;
  std::vector<transfer> transfers_;
  std::map<std::string, std::uint64_t, std::less<>> transfers_posted_;  // by their common key
  std::string told_;  // the round of a transfer whose other end has a mismatch to read
  verdict found_;     // about the transfers that were posted
};

}  // namespace SPANCL_NAMESPACE::detail
