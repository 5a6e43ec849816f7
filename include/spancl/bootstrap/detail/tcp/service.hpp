#pragma once

#include <spancl/bootstrap/detail/posix.hpp>
#include <spancl/bootstrap/detail/tcp/protocol.hpp>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// What a store's server does with the bytes that it receives. It has no sockets, threads or
/// clock, so it can be fuzzed.
class store_service {
 public:
  static constexpr std::size_t default_capacity = std::size_t{1} << 30U;
  static constexpr std::size_t largest_backlog = 4 * largest_value;
  static constexpr std::size_t most_waits = 1024;

  struct session;
  struct waiter {
    session* client;
    std::uint32_t id;
  };
  using wait_list = std::multimap<std::string, waiter, std::less<>>;

  /// One client. It must keep its address from its first `process` until `forget`.
  struct session {
    int name = 0;  ///< For the owner's use.
    std::string input;
    std::string output;
    bool admitted = false;
    bool has_written = false;
    bool is_idle = false;
    bool must_close = false;  ///< To be disconnected, after an attempt to send the output.
    std::vector<typename wait_list::iterator> waits;
  };

  explicit store_service(std::string_view job_id, std::size_t capacity = default_capacity)
      : job_digest_(digest(job_id)), free_bytes_(capacity) {}

  /// Consumes the complete frames in the client's input. Adds to `answered` the names of the other
  /// clients that got output because of them.
  void process(session& client, std::vector<int>& answered) {
    std::string_view rest = client.input;
    try {
      while (!client.must_close) {
        const auto request = client.admitted ? parse_frame(rest) : parse_frame(rest, largest_hello);
        if (!request) break;
        rest.remove_prefix(request->size());
        if (!client.admitted) {
          greet(client, *request);
        } else if (request->kind == frame_kind::batch) {
          serve_batch(client, *request, answered);
        } else {
          serve(client, *request, answered);
        }
      }
    } catch (const backend_error&) {
      client.must_close = true;
    }
    client.input.erase(0, client.input.size() - rest.size());
  }

  std::atomic<std::chrono::milliseconds> exit_wait{};  ///< What `idle` last asked for.

  void forget(session& client) {
    for (const auto& wait : client.waits) waits_.erase(wait);
    client.waits.clear();
  }

 private:
  // Counted for every key, so that the capacity also bounds a flood of empty values.
  static constexpr std::size_t entry_overhead = 128;

  static void reply(session& client, frame_kind kind, std::uint32_t id, std::string_view value = {},
                    std::int64_t number = 0) {
    client.must_close = client.must_close || client.output.size() > largest_backlog;
    if (!client.must_close) append_frame(client.output, {kind, id, number, {}, value});
  }

  void greet(session& client, const frame& request) const {
    if (request.kind == frame_kind::hello) {
      if (request.key != protocol_name) {
        reply(client, frame_kind::refused, request.id, "it is of another version of spancl");
      } else if (request.value != job_digest_) {
        reply(client, frame_kind::refused, request.id, "it belongs to another job");
      } else {
        reply(client, frame_kind::done, request.id, process_);
        client.admitted = true;
      }
    }
    client.must_close = !client.admitted;
  }

  void serve(session& client, const frame& request, std::vector<int>& answered) {
    switch (request.kind) {
      case frame_kind::set:
        if (put(client, request, request.value, 0)) wake(request, answered);
        break;
      case frame_kind::get: get(client, request); break;
      case frame_kind::cancel: cancel(client, request.id); break;
      case frame_kind::add: add(client, request); break;
      case frame_kind::erase:
        remove(request.key);
        reply(client, frame_kind::done, request.id);
        break;
      case frame_kind::idle:
        client.is_idle = true;
        if (request.number > 0) exit_wait = std::chrono::milliseconds(request.number);
        break;
      default: client.must_close = true;
    }
  }

  void serve_batch(session& client, const frame& request, std::vector<int>& answered) {
    session inner;  // collects the replies
    std::string_view rest = request.value;
    while (const std::optional<frame> next = parse_frame(rest)) {
      const bool reads = next->kind == frame_kind::get;
      if (next->number != 0 ||
          (!reads && next->kind != frame_kind::set && next->kind != frame_kind::erase)) {
        throw backend_error("a batch holds a request that it may not");
      }
      const std::size_t longest_reply = entry_overhead + (reads ? bytes_used_by(next->key) : 0);
      if (inner.output.size() + longest_reply > largest_value) break;
      serve(inner, *next, answered);
      rest.remove_prefix(next->size());
    }
    client.has_written = client.has_written || inner.has_written;
    client.is_idle = client.is_idle && !inner.has_written;
    reply(client, frame_kind::done, request.id, inner.output);
  }

  [[nodiscard]] std::size_t bytes_used_by(std::string_view key) const {
    const auto found = values_.find(key);
    return found == values_.end() ? 0 : entry_overhead + key.size() + found->second.size();
  }

  bool put(session& client, const frame& request, std::string_view value, std::int64_t result) {
    const std::size_t available = free_bytes_ + bytes_used_by(request.key);
    const std::size_t needed = entry_overhead + request.key.size() + value.size();
    if (needed > available) {
      reply(client, frame_kind::refused, request.id, "it is full", ENOSPC);
      return false;
    }
    std::string copy(value);  // swapped in, so that a larger old value gives its memory back
    values_[std::string(request.key)].swap(copy);
    free_bytes_ = available - needed;
    client.has_written = true;
    client.is_idle = false;
    reply(client, frame_kind::done, request.id, {}, result);
    return true;
  }

  void remove(std::string_view key) {
    free_bytes_ += bytes_used_by(key);
    values_.erase(std::string(key));
  }

  void add(session& client, const frame& request) {
    const auto found = values_.find(request.key);
    std::string counter = found == values_.end() ? "" : found->second.substr(0, counter_size);
    const std::int64_t sum = add_to_counter(counter, request.number);
    put(client, request, counter, sum);
  }

  void get(session& client, const frame& request) {
    if (const auto found = values_.find(request.key); found != values_.end()) {
      reply(client, frame_kind::done, request.id, found->second);
    } else if (request.number == 0) {
      reply(client, frame_kind::absent, request.id);
    } else if (client.waits.size() >= most_waits) {
      reply(client, frame_kind::refused, request.id, "too many threads are waiting on it");
    } else {
      client.waits.reserve(client.waits.size() + 1);
      client.waits.push_back(waits_.emplace(request.key, waiter{&client, request.id}));
    }
  }

  void wake(const frame& request, std::vector<int>& answered) {
    for (auto [wait, end] = waits_.equal_range(request.key); wait != end;) {
      session& client = *wait->second.client;
      reply(client, frame_kind::done, wait->second.id, request.value);
      answered.push_back(client.name);
      end_wait(client, wait++);
    }
  }

  void cancel(session& client, std::uint32_t id) {
    for (const auto& wait : client.waits) {
      if (wait->second.id != id) continue;
      end_wait(client, wait);
      reply(client, frame_kind::absent, id);
      return;
    }
  }

  void end_wait(session& client, typename wait_list::iterator wait) {
    std::erase(client.waits, wait);
    waits_.erase(wait);
  }

  std::string job_digest_;
  std::string process_ = process_id();
  std::size_t free_bytes_;
  std::map<std::string, std::string, std::less<>> values_;
  wait_list waits_;
};

}  // namespace SPANCL_NAMESPACE::detail
