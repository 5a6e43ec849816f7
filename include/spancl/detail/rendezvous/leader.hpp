#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/stoppable_thread.hpp>
#include <spancl/detail/compare/tally.hpp>
#include <spancl/detail/rendezvous/follower.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// The side of a rendezvous that the first member takes.
class rendezvous_leader {
 public:
  rendezvous_leader(store& shared, const rendezvous_request& request, const deadline& limit)
      : store_(shared), request_(request), limit_(limit) {}

  rendezvous_result lead(function_ref<std::string()> make_payload) {
    if (const rendezvous_outcome outcome = gather(); outcome.has_failed()) {
      announce_failure(outcome);
      if (has_other_leader_) join_other_leader();
      outcome.throw_unless_agreed();
    }
    std::string payload;
    try {
      if (request_.when_all_have_come) request_.when_all_have_come(static_cast<int>(seats_.size()));
      payload = make_payload();
    } catch (const std::exception& failure) {
      announce_failure(
          {kind::failed, concat("rank ", request_.members.front(), " failed: ", failure.what())});
      throw;
    }
    for (std::size_t index = 1; index < seats_.size(); ++index) payload += seats_[index].addition;
    return {token_, payload, announce({kind::agreed, payload}), shares_gpu_};
  }

 private:
  using kind = rendezvous_outcome::kind;

  /// One place among the members.
  struct seat {
    int claims = 0;
    process_name claimant;  // the last
    std::string addition;
  };

  static constexpr std::chrono::milliseconds shortest_interval{200};
  // When the ranks or the size are wrong, nobody knows how many processes are still to come.
  static constexpr std::chrono::milliseconds late_arrival_time{3000};

  /// Sets the leader key, waits for the followers, and removes it. The outcome has no payload yet.
  rendezvous_outcome gather() {
    admit(follower_message::of(request_, token_));
    store_.set(leader_key_, token_);
    while (waiting()) {
      store_.get(keys_.message(last_expected()), std::min(limit_.slice(), request_.interval()));
      read_messages();
      if (waiting() && (detect_other_leader() || limit_.expired())) break;
      if (waiting() && request_.why_never) obstacle_ = request_.why_never(missing_ranks());
    }
    // A surplus process may be just behind the last member.
    read_messages();
    if (!unread_.empty() && store_.get(keys_.message(unread_.back()), shortest_interval)) {
      read_messages();
    }
    if (!detect_other_leader()) store_.erase(leader_key_);
    return decide();
  }

  /// Tells the followers, and gives them time to hear it: this process may be serving the store.
  /// Returns the keys that remain if one of them has not.
  std::vector<std::string> announce(rendezvous_outcome outcome) {
    outcome.readers = arrivals_ - 1;
    outcome.shares_gpu = shares_gpu_;
    store_.erase(keys_.sequence());
    if (outcome.readers == 0) return {};
    store_.set(keys_.outcome(), encode(outcome));
    if (store_.get(keys_.all_read(), request_.reply_time())) {
      store_.erase(keys_.all_read());
      return {};
    }
    std::vector<std::string> remaining = std::move(acknowledgements_);
    for (const std::int64_t number : unread_) remaining.push_back(keys_.message(number));
    for (const std::string& key :
         {keys_.sequence(), keys_.outcome(), keys_.readers(), keys_.all_read()})
      remaining.push_back(key);
    return remaining;
  }

  /// A store that fails too must not hide the cause, which the caller throws.
  void announce_failure(const rendezvous_outcome& outcome) {
    try {
      store_.erase_many(announce(outcome));
    } catch (const backend_error&) {  // the cause matters more
    }
  }

  /// That lets it and its followers see the conflict too, and it knows more.
  void join_other_leader() {
    if (!store_.get(leader_key_, {})) return;
    try {
      const deadline limit(std::min(limit_.remaining(), request_.reply_time()));
      rendezvous_follower(store_, request_, limit).join();
    } catch (const timeout_error&) {  // it has gone
    }
  }

  /// Changes a key from time to time, so that the followers can tell a slow leader from a lost one.
  /// A quick rendezvous costs the store nothing.
  void beat(stoppable_thread& own) const {
    try {
      int beats = 0;
      while (own.sleep_for(request_.reply_time() / 4))
        store_.set(keys_.heartbeat(), concat(++beats));
      if (beats != 0) store_.erase(keys_.heartbeat());
    } catch (...) {  // the leader meets the store's failure too
    }
  }

  [[nodiscard]] bool waiting() const {
    if (has_other_leader_ || !timed_out_follower_.empty() || obstacle_.has_failed()) return false;
    if (arrivals_ >= largest_size_) return false;
    return (sizes_.size() == 1 && rivals_.empty()) || !late_arrivals_.expired();
  }

  [[nodiscard]] std::vector<int> missing_ranks() const {
    std::vector<int> missing;
    for (std::size_t index = 0; index < seats_.size(); ++index) {
      if (seats_[index].claims == 0) missing.push_back(request_.members[index]);
    }
    return missing;
  }

  /// The number of the message that completes the rendezvous, if nothing goes wrong.
  [[nodiscard]] std::int64_t last_expected() const {
    const std::int64_t without_number = largest_size_ - arrivals_ - std::ssize(unread_);
    return without_number > 0 ? numbers_taken_ + without_number : unread_.back();
  }

  /// A follower that dies between taking a number and using it must not hide those behind it, so
  /// this reads whichever have been posted.
  void read_messages() {
    for (const std::int64_t taken = store_.add(keys_.sequence(), 0); numbers_taken_ < taken;) {
      unread_.push_back(++numbers_taken_);
    }
    if (unread_.empty()) return;
    std::vector<std::string> names;
    names.reserve(unread_.size());
    for (const std::int64_t number : unread_) names.push_back(keys_.message(number));
    const std::vector<std::optional<std::string>> records = store_.get_many(names);

    const std::vector<std::int64_t> numbers = std::exchange(unread_, {});
    std::vector<std::string> read;
    std::vector<std::pair<std::string, std::string>> answers;
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      const std::optional<std::string>& record = records.at(i);
      if (!record) {
        unread_.push_back(numbers[i]);
        continue;
      }
      read.push_back(std::move(names[i]));
      const follower_message message = decode<follower_message>(*record);
      if (message.waited.empty()) {
        admit(message);
        answers.emplace_back(
            acknowledgements_.emplace_back(keys_.acknowledgement(message.follower)), "");
      } else if (timed_out_follower_.empty()) {
        timed_out_follower_ = concat("rank ", message.rank, " ", message.waited);
      }
    }
    if (!answers.empty()) store_.set_many(answers);
    if (!read.empty()) store_.erase_many(read);
  }

  void admit(const follower_message& message) {
    ++arrivals_;
    largest_size_ = std::max(largest_size_, message.size);
    late_arrivals_ = deadline(late_arrival_time);
    sizes_.add(message.rank, concat(message.size));
    terms_.push_back({message.rank, message.terms});
    if (message.gpu != 0 && !gpus_.insert(message.gpu).second) shares_gpu_ = true;
    const auto index = static_cast<std::size_t>(message.index);
    if (index >= seats_.size()) return;
    seat& taken = seats_[index];
    if (taken.claims == 1 && rivals_.empty())
      rivals_ = name_rivals(taken.claimant, message.process);
    taken = {taken.claims + 1, message.process, message.addition};
  }

  bool detect_other_leader() {
    has_other_leader_ = has_other_leader_ || store_.get(leader_key_, {}) != token_;
    return has_other_leader_;
  }

  rendezvous_outcome decide() {
    if (obstacle_.has_failed()) return obstacle_;
    if (sizes_.size() > 1) {
      return {kind::mismatch, concat("the ranks disagree about the size: ", sizes_.print(" on "))};
    }
    if (std::string cause = compare_terms(terms_); !cause.empty())
      return {kind::mismatch, std::move(cause)};
    if (has_other_leader_) ++seats_.front().claims;
    std::vector<int> repeated;
    for (std::size_t index = 0; index < seats_.size(); ++index) {
      const int rank = request_.members[index];
      if (seats_[index].claims > 1)
        repeated.insert(std::upper_bound(repeated.begin(), repeated.end(), rank), rank);
    }
    if (!repeated.empty())
      return {kind::mismatch,
              concat("more than one process claims ", name_ranks(repeated), rivals_)};
    // A follower whose time is up still listens for the outcome, so it is a success if all have
    // come.
    const std::vector<int> missing = missing_ranks();
    if (missing.empty()) return {kind::agreed, {}};
    const std::string own_end =
        limit_.is_cut_short() ? concat("rank ", request_.members.front(), " ") : "";
    return {kind::timeout, concat(timed_out_follower_.empty() ? own_end + describe_end(limit_)
                                                              : timed_out_follower_,
                                  ": ", name_ranks(missing), " never came",
                                  request_.advice.empty() ? "" : "; ", request_.advice)};
  }

  store& store_;
  const rendezvous_request& request_;
  const deadline& limit_;  // shared, so that a suspension extends it for the caller too
  const std::string leader_key_ = leader_key(request_.topic);
  std::string token_ = random_token();
  rendezvous_keys keys_{token_};
  stoppable_thread heartbeat_{[this](stoppable_thread& own) { beat(own); }};

  std::int64_t numbers_taken_ = 0;
  std::vector<std::int64_t> unread_;
  std::vector<std::string> acknowledgements_;
  std::vector<seat> seats_ = std::vector<seat>(request_.members.size());
  std::string rivals_;  // the first two processes that claimed the same one
  int arrivals_ = 0;
  int largest_size_ = 0;
  tally sizes_;
  std::vector<rank_terms> terms_;
  deadline late_arrivals_{late_arrival_time};
  std::string timed_out_follower_;
  rendezvous_outcome obstacle_;
  std::set<std::uint64_t> gpus_;
  bool shares_gpu_ = false;
  bool has_other_leader_ = false;
};

}  // namespace SPANCL_NAMESPACE::detail
