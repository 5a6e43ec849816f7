#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/detail/token.hpp>
#include <spancl/core/error.hpp>
#include <spancl/core/store.hpp>
#include <spancl/detail/peers/rendezvous_protocol.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Which ranks gave which answer to one question.
class tally {
 public:
  void add(std::string_view answer, int rank) {
    for (entry& known : entries_) {
      if (known.answer != answer) continue;
      known.ranks.push_back(rank);
      return;
    }
    if (entries_.size() < most_answers) entries_.push_back({std::string(answer), {rank}});
  }

  [[nodiscard]] bool unanimous() const { return entries_.size() <= 1; }

  /// "4 on ranks 0, 1; 3 on rank 2".
  std::string describe() {
    std::string text;
    for (entry& known : entries_) {
      std::sort(known.ranks.begin(), known.ranks.end());
      text += concat(text.empty() ? "" : "; ", known.answer, " on ", name_ranks(known.ranks));
    }
    return text;
  }

 private:
  static constexpr std::size_t most_answers = 8;

  struct entry {
    std::string answer;
    std::vector<int> ranks;
  };
  std::vector<entry> entries_;
};

/// The side of a rendezvous that the first member takes.
class meeting_leader {
 public:
  meeting_leader(store& shared, const invitation& call, const deadline& limit)
      : store_(&shared),
        call_(&call),
        limit_(limit),
        door_(door_key(call.topic)),
        seats_(call.members.size()) {}

  [[nodiscard]] const std::string& token() const { return token_; }

  /// Whether another process opened the same meeting while this one was waiting.
  [[nodiscard]] bool displaced() const { return displaced_; }

  /// Opens the door, waits for the guests, and closes it. The verdict has no payload yet.
  meeting_verdict gather() {
    seat({.leaving = false,
          .guest = token_,
          .index = 0,
          .rank = call_->members.front(),
          .size = static_cast<int>(seats_.size()),
          .text = call_->terms});
    store_->set(door_, token_);
    while (waiting()) {
      if (read_notice(next_ticket_, std::min(limit_.remaining(), nap))) {
        ++next_ticket_;
      } else if (!look_around() && limit_.expired()) {
        break;
      }
    }
    // A surplus process may be just behind the last member.
    const std::int64_t drawn = store_->add(keys_.tickets(), 0);
    while (next_ticket_ <= drawn && read_notice(next_ticket_, nap)) ++next_ticket_;
    if (!notice_rival()) store_->erase(door_);
    return judge();
  }

  /// Tells the guests, and gives them time to hear it: this process may be serving the store.
  void announce(meeting_verdict verdict) {
    verdict.readers = arrivals_ - 1;
    store_->erase(keys_.tickets());
    if (verdict.readers == 0) return;
    store_->set(keys_.verdict(), verdict.encode());
    if (store_->get(keys_.farewell(), answer_time)) store_->erase(keys_.farewell());
  }

 private:
  static constexpr std::chrono::milliseconds nap{200};
  // When the ranks or the size are wrong, nobody knows how many processes are still to come.
  static constexpr std::chrono::milliseconds latecomer_time{3000};

  [[nodiscard]] bool waiting() const {
    if (displaced_ || !quitter_.empty()) return false;
    if (arrivals_ >= largest_size_) return false;
    return (sizes_.unanimous() && repeated_.empty()) || !latecomers_.expired();
  }

  bool read_notice(std::int64_t ticket, std::chrono::milliseconds wait) {
    const std::optional<std::string> record = store_->get(keys_.notice(ticket), wait);
    if (!record) return false;
    const meeting_notice notice = meeting_notice::decode(*record);
    if (!notice.leaving) {
      seat(notice);
      store_->set(keys_.receipt(notice.guest), "");
    } else if (quitter_.empty()) {
      quitter_ = concat("rank ", notice.rank, " timed out after ", notice.text);
    }
    return true;
  }

  void seat(const meeting_notice& notice) {
    ++arrivals_;
    largest_size_ = std::max(largest_size_, notice.size);
    latecomers_ = deadline(latecomer_time);
    sizes_.add(concat(notice.size), notice.rank);
    terms_.add(quote(notice.text), notice.rank);
    const auto index = static_cast<std::size_t>(notice.index);
    if (index < seats_.size() && ++seats_[index] == 2) repeated_.push_back(call_->members[index]);
  }

  /// What the leader does when the next notice is late. Returns whether it got further.
  bool look_around() {
    // A guest that dies between drawing a ticket and using it must not hide those behind it.
    const bool skip = store_->add(keys_.tickets(), 0) > next_ticket_;
    if (skip) skipped_.push_back(next_ticket_++);
    std::erase_if(skipped_, [this](std::int64_t ticket) { return read_notice(ticket, {}); });
    notice_rival();
    return skip;
  }

  bool notice_rival() {
    displaced_ = displaced_ || store_->get(door_, {}) != token_;
    return displaced_;
  }

  meeting_verdict judge() {
    using outcome = meeting_verdict::outcome;
    if (!sizes_.unanimous()) {
      return {outcome::mismatch, "the ranks disagree about the size: " + sizes_.describe()};
    }
    if (!terms_.unanimous()) return {outcome::mismatch, "the ranks disagree: " + terms_.describe()};
    if (displaced_ && seats_.front() == 1) repeated_.push_back(call_->members.front());
    if (!repeated_.empty()) {
      std::sort(repeated_.begin(), repeated_.end());
      return {outcome::mismatch, concat("more than one process claims ", name_ranks(repeated_))};
    }
    std::vector<int> missing;
    for (std::size_t index = 0; index < seats_.size(); ++index) {
      if (seats_[index] == 0) missing.push_back(call_->members[index]);
    }
    // A guest whose time is up still listens for the verdict, so a full house is a success.
    if (missing.empty()) return {outcome::agreed, {}};
    return {outcome::timeout,
            concat(quitter_.empty() ? concat("timed out after ", limit_.timeout()) : quitter_, ": ",
                   name_ranks(missing), " never came")};
  }

  store* store_;
  const invitation* call_;
  deadline limit_;
  std::string door_;
  std::string token_ = random_token();
  meeting_keys keys_{token_};

  std::int64_t next_ticket_ = 1;
  std::vector<std::int64_t> skipped_;
  std::vector<int> seats_;  // how many processes claimed each index
  std::vector<int> repeated_;
  int arrivals_ = 0;
  int largest_size_ = 0;
  tally sizes_;
  tally terms_;
  deadline latecomers_{latecomer_time};
  std::string quitter_;
  bool displaced_ = false;
};

}  // namespace SPANCL_NAMESPACE::detail
