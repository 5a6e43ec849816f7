// A library that was built against an nccl.h which has no all-to-all.

#include <nccl.h>

#undef NCCL_VERSION_CODE
#define NCCL_VERSION_CODE 22203

#include <spancl/collectives/supports.hpp>
#include <spancl/nccl/borrow.hpp>

spancl::support all_to_all_with_old_header(ncclComm_t handle) {
  return spancl::supports(spancl::borrow(handle, nullptr), spancl::collective::all_to_all);
}
