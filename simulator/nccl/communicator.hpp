// One rank's communicator, and the exchanges with its peers that block the host.
#pragma once

#include "nccl/config.hpp"
#include "nccl/library.hpp"
#include "nccl/network.hpp"
#include "nccl/reduction.hpp"
#include "runtime/scheduler.hpp"

#include <map>
#include <set>

namespace sim {

/// What a rank tells its peers about itself.
struct member {
  process_id process = 0;
  std::uint64_t host = 0;
  std::uint64_t proposed_id = 0;
  int gpu = 0;
  int version = 0;
  int color = 0;
  int key = 0;
};

/// Subjects of messages between ranks. A connection is named by the subject that makes it.
enum class topic : std::uint8_t {
  join,
  roster,
  greeting,
  split,
  shrink,
  window,
  suspension,
  farewell,
  ring,
  tree,
  captured_buffers,
  outgoing,
  incoming,
  collective,
  ring_step,
  payload,
  readiness
};

struct connection {
  topic kind;
  int peer;  // unless it is one among all ranks

  auto operator<=>(const connection&) const = default;
};

/// Tells kernels and waits to give up. Communicators that share resources share it.
struct stop_flag {
  bool raised = false;
  std::uint64_t times_raised = 0;

  void raise() {
    raised = true;
    ++times_raised;
  }
};

/// Before 2.26, a non-blocking group lives in the storage of the thread that ended it.
struct group_job {
  std::weak_ptr<const void> thread;  // expires when that thread does
  bool has_operations = false;
  bool is_complete = false;
};

/// Memory that ncclCommWindowRegister has mapped.
struct window_range {
  const char* base;
  std::size_t size;
  std::shared_ptr<bool> users = std::make_shared<bool>();  // each unfinished kernel holds one
};

struct communicator {
  ncclComm_t handle = nullptr;
  std::uint64_t id = 0;  // the same on all ranks
  int rank = 0;
  int size = 0;
  int device = 0;
  std::vector<member> members;  // empty until initialisation has succeeded
  settings config;

  ncclResult_t state = ncclSuccess;  // of the last non-blocking call
  ncclResult_t network_error = ncclSuccess;
  int launch_threads = 0;
  int blocked_callers = 0;
  bool finalized = false;
  bool revoked = false;
  bool released = false;
  bool suspended = false;
  bool has_freed_child_flag = false;  // a child's config was refused
  bool out_of_step = false;   // a kernel was cut short or met another call: no later one can end
  bool has_diverged = false;  // the ranks' collectives have differed, and now go round a ring

  std::shared_ptr<stop_flag> stop = std::make_shared<stop_flag>();
  std::vector<std::shared_ptr<stop_flag>> launched_with;  // of its last non-blocking group
  std::shared_ptr<lane> kernels = std::make_shared<lane>();
  std::shared_ptr<bool> graph_token = std::make_shared<bool>();  // each captured kernel holds one
  // Each that shares resources holds one. It is true once any of them has been freed.
  std::shared_ptr<bool> sharers = std::make_shared<bool>();
  std::set<connection> requested;
  std::set<connection> connected;
  std::map<connection, std::uint64_t> steps_sent;
  std::map<connection, std::uint64_t> steps_awaited;
  std::map<int, reduction> user_ops;
  std::set<void*> registrations;
  std::map<void*, window_range> windows;
  std::shared_ptr<group_job> last_job;
  std::uint64_t splits = 0;

  [[nodiscard]] const member& peer(int other) const {
    return members.at(static_cast<std::size_t>(other));
  }
  [[nodiscard]] bool shares_host_with(int other) const {
    return peer(other).host == peer(rank).host;
  }
  [[nodiscard]] ncclResult_t async_result() const {
    return state == ncclSuccess ? network_error : state;
  }
  [[nodiscard]] mailbox inbox(int from, topic about, std::uint64_t detail = 0) const;
  void tell(int to, topic about, message sent = {}, std::uint64_t detail = 0) const;
  void fall_out_of_step(const std::string& why);

  /// Records an error if `awaited` will never come, and the transport can know it.
  void notice_if_dead(int other, const mailbox& awaited);
};
using communicator_ptr = std::shared_ptr<communicator>;

/// Gives a communicator its handle.
ncclComm_t publish(const communicator_ptr& comm);
void withdraw(const communicator& comm);

/// Fails for null, and ends the process for a handle that has been freed.
communicator_ptr find_communicator(ncclComm_t handle, const char* call);

/// The ranks of a communicator that live in this process, until the last of them is freed.
std::map<std::uint64_t, std::vector<communicator_ptr>>& local_ranks();

/// Fails if a non-blocking call is in progress or has failed. Otherwise completes its job.
void require_idle(const communicator& comm);

/// As `require_idle`; and ends the process if initialisation never succeeded.
void require_ready(const communicator& comm);

/// Blocks the host until `ready` holds, and fails if the communicator is stopped first.
void wait_for_peers(const communicator& comm, const std::function<bool()>& ready);

/// Blocks the host until a peer's message has come.
message hear(const communicator& comm, int from, topic about, std::uint64_t detail = 0);

/// Swaps one message with each of `ranks`, which includes this one.
std::vector<message> swap_with(const communicator& comm, const std::vector<int>& ranks, topic about,
                               const message& mine = {}, std::uint64_t detail = 0);

std::vector<int> all_ranks(const communicator& comm);

bool is_on_one_host(const communicator& comm);

/// Whether its GPUs reduce in an NVSwitch, which the simulated machine has if NCCL_NVLS_ENABLE=1.
bool uses_nvls(const communicator& comm);

}  // namespace sim
