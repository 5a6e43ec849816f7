#pragma once

// The store that rank 0 serves when the user brings none.

#include <spancl/bootstrap/detail/forwarding_store.hpp>
#include <spancl/bootstrap/detail/tcp/client.hpp>
#include <spancl/bootstrap/detail/tcp/server.hpp>

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <functional>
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
      : requested_(where.text()), job_id_(std::move(job_id)), server_(where, job_id_) {}

  job_server(const job_server&) = delete;
  job_server& operator=(const job_server&) = delete;

  ~job_server() {
    if (!server_.runs_here()) return;
    // A client that has written nothing is waiting for a rendezvous that this process will not
    // open.
    poll_until(
        has_process_failed ? std::min(server_.exit_wait(), wait_after_failure)
                           : server_.exit_wait(),
        [this] { return server_.writers() == 0; }, remote_backoff);
  }

  /// This shared object's server for `job_id` at `where`, which is started if there is none.
  static std::shared_ptr<job_server> find_or_start(const endpoint& where,
                                                   const std::string& job_id) {
    static std::mutex mutex;
    static std::vector<std::shared_ptr<job_server>> running;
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
    return running.emplace_back(std::make_shared<job_server>(where, job_id));
  }

  [[nodiscard]] const endpoint& address() const { return server_.address(); }

 private:
  // The launcher learns of a failure only when the process has gone. This is long enough for a rank
  // that waits for this one to find out why.
  static constexpr std::chrono::milliseconds wait_after_failure{8000};
  static inline bool has_process_failed = false;

  std::string requested_;
  std::string job_id_;
  store_server server_;
};

/// The `process_id` of the server of `job_id` at `where`, or nothing if there is none.
inline std::string process_serving(const endpoint& where, std::string_view job_id) {
  try {
    std::string process;
    greet_server(where, job_id, deadline({}), &process);
    return process;
  } catch (const backend_error&) {
    return "";
  }
}

/// Gives the address of this process's server, and the server too unless another shared object has
/// started it.
inline std::pair<endpoint, std::shared_ptr<job_server>> serve_in_this_process(
    const endpoint& where, const std::string& job_id) {
  try {
    const auto server = job_server::find_or_start(where, job_id);
    return {server->address(), server};
  } catch (const backend_error& failure) {
    if (failure.code() != EADDRINUSE || process_serving(where, job_id) != process_id()) throw;
    return {where, nullptr};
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
  /// Makes one attempt to reach the server, and says which process that is in.
  using dialler = std::function<descriptor(const deadline&, std::string* process)>;

  /// `place` says where the server is, for messages. `prefix` goes before every key. `server`, if
  /// there is one, is kept running even after its static list has been destroyed.
  job_store(dialler dial_once, std::string place, std::string prefix,
            std::shared_ptr<job_server> server, const deadline& limit)
      : dial_once_(std::move(dial_once)),
        place_(std::move(place)),
        prefix_(std::move(prefix)),
        server_(std::move(server)) {
    redial(limit);
  }

  std::optional<std::string> get(std::string_view key, std::chrono::milliseconds wait) override {
    const deadline limit(wait);
    while (true) {
      const std::shared_ptr<store_client> current = client();
      try {
        return current->get(key, limit.remaining());
      } catch (const backend_error&) {
        if (current->has_written() || !current->lost() || limit.expired()) throw;
      }
      // That was the rank 0 of the previous program or attempt, on its way out.
      redial(limit);
    }
  }

  void linger(std::chrono::milliseconds limit) noexcept override {
    client()->linger(is_served_here_ ? limit : std::chrono::milliseconds(0));
  }

 private:
  std::shared_ptr<store> target() override { return client(); }

  std::shared_ptr<store_client> client() {
    const std::lock_guard lock(mutex_);
    return client_;
  }

  void redial(const deadline& limit) {
    std::string process;
    descriptor socket =
        keep_dialling(limit, concat("rank 0 never came, or its store ", place_, " is out of reach"),
                      [&] { return dial_once_(limit, &process); });
    is_served_here_ = process == process_id();
    const std::lock_guard lock(mutex_);
    client_ =
        std::make_shared<store_client>(std::move(socket), "rank 0's store " + place_, prefix_);
  }

  dialler dial_once_;
  std::string place_;
  std::string prefix_;
  std::shared_ptr<job_server> server_;
  std::atomic<bool> is_served_here_ = false;
  std::mutex mutex_;
  std::shared_ptr<store_client> client_;
};

/// Joins the server at a known address.
inline std::shared_ptr<store> join_job_store(const endpoint& where, const std::string& job_id,
                                             std::string prefix, std::shared_ptr<job_server> server,
                                             const deadline& limit) {
  auto dial_once = [where, job_id](const deadline& time, std::string* process) {
    return greet_server(where, job_id, time, process);
  };
  return std::make_shared<job_store>(std::move(dial_once),
                                     where.is_local() ? "on this host" : "at " + where.text(),
                                     std::move(prefix), std::move(server), limit);
}

}  // namespace SPANCL_NAMESPACE::detail
