#pragma once

#include <spancl/core/detail/token.hpp>
#include <spancl/detail/watchdog/thread.hpp>

#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Stops a watcher when the last communicator of its job has gone.
class running_watcher {
 public:
  explicit running_watcher(std::shared_ptr<watcher> made) : watcher_(std::move(made)) {}
  running_watcher(const running_watcher&) = delete;
  running_watcher& operator=(const running_watcher&) = delete;
  ~running_watcher() { watcher_->stop(); }

  watcher* operator->() const { return watcher_.get(); }

 private:
  std::shared_ptr<watcher> watcher_;
};

class watched final : public watch_link {
 public:
  watched(std::shared_ptr<running_watcher> by, communicator_state& state, std::string key)
      : watcher_(std::move(by)), state_(state) {
    (*watcher_)->list.add(state, std::move(key));
  }

  watched(const watched&) = delete;
  watched& operator=(const watched&) = delete;

  ~watched() override {
    if (state_.failed() || std::uncaught_exceptions() > 0) (*watcher_)->has_failed = true;
    (*watcher_)->list.remove(state_);
  }

  std::string explain(reason why) override {
    if (state_.size == 1 && why != reason::timeout) return "";
    std::string text = (*watcher_)->explain(state_, why);
    (*watcher_)->has_failed = true;
    return text;
  }

  void note_comparing(const std::optional<past_call>& next) override {
    (*watcher_)->list.note_comparing(state_, next);
  }

  void note_loss(const std::vector<int>& lost) override { (*watcher_)->list.note_loss(lost); }

  void add(communicator_state& other, std::string key) override {
    other.watch = std::make_unique<watched>(watcher_, other, std::move(key));
  }

 private:
  std::shared_ptr<running_watcher> watcher_;
  communicator_state& state_;
};

/// Starts the watchdog for the first communicator of a job. `shared` may be null.
inline void start_watching(communicator_state& state, std::shared_ptr<store> shared,
                           const std::string& job_key, int ranks_per_process) {
  const job_place place{job_key, state.rank / ranks_per_process, state.size / ranks_per_process,
                        ranks_per_process};
  const auto running = std::make_shared<running_watcher>(
      std::make_shared<watcher>(std::move(shared), place, state.settings));
  state.watch = std::make_unique<watched>(running, state, job_key + "/world");
  const watch mode = state.settings.watch;
  (*running)->start(mode == watch::completion || (mode == watch::calls && state.size > 1));
}

/// For a communicator that has been made, in case it has no store. `parent` may be null.
inline void watch_without_store(communicator_state& state, const communicator_state* parent) {
  if (state.watch) return;
  if (parent != nullptr && parent->watch) {
    parent->watch->add(state, random_token());
  } else {
    start_watching(state, nullptr, "", 1);
  }
}

}  // namespace SPANCL_NAMESPACE::detail
