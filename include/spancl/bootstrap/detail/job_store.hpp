#pragma once

// The store that rank 0 serves when the user brings none.

#include <spancl/bootstrap/detail/posix.hpp>
#include <spancl/bootstrap/detail/tcp/client.hpp>
#include <spancl/bootstrap/detail/tcp/server.hpp>
#include <spancl/bootstrap/detail/tcp/socket.hpp>
#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>
#include <spancl/core/store.hpp>

#include <sys/resource.h>

#include <atomic>
#include <chrono>
#include <cstdint>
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
  job_server(const endpoint& where, std::string job)
      : requested_(where.text()), job_(std::move(job)), server_(where, job_) {}

  job_server(const job_server&) = delete;
  job_server(job_server&&) = delete;
  job_server& operator=(const job_server&) = delete;
  job_server& operator=(job_server&&) = delete;

  ~job_server() {
    if (!server_.runs_here()) return;
    // A client that has written nothing is waiting for a meeting that this process will not open.
    retry_until(deadline(exit_wait_.load()), [this] { return server_.writers() == 0; });
  }

  /// This process's server for `job` at `where`, which is started if there is none.
  static std::shared_ptr<job_server> find_or_start(const endpoint& where, const std::string& job) {
    static std::mutex mutex;
    static std::vector<std::shared_ptr<job_server>> running;
    const std::lock_guard lock(mutex);
    for (const auto& known : running) {
      if (known->requested_ == where.text() && known->job_ == job && known->server_.runs_here()) {
        return known;
      }
    }
    return running.emplace_back(std::make_shared<job_server>(where, job));
  }

  [[nodiscard]] const endpoint& address() const { return server_.address(); }
  void wait_at_exit(std::chrono::milliseconds limit) { exit_wait_ = limit; }

 private:
  std::string requested_;
  std::string job_;
  store_server server_;
  std::atomic<std::chrono::milliseconds> exit_wait_{};
};

/// Without this check, the ranks that found no descriptor would be reported as never having come.
inline void require_descriptors_for(int ranks) {
  constexpr rlim_t spare = 32;
  rlimit files{};
  if (::getrlimit(RLIMIT_NOFILE, &files) == 0 &&
      files.rlim_cur < static_cast<rlim_t>(ranks) + spare) {
    throw config_error(concat("rank 0 serves the store to ", ranks, " ranks, but may open only ",
                              files.rlim_cur, " files; raise the limit with ulimit -n"));
  }
}

/// One `connect`'s connection to the job's server. A `Dial` takes a deadline and makes one attempt
/// to reach the server.
template <class Dial>
class job_store final : public store {
 public:
  /// `place` says where the server is, for messages. `prefix` goes before every key. `server` is
  /// null except on rank 0.
  job_store(Dial dial_once, std::string place, std::string prefix,
            std::shared_ptr<job_server> server, const deadline& limit)
      : dial_once_(std::move(dial_once)),
        place_(std::move(place)),
        prefix_(std::move(prefix)),
        server_(std::move(server)) {
    redial(limit);
  }

  void set(std::string_view key, std::string_view value) override {
    has_written_ = true;
    client()->set(concat(prefix_, key), value);
  }

  std::optional<std::string> get(std::string_view key, std::chrono::milliseconds wait) override {
    const deadline limit(wait);
    while (true) {
      const std::shared_ptr<store_client> current = client();
      try {
        return current->get(concat(prefix_, key), limit.remaining());
      } catch (const backend_error&) {
        if (has_written_ || !current->lost() || limit.expired()) throw;
      }
      // That was the rank 0 of the previous program or attempt, on its way out.
      redial(limit);
    }
  }

  std::int64_t add(std::string_view key, std::int64_t amount) override {
    has_written_ = true;
    return client()->add(concat(prefix_, key), amount);
  }

  void erase(std::string_view key) override { client()->erase(concat(prefix_, key)); }

  void linger(std::chrono::milliseconds limit) noexcept override {
    client()->rest();
    if (server_) server_->wait_at_exit(limit);
  }

 private:
  std::shared_ptr<store_client> client() {
    const std::lock_guard lock(mutex_);
    return client_;
  }

  void redial(const deadline& limit) {
    descriptor socket =
        keep_dialling(limit, concat("rank 0 never came, or its store ", place_, " is out of reach"),
                      [&] { return dial_once_(limit); });
    const std::lock_guard lock(mutex_);
    client_ = std::make_shared<store_client>(std::move(socket), "rank 0's store " + place_);
  }

  Dial dial_once_;
  std::string place_;
  std::string prefix_;
  std::shared_ptr<job_server> server_;
  std::atomic<bool> has_written_ = false;
  std::mutex mutex_;
  std::shared_ptr<store_client> client_;
};

/// Joins the server at a known address.
inline std::shared_ptr<store> join_job_store(const endpoint& where, const std::string& job,
                                             std::string prefix, std::shared_ptr<job_server> server,
                                             const deadline& limit) {
  auto dial_once = [where, job](const deadline& time) { return greet_server(where, job, time); };
  return std::make_shared<job_store<decltype(dial_once)>>(
      std::move(dial_once), where.is_local() ? "on this host" : "at " + where.text(),
      std::move(prefix), std::move(server), limit);
}

}  // namespace SPANCL_NAMESPACE::detail
