#pragma once

// Where a job's server listens.

#include <spancl/bootstrap/detail/tcp/socket.hpp>

#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <string>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

inline bool is_numeric_host(const std::string& host) {
  in6_addr ignored{};
  return host.find(':') != std::string::npos || ::inet_pton(AF_INET, host.c_str(), &ignored) == 1;
}

inline bool is_loopback(const std::string& host) {
  return host == "localhost" || host == "::1" ||
         (host.starts_with("127.") && is_numeric_host(host));
}

/// Why other hosts that dial `where` might not reach a server on the address that it has here.
/// Nothing if they would, or if it is meant for this host alone.
inline std::string reason_to_listen_everywhere(const endpoint& where) {
  if (where.is_local() || is_loopback(where.host)) return "";
  bool is_own = false;
  try {
    for (socket_address& address : resolve({where.host, 0})) {
      const std::string host = numeric_endpoint(address).host;
      // Debian gives a host's own name a loopback address, and other hosts may only have IPv4.
      if (!is_numeric_host(where.host) &&
          (is_loopback(host) || address.storage.ss_family == AF_INET6)) {
        return concat(quote(where.host), " is ", host, " on its host");
      }
      is_own = is_own || ::bind(open_socket(address).get(), address.get(), address.size) == 0;
    }
  } catch (const backend_error&) {
    return concat("it could not resolve ", quote(where.host));
  }
  // The address may be translated on the way, or its interface may not be up yet.
  return is_own ? "" : concat(quote(where.host), " was no address of its host");
}

/// Where rank 0's server listens, given the address that the other ranks dial.
struct listening_plan {
  endpoint address;
  std::string why_everywhere;  ///< Empty if it listens on that address alone.

  listening_plan(endpoint dialled, bool may_widen)
      : address(std::move(dialled)),
        why_everywhere(may_widen ? reason_to_listen_everywhere(address) : "") {
    if (!why_everywhere.empty()) address.host.clear();
  }

  /// Where this process reaches the server, once that is `bound`.
  [[nodiscard]] endpoint from_here(const endpoint& bound) const {
    return why_everywhere.empty() ? bound : endpoint{"127.0.0.1", bound.port};
  }

  /// For the message about ranks that never came.
  [[nodiscard]] std::string describe(const endpoint& bound) const {
    if (bound.is_local()) return "rank 0 listened on a Unix socket, for its own host only";
    if (why_everywhere.empty()) return "rank 0 listened on " + bound.text();
    return concat("rank 0 listened on port ", bound.port, " of all its addresses, because ",
                  why_everywhere);
  }
};

}  // namespace SPANCL_NAMESPACE::detail
