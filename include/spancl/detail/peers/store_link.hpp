#pragma once

#include <spancl/detail/peers/comparison.hpp>
#include <spancl/detail/peers/inquiry.hpp>
#include <spancl/detail/peers/watcher.hpp>
#include <spancl/detail/state/communicator_state.hpp>
#include <spancl/detail/state/peer_link.hpp>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// A communicator's link to its peers through the job's store.
///
/// A comparison is a round: every rank stores its claims and counts itself in. The last to come,
/// or the first to time out, becomes the judge, reads them all and stores the verdict. So posting
/// never waits, and a round costs a few store operations per rank.
class store_link final : public peer_link {
 public:
  store_link(std::shared_ptr<job> owner, const communicator_state& state, std::string key)
      : job_(std::move(owner)), state_(state), key_(std::move(key)), inquiry_(*job_, state, key_) {}

  ~store_link() override {
    try {
      if (inquiry_.sign_off()) erase_round(round_);
    } catch (...) {  // the store has gone, and nobody can ask
    }
  }

  std::string diagnose() override { return inquiry_.conclude(); }

  void note_call(const call& c, const operand& in, const operand& out) override {
    claim::of(state_, c, in, out).write(claims_);
  }

  void note_refusal(const call& c, std::string_view cause) override {
    claim mine = claim::of(state_, c);
    mine.refusal = cause;
    mine.write(claims_);
  }

  void post() override {
    if (claims_.empty()) return;
    posted_ = std::exchange(claims_, {});
    ++round_;
    shared_store().set(round_key(round_, state_.rank), posted_);
    if (shared_store().add(round_key(round_, "count"), 1) == state_.size) judge_if_first();
  }

  verdict await() override {
    if (posted_.empty()) return {};
    const past_call mine = wire_reader(std::exchange(posted_, {})).call();
    auto found = shared_store().get(round_key(round_, "verdict"), state_.settings.timeout);
    if (!found) {
      judge_if_first();
      found = shared_store().get(round_key(round_, "verdict"), 2 * job_->patience());
    }
    const std::string timed_out = concat("timed out after ", state_.settings.timeout,
                                         " in checked mode; pending: ", describe(mine), "; ");
    if (!found) return {verdict::outcome::timeout, timed_out + "the rank that compares is gone"};
    wire_reader reader(*found);
    const auto result = static_cast<verdict::outcome>(reader.number());
    return {result, (result == verdict::outcome::timeout ? timed_out : "") + reader.text()};
  }

  [[nodiscard]] store& shared_store() const override { return job_->shared_store(); }
  [[nodiscard]] const std::string& key() const override { return key_; }

  [[nodiscard]] std::unique_ptr<peer_link> link_for(const communicator_state& other,
                                                    std::string key) const override {
    return std::make_unique<store_link>(job_, other, std::move(key));
  }

 private:
  template <class Part>
  [[nodiscard]] std::string round_key(std::uint64_t round, const Part& part) const {
    return concat(key_, "/round/", round, "/", part);
  }

  void erase_round(std::uint64_t round) const {
    if (round == 0) return;
    for (const char* part : {"count", "judge", "verdict"}) {
      shared_store().erase(round_key(round, part));
    }
  }

  void judge_if_first() {
    store& shared = shared_store();
    if (shared.add(round_key(round_, "judge"), 1) != 1) return;
    std::vector<std::vector<claim>> by_rank;
    std::vector<int> absent;
    for (int rank = 0; rank < state_.size; ++rank) {
      if (const auto wire = shared.get(round_key(round_, rank), {})) {
        by_rank.push_back(claim::read_all(*wire));
        shared.erase(round_key(round_, rank));
      } else {
        absent.push_back(rank);
      }
    }
    verdict found;
    if (absent.empty()) {
      found = compare_claims(state_.settings.name, by_rank);
      // Every rank has read the last verdict, or it would not have come to this round.
      erase_round(round_ - 1);
    } else {
      found = {verdict::outcome::timeout,
               concat(name_ranks(absent), " did not reach call ", by_rank.at(0).at(0).made.number)};
    }
    std::string wire;
    put_number(wire, static_cast<std::uint64_t>(found.result));
    put_text(wire, found.text);
    shared.set(round_key(round_, "verdict"), wire);
  }

  const std::shared_ptr<job> job_;
  const communicator_state& state_;
  const std::string key_;
  inquiry inquiry_;
  std::string claims_;
  std::string posted_;
  std::uint64_t round_ = 0;
};

/// Links the first communicator of a job. `token` is unique to the job and equal on all its ranks.
inline void link_to_job(communicator_state& state, std::shared_ptr<store> shared,
                        const std::string& token) {
  const std::string key = "spancl/" + token;
  auto owner = std::make_shared<job>(std::move(shared), key, state.settings.timeout);
  state.peers = std::make_unique<store_link>(std::move(owner), state, key + "/world");
}

}  // namespace SPANCL_NAMESPACE::detail
