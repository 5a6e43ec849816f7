#pragma once

#include <spancl/bootstrap/detail/forwarding_store.hpp>
#include <spancl/core/error.hpp>

#include <chrono>
#include <memory>
#include <string_view>

namespace SPANCL_NAMESPACE {
namespace detail {
class store_server;
}  // namespace detail

/// A store that one process serves over TCP, and that the others join.
///
/// It has no authentication and no encryption, so anyone who can reach the address and knows the
/// job's name can read and write it. A key over 64 KiB or a value over 16 MiB is an
/// `argument_error`, and the store is full at 1 GiB. `get_many`, `set_many` and `erase_many` take
/// one round trip for each 16 MiB.
///
/// A call throws `backend_error` if the server stays silent for 4 s longer than the call was asked
/// to wait. Later calls then throw at once, until the server answers again. Once a job uses the
/// store, the job's timeout takes the place of the 4 s if it is longer.
class tcp_store final : public detail::bases::forwarding_store {
 public:
  /// Starts a server that listens only on the address of `host`, and returns its store.
  ///
  /// Port 0 takes any free port. `job` is any text that tells this job from others, and a client
  /// that gives other text is turned away.
  SPANCL_DETAIL_ENTRY static std::shared_ptr<tcp_store> serve(std::string_view host, int port,
                                                              std::string_view job);

  /// Joins the server of `job`. Throws `timeout_error` if that has not started within `timeout`.
  SPANCL_DETAIL_ENTRY static std::shared_ptr<tcp_store> join(
      std::string_view host, int port, std::string_view job,
      std::chrono::milliseconds timeout = std::chrono::minutes(10));

  /// Returns the port that the server listens on.
  [[nodiscard]] int port() const noexcept { return port_; }

  /// On the serving process, waits until every other client has destroyed its `tcp_store`, or has
  /// called `linger` and stored nothing since.
  SPANCL_DETAIL_ENTRY void linger(std::chrono::milliseconds limit) noexcept override;

 private:
  tcp_store() = default;

  std::shared_ptr<store> target() override { return client_; }

  int port_ = 0;
  std::shared_ptr<detail::store_server> server_;
  std::shared_ptr<store> client_;
};

}  // namespace SPANCL_NAMESPACE

#ifndef SPANCL_SEPARATE_COMPILATION
#include <spancl/bootstrap/detail/tcp/store.ipp>
#endif
