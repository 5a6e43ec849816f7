// Messages between ranks. Processes talk through Unix sockets.
#pragma once

#include "races/vector_clock.hpp"

#include <compare>
#include <cstdint>
#include <string>

namespace sim {

using process_id = std::uint64_t;

/// A queue in the receiving process. Messages to one mailbox arrive in order.
struct mailbox {
  std::uint64_t scope;  // a communicator, or a unique id
  int to;
  int from;
  std::uint64_t topic;

  auto operator<=>(const mailbox&) const = default;
};

struct message {
  std::uint64_t signature = 0;  // what the sender believes the exchange to be
  std::string data;
  vector_clock past = {};  // the work that its arrival proves to have happened
};

/// This process's address. The first call starts listening.
process_id this_process();

/// Sends without blocking. What is sent to a dead process is lost.
void post(process_id to, const mailbox& box, message sent);

/// Whether everything posted to a process has left this one.
bool flushed(process_id to);

/// Whether a process has ended. All that it sent has been delivered by then.
bool gone(process_id other);

bool has_mail(const mailbox& box);

/// Removes the oldest message, which must exist.
message take(const mailbox& box);

/// Drops whatever is waiting for one rank.
void discard_mail(std::uint64_t scope, int to);

}  // namespace sim
