#pragma once

#include <spancl/detail/compare/store_checker.hpp>
#include <spancl/detail/watchdog/listener.hpp>
#include <spancl/detail/watchdog/thread.hpp>

#include <memory>
#include <string>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// A communicator's link to its peers through the job's store.
class store_link final : public peer_link {
 public:
  store_link(const communicator_state& state, std::shared_ptr<store> shared, std::string key)
      : state_(state), store_(std::move(shared)), key_(std::move(key)) {}

  static void attach(communicator_state& state, const std::shared_ptr<store>& shared,
                     const std::string& key) {
    state.peers = std::make_unique<store_link>(state, shared, key);
    if (state.settings.checked && state.size > 1 && !state.checker) {
      state.checker = std::make_unique<store_checker>(state, shared, key);
    }
  }

  [[nodiscard]] store& shared_store() const override { return *store_; }
  [[nodiscard]] const std::string& key() const override { return key_; }

  void link(communicator_state& other, std::string key) const override {
    state_.watch->add(other, key);
    attach(other, store_, key);
  }

 private:
  const communicator_state& state_;
  const std::shared_ptr<store> store_;
  const std::string key_;
};

/// Links the first communicator of a job. `token` is unique to the job and equal on all its ranks.
inline void link_to_job(communicator_state& state, const std::shared_ptr<store>& shared,
                        const std::string& token, int ranks_per_process = 1) {
  const std::string key = "spancl/" + token;
  const job_place place{key, state.rank / ranks_per_process, state.size / ranks_per_process,
                        ranks_per_process};
  const auto process = std::make_shared<process_monitor>(state.settings, place.processes);
  const auto peers = std::make_shared<listener>(shared, place, process, state.settings.timeout);
  start_watchdog(state, key + "/world", process,
                 [peers](const auto& is_needed) { peers->ask(is_needed); });
  peers->start();  // only now does it have a communicator to report
  store_link::attach(state, shared, key + "/world");
}

}  // namespace SPANCL_NAMESPACE::detail
