#pragma once

// Non-blocking stream sockets with deadlines. Failures are `backend_error`s with a bare cause.

#include <spancl/bootstrap/detail/posix.hpp>

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// A host and a TCP port; or, if the host starts with '@', the name of an abstract Unix socket,
/// which needs no free port and leaves no file. An empty host is every address of this machine.
struct endpoint {
  std::string host;
  int port = 0;

  [[nodiscard]] bool is_local() const { return host.starts_with('@'); }

  [[nodiscard]] std::string text() const {
    if (is_local()) return host;
    if (host.empty()) return concat("*:", port);
    return host.find(':') == std::string::npos ? concat(host, ":", port)
                                               : concat("[", host, "]:", port);
  }
};

struct socket_address {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
};

inline std::vector<socket_address> resolve(const endpoint& where) {
  std::vector<socket_address> addresses;
  const auto keep = [&](const void* address, std::size_t size) {
    std::memcpy(&addresses.emplace_back().storage, address, size);
    addresses.back().size = static_cast<socklen_t>(size);
  };
  if (where.is_local()) {
    sockaddr_un local{};
    local.sun_family = AF_UNIX;
    const std::size_t length = where.host.copy(&local.sun_path[1], sizeof local.sun_path - 1, 1);
    keep(&local, offsetof(sockaddr_un, sun_path) + 1 + length);
    return addresses;
  }
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = AI_NUMERICSERV | AI_PASSIVE;
  addrinfo* first = nullptr;
  const int status = ::getaddrinfo(where.host.empty() ? nullptr : where.host.c_str(),
                                   concat(where.port).c_str(), &hints, &first);
  if (status != 0) {
    throw backend_error(concat("cannot resolve ", quote(where.host), ": ", ::gai_strerror(status)));
  }
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    keep(entry->ai_addr, entry->ai_addrlen);
  }
  ::freeaddrinfo(first);
  // A socket on all IPv6 addresses takes IPv4 too, so it is tried first.
  if (where.host.empty() && addresses.back().storage.ss_family == AF_INET6) {
    std::swap(addresses.front(), addresses.back());
  }
  return addresses;
}

inline endpoint numeric_endpoint(socket_address address) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (::getnameinfo(address.get(), address.size, host.data(), NI_MAXHOST, port.data(), NI_MAXSERV,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    throw backend_error("cannot read a socket's address");
  }
  return {host.data(), parse_integer<int>(port.data()).value_or(0)};
}

/// The numeric address and port of this end of a TCP socket, or with `::getpeername` of the other.
inline endpoint endpoint_of(const descriptor& socket,
                            int (*ask)(int, sockaddr*, socklen_t*) = ::getsockname) {
  socket_address address;
  if (ask(socket.get(), address.get(), &address.size) < 0) {
    throw_errno("cannot read a socket's address");
  }
  return numeric_endpoint(address);
}

inline descriptor open_socket(const socket_address& address) {
  descriptor socket([&] {
    return ::socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  });
  if (socket && address.storage.ss_family != AF_UNIX) {
    const int yes = 1;
    ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
  }
  if (socket && address.storage.ss_family == AF_INET6) {
    const int no = 0;
    ::setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof no);
  }
  return socket;
}

/// Whether the process at the other end of a Unix socket belongs to this user.
inline bool same_user(const descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == ::geteuid();
}

/// Listens on the first of the host's addresses that belongs to this machine, and on no other.
inline descriptor listen_on(const endpoint& where) {
  int code = 0;
  for (socket_address& address : resolve(where)) {
    descriptor socket = open_socket(address);
    if (socket && ::bind(socket.get(), address.get(), address.size) == 0 &&
        ::listen(socket.get(), SOMAXCONN) == 0) {
      return socket;
    }
    code = errno;
    if (code == EADDRINUSE) break;  // clients would reach whoever has it
  }
  throw backend_error(concat("cannot listen on ", where.text(), ": ", describe_errno(code)), code);
}

/// Waits for POLLIN or POLLOUT, or for an error. False at the deadline.
inline bool wait_ready(const descriptor& socket, short events, const deadline& limit) {
  constexpr std::chrono::milliseconds longest_poll = std::chrono::hours(1);
  pollfd request{.fd = socket.get(), .events = events, .revents = 0};
  do {
    const auto time = std::min(limit.slice(), longest_poll);
    if (::poll(&request, 1, static_cast<int>(time.count())) > 0) return true;
  } while (!limit.expired());
  return false;
}

/// Returns 0 or an `errno`.
inline int connect_to(const descriptor& socket, socket_address& address, const deadline& limit) {
  if (::connect(socket.get(), address.get(), address.size) < 0) {
    if (errno != EINPROGRESS) return errno;
    if (!wait_ready(socket, POLLOUT, limit)) return ETIMEDOUT;
    int code = 0;
    socklen_t size = sizeof code;
    if (::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &code, &size) < 0) return errno;
    if (code != 0) return code;
  }
  if (address.storage.ss_family == AF_UNIX) return same_user(socket) ? 0 : EACCES;
  // Dialling a port of this host that nobody listens on can connect the socket to itself.
  socket_address own;
  ::getsockname(socket.get(), own.get(), &own.size);
  return std::memcmp(own.get(), address.get(), address.size) == 0 ? ECONNREFUSED : 0;
}

/// The time for one attempt to reach a server: enough to succeed, but leaving room for another.
inline deadline attempt_within(const deadline& limit) {
  return deadline(std::clamp(limit.remaining(), store_timeout / 4, store_timeout));
}

/// Tries each of the host's addresses once. If the host is a name, the error lists them.
inline descriptor dial(const endpoint& where, const deadline& limit) {
  int code = 0;
  std::string causes;
  for (socket_address& address :
       resolve(where.host.empty() ? endpoint{"127.0.0.1", where.port} : where)) {
    descriptor socket = open_socket(address);
    code = socket ? connect_to(socket, address, attempt_within(limit)) : errno;
    if (code == 0) return socket;
    const std::string host = where.is_local() ? where.host : numeric_endpoint(address).host;
    causes += concat(causes.empty() ? "" : "; ", host == where.host ? "" : "dialled " + host + ": ",
                     describe_errno(code));
  }
  throw backend_error(causes, code);
}

/// Sends what fits without waiting, and returns how much that was.
inline std::size_t send_some(const descriptor& socket, std::string_view bytes) {
  const ssize_t count = ::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (count >= 0) return static_cast<std::size_t>(count);
  const int code = errno;
  if (code == EAGAIN || code == EINTR) return 0;
  throw backend_error(describe_errno(code), code);
}

inline void send_all(const descriptor& socket, std::string_view bytes, const deadline& limit) {
  while (true) {
    bytes.remove_prefix(send_some(socket, bytes));
    if (bytes.empty()) return;
    if (!wait_ready(socket, POLLOUT, limit)) throw backend_error("it does not read", ETIMEDOUT);
  }
}

/// Appends what has arrived, without waiting.
inline void receive_some(const descriptor& socket, std::string& bytes) {
  std::array<char, 16384> block;
  const ssize_t count = ::recv(socket.get(), block.data(), sizeof block, 0);
  const int code = errno;
  if (count > 0) bytes.append(block.data(), static_cast<std::size_t>(count));
  if (count == 0) throw backend_error("the connection was closed", ECONNRESET);
  if (count < 0 && code != EAGAIN && code != EINTR) throw backend_error(describe_errno(code), code);
}

/// Waits for more bytes and appends them.
inline void receive_more(const descriptor& socket, std::string& bytes, const deadline& limit) {
  if (!wait_ready(socket, POLLIN, limit)) throw backend_error("it does not answer", ETIMEDOUT);
  receive_some(socket, bytes);
}

}  // namespace SPANCL_NAMESPACE::detail
