#pragma once

#include <spancl/detail/peers/comparison.hpp>
#include <spancl/detail/peers/inquiry.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// A communicator's link to its peers through the job's store.
///
/// A comparison is a round. The last rank to post, or the first to time out, reads the entries, so
/// posting never waits.
class store_link final : public peer_link {
 public:
  store_link(std::shared_ptr<watcher> owner, const communicator_state& state, std::string key)
      : watcher_(std::move(owner)),
        state_(state),
        key_(std::move(key)),
        inquiry_(*watcher_, state, key_) {}

  ~store_link() override {
    try {
      if (inquiry_.leave() && rounds_ != 0) round(rounds_).erase_result();
    } catch (...) {  // the store has gone, and nobody can ask
    }
  }

  std::string diagnose() override { return inquiry_.conclude(); }

  void note_call(const call& c, const operand& in, const operand& out) override {
    summaries_.push_back(call_summary::of(state_, c, in, out));
  }

  void note_refusal(const call& c, std::string_view cause) override {
    summaries_.emplace_back(call_summary::of(state_, c)).refusal = cause;
  }

  void post() override {
    if (summaries_.empty()) return;
    posted_ = summaries_.front().made;
    const store_round now = round(++rounds_);
    now.post(state_.rank, encode(std::exchange(summaries_, {})));
    if (now.arrive()) compare_if_elected(now, posted_->number);
  }

  comparison await() override {
    if (!posted_) return {};
    const past_call mine = *std::exchange(posted_, {});
    const store_round now = round(rounds_);
    auto found = now.result(state_.settings.timeout);
    if (!found) {
      compare_if_elected(now, mine.number);
      found = now.result(2 * watcher_->answer_time());
    }
    const std::string timed_out = concat("timed out after ", state_.settings.timeout,
                                         " in checked mode; pending: ", describe(mine), "; ");
    if (!found) return {comparison::outcome::timeout, timed_out + "the rank that compares is gone"};
    auto told = decode<comparison>(*found);
    if (told.result == comparison::outcome::timeout) told.text.insert(0, timed_out);
    return told;
  }

  [[nodiscard]] store& shared_store() const override { return watcher_->shared_store(); }
  [[nodiscard]] const std::string& key() const override { return key_; }

  [[nodiscard]] std::unique_ptr<peer_link> link_for(const communicator_state& other,
                                                    std::string key) const override {
    return std::make_unique<store_link>(watcher_, other, std::move(key));
  }

 private:
  [[nodiscard]] store_round round(std::uint64_t number) const {
    return {shared_store(), concat(key_, "/round/", number), state_.size};
  }

  void compare_if_elected(const store_round& now, std::uint64_t number) {
    if (!now.elect()) return;
    std::vector<std::vector<call_summary>> by_rank;
    std::vector<int> absent;
    for (const auto& entry : now.read(deadline({}))) {
      if (!entry) absent.push_back(static_cast<int>(by_rank.size()));
      by_rank.push_back(entry ? decode<std::vector<call_summary>>(*entry)
                              : std::vector<call_summary>());
    }
    now.erase_entries();
    if (!absent.empty()) {
      now.publish(encode(comparison{comparison::outcome::timeout,
                                    concat(name_ranks(absent), " did not reach call ", number)}));
      return;
    }
    // Every rank has read the last result, or it would not have come to this round.
    if (rounds_ > 1) round(rounds_ - 1).erase_result();
    now.publish(encode(compare_summaries(state_.settings.name, by_rank)));
  }

  const std::shared_ptr<watcher> watcher_;
  const communicator_state& state_;
  const std::string key_;
  inquiry inquiry_;
  std::vector<call_summary> summaries_;
  std::optional<past_call> posted_;  // the first call of the round that is under way
  std::uint64_t rounds_ = 0;
};

/// Links the first communicator of a job. `token` is unique to the job and equal on all its ranks.
inline void link_to_job(communicator_state& state, std::shared_ptr<store> shared,
                        const std::string& token) {
  const std::string key = "spancl/" + token;
  auto owner = std::make_shared<watcher>(std::move(shared), key, state.settings.timeout);
  state.peers = std::make_unique<store_link>(std::move(owner), state, key + "/world");
}

}  // namespace SPANCL_NAMESPACE::detail
