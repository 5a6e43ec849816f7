#pragma once

#include <spancl/detail/rendezvous/store_checker.hpp>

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
    state.links.attach(std::make_unique<store_link>(state, shared, key));
    if (state.settings.checked && state.size > 1 && !state.links.checker()) {
      state.links.attach(std::make_unique<store_checker>(state, shared, key));
    }
  }

  [[nodiscard]] store& shared_store() const override { return *store_; }
  [[nodiscard]] const std::string& key() const override { return key_; }

  void link(communicator_state& other, std::string key) const override {
    state_.links.watch()->add(other, key);
    attach(other, store_, key);
  }

 private:
  const communicator_state& state_;
  const std::shared_ptr<store> store_;
  const std::string key_;
};

}  // namespace SPANCL_NAMESPACE::detail
