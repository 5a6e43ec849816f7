#include "nccl/plan.hpp"

#include <algorithm>
#include <deque>

namespace sim {
namespace {

// A kernel's arguments hold this many batches of work, and work takes one on each of its channels.
constexpr std::size_t batches_per_kernel = 254;
constexpr std::size_t most_channels = 4;
constexpr std::size_t bytes_per_channel = 8192;

std::size_t channels_for(const operation& op) {
  return std::clamp<std::size_t>((op.block() + bytes_per_channel - 1) / bytes_per_channel, 1,
                                 most_channels);
}

// In round r a rank sends to the rank r places after it, and receives from the one r places before.
struct round_of_transfers {
  std::deque<operation> sends;
  std::deque<operation> receives;

  // Moves the next send and receive into `kernel`, and returns how many batches they take.
  std::size_t move_next_to(std::vector<operation>& kernel) {
    std::size_t channels = 0;
    for (std::deque<operation>* waiting : {&sends, &receives}) {
      if (waiting->empty()) continue;
      channels = std::max(channels, channels_for(waiting->front()));
      kernel.push_back(waiting->front());
      waiting->pop_front();
    }
    return channels;
  }
};

}  // namespace

// Where a kernel is full depends on this rank's sizes. From 2.29.7 the next one goes on from that
// round, so all ranks keep one order and the cuts do not matter. Before, it starts at round 0
// again.
std::vector<std::vector<operation>> plan_kernels(const communicator& comm,
                                                 std::vector<operation> operations) {
  std::vector<std::vector<operation>> kernels(1);
  if (nccl_version() >= 22907) {
    kernels.front() = std::move(operations);
    return kernels;
  }
  std::map<int, round_of_transfers> rounds;
  std::size_t batches = 0;
  for (const operation& op : operations) {
    if (op.what == verb::send) {
      rounds[(op.root + comm.size - comm.rank) % comm.size].sends.push_back(op);
    } else if (op.what == verb::recv) {
      rounds[(comm.rank + comm.size - op.root) % comm.size].receives.push_back(op);
    } else {
      kernels.front().push_back(op);
      batches += channels_for(op);
    }
  }
  for (auto next = rounds.begin(); !rounds.empty();) {
    if (batches + most_channels > batches_per_kernel) {
      kernels.emplace_back();
      batches = 0;
      next = rounds.begin();
    }
    round_of_transfers& now = next->second;
    batches += now.move_next_to(kernels.back());
    next = now.sends.empty() && now.receives.empty() ? rounds.erase(next) : std::next(next);
    if (next == rounds.end()) next = rounds.begin();
  }
  return kernels;
}

}  // namespace sim
