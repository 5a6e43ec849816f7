// Collectives run step by step round a ring, as NCCL's are. Nothing on a ring says what a step
// belongs to, so this is what decides the fate of calls that differ.
#pragma once

#include "nccl/kernel.hpp"

#include <deque>

namespace sim {

/// One step that a rank awaits from a peer, of a ring or of a transfer.
class arriving_step {
 public:
  /// Takes the next place in the connection. Steps of another `protocol` are never seen.
  arriving_step(communicator& comm, int peer, topic about, std::uint64_t protocol, std::size_t size,
                bool is_small);

  /// Whether it has come. A step that cannot be completed leaves the communicator out of step.
  bool has_come(communicator& comm);

  [[nodiscard]] std::string& data() { return *data_; }

 private:
  int peer_;
  mailbox box_;
  std::uint64_t protocol_;
  std::size_t size_;
  bool is_small_;
  std::optional<std::string> data_;
};

/// Puts a step into the next place in the connection to `peer`.
void send_step(communicator& comm, int peer, topic about, message sent);

/// One rank's part in the collectives of a kernel.
class ring {
 public:
  ring(const communicator& comm, const std::vector<operation>& collectives, bool captured);

  /// Goes as far as the previous rank allows, and says whether that was the end.
  bool advance(communicator& comm);

 private:
  struct step {
    operation op;
    std::uint64_t protocol = 0;
    std::size_t size = 0;
    std::optional<std::size_t> reads = {};   // from this offset of the input
    std::optional<std::size_t> writes = {};  // to this offset of the output
    bool receives = true;
    bool sends = true;
  };

  void add_steps(const communicator& comm, const step& whole, std::size_t offset);
  static void run(communicator& comm, const step& next, std::string data);

  std::deque<step> steps_;
  std::optional<arriving_step> awaited_;
};

}  // namespace sim
