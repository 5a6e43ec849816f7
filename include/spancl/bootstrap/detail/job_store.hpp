#pragma once

// The store that rank 0 serves when the user brings none.

#include <spancl/bootstrap/detail/tcp/client.hpp>
#include <spancl/bootstrap/detail/tcp/server.hpp>
#include <spancl/bootstrap/detail/torchrun_agent.hpp>
#include <spancl/core/detail/at_exit.hpp>

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Keeps a process that is exiting for as long as other ranks may need its server.
inline void await_ranks(const store_server& server, bool has_process_failed) {
  // The launcher learns of a failure only when the process has gone. This is long enough for a rank
  // that waits for this one to find out why.
  constexpr std::chrono::milliseconds after_failure{8000};
  const auto limit =
      has_process_failed ? std::min(server.exit_wait(), after_failure) : server.exit_wait();
  const std::vector<rank_claim> silent = server.await_clients(limit, !has_process_failed);
  if (silent.empty() || has_process_failed) return;
  const rank_claim first = std::ranges::min(silent, {}, &rank_claim::rank);
  print_report(
      concat("global rank ", first.rank, " has not finished, and has been silent for ", limit,
             " (stopped, or its host is gone); it is ", first.name.text(),
             silent.size() > 1 ? concat("; ", silent.size() - 1, " more are silent") : ""));
}

/// The address of this shared object's server for `job_id` at `where`, which is started if there is
/// none. It runs until the process has gone. If it ended with a communicator, rank 0 would wait
/// there for ranks that are already in the next `connect`, waiting for rank 0.
inline endpoint start_job_server(const endpoint& where, const std::string& job_id) {
  static auto& running = leak(std::map<std::string, store_server>());
  static bool has_process_failed = false;
  [[maybe_unused]] static const int registered = [] {
    keep_this_code_loaded();
    last_action = [] {
      for (const auto& [key, server] : running) await_ranks(server, has_process_failed);
    };
    return ::on_exit([](int status, void* /*data*/) { has_process_failed = status != 0; }, nullptr);
  }();
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  // A forked child starts its own.
  const std::string key = concat(::getpid(), " ", where.text(), " ", job_id);
  return running.try_emplace(key, where, job_id, store_clients::ranks).first->second.address();
}

/// The `process_id` of the server of `job_id` at `where`, or nothing if there is none.
inline std::string process_serving(const endpoint& where, std::string_view job_id) {
  std::string process;
  try {
    greet_server(where, job_id, {}, deadline({}), &process);
  } catch (const backend_error&) {  // a job's server tells even those who claim no rank
  }
  return process;
}

/// Starts this process's server, unless it runs already, perhaps in another shared object.
inline endpoint serve_in_this_process(const endpoint& where, const std::string& job_id) {
  try {
    return start_job_server(where, job_id);
  } catch (const backend_error& failure) {
    if (failure.code() != EADDRINUSE || process_serving(where, job_id) != process_id()) throw;
    return where;
  }
}

/// Without this check, the ranks that found no descriptor would be reported as never having come.
inline void require_descriptors_for(int ranks) {
  constexpr rlim_t spare = 32;
  raise_descriptor_limit();
  rlimit files{};
  if (::getrlimit(RLIMIT_NOFILE, &files) == 0 &&
      files.rlim_cur < static_cast<rlim_t>(ranks) + spare) {
    throw config_error(concat("rank 0 serves the store to ", ranks, " ranks, but may open only ",
                              files.rlim_cur, " files; raise the limit with ulimit -n"));
  }
}

/// One `connect`'s connection to the job's server.
class job_store final : public store_client {
 public:
  /// Those who give the same `meeting` share their keys.
  job_store(launcher_environment place, std::string_view meeting, const deadline& limit)
      : store_client({}, "rank 0's store " + whereabouts(place)),
        place_(std::move(place)),
        claim_{digest(meeting), place_.rank, process_id(), process_name::own()} {
    redial(limit);
  }

  /// Until its first write, only the thread that connects uses it.
  std::optional<std::string> get(std::string_view key, std::chrono::milliseconds wait) override {
    const deadline limit(wait);
    do {
      try {
        // The server ends a wait early to see whether this process lives.
        if (auto value = store_client::get(key, limit.remaining())) return value;
        continue;
      } catch (const backend_error&) {
        if (!may_start_over()) throw;
      }
      // That was the rank 0 of the previous program or attempt, on its way out.
      try {
        redial(limit);
      } catch (const timeout_error&) {  // the caller has the whole timeout, and asks again
      }
    } while (!limit.expired());
    return std::nullopt;
  }

  void linger(std::chrono::milliseconds limit) noexcept override {
    store_client::linger(is_served_here_ ? limit : std::chrono::milliseconds(0));
  }

 private:
  static std::string whereabouts(const launcher_environment& place) {
    if (place.agent_at_address) return "for this torchrun job";
    return place.address.is_local() ? "on this host" : "at " + place.address.text();
  }

  descriptor greet(const deadline& limit, std::string& process) const {
    if (!place_.agent_at_address)
      return greet_server(place_.address, place_.job_id, claim_, limit, &process);
    // Asks again each time: after a restart the agent first gives the dead rank 0's address.
    std::string step = "torchrun's agent at " + place_.address.text();
    try {
      const auto where = torchrun_agent(dial(place_.address, limit), place_.job_id).look_up();
      if (!where) throw backend_error("it has not heard from rank 0");
      step = where->text();
      return greet_server(*where, place_.job_id, claim_, limit, &process);
    } catch (const backend_error& failure) {
      throw backend_error(concat(step, ": ", failure.what()), failure.code());
    }
  }

  void redial(const deadline& limit) {
    std::string process;
    start_over(keep_dialling(
        limit, concat("rank 0 never came, or its store ", whereabouts(place_), " is out of reach"),
        [&] { return greet(limit, process); }));
    is_served_here_ = process == process_id();
  }

  launcher_environment place_;
  rank_claim claim_;
  bool is_served_here_ = false;
};

/// The store of a job that is starting.
struct opened_store {
  std::shared_ptr<store> shared;
  std::string listening{};  ///< On the rank that serves it, a sentence that says where.
  std::function<void(int size)> seal{};  ///< On that rank, keeps out whoever has not come yet.
};

/// Rank 0 joins its server, which is `bound` as it has planned.
inline opened_store join_own_server(const listening_plan& plan, const endpoint& bound,
                                    const std::string& job_id, std::string_view meeting,
                                    const deadline& limit) {
  launcher_environment place;
  place.job_id = job_id;
  place.address = plan.from_here(bound);
  const auto own = std::make_shared<job_store>(std::move(place), meeting, limit);
  return {own, plan.describe(bound), [own](int size) { own->seal(size); }};
}

}  // namespace SPANCL_NAMESPACE::detail
