#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/detail/peers/report.hpp>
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
  inquiry(job& owner, const communicator_state& state, std::string key)
      : job_(owner), state_(state), key_(std::move(key)) {
    job_.add(*this);
  }

  inquiry(const inquiry&) = delete;
  inquiry(inquiry&&) = delete;
  inquiry& operator=(const inquiry&) = delete;
  inquiry& operator=(inquiry&&) = delete;

  ~inquiry() { job_.remove(*this); }

  /// Ends this rank's part. The last rank to do so clears up the store, and gets true.
  bool sign_off() {
    job_.remove(*this);
    if (state_.failed() || std::uncaught_exceptions() > 0) job_.note_failure();
    // A rank that skipped a call and left can then be told from one that crashed.
    if (!has_reported_) publish_report(true);
    store& shared = job_.shared_store();
    if (shared.add(key_ + "/closed", 1) != state_.size) return false;
    for (int rank = 0; rank < state_.size; ++rank) shared.erase(report_key(rank));
    for (const char* part : {"/closed", "/inquirers", "/alarm", "/finding"}) {
      shared.erase(key_ + part);
    }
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
    store& shared = job_.shared_store();
    if (known_finding() || !shared.get(key_ + "/alarm", {})) return false;
    if (!has_reported_) publish_report(false);
    has_reported_ = true;
    // Kept here, because the rank that serves the store may leave before this one times out.
    remember(shared.get(key_ + "/finding", {}));
    return !known_finding();
  }

  std::optional<std::string> lead_or_follow() {
    store& shared = job_.shared_store();
    publish_report(false);
    if (shared.add(key_ + "/inquirers", 1) != 1) {
      return shared.get(key_ + "/finding", 2 * job_.patience());
    }
    shared.set(key_ + "/alarm", "");
    job_.raise_alarm(key_);
    const deadline limit(job_.patience());
    reports all;
    for (int rank = 0; rank < state_.size; ++rank) {
      const auto told = shared.get(report_key(rank), limit.remaining());
      all.push_back(told ? std::optional(report::read(*told)) : std::nullopt);
    }
    std::string finding = concat("when rank ", state_.rank, " gave up: ", explain_hang(all));
    remember(finding);
    shared.set(key_ + "/finding", finding);
    return finding;
  }

  [[nodiscard]] std::string report_key(int rank) const { return concat(key_, "/report/", rank); }

  void publish_report(bool is_closed) {
    const std::string_view failure = state_.failed() ? state_.failure : std::string_view();
    job_.shared_store().set(report_key(state_.rank),
                            report::write(state_.history, is_closed, failure));
  }

  std::optional<std::string> known_finding() {
    const std::lock_guard lock(mutex_);
    return finding_;
  }

  void remember(std::optional<std::string> finding) {
    const std::lock_guard lock(mutex_);
    if (finding) finding_ = std::move(finding);
  }

  job& job_;
  const communicator_state& state_;
  const std::string key_;
  bool has_reported_ = false;  // the job's thread alone uses it, until it is removed
  std::mutex mutex_;
  std::optional<std::string> finding_;
};

}  // namespace SPANCL_NAMESPACE::detail
