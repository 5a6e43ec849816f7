#pragma once

// The store that rank 0 serves when the user brings none.

#include <spancl/bootstrap/detail/forwarding_store.hpp>
#include <spancl/bootstrap/detail/tcp/client.hpp>
#include <spancl/bootstrap/detail/tcp/server.hpp>
#include <spancl/bootstrap/detail/torchrun_agent.hpp>
#include <spancl/core/detail/at_exit.hpp>

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// A server that runs from the first `connect` until the process exits, and only then waits for its
/// clients. If it ended with a communicator, rank 0 would wait there for ranks that are already in
/// the next `connect`, waiting for rank 0.
class job_server {
 public:
  job_server(const endpoint& where, std::string job_id)
      : requested_(where.text()),
        job_id_(std::move(job_id)),
        server_(where, job_id_, store_clients::ranks) {}

  job_server(const job_server&) = delete;
  job_server& operator=(const job_server&) = delete;

  ~job_server() { await_clients(); }

  void await_clients() const {
    if (!server_.runs_here()) return;
    // A client that has written nothing is waiting for a rendezvous that this process will not
    // open.
    const auto limit = has_process_failed ? std::min(server_.exit_wait(), wait_after_failure)
                                          : server_.exit_wait();
    // After a success, the limit is on their silence: a rank that lives keeps asking.
    for (bool has_heard = true; has_heard && server_.has_writers();) {
      const std::uint64_t before = server_.writers_requests();
      const auto is_over = [&] {
        return !server_.has_writers() ||
               (!has_process_failed && server_.writers_requests() != before);
      };
      has_heard = poll_until(limit, is_over, remote_backoff);
    }
    if (!has_process_failed) report_silence(server_.writers(), limit);
  }

  /// This shared object's server for `job_id` at `where`, which is started if there is none.
  static std::shared_ptr<job_server> find_or_start(const endpoint& where,
                                                   const std::string& job_id) {
    static std::mutex mutex;
    static std::list<std::shared_ptr<job_server>> running;
    // Registered after the list, and so called before its servers wait.
    [[maybe_unused]] static const int registered =
        ::on_exit([](int status, void* /*data*/) { has_process_failed = status != 0; }, nullptr);
    const std::lock_guard lock(mutex);
    for (const auto& known : running) {
      if (known->requested_ == where.text() && known->job_id_ == job_id &&
          known->server_.runs_here()) {
        return known;
      }
    }
    const auto started = running.emplace_back(std::make_shared<job_server>(where, job_id));
    // `exit` destroys no local communicator, and so not the server that it holds.
    at_very_end([weak = std::weak_ptr(started)] {
      if (const auto left = weak.lock()) left->await_clients();
    });
    return started;
  }

  [[nodiscard]] const endpoint& address() const { return server_.address(); }

 private:
  // The launcher learns of a failure only when the process has gone. This is long enough for a rank
  // that waits for this one to find out why.
  static constexpr std::chrono::milliseconds wait_after_failure{8000};
  static inline bool has_process_failed = false;

  static void report_silence(const std::vector<rank_claim>& silent,
                             std::chrono::milliseconds time) {
    if (silent.empty()) return;
    const rank_claim first = std::ranges::min(silent, {}, &rank_claim::rank);
    print_report(
        concat("global rank ", first.rank, " has not finished, and has been silent for ", time,
               " (stopped, or its host is gone); it is ", first.name.text(),
               silent.size() > 1 ? concat("; ", silent.size() - 1, " more are silent") : ""));
  }

  std::string requested_;
  std::string job_id_;
  store_server server_;
};

/// The `process_id` of the server of `job_id` at `where`, or nothing if there is none.
inline std::string process_serving(const endpoint& where, std::string_view job_id) {
  std::string process;
  try {
    greet_server(where, job_id, {}, deadline({}), &process);
  } catch (const backend_error&) {  // a job's server tells even those who claim no rank
  }
  return process;
}

/// Where a job's server is.
struct server_place {
  endpoint address;
  std::string job_id;
  std::shared_ptr<job_server> server{};  ///< Keeps it running, if this shared object started it.
  bool is_agent = false;                 ///< torchrun's agent is at the address, and tells where.
};

/// Starts this process's server, unless it runs already, perhaps in another shared object.
inline server_place serve_in_this_process(const endpoint& where, const std::string& job_id) {
  try {
    const auto server = job_server::find_or_start(where, job_id);
    return {server->address(), job_id, server};
  } catch (const backend_error& failure) {
    if (failure.code() != EADDRINUSE || process_serving(where, job_id) != process_id()) throw;
    return {where, job_id};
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
class job_store final : public bases::forwarding_store {
 public:
  /// Those who give the same `meeting` share their keys.
  job_store(server_place place, std::string_view meeting, int rank, const deadline& limit)
      : place_(std::move(place)), claim_{digest(meeting), rank, process_id(), process_name::own()} {
    redial(limit);
  }

  std::optional<std::string> get(std::string_view key, std::chrono::milliseconds wait) override {
    const deadline limit(wait);
    do {
      const std::shared_ptr<store_client> current = client();
      try {
        // The server ends a wait early to see whether this process lives.
        if (auto value = current->get(key, limit.remaining())) return value;
        continue;
      } catch (const backend_error&) {
        if (current->has_written() || !current->lost()) throw;
      }
      // That was the rank 0 of the previous program or attempt, on its way out.
      try {
        redial(limit);
      } catch (const timeout_error&) {  // the caller has the whole timeout, and asks again
      }
    } while (!limit.expired());
    return std::nullopt;
  }

  void seal(int size) { client()->seal(size); }

  void linger(std::chrono::milliseconds limit) noexcept override {
    client()->linger(is_served_here_ ? limit : std::chrono::milliseconds(0));
  }

 private:
  std::shared_ptr<store> target() override { return client(); }

  std::shared_ptr<store_client> client() {
    const std::lock_guard lock(mutex_);
    return client_;
  }

  descriptor greet(const deadline& limit, std::string& process) const {
    if (!place_.is_agent)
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
    const std::string where = place_.is_agent             ? "for this torchrun job"
                              : place_.address.is_local() ? "on this host"
                                                          : "at " + place_.address.text();
    std::string process;
    descriptor socket;
    keep_dialling(limit, concat("rank 0 never came, or its store ", where, " is out of reach"),
                  [&] { socket = greet(limit, process); });
    is_served_here_ = process == process_id();
    const std::lock_guard lock(mutex_);
    client_ = std::make_shared<store_client>(std::move(socket), "rank 0's store " + where);
  }

  server_place place_;
  rank_claim claim_;
  std::atomic<bool> is_served_here_ = false;
  std::mutex mutex_;
  std::shared_ptr<store_client> client_;
};

/// The store of a job that is starting.
struct opened_store {
  std::shared_ptr<store> shared;
  std::string listening{};  ///< On the rank that serves it, a sentence that says where.
  std::function<void(int size)> seal{};  ///< On that rank, keeps out whoever has not come yet.
};

/// Rank 0 joins the server that listens as it has planned.
inline opened_store join_own_server(const listening_plan& plan, server_place place,
                                    std::string_view meeting, const deadline& limit) {
  const std::string listening = plan.describe(place.address);
  place.address = plan.from_here(place.address);
  const auto own = std::make_shared<job_store>(std::move(place), meeting, 0, limit);
  return {own, listening, [own](int size) { own->seal(size); }};
}

}  // namespace SPANCL_NAMESPACE::detail
