// Entry points that release and restore a communicator's device memory.
#include "nccl/group.hpp"
#include "runtime/process.hpp"

namespace sim {
namespace {

// The sizes are invented, and take nothing from the simulated device.
constexpr std::uint64_t bytes_per_connection = std::uint64_t{4} << 20U;
constexpr std::uint64_t persistent_bytes = std::uint64_t{1} << 20U;

void require_memory_manager() {
  if (nccl_parameter("NCCL_DISABLE_MEM_MANAGER") == 1) {
    fail(ncclInvalidUsage, "the memory manager is disabled");
  }
}

// Both wait for every rank, and suspending first for the whole device.
ncclResult_t set_suspended(const char* call, ncclComm_t handle, bool suspended) {
  introduced_in(22907, call);
  const state_lock lock;
  communicator_ptr comm;
  const ncclResult_t ready = attempt([&] {
    comm = find_communicator(handle, call);
    require_ready(*comm);
  });
  if (ready != ncclSuccess) return ready;
  return in_group_with_state(comm, [&] {
    require_memory_manager();
    if (comm->sharers.use_count() > 1) {
      fail(ncclInvalidUsage, "the communicator shares its resources");
    }
    add_job(comm, [comm, suspended] {
      if (comm->suspended == suspended) {
        fail(ncclInvalidUsage, suspended ? "it is suspended already" : "it is not suspended");
      }
      if (suspended) {
        forbid_while_device_captures(comm->device);  // NCCL calls cudaDeviceSynchronize
        finish_device(comm->device);
      }
      if (*comm->sharers && nccl_version() >= 23003) {
        die("ncclCommSuspend read the memory of a freed communicator that had shared its "
            "resources");
      }
      swap_with(*comm, all_ranks(*comm), topic::suspension, {}, suspended ? 1 : 0);
      comm->suspended = suspended;
    });
  });
}

}  // namespace

// The labels name the symbols whether or not this nccl.h is new enough to declare them.
ncclResult_t comm_suspend(ncclComm_t handle, int flags) __asm__("ncclCommSuspend");
ncclResult_t comm_resume(ncclComm_t handle) __asm__("ncclCommResume");
ncclResult_t comm_mem_stats(ncclComm_t handle, int statistic,
                            std::uint64_t* value) __asm__("ncclCommMemStats");

ncclResult_t comm_suspend(ncclComm_t handle, int flags) {
  introduced_in(22907, "ncclCommSuspend");
  return (flags & 1) == 0 ? ncclSuccess : set_suspended("ncclCommSuspend", handle, true);
}

ncclResult_t comm_resume(ncclComm_t handle) {
  return set_suspended("ncclCommResume", handle, false);
}

ncclResult_t comm_mem_stats(ncclComm_t handle, int statistic, std::uint64_t* value) {
  introduced_in(22907, "ncclCommMemStats");
  return nccl_call([&] {
    const communicator_ptr comm = find_communicator(handle, "ncclCommMemStats");
    require_ready(*comm);
    require_argument(value, "ncclCommMemStats", "value");
    require_memory_manager();
    const std::uint64_t releasable = bytes_per_connection * comm->connected.size();
    switch (statistic) {
      case 0: *value = releasable; break;
      case 1: *value = comm->suspended ? 1 : 0; break;
      case 2: *value = persistent_bytes; break;
      case 3: *value = releasable + persistent_bytes; break;
      default: fail(ncclInvalidArgument);
    }
  });
}

}  // namespace sim
