#include "nccl/network.hpp"

#include "runtime/process.hpp"
#include "runtime/scheduler.hpp"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <deque>

namespace sim {
namespace {

struct frame_header {
  mailbox box;
  std::uint64_t signature;
  std::uint64_t size;    // of the data
  std::uint64_t stamps;  // which follow the data
};

// A connection carries messages one way. Its hanging up tells the sender that the receiver died.
struct outbound {
  int socket = -1;
  std::deque<std::string> unsent;  // headers and their data
  std::size_t sent = 0;            // of the first
};

// The message that is arriving on a connection. Its data is read into its final place.
struct arrival {
  frame_header header{};
  std::string data;
  std::size_t received = 0;  // the header's bytes included
};

struct network {
  network() {
    pthread_atfork(nullptr, nullptr, [] { immortal<network>().leave_to_parent(); });
  }

  void leave_to_parent() {
    if (self == 0) return;
    for (const auto& [id, link] : links) close(link.socket);
    for (const auto& [socket, next] : inbound) close(socket);
    close(listener);
    close(poller);
    links.clear();
    inbound.clear();
    mail.clear();
    self = 0;
  }

  process_id self = 0;
  int listener = -1;
  int poller = -1;
  std::map<process_id, outbound> links;
  std::map<int, arrival> inbound;
  std::map<mailbox, std::deque<message>> mail;
};

// Calls bind or connect with a process's address. An abstract one leaves no file, but cannot be
// reached from another network namespace.
int at_address(decltype(&connect) call, int socket, process_id id) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const std::string name = "spancl-sim-" + std::to_string(id);
  const std::string folder = variable("SPANCL_SIM_SOCKET_DIR").value_or("");
  const std::string path = (folder.empty() ? std::string(1, '\0') : folder + "/") + name;
  if (path.size() >= sizeof address.sun_path) die("SPANCL_SIM_SOCKET_DIR is too long");
  path.copy(&address.sun_path[0], path.size());
  return call(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address);
}

int open_socket() {
  return checked(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket");
}

void watch(int operation, int socket, std::uint32_t events) {
  epoll_event interest{.events = events, .data = {.fd = socket}};
  checked(epoll_ctl(immortal<network>().poller, operation, socket, &interest), "epoll_ctl");
}

void hang_up(int socket) {
  watch(EPOLL_CTL_DEL, socket, 0);
  close(socket);
}

void deliver(const mailbox& box, message received) {
  immortal<network>().mail[box].push_back(std::move(received));
  look_again();
}

message unpack(const frame_header& header, std::string data) {
  std::vector<stamp> past(header.stamps);
  if (!past.empty()) std::memcpy(past.data(), &data[header.size], data.size() - header.size);
  data.resize(header.size);
  return {header.signature, std::move(data), vector_clock(std::move(past))};
}

// Delivers whole messages only: half of one, from a killed sender, is never seen.
void receive(network& net, int socket) {
  arrival& next = net.inbound.at(socket);
  constexpr std::size_t header_size = sizeof next.header;
  while (true) {
    char* const into = next.received < header_size
                           ? reinterpret_cast<char*>(&next.header) + next.received
                           : next.data.data() + (next.received - header_size);
    const ssize_t got = recv(socket, into, header_size + next.data.size() - next.received, 0);
    if (got < 0 && errno == EAGAIN) return;
    if (got <= 0) break;
    next.received += static_cast<std::size_t>(got);
    if (next.received == header_size) {
      next.data.resize(next.header.size + (next.header.stamps * sizeof(stamp)));
    }
    if (next.received < header_size + next.data.size()) continue;
    deliver(next.header.box, unpack(next.header, std::exchange(next.data, {})));
    next.received = 0;
  }
  hang_up(socket);
  net.inbound.erase(socket);
}

void accept_all(network& net) {
  while (true) {
    const int socket = accept4(net.listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket < 0 && errno == EAGAIN) return;
    // An abstract socket has no permissions of its own.
    ucred caller{};
    socklen_t size = sizeof caller;
    getsockopt(checked(socket, "accept4"), SOL_SOCKET, SO_PEERCRED, &caller, &size);
    if (caller.uid != geteuid()) {
      close(socket);
      continue;
    }
    net.inbound[socket];
    watch(EPOLL_CTL_ADD, socket, EPOLLIN);
  }
}

void mark_gone(network& net, outbound& link) {
  hang_up(link.socket);
  link = {};
  accept_all(net);
  for (auto next = net.inbound.begin(); next != net.inbound.end();) receive(net, (next++)->first);
  look_again();
}

void flush(network& net, outbound& link) {
  while (!link.unsent.empty()) {
    const std::string& next = link.unsent.front();
    const ssize_t put = send(link.socket, &next[link.sent], next.size() - link.sent, MSG_NOSIGNAL);
    if (put < 0) {
      if (errno == EAGAIN) {
        watch(EPOLL_CTL_MOD, link.socket, EPOLLOUT);
      } else {
        mark_gone(net, link);
      }
      return;
    }
    link.sent += static_cast<std::size_t>(put);
    if (link.sent < next.size()) continue;
    link.unsent.pop_front();
    link.sent = 0;
  }
}

// The event may be stale: its descriptor can have been closed, and reused, since it was reported.
void handle(network& net, int socket) {
  if (socket == net.listener) accept_all(net);
  if (net.inbound.contains(socket)) receive(net, socket);
  for (auto& [id, link] : net.links) {
    if (link.socket != socket) continue;
    char nothing = 0;
    if (recv(socket, &nothing, 1, 0) == 0 || errno != EAGAIN) {
      mark_gone(net, link);
    } else {
      watch(EPOLL_CTL_MOD, socket, 0);
      flush(net, link);
    }
  }
}

[[noreturn]] void serve_sockets(int poller) {
  std::array<epoll_event, 64> events{};
  while (true) {
    const int count = epoll_wait(poller, events.data(), static_cast<int>(events.size()), -1);
    const state_lock lock;
    for (int i = 0; i < count; ++i) {
      handle(immortal<network>(), events.at(static_cast<std::size_t>(i)).data.fd);
    }
  }
}

outbound& link_to(process_id other) {
  auto& net = immortal<network>();
  const auto [entry, is_new] = net.links.try_emplace(other);
  outbound& link = entry->second;
  if (!is_new) return link;
  link.socket = open_socket();
  const int result = at_address(connect, link.socket, other);
  if (result < 0 && errno != ECONNREFUSED) checked(result, "connect");
  watch(EPOLL_CTL_ADD, link.socket, 0);
  if (result < 0) mark_gone(net, link);
  return link;
}

}  // namespace

process_id this_process() {
  auto& net = immortal<network>();
  if (net.self != 0) return net.self;
  net.self = unique_number() | 1U;
  net.poller = checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1");
  net.listener = open_socket();
  checked(at_address(bind, net.listener, net.self), "bind");
  checked(listen(net.listener, SOMAXCONN), "listen");
  watch(EPOLL_CTL_ADD, net.listener, EPOLLIN);
  spawn([poller = net.poller] { serve_sockets(poller); });
  return net.self;
}

void post(process_id to, const mailbox& box, message sent) {
  if (to == this_process()) {
    deliver(box, std::move(sent));
    return;
  }
  outbound& link = link_to(to);
  if (link.socket < 0) return;
  const std::span<const stamp> past = sent.past.stamps();
  const frame_header header{box, sent.signature, sent.data.size(), past.size()};
  link.unsent.emplace_back(reinterpret_cast<const char*>(&header), sizeof header);
  if (!sent.data.empty()) link.unsent.push_back(std::move(sent.data));
  if (!past.empty()) {
    link.unsent.emplace_back(reinterpret_cast<const char*>(past.data()), past.size_bytes());
  }
  flush(immortal<network>(), link);
}

bool flushed(process_id to) { return to == this_process() || link_to(to).unsent.empty(); }

bool gone(process_id other) { return other != this_process() && link_to(other).socket < 0; }

bool has_mail(const mailbox& box) { return immortal<network>().mail.contains(box); }

message take(const mailbox& box) {
  auto& mail = immortal<network>().mail;
  std::deque<message>& queue = mail.at(box);
  message oldest = std::move(queue.front());
  queue.pop_front();
  if (queue.empty()) mail.erase(box);
  return oldest;
}

void discard_mail(std::uint64_t scope, int to) {
  std::erase_if(immortal<network>().mail, [&](const auto& entry) {
    return entry.first.scope == scope && entry.first.to == to;
  });
}

}  // namespace sim
