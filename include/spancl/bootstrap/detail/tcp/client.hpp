#pragma once

#include <spancl/bootstrap/detail/tcp/protocol.hpp>
#include <spancl/bootstrap/detail/tcp/socket.hpp>
#include <spancl/core/store.hpp>

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Connects and says hello, once. Throws `backend_error` with the bare cause, or `mismatch_error`.
/// `process` gets the `process_id` of a server of this job, even one that refuses.
inline descriptor greet_server(const endpoint& where, std::string_view job_id,
                               const rank_claim& claim, const deadline& limit,
                               std::string* process = nullptr) {
  descriptor socket = dial(where, limit);
  const deadline attempt = attempt_within(limit);
  std::string bytes;
  append_frame(bytes, {frame_kind::hello, 0, 0, protocol_name, digest(job_id) + encode(claim)});
  send_all(socket, bytes, attempt);
  bytes.clear();
  while (true) {
    receive_more(socket, bytes, attempt);
    const std::optional<frame> reply = parse_frame(bytes, largest_hello);
    if (!reply) continue;
    if (process != nullptr) *process = reply->key;
    if (reply->kind == frame_kind::done) return socket;
    if (reply->number == rank_conflict) throw mismatch_error(std::string(reply->value));
    throw backend_error(reply->kind == frame_kind::refused ? std::string(reply->value)
                                                           : foreign_protocol);
  }
}

/// Calls `attempt` until it no longer throws `backend_error`: a server may start after its clients.
inline descriptor keep_dialling(const deadline& limit, std::string_view complaint,
                                function_ref<descriptor()> attempt) {
  descriptor socket;
  std::string cause;
  const auto is_over = [&] {
    try {
      socket = attempt();
    } catch (const backend_error& failure) {
      cause = failure.what();
    }
    return socket || limit.expired();  // a slow attempt is no suspension
  };
  poll_until(limit.remaining(), is_over, remote_backoff);
  if (socket) return socket;
  throw timeout_error(
      concat("timed out after ", limit.timeout(), ": ", complaint, " (", cause, ")"));
}

/// One connection to a store's server, which any number of threads share. It has no thread of its
/// own: one of the waiting callers reads the replies for all of them.
class store_client : public store {
 public:
  /// `title` names the store in messages.
  store_client(descriptor greeted, std::string title)
      : socket_(std::move(greeted)), title_(std::move(title)) {}

  void set(std::string_view key, std::string_view value) override {
    has_written_ = true;
    call({frame_kind::set, 0, 0, key, value});
  }

  std::optional<std::string> get(std::string_view key, std::chrono::milliseconds wait) override {
    return value_of(call({frame_kind::get, 0, wait.count() > 0 ? 1 : 0, key, {}}, wait));
  }

  std::int64_t add(std::string_view key, std::int64_t amount) override {
    has_written_ = true;
    return call({frame_kind::add, 0, amount, key, {}}).number;
  }

  void erase(std::string_view key) override { call({frame_kind::erase, 0, 0, key, {}}); }

  // These take a round trip for each 16 MiB.

  std::vector<std::optional<std::string>> get_many(std::span<const std::string> keys) override {
    return call_many(requests_for(frame_kind::get, keys));
  }

  void set_many(std::span<const std::pair<std::string, std::string>> entries) override {
    has_written_ = true;
    std::vector<frame> requests;
    for (const auto& [key, value] : entries)
      requests.push_back({frame_kind::set, 0, 0, key, value});
    call_many(requests);
  }

  void erase_many(std::span<const std::string> keys) override {
    call_many(requests_for(frame_kind::erase, keys));
  }

  /// Tells the server that it need not stay for this client. Only a client in the server's own
  /// process gives an `exit_wait`, and it waits until the server has heard it.
  void linger(std::chrono::milliseconds exit_wait) noexcept override {
    try {
      if (::getpid() != process_) return;
      lock_type lock(mutex_);
      send(lock, {frame_kind::idle, 0, exit_wait.count(), {}, {}});
      lock.unlock();
      if (exit_wait.count() > 0) call({frame_kind::get, 0, 0, {}, {}});
    } catch (...) {  // a server that is gone waits for nobody
    }
  }

  void allow_pauses(std::chrono::milliseconds longest) noexcept override {
    silence_limit_ = std::max(silence_limit_.load(), longest);
  }

  /// Keeps all later clients out of this one's room. Throws `mismatch_error` if it holds more than
  /// one for each of `size` ranks.
  void seal(int size) { call({frame_kind::seal, 0, size, {}, {}}); }

 protected:
  /// True if the connection has ended before this client has stored anything. A server that is
  /// merely silent may come back.
  [[nodiscard]] bool may_start_over() {
    const std::lock_guard lock(mutex_);
    return !loss_.empty() && !has_written_;
  }

  /// No other thread may be using the client.
  void start_over(descriptor greeted) {
    socket_ = std::move(greeted);
    input_.clear();
    loss_.clear();
    silent_ = false;
  }

 private:
  using lock_type = std::unique_lock<std::mutex>;

  struct reply {
    frame_kind kind = frame_kind::done;
    std::int64_t number = 0;
    std::string value;

    static reply of(const frame& got) { return {got.kind, got.number, std::string(got.value)}; }
  };

  static std::optional<std::string> value_of(reply answer) {
    if (answer.kind == frame_kind::absent) return std::nullopt;
    return std::move(answer.value);
  }

  reply call(frame request, std::chrono::milliseconds wait = {}) {
    if (request.key.size() > largest_key || request.value.size() > largest_value) {
      throw argument_error(concat(title_, " takes keys of up to ", largest_key,
                                  " bytes and values of up to ", largest_value, ", not ",
                                  request.key.size(), " and ", request.value.size()));
    }
    lock_type lock(mutex_);
    // While the server is silent, only look whether it has come back.
    if (silent_) receive(lock, deadline(std::chrono::milliseconds(20)));
    if (silent_ || !loss_.empty()) throw_unreachable();
    request.id = ++last_id_;
    const std::optional<reply>& slot = replies_[request.id];
    send(lock, request);
    if (wait.count() > 0 && !await(lock, slot, deadline(wait)))
      send(lock, {frame_kind::cancel, request.id, 0, {}, {}});
    if (!await(lock, slot, deadline(silence_limit_))) silent_ = true;
    std::optional<reply> answer = std::move(replies_.extract(request.id).mapped());
    if (!answer) throw_unreachable();
    return unless_refused(std::move(*answer));
  }

  [[nodiscard]] reply unless_refused(reply answer) const {
    if (answer.kind != frame_kind::refused) return answer;
    if (answer.number == rank_conflict) throw mismatch_error(answer.value);
    throw backend_error(concat(title_, " refused a request: ", answer.value),
                        static_cast<int>(answer.number));
  }

  static std::vector<frame> requests_for(frame_kind kind, std::span<const std::string> keys) {
    std::vector<frame> requests;
    requests.reserve(keys.size());
    for (const std::string& key : keys) requests.push_back({kind, 0, 0, key, {}});
    return requests;
  }

  std::vector<std::optional<std::string>> call_many(const std::vector<frame>& requests) {
    std::vector<std::optional<std::string>> values;
    while (values.size() < requests.size()) {
      const std::size_t first = values.size();
      std::string body;
      for (std::size_t index = first; index < requests.size(); ++index) {
        const frame& request = requests[index];
        if (request.key.size() > largest_key || body.size() + request.size() > largest_value) break;
        append_frame(body, request);
      }
      const std::string replies =
          body.empty() ? "" : call({frame_kind::batch, 0, 0, {}, body}).value;
      std::string_view unread = replies;
      while (values.size() < requests.size()) {
        const std::optional<frame> next = parse_frame(unread);
        if (!next) break;
        values.push_back(value_of(unless_refused(reply::of(*next))));
        unread.remove_prefix(next->size());
      }
      // The first request, or its reply, is too large for a batch.
      if (values.size() == first) values.push_back(value_of(call(requests[first])));
    }
    return values;
  }

  void send(lock_type& lock, const frame& request) {
    if (!loss_.empty()) throw_unreachable();
    std::string bytes;
    append_frame(bytes, request);
    const deadline limit(silence_limit_);
    lock.unlock();
    try {
      const std::lock_guard turn(send_mutex_);
      send_all(socket_, bytes, limit);
    } catch (const backend_error& failure) {
      lock.lock();
      lose(failure);  // half a frame may have gone out
      throw_unreachable();
    }
    lock.lock();
  }

  bool await(lock_type& lock, const std::optional<reply>& slot, const deadline& limit) {
    for (bool was_last_look = false; !slot && !was_last_look;) {
      was_last_look = limit.expired();
      receive(lock, limit);
    }
    return slot.has_value();
  }

  /// Returns once something has arrived, through this thread or another, or at the deadline.
  void receive(lock_type& lock, const deadline& limit) {
    if (!loss_.empty()) throw_unreachable();
    if (reading_) {
      changed_.wait_for(lock, limit.slice());
      return;
    }
    reading_ = true;
    lock.unlock();
    const bool ready = wait_ready(socket_, POLLIN, limit);
    lock.lock();
    reading_ = false;
    changed_.notify_all();
    if (!ready) return;
    try {
      receive_some(socket_, input_);
      silent_ = false;
      while (const std::optional<frame> next = parse_frame(input_)) {
        if (const auto slot = replies_.find(next->id); slot != replies_.end())
          slot->second = reply::of(*next);
        input_.erase(0, next->size());
      }
    } catch (const backend_error& failure) {
      lose(failure);
    }
  }

  void lose(const backend_error& failure) {
    if (!loss_.empty()) return;
    loss_ = concat(title_, " is gone: ", failure.what());
    loss_code_ = failure.code();
    ::shutdown(socket_.get(), SHUT_RDWR);  // wakes the thread that is reading
  }

  [[noreturn]] void throw_unreachable() const {
    if (!loss_.empty()) throw backend_error(loss_, loss_code_);
    throw backend_error(concat(title_, " has not answered for ", silence_limit_.load()), ETIMEDOUT);
  }

  descriptor socket_;
  std::string title_;
  std::atomic<bool> has_written_ = false;
  pid_t process_ = ::getpid();
  std::atomic<std::chrono::milliseconds> silence_limit_{store_timeout};
  std::mutex send_mutex_;

  std::mutex mutex_;  // guards the rest
  std::condition_variable changed_;
  std::uint32_t last_id_ = 0;
  std::string input_;
  std::map<std::uint32_t, std::optional<reply>> replies_;  // by id, while the caller waits
  bool reading_ = false;
  bool silent_ = false;
  std::string loss_;
  int loss_code_ = 0;
};

}  // namespace SPANCL_NAMESPACE::detail
