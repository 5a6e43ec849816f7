// The last step of a group: connections, then kernels.
#include "nccl/group.hpp"
#include "nccl/plan.hpp"
#include "runtime/process.hpp"

#include <algorithm>

namespace sim {
namespace {

std::vector<int> ends_of(const communicator& comm, connection added) {
  return added.kind >= topic::outgoing ? std::vector{added.peer} : all_ranks(comm);
}

// What the other end calls the same connection.
topic counterpart(topic kind) {
  if (kind == topic::outgoing) return topic::incoming;
  return kind == topic::incoming ? topic::outgoing : kind;
}

// Asks on behalf of all communicators before waiting on any, as one thread may drive several ranks.
void connect_all(const std::vector<batch>& batches) {
  for (const batch& each : batches) {
    for (const connection added : each.new_connections) {
      for (const int other : ends_of(*each.comm, added)) each.comm->tell(other, added.kind);
    }
  }
  for (const batch& each : batches) {
    for (const connection added : each.new_connections) {
      for (const int other : ends_of(*each.comm, added)) {
        hear(*each.comm, other, counterpart(added.kind));
      }
      each.comm->connected.insert(added);
    }
  }
}

// A rank's sends to itself pair with its receives in order.
void pair_transfers_with_self(batch& mine) {
  std::vector<operation*> sends;
  std::vector<operation*> receives;
  for (operation& op : mine.operations) {
    if (op.is_with_self(*mine.comm)) (op.what == verb::send ? sends : receives).push_back(&op);
  }
  if (sends.size() != receives.size()) {
    fail(ncclInvalidUsage, "a send to self and its receive must be in the same group");
  }
  for (std::size_t i = 0; i < sends.size(); ++i) {
    sends[i]->is_in_place = receives[i]->is_in_place = sends[i]->input == receives[i]->output;
  }
}

void check_launchable(const batch& mine, const std::vector<batch>& batches) {
  for (const batch& other : batches) {
    if (other.comm->id == mine.comm->id && !other.capturing != !mine.capturing) {
      fail(ncclInvalidUsage, "either all ranks in a process are captured, or none");
    }
  }
  if (mine.comm->revoked) fail(ncclInvalidUsage, "the communicator was revoked");
}

void check_for_races(const std::vector<batch>& batches) {
  std::vector<grouped_operation> all;
  for (const batch& each : batches) {
    for (const operation& op : each.operations) {
      if (!op.is_undefined) all.push_back({op.title(), op.on, op.ranges(*each.comm)});
    }
  }
  check_group(all);
}

// The kernel runs on the first stream, after all the others, and they all wait for it.
void launch_kernel(batch& mine) {
  std::vector<stream_ptr> streams;
  for (cudaStream_t handle : mine.streams) {
    // This is the launching thread, which decides what cudaStreamPerThread means.
    streams.push_back(find_stream(handle, mine.comm->device));
    require(streams.back()->device == mine.comm->device, cudaErrorInvalidResourceHandle);
    require(streams.back()->capturing == mine.capturing, cudaErrorIllegalState);
  }
  const stream_ptr first = streams.front();
  streams.erase(streams.begin());
  for (const stream_ptr& other : streams) wait_for(first, mark(other));
  for (auto& part : plan_kernels(*mine.comm, std::move(mine.operations))) {
    enqueue(first, make_kernel(mine.comm, std::move(part), mine.capturing != nullptr));
  }
  for (const stream_ptr& other : streams) wait_for(other, mark(first));
}

}  // namespace

void launch(std::vector<batch>& batches) {
  connect_all(batches);
  for (batch& each : batches) {
    pair_transfers_with_self(each);
    check_launchable(each, batches);
  }
  check_for_races(batches);
  if (nccl_version() >= 22600) {
    std::ranges::sort(batches, {}, [](const batch& each) { return each.comm->id; });
  }
  for (batch& each : batches) launch_kernel(each);
}

}  // namespace sim
