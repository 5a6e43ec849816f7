// Entry points for NCCL's allocator and for registration.
#include "cuda/memory.hpp"
#include "nccl/group.hpp"
#include "races/races.hpp"
#include "runtime/process.hpp"

namespace sim {
namespace {

constexpr std::size_t window_alignment = 4096;

void* add_registration(communicator& comm) {
  static std::uintptr_t last = 0;
  return *comm.registrations.insert(reinterpret_cast<void*>(last += 16)).first;
}

ncclResult_t remove_registration(const char* call, ncclComm_t handle, void* registration) {
  return nccl_call([&] {
    const communicator_ptr comm = find_communicator(handle, call);
    const auto mapped = comm->windows.extract(registration);
    if (mapped && mapped.mapped().users.use_count() > 1) {
      die(std::string(call) + " unmapped a window that a kernel is using");
    }
    if (registration == nullptr || comm->registrations.erase(registration) > 0) return;
    fail(ncclInvalidUsage, std::string(call) + " : the communicator has no such registration");
  });
}

}  // namespace

#if NCCL_VERSION_CODE >= 22703
using window = ncclWindow_t;
#else
using window = struct unnamed_window*;
#endif

extern "C" {

ncclResult_t ncclMemAlloc(void** address, std::size_t size) {
  introduced_in(21901, __func__);
  return nccl_call([&] {
    require(address != nullptr);
    *address = size == 0 ? nullptr : allocate(size, origin::nccl, current_device()).base;
  });
}

ncclResult_t ncclMemFree(void* address) {
  introduced_in(21901, __func__);
  return nccl_call([&] {
    current_device();
    if (address == nullptr) return;
    allocation* block = find_allocation(address);
    require(block != nullptr && block->base == address && block->from == origin::nccl &&
            !std::exchange(block->free_enqueued, true));
    finish_device(block->device);
    record_free("ncclMemFree", *block);
    release(*block);
  });
}

ncclResult_t ncclCommRegister(ncclComm_t handle, void* address, std::size_t size,
                              void** registration) {
  introduced_in(21901, __func__);
  return nccl_call([&] {
    const communicator_ptr comm = find_communicator(handle, "ncclCommRegister");
    *registration = nullptr;
    if (nccl_parameter("NCCL_LOCAL_REGISTER").value_or(1) == 0) return;
    if (size > 0) kernel_view(address, size, comm->device, "ncclCommRegister");
    const allocation* block = find_allocation(address);
    require(nccl_version() < 23003 || block == nullptr || block->from != origin::stream_ordered);
    *registration = add_registration(*comm);
  });
}

ncclResult_t ncclCommDeregister(ncclComm_t handle, void* registration) {
  introduced_in(21901, __func__);
  return remove_registration(__func__, handle, registration);
}

// Collective, and with peer access only for memory from ncclMemAlloc. The handle is written when
// the group has run.
ncclResult_t ncclCommWindowRegister(ncclComm_t handle, void* address, std::size_t size,
                                    window* result, int /*flags*/) {
  introduced_in(22703, __func__);
  const state_lock lock;
  return in_group([&] {
    const communicator_ptr comm = find_communicator(handle, "ncclCommWindowRegister");
    if (address == nullptr || size == 0) return;
    require_ready(*comm);
    add_job(comm, [=] {
      const allocation* block = find_allocation(address);
      require(block != nullptr && (block->from == origin::nccl || !is_on_one_host(*comm)));
      if (reinterpret_cast<std::uintptr_t>(address) % window_alignment != 0) {
        fail(ncclInvalidArgument, "a window's address must be aligned to 4096 bytes");
      }
      kernel_view(address, size, comm->device, "ncclCommWindowRegister");
      swap_with(*comm, all_ranks(*comm), topic::window);
      *result = static_cast<window>(add_registration(*comm));
      comm->windows.emplace(*result, window_range{static_cast<const char*>(address), size});
    });
  });
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t handle, window registration) {
  introduced_in(22703, __func__);
  if (registration == nullptr) return ncclSuccess;
  return remove_registration(__func__, handle, registration);
}

}  // extern "C"
}  // namespace sim
