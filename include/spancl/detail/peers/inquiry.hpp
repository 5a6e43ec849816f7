#pragma once

#include <spancl/core/detail/codec.hpp>
#include <spancl/detail/peers/report.hpp>
#include <spancl/detail/peers/store_round.hpp>
#include <spancl/detail/peers/watcher.hpp>
#include <spancl/detail/state/communicator_state.hpp>

#include <exception>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// Finds out, once per communicator, why it hangs. The first rank to give up raises the alarm,
/// reads every rank's report and publishes what it concludes; the others only read that.
class inquiry final : listener {
 public:
  inquiry(watcher& owner, const communicator_state& state, std::string key)
      : watcher_(owner),
        state_(state),
        key_(std::move(key)),
        round_(owner.shared_store(), key_ + "/inquiry", state.size) {
    watcher_.add(*this);
  }

  inquiry(const inquiry&) = delete;
  inquiry& operator=(const inquiry&) = delete;

  ~inquiry() { watcher_.remove(*this); }

  /// Ends this rank's part. The last rank to do so clears up the store, and gets true.
  bool leave() {
    watcher_.remove(*this);
    if (state_.failed() || std::uncaught_exceptions() > 0) watcher_.note_failure();
    // A rank that skipped a call and left can then be told from one that crashed.
    if (!has_reported_) publish_report(true);
    if (!round_.arrive()) return false;
    round_.erase_entries();
    round_.erase_result();
    watcher_.shared_store().erase(key_ + "/alarm");
    return true;
  }

  std::string conclude() {
    try {
      if (!known_finding()) remember(lead_or_follow());
    } catch (const std::exception& failure) {
      if (!known_finding()) {
        return concat("the store is gone, so the other ranks cannot be asked (", failure.what(),
                      ")");
      }
    }
    return known_finding().value_or("another rank gave up first, and died before it could say why");
  }

 private:
  bool on_alarm() override {
    store& shared = watcher_.shared_store();
    if (known_finding() || !shared.get(key_ + "/alarm", {})) return false;
    if (!has_reported_) publish_report(false);
    has_reported_ = true;
    // Kept here, because the rank that serves the store may leave before this one times out.
    remember(round_.result({}));
    return !known_finding();
  }

  std::optional<std::string> lead_or_follow() {
    publish_report(false);
    if (!round_.elect()) return round_.result(2 * watcher_.answer_time());
    watcher_.shared_store().set(key_ + "/alarm", "");
    watcher_.raise_alarm(key_);
    reports all;
    for (const auto& told : round_.read(deadline(watcher_.answer_time()))) {
      all.push_back(told ? std::optional(decode<report>(*told)) : std::nullopt);
    }
    std::string finding = concat("when rank ", state_.rank, " gave up: ", explain_hang(all));
    remember(finding);
    round_.publish(finding);
    return finding;
  }

  void publish_report(bool is_closed) {
    const std::string_view failure = state_.failed() ? state_.failure : std::string_view();
    round_.post(state_.rank, encode(report::of(state_.history, is_closed, failure)));
  }

  std::optional<std::string> known_finding() {
    const std::lock_guard lock(mutex_);
    return finding_;
  }

  void remember(std::optional<std::string> finding) {
    const std::lock_guard lock(mutex_);
    if (finding) finding_ = std::move(finding);
  }

  watcher& watcher_;
  const communicator_state& state_;
  const std::string key_;
  const store_round round_;
  bool has_reported_ = false;  // the job's thread alone uses it, until it is removed
  std::mutex mutex_;
  std::optional<std::string> finding_;
};

}  // namespace SPANCL_NAMESPACE::detail
