// Entry points that stop and free communicators.
#include "cuda/memory.hpp"
#include "nccl/group.hpp"
#include "runtime/process.hpp"

#include <algorithm>

namespace sim {
namespace {

// Up to 2.30.7, freeing gives up at the first memory that is suspended. The size is invented.
constexpr std::size_t leaked_bytes = std::size_t{1} << 20U;

void say_farewell(const communicator& comm) {
  for (const int other : all_ranks(comm)) comm.tell(other, topic::farewell);
}

// Waits, without limit, for the communicator's kernels and for every graph that captured one.
void flush_work(const communicator& comm) {
  finish({comm.kernels->last});
  wait_until([&] { return comm.graph_token.use_count() == 1; });
}

// With NVLS the ranks of a host are all connected to the first one's proxy thread, which not even
// an abort ends before they have let go.
bool serves_neighbours(const communicator& comm) { return comm.rank == 0 && uses_nvls(comm); }

// Ranks on one host use each other's resources until they have finalized or died.
void wait_for_neighbours(const communicator& comm) {
  for (const int other : all_ranks(comm)) {
    if (!comm.shares_host_with(other)) continue;
    wait_until([&] {
      return (comm.stop->raised && !serves_neighbours(comm)) ||
             has_mail(comm.inbox(other, topic::farewell)) || gone(comm.peer(other).process);
    });
  }
}

// With several ranks in one process, the last call frees them all.
void reclaim(const communicator_ptr& comm) {
  withdraw(*comm);
  comm->released = true;
  *std::exchange(comm->sharers, nullptr) = true;
  if (comm->members.empty()) return;
  const std::vector<communicator_ptr> siblings = local_ranks().at(comm->id);
  const auto is_released = [](const communicator_ptr& each) { return each->released; };
  if (!std::ranges::all_of(siblings, is_released)) return;
  local_ranks().erase(comm->id);
  for (const communicator_ptr& each : siblings) {
    flush_work(*each);
    say_farewell(*each);
  }
  for (const communicator_ptr& each : siblings) {
    wait_for_neighbours(*each);
    // Freeing device memory waits for the GPU, where another communicator's kernel may be stuck.
    wait_until([&] { return running_kernels(each->device) == 0; });
    if (each->suspended && nccl_version() < 23100)
      allocate(leaked_bytes, origin::device, each->device);
    discard_mail(each->id, each->rank);
  }
}

// A blocked call would go on using the communicator that is about to be freed.
void forbid_blocked_callers(const communicator& comm, const char* call) {
  if (comm.revoked) wait_until([&] { return comm.blocked_callers == 0; });
  if (comm.blocked_callers == 0) return;
  die(std::string(call) + " was called while another thread is inside a call on the communicator");
}

// A group that is still launching is stopped as a whole.
void stop_work(const communicator& comm) {
  if (comm.has_freed_child_flag) die("stopping wrote to a child whose config was refused");
  comm.stop->raise();
  if (comm.launch_threads == 0) return;
  for (const auto& other : comm.launched_with) other->raise();
  wait_until([&] { return comm.launch_threads == 0; });
}

}  // namespace

extern "C" {

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  if (handle == nullptr) return ncclSuccess;
  const state_lock lock;
  const communicator_ptr comm = find_communicator(handle, __func__);
  return in_group_with_state(comm, [&] {
    require_idle(*comm);
    if (std::exchange(comm->finalized, true)) fail(ncclInvalidArgument);
    add_job(comm, [comm] {
      flush_work(*comm);
      if (comm->members.empty()) return;
      say_farewell(*comm);
      if (nccl_version() >= 23200) wait_for_neighbours(*comm);
    });
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  if (handle == nullptr) return ncclSuccess;
  const state_lock lock;
  const communicator_ptr comm = find_communicator(handle, __func__);
  forbid_blocked_callers(*comm, __func__);
  const ncclResult_t idle = attempt([&] { require_idle(*comm); });
  if (idle != ncclSuccess) {
    open_group();  // NCCL returns here without closing its own
    return idle;
  }
  return in_group([&] { add_job(comm, [comm] { reclaim(comm); }, job_kind::free); });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  if (handle == nullptr) return ncclSuccess;
  const state_lock lock;
  const communicator_ptr comm = find_communicator(handle, __func__);
  forbid_blocked_callers(*comm, __func__);
  stop_work(*comm);
  const int version = nccl_version();
  if (version < 22400 || (version >= 22700 && version < 22706)) {
    reclaim(comm);  // these versions do not defer to the end of a group
    return ncclSuccess;
  }
  return in_group([&] { add_job(comm, [comm] { reclaim(comm); }, job_kind::free); });
}

ncclResult_t ncclCommRevoke(ncclComm_t handle, int flags) {
  introduced_in(22807, __func__);
  if (handle == nullptr) return ncclSuccess;
  const state_lock lock;
  const communicator_ptr comm = find_communicator(handle, __func__);
  if (flags != 0 || comm->finalized) return ncclInvalidArgument;
  comm->revoked = comm->finalized = true;
  stop_work(*comm);
  return in_group_with_state(comm, [&] {
    add_job(comm, [comm] {
      finish({comm->kernels->last});
      if (!comm->members.empty()) say_farewell(*comm);
      if (!comm->members.empty() && serves_neighbours(*comm)) wait_for_neighbours(*comm);
      comm->stop->raised = false;
    });
  });
}

}  // extern "C"
}  // namespace sim
