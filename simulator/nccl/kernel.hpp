// What runs on the device for one communicator's share of a group.
#pragma once

#include "nccl/communicator.hpp"
#include "races/races.hpp"

namespace sim {

enum class verb : std::uint8_t {
  all_reduce,
  reduce,
  reduce_scatter,
  broadcast,
  all_gather,
  all_to_all,
  gather,
  scatter,  // become sends and receives before they reach a kernel
  send,
  recv
};

struct operation {
  const char* name;
  verb what;
  const void* input;
  void* output;
  std::size_t count;
  int root;                   // or peer
  reduction how;              // its type is the operation's, whether that reduces or not
  bool is_undefined = false;  // it ends, but leaves rubbish
  bool is_in_place = false;   // for a transfer to self, which then copies nothing
  stream_name on = {};

  [[nodiscard]] std::size_t block() const { return count * size_of(how.type); }
  [[nodiscard]] bool reduces() const { return what <= verb::reduce_scatter; }
  [[nodiscard]] bool is_message() const { return what >= verb::send; }

  [[nodiscard]] bool is_with_self(const communicator& comm) const {
    return is_message() && root == comm.rank;
  }
  /// Whether it is sent in a protocol for low latency.
  [[nodiscard]] bool is_small() const { return block() <= std::size_t{64} << 10U; }

  /// What both ends of a connection must share for a step to arrive at all.
  [[nodiscard]] std::uint64_t protocol(bool captured) const {
    return (is_small() ? 1U : 0U) | (captured ? 2U : 0U);
  }

  /// One of its buffers, as a kernel on `device` sees it.
  [[nodiscard]] char* view(const void* address, std::size_t size, int device) const;

  /// The bytes that `comm`'s rank reads and writes; none for a side that it does not use.
  [[nodiscard]] std::size_t input_size(const communicator& comm) const;
  [[nodiscard]] std::size_t output_size(const communicator& comm) const;

  /// The bytes that NCCL touches. In place it leaves alone those that are already right.
  [[nodiscard]] std::vector<byte_range> ranges(const communicator& comm) const;

  /// Its name, with a transfer's peer.
  [[nodiscard]] std::string title() const;
};

/// The connection that a collective or message needs, if NCCL makes it on first use.
std::optional<connection> connection_for(const communicator& comm, const operation& op);

/// Ends when its peers have sent what it waits for, or when told to stop.
work make_kernel(const communicator_ptr& comm, std::vector<operation> operations, bool captured);

/// A collective on a communicator of one rank, run from `device`.
work make_local_kernel(const operation& op, int device);

/// How many kernels have started on a device and not ended.
int& running_kernels(int device);

}  // namespace sim
