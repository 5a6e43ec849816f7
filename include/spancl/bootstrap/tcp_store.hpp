#pragma once

#include <spancl/bootstrap/detail/posix.hpp>
#include <spancl/bootstrap/detail/tcp/client.hpp>
#include <spancl/bootstrap/detail/tcp/server.hpp>
#include <spancl/bootstrap/detail/tcp/socket.hpp>
#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/deferred.hpp>
#include <spancl/core/detail/std_parts.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>
#include <spancl/core/store.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace spancl::inline v1 {

namespace detail {

/// The class behind `spancl::tcp_store`.
template <class Deferred = deferred>
class basic_tcp_store final : public store {
  struct passkey {
    explicit passkey() = default;
  };

 public:
  /// Starts a server that listens on `host`'s address and no other. Port 0 takes any free one.
  /// `job` is any text that tells this job from others; clients that give another are turned away.
  static std::shared_ptr<basic_tcp_store> serve(std::string_view host, int port,
                                                std::string_view job) {
    auto server =
        std::make_unique<basic_store_server<Deferred>>(checked_endpoint(host, port, 0), job);
    const endpoint where = server->address();
    auto socket = greet_server(where, job, deadline(store_patience));
    return std::make_shared<basic_tcp_store>(passkey{}, where, std::move(socket),
                                             std::move(server));
  }

  /// Joins the server of `job`, waiting for it to start. Throws `timeout_error` if it does not.
  static std::shared_ptr<basic_tcp_store> join(
      std::string_view host, int port, std::string_view job,
      std::chrono::milliseconds timeout = std::chrono::minutes(10)) {
    const endpoint where = checked_endpoint(host, port, 1);
    const deadline limit(timeout);
    auto socket = keep_dialling(limit, "cannot join the store at " + where.text(),
                                [&] { return greet_server(where, job, limit); });
    return std::make_shared<basic_tcp_store>(passkey{}, where, std::move(socket), nullptr);
  }

  /// Not for users: call `serve` or `join`.
  basic_tcp_store(passkey /*key*/, const endpoint& where, descriptor socket,
                  std::unique_ptr<basic_store_server<Deferred>> server)
      : port_(where.port),
        server_(std::move(server)),
        client_(std::move(socket), "the store at " + where.text()) {}

  /// The port that the server listens on.
  [[nodiscard]] int port() const noexcept { return port_; }

  void set(std::string_view key, std::string_view value) override { client_.set(key, value); }

  std::optional<std::string> get(std::string_view key, std::chrono::milliseconds wait) override {
    return client_.get(key, wait);
  }

  std::int64_t add(std::string_view key, std::int64_t amount) override {
    return client_.add(key, amount);
  }

  void erase(std::string_view key) override { client_.erase(key); }

  /// On the serving process, waits until every other client has destroyed its `tcp_store`, or has
  /// called `linger` and stored nothing since.
  void linger(std::chrono::milliseconds limit) noexcept override {
    client_.rest();
    if (!server_ || !server_->runs_here()) return;
    retry_until(deadline(limit), [this] { return server_->clients() == 0; });
  }

 private:
  static endpoint checked_endpoint(std::string_view host, int port, int lowest_port) {
    if (host.empty() || host.starts_with('@')) {
      throw argument_error(concat("tcp_store: ", quote(host), " is no host"));
    }
    if (port < lowest_port || port > 65535) {
      throw argument_error(
          concat("tcp_store: port ", port, " is not between ", lowest_port, " and 65535"));
    }
    return {std::string(host), port};
  }

  int port_;
  std::unique_ptr<basic_store_server<Deferred>> server_;
  basic_store_client<Deferred> client_;
};

}  // namespace detail

/// A store that one process serves over TCP and the others join. It has no authentication and no
/// encryption: anyone who can reach the address and knows the job's name can read and write it.
///
/// A server that stays silent for 4 s longer than a call was asked to wait makes that call throw
/// `backend_error`. Later calls then throw at once, until it answers again.
using tcp_store = detail::basic_tcp_store<>;

}  // namespace spancl::inline v1
