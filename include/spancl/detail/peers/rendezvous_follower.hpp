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
#include <optional>
#include <string>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// The side of a rendezvous that every member but the first one takes.
class meeting_guest {
 public:
  meeting_guest(store& shared, const invitation& call, const deadline& limit)
      : store_(&shared), call_(&call), limit_(limit), door_(door_key(call.topic)) {}

  agreement attend() {
    do {
      std::optional<std::string> token = store_->get(door_, limit_.remaining());
      if (token && knock(*token)) {
        meeting_verdict verdict = await_verdict(meeting_keys(*token));
        verdict.throw_unless_agreed();
        return {std::move(*token), std::move(verdict.text)};
      }
    } while (!limit_.expired());
    throw timeout_error(concat("timed out after ", limit_.timeout(), ": rank ", leader(),
                               " never came", call_->members.size() > 2 ? unknown_others : ""));
  }

 private:
  static constexpr const char* unknown_others = " (it leads, so others may be missing too)";

  [[nodiscard]] int leader() const { return call_->members.front(); }

  /// Returns the key that the notice was posted under.
  std::string post(const meeting_keys& keys, bool leaving) {
    const meeting_notice notice{.leaving = leaving,
                                .guest = name_,
                                .index = call_->index,
                                .rank = call_->members[static_cast<std::size_t>(call_->index)],
                                .size = static_cast<int>(call_->members.size()),
                                .text = leaving ? concat(limit_.timeout()) : call_->terms};
    std::string key = keys.notice(store_->add(keys.tickets(), 1));
    store_->set(key, notice.encode());
    return key;
  }

  /// Whether a living leader holds `token`. A dead one's door stays until a new one replaces it.
  bool knock(const std::string& token) {
    const meeting_keys keys(token);
    const std::string notice = post(keys, false);
    const deadline fair_chance(answer_time);
    bool answered = false;
    bool door_changed = false;
    // The leader answers its guests in turn, so a larger meeting needs more patience.
    auto nap = std::chrono::milliseconds(50 + call_->members.size());
    for (; !answered && !door_changed; nap = std::max(nap, std::min(2 * nap, answer_time / 2))) {
      const auto left = std::max(limit_.remaining(), fair_chance.remaining());
      if (left.count() == 0) break;
      answered = store_->get(keys.receipt(name_), std::min(nap, left)).has_value();
      door_changed = !answered && store_->get(door_, {}) != token;
    }
    // The leader writes its receipts before it removes the door.
    if (door_changed) answered = store_->get(keys.receipt(name_), {}).has_value();
    store_->erase(notice);
    if (answered) store_->erase(keys.receipt(name_));
    if (door_changed && !answered) store_->erase(keys.tickets());
    return answered;
  }

  meeting_verdict await_verdict(const meeting_keys& keys) {
    std::optional<std::string> record = store_->get(keys.verdict(), limit_.remaining());
    std::string notice;
    if (!record) {
      // Only the leader knows who is missing.
      notice = post(keys, true);
      record = store_->get(keys.verdict(), answer_time);
    }
    if (!record) {
      throw timeout_error(concat("timed out after ", limit_.timeout(), ": rank ", leader(),
                                 " came, but then stopped answering"));
    }
    meeting_verdict verdict = meeting_verdict::decode(*record);
    try {
      if (!notice.empty()) store_->erase(notice);
      if (store_->add(keys.readers(), 1) == verdict.readers) {
        store_->erase(keys.tickets());
        store_->erase(keys.verdict());
        store_->erase(keys.readers());
        store_->set(keys.farewell(), "");
      }
    } catch (const backend_error&) {  // the verdict matters more
    }
    return verdict;
  }

  store* store_;
  const invitation* call_;
  deadline limit_;
  std::string door_;
  std::string name_ = random_token();
};

}  // namespace SPANCL_NAMESPACE::detail
