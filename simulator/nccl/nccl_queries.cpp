// Entry points that ask a communicator about itself.
#include "nccl/communicator.hpp"

namespace sim {
namespace {

ncclResult_t query(const char* call, ncclComm_t handle, int* value, int communicator::* member) {
  return nccl_call([&] {
    const communicator_ptr comm = find_communicator(handle, call);
    require_argument(value, call, "result");
    require_ready(*comm);
    *value = (*comm).*member;
  });
}

}  // namespace

extern "C" {

ncclResult_t ncclCommCount(ncclComm_t handle, int* count) {
  return query(__func__, handle, count, &communicator::size);
}

ncclResult_t ncclCommUserRank(ncclComm_t handle, int* rank) {
  return query(__func__, handle, rank, &communicator::rank);
}

ncclResult_t ncclCommCuDevice(ncclComm_t handle, int* device) {
  return query(__func__, handle, device, &communicator::device);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* result) {
  return nccl_call([&] {
    const communicator_ptr comm = find_communicator(handle, "ncclCommGetAsyncError");
    require_argument(result, "ncclCommGetAsyncError", "asyncError");
    *result = comm->async_result();
  });
}

}  // extern "C"
}  // namespace sim
