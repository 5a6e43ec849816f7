#pragma once

#include <spancl/bootstrap/detail/posix.hpp>
#include <spancl/bootstrap/detail/tcp/rooms.hpp>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// A job's own server lets in only those who claim a rank. It stays only for those that have
/// written, since the others wait for a rendezvous that its process will not open.
enum class store_clients : std::uint8_t { any, ranks };

/// What a store's server does with the bytes that it receives. It has no sockets, threads or
/// clock, so it can be fuzzed.
class store_service {
 public:
  static constexpr std::size_t default_capacity = std::size_t{1} << 30U;
  static constexpr std::size_t largest_backlog = 4 * largest_value;
  static constexpr std::size_t most_waits = 1024;

  using session = store_session;

  /// `capacity` is for each room, so that no other client can fill that of the ranks.
  store_service(std::string_view job_id, store_clients welcome,
                std::size_t capacity = default_capacity)
      : job_digest_(digest(job_id)), welcome_(welcome), capacity_(capacity) {}

  /// Consumes the complete frames in the client's input.
  void process(session& client) {
    std::string_view rest = client.input;
    try {
      while (!client.must_close) {
        const auto request = client.room ? parse_frame(rest) : parse_frame(rest, largest_hello);
        if (!request) break;
        rest.remove_prefix(request->size());
        if (!client.room) {
          greet(client, *request);
        } else if (!client.conflict.empty()) {
          if (request->kind != frame_kind::cancel && request->kind != frame_kind::idle)
            reply(client, frame_kind::refused, request->id, client.conflict, rank_conflict);
        } else if (request->kind == frame_kind::batch) {
          serve_batch(client, *request);
        } else {
          serve(client, *request);
        }
      }
    } catch (const backend_error&) {
      client.must_close = true;
    }
    client.input.erase(0, client.input.size() - rest.size());
  }

  std::atomic<std::chrono::milliseconds> exit_wait{};  ///< What `idle` last asked for.

  void forget(session& client) {
    while (!client.waits.empty()) end_wait(client, client.waits.back());
    rooms_.leave(client);
  }

  /// The names of the clients that got output because of another's request.
  [[nodiscard]] std::vector<int> take_answered() { return std::exchange(answered_, {}); }
  /// What the serving rank should print.
  [[nodiscard]] std::vector<std::string> take_reports() { return std::exchange(reports_, {}); }

 private:
  // Counted for every key, so that the capacity also bounds a flood of empty values.
  static constexpr std::size_t entry_overhead = 128;
  static constexpr int most_reports = 16;

  static void reply(session& client, frame_kind kind, std::uint32_t id, std::string_view value = {},
                    std::int64_t number = 0) {
    client.must_close = client.must_close || client.output.size() > largest_backlog;
    if (!client.must_close) append_frame(client.output, {kind, id, number, {}, value});
  }

  void greet(session& client, const frame& request) {
    client.must_close = true;
    if (request.kind != frame_kind::hello) return;
    const bool is_of_job = request.value.starts_with(job_digest_);
    const auto answer = [&](frame_kind kind, std::string_view why, int code = 0) {
      append_frame(client.output,
                   {kind, request.id, code, is_of_job ? process_ : std::string_view(), why});
    };
    if (request.key != protocol_name)
      return answer(frame_kind::refused, "it is of another version of spancl");
    if (!is_of_job) return answer(frame_kind::refused, "it belongs to another job");
    if (request.value.size() > job_digest_.size())
      client.claim = decode<rank_claim>(request.value.substr(job_digest_.size()));
    const bool has_claim = !client.claim.meeting.empty();
    if (!has_claim && welcome_ == store_clients::ranks)
      return answer(frame_kind::refused, "it lets in only the ranks of its job");
    // With an id it is surely of this job, and the rendezvous tells every rank.
    if (has_claim && client.claim.rank == 0 && client.claim.process != process_ &&
        job_digest_ == digest("")) {
      return answer(frame_kind::refused,
                    report_rivals(0, process_name::own(), client.claim.name) +
                        "; if they are of two jobs, change MASTER_PORT",
                    rank_conflict);
    }
    answer(frame_kind::done, "");
    client.must_close = false;
    client.is_awaited = welcome_ == store_clients::any;
    rooms_.enter(client);
    // The newcomer replaces a holder that has stopped, or whose host has gone without a word. A
    // living one is always waiting for a key, and asks again if that wait is ended.
    for (session* holder : rooms_.holders_of(client)) {
      holder->is_challenged = true;
      end_waits(*holder);
    }
  }

  std::string report_rivals(int rank, const process_name& holder, const process_name& newcomer) {
    std::string text = describe_rivals(rank, holder, newcomer) + ", which is refused";
    if (reports_left_ > 0) {
      --reports_left_;
      reports_.push_back(text);
    }
    return text;
  }

  void refuse_rivals(const session& holder) {
    for (session* rival : rooms_.rivals_of(holder)) {
      rival->conflict = report_rivals(holder.claim.rank, holder.claim.name, rival->claim.name);
      end_waits(*rival);
      rooms_.leave(*rival);
    }
  }

  void seal(session& leader, const frame& request) {
    if (leader.claim.meeting.empty() || leader.claim.rank != 0 || !rooms_.is_in_open_room(leader))
      throw backend_error("only the leader of a meeting may seal it");
    const std::string conflict = rooms_.seal(leader, request.number);
    if (conflict.empty()) return reply(leader, frame_kind::done, request.id);
    reply(leader, frame_kind::refused, request.id, conflict, rank_conflict);
    for (session* member : leader.room->members) {
      member->conflict = conflict;
      end_waits(*member);
    }
  }

  void serve(session& client, const frame& request) {
    switch (request.kind) {
      case frame_kind::set:
        if (put(client, request, request.value, 0)) wake(*client.room, request);
        break;
      case frame_kind::get:
        if (std::exchange(client.is_challenged, false)) refuse_rivals(client);
        get(client, request);
        break;
      case frame_kind::seal: seal(client, request); break;
      case frame_kind::cancel: cancel(client, request.id); break;
      case frame_kind::add: add(client, request); break;
      case frame_kind::erase:
        remove(*client.room, request.key);
        reply(client, frame_kind::done, request.id);
        break;
      case frame_kind::idle:
        client.is_awaited = false;
        client.is_servers_own = client.is_servers_own || request.number > 0;
        if (request.number > 0) exit_wait = std::chrono::milliseconds(request.number);
        break;
      default: client.must_close = true;
    }
  }

  void serve_batch(session& client, const frame& request) {
    session inner;  // collects the replies
    inner.room = client.room;
    std::string_view rest = request.value;
    while (const std::optional<frame> next = parse_frame(rest)) {
      const bool reads = next->kind == frame_kind::get;
      if (next->number != 0 ||
          (!reads && next->kind != frame_kind::set && next->kind != frame_kind::erase)) {
        throw backend_error("a batch holds a request that it may not");
      }
      const std::size_t longest_reply =
          entry_overhead + (reads ? bytes_used_by(*client.room, next->key) : 0);
      if (inner.output.size() + longest_reply > largest_value) break;
      serve(inner, *next);
      rest.remove_prefix(next->size());
    }
    client.is_awaited = client.is_awaited || inner.is_awaited;
    reply(client, frame_kind::done, request.id, inner.output);
  }

  static std::size_t bytes_used_by(const store_room& room, std::string_view key) {
    const auto found = room.values.find(key);
    return found == room.values.end() ? 0 : entry_overhead + key.size() + found->second.size();
  }

  bool put(session& client, const frame& request, std::string_view value,
           std::int64_t result) const {
    store_room& room = *client.room;
    const std::size_t others = room.used_bytes - bytes_used_by(room, request.key);
    const std::size_t needed = entry_overhead + request.key.size() + value.size();
    if (others + needed > capacity_) {
      reply(client, frame_kind::refused, request.id, "it is full", ENOSPC);
      return false;
    }
    std::string copy(value);  // swapped in, so that a larger old value gives its memory back
    room.values[std::string(request.key)].swap(copy);
    room.used_bytes = others + needed;
    client.is_awaited = true;
    reply(client, frame_kind::done, request.id, {}, result);
    return true;
  }

  static void remove(store_room& room, std::string_view key) {
    room.used_bytes -= bytes_used_by(room, key);
    room.values.erase(std::string(key));
  }

  void add(session& client, const frame& request) const {
    const auto found = client.room->values.find(request.key);
    std::string counter =
        found == client.room->values.end() ? "" : found->second.substr(0, counter_size);
    const std::int64_t sum = add_to_counter(counter, request.number);
    put(client, request, counter, sum);
  }

  static void get(session& client, const frame& request) {
    store_room& room = *client.room;
    if (const auto found = room.values.find(request.key); found != room.values.end()) {
      reply(client, frame_kind::done, request.id, found->second);
    } else if (request.number == 0) {
      reply(client, frame_kind::absent, request.id);
    } else if (client.waits.size() >= most_waits) {
      reply(client, frame_kind::refused, request.id, "too many threads are waiting on it");
    } else {
      client.waits.reserve(client.waits.size() + 1);
      client.waits.push_back(
          room.waits.emplace(request.key, store_room::waiter{&client, request.id}));
    }
  }

  void wake(store_room& room, const frame& request) {
    for (auto [wait, end] = room.waits.equal_range(request.key); wait != end;) {
      session& client = *wait->second.client;
      reply(client, frame_kind::done, wait->second.id, request.value);
      answered_.push_back(client.name);
      end_wait(client, wait++);
    }
  }

  static void cancel(session& client, std::uint32_t id) {
    for (const auto& wait : client.waits) {
      if (wait->second.id != id) continue;
      end_wait(client, wait);
      reply(client, frame_kind::absent, id);
      return;
    }
  }

  void end_waits(session& client) {
    while (!client.waits.empty()) {
      reply(client, client.conflict.empty() ? frame_kind::absent : frame_kind::refused,
            client.waits.back()->second.id, client.conflict, rank_conflict);
      end_wait(client, client.waits.back());
    }
    answered_.push_back(client.name);
  }

  static void end_wait(session& client, store_room::wait_list::iterator wait) {
    std::erase(client.waits, wait);
    client.room->waits.erase(wait);
  }

  std::string job_digest_;
  store_clients welcome_;
  std::size_t capacity_;
  std::string process_ = process_id();
  room_list rooms_;
  std::vector<int> answered_;
  std::vector<std::string> reports_;
  int reports_left_ = most_reports;
};

}  // namespace SPANCL_NAMESPACE::detail
