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
  store_link(const communicator_state& state, std::shared_ptr<store> shared, job_place place,
             std::string key)
      : state_(state), store_(std::move(shared)), place_(std::move(place)), key_(std::move(key)) {}

  static void attach(communicator_state& state, const std::shared_ptr<store>& shared,
                     const job_place& place, const std::string& key) {
    state.links.attach(std::make_unique<store_link>(state, shared, place, key));
    if (state.settings.checked && state.size > 1 && !state.links.checker()) {
      state.links.attach(std::make_unique<store_checker>(state, shared, key));
    }
  }

  [[nodiscard]] store& shared_store() const override { return *store_; }
  [[nodiscard]] const std::string& key() const override { return key_; }

  [[nodiscard]] std::vector<int> departed(std::span<const int> ranks) const override {
    std::vector<int> processes;
    for (const int rank : ranks) {
      processes.push_back(state_.global_ranks[static_cast<std::size_t>(rank)] /
                          place_.ranks_per_process);
    }
    const auto entries = last_statuses_of(*store_, place_).read(processes, deadline({}));
    std::vector<int> gone;
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      if (entries[i]) gone.push_back(ranks[i]);
    }
    return gone;
  }

  [[nodiscard]] std::function<bool()> end_of_job() const override {
    return [shared = store_, place = place_] {
      return !names_of(*shared, place).entry(place.process, {});
    };
  }

  void link(communicator_state& other, std::string key) const override {
    state_.links.watch()->add(other, key);
    attach(other, store_, place_, key);
  }

 private:
  const communicator_state& state_;
  const std::shared_ptr<store> store_;
  const job_place place_;
  const std::string key_;
};

}  // namespace SPANCL_NAMESPACE::detail
