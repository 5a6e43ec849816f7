#pragma once

#include <spancl/detail/rendezvous/store_checker.hpp>
#include <spancl/detail/watchdog/inquiry.hpp>

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// A communicator's link to its peers through the job's store.
class store_link final : public peer_link {
 public:
  store_link(const communicator_state& state, job_place place, std::string key)
      : state_(state), place_(std::move(place)), key_(std::move(key)) {}

  static void attach(communicator_state& state, const job_place& place, const std::string& key) {
    state.links.attach(std::make_unique<store_link>(state, place, key));
    if (state.settings.checked && state.size > 1 && !state.links.checker())
      state.links.attach(std::make_unique<store_checker>(state, place.shared, key));
  }

  [[nodiscard]] store& shared_store() const override { return *place_.shared; }
  [[nodiscard]] const std::string& key() const override { return key_; }

  [[nodiscard]] std::vector<int> departed(std::span<const int> ranks) const override {
    std::vector<int> processes;
    for (const int rank : ranks) {
      processes.push_back(state_.global_ranks[static_cast<std::size_t>(rank)] /
                          place_.ranks_per_process);
    }
    const auto entries = place_.last_statuses().read(processes);
    std::vector<int> gone;
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      if (entries[i]) gone.push_back(ranks[i]);
    }
    return gone;
  }

  /// Cold, or g++ would guess it as the target of a virtual call in a file that has no store.
  [[nodiscard, gnu::cold]] std::function<bool()> end_of_job() const override {
    return [place = place_] { return !place.names().entry(place.process, {}); };
  }

  void link(communicator_state& other, std::string key) const override {
    state_.links.watch()->add(other, key);
    attach(other, place_, key);
  }

 private:
  const communicator_state& state_;
  const job_place place_;
  const std::string key_;
};

}  // namespace SPANCL_NAMESPACE::detail
