#pragma once

#include <spancl/bootstrap/detail/tcp/client.hpp>
#include <spancl/bootstrap/detail/tcp/server.hpp>
#include <spancl/bootstrap/tcp_store.hpp>

#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace SPANCL_NAMESPACE {
namespace detail {

inline endpoint checked_endpoint(std::string_view host, int port, int lowest_port) {
  if (host.empty() || host.starts_with('@')) {
    throw argument_error(concat("tcp_store: ", quote(host), " is no host"));
  }
  if (port < lowest_port || port > 65535) {
    throw argument_error(
        concat("tcp_store: port ", port, " is not between ", lowest_port, " and 65535"));
  }
  return {std::string(host), port};
}

}  // namespace detail

std::shared_ptr<tcp_store> tcp_store::serve(std::string_view host, int port, std::string_view job) {
  auto server = std::make_shared<detail::store_server>(detail::checked_endpoint(host, port, 0), job,
                                                       detail::store_clients::any);
  auto made = join(server->address().host, server->address().port, job, detail::store_timeout);
  made->server_ = std::move(server);
  return made;
}

std::shared_ptr<tcp_store> tcp_store::join(std::string_view host, int port, std::string_view job,
                                           std::chrono::milliseconds timeout) {
  const detail::endpoint where = detail::checked_endpoint(host, port, 1);
  const detail::deadline limit(timeout);
  const std::string title = "the store at " + where.text();
  detail::descriptor socket = detail::keep_dialling(
      limit, "cannot join " + title, [&] { return detail::greet_server(where, job, {}, limit); });
  std::shared_ptr<tcp_store> made(new tcp_store);
  made->port_ = port;
  made->client_ = std::make_shared<detail::store_client>(std::move(socket), title);
  return made;
}

void tcp_store::linger(std::chrono::milliseconds limit) noexcept {
  client_->linger({});
  if (server_) server_->await_clients(limit, /*is_patient=*/false);
}

}  // namespace SPANCL_NAMESPACE
