#pragma once

// The part of the watchdog that every communicator has. What needs a store comes in as a function,
// so that a file without one compiles none of it: g++ also compiles the targets of virtual calls.

#include <spancl/core/detail/stoppable_thread.hpp>
#include <spancl/detail/watchdog/process_monitor.hpp>

#include <algorithm>
#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Keeps time for one process in one job, until the last of its communicators has gone.
class watchdog {
 public:
  using milliseconds = std::chrono::milliseconds;
  /// Gets a finding and acts on it, in bounded time, for as long as one `is_needed`.
  using asker = std::function<void(const std::function<bool()>& is_needed)>;

  watchdog(const communicator_state& first, std::shared_ptr<process_monitor> process, asker ask)
      : process_(std::move(process)), ask_(std::move(ask)) {
    const watch mode = first.settings.watch;
    if (mode == watch::off || (mode == watch::calls && first.size == 1)) return;
    const auto tick = std::clamp(first.settings.timeout / 50, milliseconds(20), milliseconds(250));
    timer_.emplace([this, tick](stoppable_thread& own) { keep_time(own, tick); });
  }

  [[nodiscard]] process_monitor& process() const { return *process_; }

  void ask_while(bool (process_monitor::*condition)() const) const {
    const auto is_needed = [&process = process(), condition] {
      return !process.is_ending() && (process.*condition)();
    };
    if (is_needed()) ask_(is_needed);
  }

 private:
  void keep_time(stoppable_thread& own, milliseconds tick) const {
    auto last = deadline::clock::now();
    while (own.sleep_for(tick)) {
      const auto elapsed = std::chrono::floor<milliseconds>(deadline::clock::now() - last);
      last += elapsed;
      // A tick that is very late means that this process was suspended, and probably its peers too.
      process_->advance(elapsed < tick + milliseconds(500) ? elapsed : tick);
      ask_while(&process_monitor::is_due);
    }
  }

  const std::shared_ptr<process_monitor> process_;
  const asker ask_;
  std::optional<stoppable_thread> timer_;  // last, because it uses the rest
};

/// Keeps one communicator under its process's watchdog.
class watchdog_link final : public watch_link {
 public:
  watchdog_link(std::shared_ptr<const watchdog> shared, communicator_state& state, std::string key)
      : watchdog_(std::move(shared)), state_(state), monitor_(state, std::move(key)) {
    process_.add(monitor_);
  }

  watchdog_link(const watchdog_link&) = delete;
  watchdog_link& operator=(const watchdog_link&) = delete;

  ~watchdog_link() override {
    const bool is_complete = !state_.failed() && std::uncaught_exceptions() == 0;
    if (!is_complete) process_.note_failure();
    process_.remove(monitor_, is_complete);
  }

  std::string explain(reason why) override {
    if (state_.size == 1 && why != reason::timeout) return "";
    note_giving_up(why);
    watchdog_->ask_while(&process_monitor::needs_explanation);
    std::string text = note_giving_up(reason::none);
    process_.end_if_asked(why == reason::timeout);
    process_.note_failure();
    return text;
  }

  void note_comparing(const std::optional<past_call>& next) override {
    const auto lock = process_.lock();
    monitor_.note_comparing(next);
  }

  void note_loss(const std::vector<int>& lost) override { process_.note_loss(lost); }

  void add(communicator_state& other, std::string key) override {
    other.links.attach(std::make_unique<watchdog_link>(watchdog_, other, std::move(key)));
  }

 private:
  /// Returns what had been found until then.
  std::string note_giving_up(reason why) {
    const auto lock = process_.lock();
    std::string found = monitor_.explanation();
    monitor_.note_giving_up(why);
    return found;
  }

  const std::shared_ptr<const watchdog> watchdog_;
  process_monitor& process_ = watchdog_->process();
  const communicator_state& state_;
  rank_monitor monitor_;
};

/// Starts the watchdog for the first communicator of a job.
inline void start_watchdog(communicator_state& state, std::string key,
                           std::shared_ptr<process_monitor> process, watchdog::asker ask) {
  state.links.attach(std::make_unique<watchdog_link>(
      std::make_shared<watchdog>(state, std::move(process), std::move(ask)), state,
      std::move(key)));
}

}  // namespace SPANCL_NAMESPACE::detail
