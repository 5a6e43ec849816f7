#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/detail/rendezvous/protocol.hpp>

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// The side of a rendezvous that every member but the first one takes.
class rendezvous_follower {
 public:
  rendezvous_follower(store& shared, const rendezvous_request& request, const deadline& limit)
      : store_(shared), request_(request), limit_(limit) {}

  rendezvous_result join() {
    do {
      std::optional<std::string> token = store_.get(leader_key_, within_a_look(limit_.slice()));
      if (token && register_with(*token)) {
        rendezvous_outcome outcome = await_outcome(rendezvous_keys(*token));
        outcome.throw_unless_agreed();
        return {std::move(*token), std::move(outcome.text), {}, outcome.shares_gpu};
      }
      why_never().throw_unless_agreed();
    } while (!limit_.expired());
    time_out(concat("never came", request_.members.size() > 2 ? unknown_others : ""));
  }

 private:
  static constexpr const char* unknown_others = " (it leads, so others may be missing too)";

  static constexpr const char* slow_leader =
      "is running, but has not answered yet; it is slow, or the store is";

  [[noreturn]] void time_out(std::string_view what_the_leader_did) const {
    throw timeout_error(concat("timed out after ", limit_.timeout(), ": rank ",
                               request_.members.front(), " ", what_the_leader_did));
  }

  [[nodiscard]] std::chrono::milliseconds within_a_look(std::chrono::milliseconds wait) const {
    return request_.why_never ? std::min(wait, 2 * request_.interval()) : wait;
  }

  [[nodiscard]] rendezvous_outcome why_never() const {
    return request_.why_never ? request_.why_never(request_.members.first(1))
                              : rendezvous_outcome();
  }

  /// Looks once more for an answer that is overdue. Throws if the leader shows that it is running.
  std::optional<std::string> last_look(const rendezvous_keys& keys, const std::string& answer) {
    const std::optional<std::string> beat = store_.get(keys.heartbeat(), {});
    std::optional<std::string> found =
        store_.get(answer, beat ? request_.reply_time() / 2 : std::chrono::milliseconds(0));
    if (!found && beat && store_.get(keys.heartbeat(), {}) != beat) time_out(slow_leader);
    return found;
  }

  /// Returns the key that the message was posted under.
  std::string post(const rendezvous_keys& keys, bool leaving) {
    auto message = follower_message::of(request_, name_);
    if (leaving) message.waited = describe_end(limit_);
    std::string key = keys.message(store_.add(keys.sequence(), 1));
    store_.set(key, encode(message));
    return key;
  }

  /// Whether a living leader holds `token`. A dead one's key stays until a new one replaces it.
  bool register_with(const std::string& token) {
    const rendezvous_keys keys(token);
    const std::string message = post(keys, false);
    const auto reply_time = request_.reply_time();
    const deadline least_wait(reply_time);
    bool answered = false;
    bool leader_changed = false;
    // The leader of a larger rendezvous answers less often.
    auto interval = std::chrono::milliseconds(50 + request_.members.size());
    for (; !answered && !leader_changed;
         interval = std::max(interval, std::min(2 * interval, reply_time / 2))) {
      const auto left = std::max(limit_.remaining(), least_wait.remaining());
      if (left.count() == 0) break;
      answered = store_.get(keys.acknowledgement(name_), std::min(interval, left)).has_value();
      leader_changed = !answered && store_.get(leader_key_, {}) != token;
    }
    // The leader writes its acknowledgements before it removes its key.
    if (leader_changed) answered = store_.get(keys.acknowledgement(name_), {}).has_value();
    if (!answered) store_.erase(message);
    if (!leader_changed && !answered) {
      answered = last_look(keys, keys.acknowledgement(name_)).has_value();
    }
    if (answered) store_.erase(keys.acknowledgement(name_));
    if (leader_changed && !answered) store_.erase(keys.sequence());
    return answered;
  }

  rendezvous_outcome await_outcome(const rendezvous_keys& keys) {
    std::optional<std::string> record = limit_.wait([&](auto slice) {
      static_cast<void>(why_never());  // it tells whom this one waits for; the leader decides
      return store_.get(keys.outcome(), within_a_look(slice));
    });
    std::string message;
    if (!record) {
      // Only the leader knows who is missing.
      message = post(keys, true);
      record = store_.get(keys.outcome(), request_.reply_time());
    }
    if (!record) {
      store_.erase(message);
      record = last_look(keys, keys.outcome());
    }
    if (!record) time_out("came, but then stopped answering");
    rendezvous_outcome outcome = decode<rendezvous_outcome>(*record);
    try {
      if (!message.empty()) store_.erase(message);
      if (store_.add(keys.readers(), 1) == outcome.readers) {
        store_.erase(keys.sequence());
        store_.erase(keys.outcome());
        store_.erase(keys.readers());
        store_.set(keys.all_read(), "");
      }
    } catch (const backend_error&) {  // the outcome matters more
    }
    return outcome;
  }

  store& store_;
  const rendezvous_request& request_;
  const deadline& limit_;
  const std::string leader_key_ = leader_key(request_.topic);
  std::string name_ = random_token();
};

}  // namespace SPANCL_NAMESPACE::detail
