#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/detail/peers/rendezvous_protocol.hpp>
#include <spancl/detail/peers/tally.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// The side of a rendezvous that the first member takes.
class rendezvous_leader {
 public:
  rendezvous_leader(store& shared, const rendezvous_request& request, const deadline& limit)
      : store_(&shared),
        request_(&request),
        limit_(limit),
        leader_key_(leader_key(request.topic)),
        claims_(request.members.size()) {}

  [[nodiscard]] const std::string& token() const { return token_; }

  /// Whether another process opened the same rendezvous while this one was waiting.
  [[nodiscard]] bool has_other_leader() const { return has_other_leader_; }

  /// Sets the leader key, waits for the followers, and removes it. The outcome has no payload yet.
  rendezvous_outcome gather() {
    admit({.leaving = false,
           .follower = token_,
           .index = 0,
           .rank = request_->members.front(),
           .size = static_cast<int>(claims_.size()),
           .text = request_->terms});
    store_->set(leader_key_, token_);
    while (waiting()) {
      if (read_message(next_number_, std::min(limit_.remaining(), interval))) {
        ++next_number_;
      } else if (!recover() && limit_.expired()) {
        break;
      }
    }
    // A surplus process may be just behind the last member.
    const std::int64_t taken = store_->add(keys_.sequence(), 0);
    while (next_number_ <= taken && read_message(next_number_, interval)) ++next_number_;
    if (!detect_other_leader()) store_->erase(leader_key_);
    return decide();
  }

  /// Tells the followers, and gives them time to hear it: this process may be serving the store.
  void announce(rendezvous_outcome outcome) {
    outcome.readers = arrivals_ - 1;
    store_->erase(keys_.sequence());
    if (outcome.readers == 0) return;
    store_->set(keys_.outcome(), encode(outcome));
    if (store_->get(keys_.all_read(), reply_time)) store_->erase(keys_.all_read());
  }

 private:
  static constexpr std::chrono::milliseconds interval{200};
  // When the ranks or the size are wrong, nobody knows how many processes are still to come.
  static constexpr std::chrono::milliseconds late_arrival_time{3000};

  [[nodiscard]] bool waiting() const {
    if (has_other_leader_ || !timed_out_follower_.empty()) return false;
    if (arrivals_ >= largest_size_) return false;
    return (sizes_.size() == 1 && repeated_.empty()) || !late_arrivals_.expired();
  }

  bool read_message(std::int64_t number, std::chrono::milliseconds wait) {
    const std::optional<std::string> record = store_->get(keys_.message(number), wait);
    if (!record) return false;
    const follower_message message = decode<follower_message>(*record);
    if (!message.leaving) {
      admit(message);
      store_->set(keys_.acknowledgement(message.follower), "");
    } else if (timed_out_follower_.empty()) {
      timed_out_follower_ = concat("rank ", message.rank, " timed out after ", message.text);
    }
    return true;
  }

  void admit(const follower_message& message) {
    ++arrivals_;
    largest_size_ = std::max(largest_size_, message.size);
    late_arrivals_ = deadline(late_arrival_time);
    sizes_.add(message.rank, concat(message.size));
    terms_.add(message.rank, quote(message.text));
    const auto index = static_cast<std::size_t>(message.index);
    if (index < claims_.size() && ++claims_[index] == 2)
      repeated_.push_back(request_->members[index]);
  }

  /// What the leader does when the next message is late. Returns whether it got further.
  bool recover() {
    // A follower that dies between taking a number and using it must not hide those behind it.
    const bool skip = store_->add(keys_.sequence(), 0) > next_number_;
    if (skip) skipped_.push_back(next_number_++);
    std::erase_if(skipped_, [this](std::int64_t number) { return read_message(number, {}); });
    detect_other_leader();
    return skip;
  }

  bool detect_other_leader() {
    has_other_leader_ = has_other_leader_ || store_->get(leader_key_, {}) != token_;
    return has_other_leader_;
  }

  rendezvous_outcome decide() {
    using kind = rendezvous_outcome::kind;
    if (sizes_.size() > 1) {
      return {kind::mismatch, "the ranks disagree about the size: " + sizes_.print(" on ")};
    }
    if (terms_.size() > 1) return {kind::mismatch, "the ranks disagree: " + terms_.print(" on ")};
    if (has_other_leader_ && claims_.front() == 1) repeated_.push_back(request_->members.front());
    if (!repeated_.empty()) {
      std::sort(repeated_.begin(), repeated_.end());
      return {kind::mismatch, concat("more than one process claims ", name_ranks(repeated_))};
    }
    std::vector<int> missing;
    for (std::size_t index = 0; index < claims_.size(); ++index) {
      if (claims_[index] == 0) missing.push_back(request_->members[index]);
    }
    // A follower whose time is up still listens for the outcome, so it is a success if all have
    // come.
    if (missing.empty()) return {kind::agreed, {}};
    return {kind::timeout,
            concat(timed_out_follower_.empty() ? concat("timed out after ", limit_.timeout())
                                               : timed_out_follower_,
                   ": ", name_ranks(missing), " never came")};
  }

  store* store_;
  const rendezvous_request* request_;
  deadline limit_;
  std::string leader_key_;
  std::string token_ = random_token();
  rendezvous_keys keys_{token_};

  std::int64_t next_number_ = 1;
  std::vector<std::int64_t> skipped_;
  std::vector<int> claims_;  // how many processes claimed each index
  std::vector<int> repeated_;
  int arrivals_ = 0;
  int largest_size_ = 0;
  tally sizes_;
  tally terms_;
  deadline late_arrivals_{late_arrival_time};
  std::string timed_out_follower_;
  bool has_other_leader_ = false;
};

}  // namespace SPANCL_NAMESPACE::detail
