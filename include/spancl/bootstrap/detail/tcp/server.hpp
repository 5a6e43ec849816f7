#pragma once

#include <spancl/bootstrap/detail/tcp/service.hpp>
#include <spancl/bootstrap/detail/tcp/socket.hpp>
#include <spancl/core/detail/leak.hpp>
#include <spancl/core/detail/output.hpp>
#include <spancl/core/detail/thread.hpp>

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Serves a store from one thread, which never waits for any single client.
class store_server {
 public:
  /// Connections that have not said hello. The oldest makes way when there are more.
  static constexpr std::size_t most_unidentified = 256;

  /// Port 0 takes any free one.
  store_server(const endpoint& where, std::string_view job_id, store_clients welcome)
      : listener_(listen_on(where)),
        address_(where.is_local() ? where : endpoint_of(listener_)),
        service_(job_id, welcome) {
    if (!events_ || !stop_ || !watch(EPOLL_CTL_ADD, listener_, EPOLLIN) ||
        !watch(EPOLL_CTL_ADD, stop_, EPOLLIN)) {
      throw_errno("cannot start the store's server");
    }
    thread_ = start_thread([this] { run(); });
  }

  store_server(const store_server&) = delete;
  store_server& operator=(const store_server&) = delete;

  ~store_server() {
    if (runs_here()) {
      ::eventfd_write(stop_.get(), 1);
      thread_.join();
    } else {
      leak(std::move(thread_));  // a forked child has a copy of this object, but not the thread
    }
  }

  /// Where it listens, as a numeric address.
  [[nodiscard]] const endpoint& address() const { return address_; }

  /// Waits for the clients that still need it, and returns the claims of those that remain. If
  /// `is_patient`, the limit is on their silence: a rank that lives keeps asking.
  std::vector<rank_claim> await_clients(std::chrono::milliseconds limit, bool is_patient) const {
    if (!runs_here()) return {};
    bool are_gone = false;
    std::uint64_t heard = 0;
    const auto has_news = [&] {
      const std::lock_guard lock(awaited_mutex_);
      are_gone = awaited_.empty();
      return are_gone ||
             (is_patient && std::exchange(heard, awaited_requests_) != awaited_requests_);
    };
    while (poll_until(limit, has_news, remote_backoff) && !are_gone) {
    }
    const std::lock_guard lock(awaited_mutex_);
    std::vector<rank_claim> claims;
    claims.reserve(awaited_.size());
    for (const auto& [name, claim] : awaited_) claims.push_back(claim);
    return claims;
  }

  [[nodiscard]] std::chrono::milliseconds exit_wait() const { return service_.exit_wait; }

 private:
  struct connection {
    descriptor socket;
    store_service::session session;
    std::size_t sent = 0;  // of session.output
    bool blocked = false;  // waiting for room to send
  };

  [[nodiscard]] bool runs_here() const { return ::getpid() == process_; }

  bool watch(int operation, const descriptor& socket, std::uint32_t events) {
    epoll_event request{};
    request.events = events;
    request.data.fd = socket.get();
    return ::epoll_ctl(events_.get(), operation, socket.get(), &request) == 0;
  }

  void run() noexcept {
    try {
      while (step()) {
      }
    } catch (const std::exception&) {  // clients see the closure
    }
    ::shutdown(listener_.get(), SHUT_RDWR);
    while (!connections_.empty()) disconnect(connections_.begin()->first);
  }

  bool step() {
    std::array<epoll_event, 64> ready{};
    const int found = ::epoll_wait(events_.get(), ready.data(), static_cast<int>(ready.size()),
                                   accepting_ ? -1 : 100);
    if (found < 0) return errno == EINTR;
    if (!accepting_) accepting_ = watch(EPOLL_CTL_MOD, listener_, EPOLLIN);
    for (const epoll_event& event : std::span(ready).first(static_cast<std::size_t>(found))) {
      const int name = event.data.fd;
      if (name == stop_.get()) return false;
      name == listener_.get() ? accept_some() : serve(name);
    }
    return true;
  }

  void accept_some() {
    for (int taken = 0; taken < 16; ++taken) {
      descriptor socket([&] {
        return ::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
      });
      if (!socket) {
        if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) make_room();
        return;
      }
      if (address_.is_local() && !same_user(socket)) continue;
      if (!watch(EPOLL_CTL_ADD, socket, EPOLLIN)) continue;
      if (unidentified_.size() >= most_unidentified) disconnect(unidentified_.front());
      const int name = socket.get();
      connection& client = connections_[name];
      client.socket = std::move(socket);
      client.session.name = name;
      unidentified_.push_back(name);
      serve(name);
    }
  }

  /// Out of descriptors. The listener stays readable, so it must be ignored for a moment.
  void make_room() {
    if (raise_descriptor_limit()) return;
    if (unidentified_.empty()) {
      accepting_ = !watch(EPOLL_CTL_MOD, listener_, 0);
    } else {
      disconnect(unidentified_.front());
    }
  }

  void serve(int name) {
    const auto found = connections_.find(name);
    if (found == connections_.end()) return;
    store_service::session& session = found->second.session;
    const bool was_admitted = session.room != nullptr;
    try {
      receive_some(found->second.socket, session.input);
      service_.process(session);
    } catch (const std::exception&) {
      session.must_close = true;
    }
    if (session.room && !was_admitted) std::erase(unidentified_, name);
    note_request(session);
    for (const std::string& text : service_.take_reports()) print_report(text);
    flush(name);
    for (const int other : service_.take_answered()) flush(other);
  }

  void note_request(const store_session& client) {
    const std::lock_guard lock(awaited_mutex_);
    if (client.is_awaited && !client.is_servers_own) {
      awaited_.try_emplace(client.name, client.claim);
      ++awaited_requests_;
    } else {
      awaited_.erase(client.name);
    }
  }

  void flush(int name) {
    const auto found = connections_.find(name);
    if (found == connections_.end()) return;
    connection& client = found->second;
    std::string& output = client.session.output;
    try {
      if (!output.empty()) {
        client.sent += send_some(client.socket, std::string_view(output).substr(client.sent));
      }
      // Dropping the sent part only once it is the larger one keeps big replies linear in cost.
      if (2 * client.sent >= output.size()) {
        output.substr(std::exchange(client.sent, 0)).swap(output);
      }
    } catch (const std::exception&) {
      client.session.must_close = true;
    }
    if (client.session.must_close) {
      disconnect(name);
    } else if (client.blocked == output.empty()) {
      client.blocked = !output.empty();
      watch(EPOLL_CTL_MOD, client.socket, client.blocked ? EPOLLIN | EPOLLOUT : EPOLLIN);
    }
  }

  void disconnect(int name) noexcept {
    const auto found = connections_.find(name);
    connection& client = found->second;
    // Closing is not enough while a child that is about to exec holds a copy of the descriptor.
    watch(EPOLL_CTL_DEL, client.socket, 0);
    ::shutdown(client.socket.get(), SHUT_RDWR);
    service_.forget(client.session);
    std::erase(unidentified_, name);
    connections_.erase(found);
    const std::lock_guard lock(awaited_mutex_);
    awaited_.erase(name);
  }

  descriptor listener_;
  endpoint address_;
  descriptor events_{[] { return ::epoll_create1(EPOLL_CLOEXEC); }};
  descriptor stop_{[] { return ::eventfd(0, EFD_CLOEXEC); }};
  pid_t process_ = ::getpid();
  mutable std::mutex awaited_mutex_;
  std::map<int, rank_claim> awaited_;
  std::uint64_t awaited_requests_ = 0;

  // Only the thread uses these.
  store_service service_;
  std::map<int, connection> connections_;
  std::vector<int> unidentified_;  // oldest first
  bool accepting_ = true;

  std::thread thread_;
};

}  // namespace SPANCL_NAMESPACE::detail
