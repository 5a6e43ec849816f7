// Entry points for collectives, sends, receives and reduction operators.
#include "cuda/memory.hpp"
#include "nccl/group.hpp"
#include "runtime/process.hpp"

#include <algorithm>

namespace sim {
namespace {

bool checks_pointers() {
  static const bool enabled = nccl_parameter("NCCL_CHECK_POINTERS").value_or(0) == 1 ||
                              (nccl_version() >= 22907 &&
                               nccl_variable("NCCL_CHECK_MODE").value_or("").starts_with("DEBUG"));
  return enabled;
}

void check_pointers(const communicator& comm, const operation& op) {
  const auto check = [&](const void* address) {
    const allocation* block = find_allocation(address);
    if (block != nullptr && (!block->on_device() || block->device == comm.device)) return;
    fail(ncclInvalidArgument, std::string(op.name) + " : " + hex(address) +
                                  " is not a valid pointer on device " +
                                  std::to_string(comm.device));
  };
  if (op.is_message()) {
    if (op.count > 0) check(op.what == verb::send ? op.input : op.output);
    return;
  }
  if (op.what != verb::broadcast || comm.rank == op.root) check(op.input);
  if (op.what != verb::reduce || comm.rank == op.root) check(op.output);
}

// NCCL's own checks, which are all that a program can count on. Resolves a user's operator.
void check_arguments(const communicator& comm, operation& op) {
  const auto refuse = [&](const char* what, int value) {
    fail(ncclInvalidArgument, std::string(op.name) + " : " + what + " " + std::to_string(value));
  };
  if (op.root < 0 || op.root >= comm.size) refuse("invalid root", op.root);
  if (!is_known_type(op.how.type)) refuse("invalid type", op.how.type);
  if (op.how.op < 0 || op.how.op >= ncclNumOps) {
    const auto found = comm.user_ops.find(op.how.op);
    if (found == comm.user_ops.end()) refuse("unknown reduction operation", op.how.op);
    if (found->second.type != op.how.type && op.count > 0) {
      refuse("the reduction operation was not created for type", op.how.type);
    }
    op.how = found->second;
  }
  if (checks_pointers()) check_pointers(comm, op);
}

void check_overlap(const communicator& comm, operation& op) {
  const auto in = reinterpret_cast<std::uintptr_t>(op.input);
  const auto out = reinterpret_cast<std::uintptr_t>(op.output);
  const std::size_t in_size = op.input_size(comm);
  const std::size_t out_size = op.output_size(comm);
  if (std::max(in, out) >= std::min(in + in_size, out + out_size)) return;
  const std::size_t own_block = op.block() * static_cast<std::size_t>(comm.rank);
  const bool in_place = in_size < out_size   ? in == out + own_block
                        : in_size > out_size ? out == in + own_block
                                             : in == out;
  // NCCL's own benchmark times an in-place all-to-all, and ignores its result.
  op.is_undefined = op.what == verb::all_to_all && comm.size > 1;
  if (in_place || op.is_undefined) return;
  die(std::string(op.name) + " was given buffers that overlap, and not in its in-place form");
}

// With one rank the work goes straight to the stream: no group, no launch thread, no device switch.
void run_alone(const operation& op, cudaStream_t on) {
  const stream_ptr target = find_stream(on);
  if (op.how.scales()) {
    if (is_fp8(op.how.type)) fail(ncclInvalidArgument);
    require(target->device == current_device(), cudaErrorInvalidResourceHandle);
  } else if (op.input == op.output) {
    return;
  }
  enqueue(target, make_local_kernel(op, target->device));
}

void add_as_messages(const communicator_ptr& comm, const operation& op, cudaStream_t on) {
  const auto add = [&](verb what, int peer, bool per_rank) {
    const std::size_t offset = per_rank ? op.block() * static_cast<std::size_t>(peer) : 0;
    operation part{op.name, what, nullptr, nullptr, op.count, peer, op.how, op.is_undefined};
    if (what == verb::send) part.input = static_cast<const char*>(op.input) + offset;
    if (what == verb::recv) part.output = static_cast<char*>(op.output) + offset;
    add_operation(comm, part, on);
  };
  const bool all = op.what == verb::all_to_all;
  const bool gathers = op.what == verb::gather;
  for (int peer = 0; peer < comm->size; ++peer) {
    if (all || op.root == (gathers ? peer : comm->rank)) add(verb::send, peer, !gathers);
    if (all || op.root == (gathers ? comm->rank : peer)) add(verb::recv, peer, all || gathers);
  }
}

void queue_operation(const communicator_ptr& comm, operation& op, cudaStream_t on) {
  require_ready(*comm);
  check_arguments(*comm, op);
  if (comm->finalized) die(std::string(op.name) + " was called on a finalized communicator");
  if (op.count == 0 && !op.is_message() && nccl_version() >= 22000) return;
  if (op.count > SIZE_MAX / size_of(op.how.type) / static_cast<std::size_t>(comm->size)) {
    die(std::string(op.name) + " was given the impossible count " + std::to_string(op.count));
  }
  check_overlap(*comm, op);
  if (comm->size == 1 && !op.is_message()) {
    if (op.count > 0) run_alone(op, on);
  } else if (op.what >= verb::all_to_all && !op.is_message()) {
    add_as_messages(comm, op, on);
  } else {
    add_operation(comm, op, on);
  }
}

ncclResult_t operate(operation op, ncclComm_t handle, cudaStream_t on) {
  const state_lock lock;
  communicator_ptr comm;
  const ncclResult_t found = attempt([&] {
    comm = find_communicator(handle, op.name);
    if (comm->revoked) fail(ncclInvalidUsage, std::string(op.name) + ": communicator was revoked");
  });
  fail_group(found);
  if (found != ncclSuccess) return found;
  return in_group_with_state(comm, [&] { queue_operation(comm, op, on); });
}

}  // namespace

extern "C" {

ncclResult_t ncclAllReduce(const void* in, void* out, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t on) {
  return operate({__func__, verb::all_reduce, in, out, count, 0, {op, type}}, comm, on);
}

ncclResult_t ncclReduce(const void* in, void* out, std::size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t on) {
  return operate({__func__, verb::reduce, in, out, count, root, {op, type}}, comm, on);
}

ncclResult_t ncclReduceScatter(const void* in, void* out, std::size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t on) {
  return operate({__func__, verb::reduce_scatter, in, out, count, 0, {op, type}}, comm, on);
}

ncclResult_t ncclBroadcast(const void* in, void* out, std::size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t on) {
  return operate({__func__, verb::broadcast, in, out, count, root, {.type = type}}, comm, on);
}

ncclResult_t ncclBcast(void* inout, std::size_t count, ncclDataType_t type, int root,
                       ncclComm_t comm, cudaStream_t on) {
  return operate({__func__, verb::broadcast, inout, inout, count, root, {.type = type}}, comm, on);
}

ncclResult_t ncclAllGather(const void* in, void* out, std::size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t on) {
  return operate({__func__, verb::all_gather, in, out, count, 0, {.type = type}}, comm, on);
}

ncclResult_t ncclAlltoAll(const void* in, void* out, std::size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t on) {
  introduced_in(22803, __func__);
  return operate({__func__, verb::all_to_all, in, out, count, 0, {.type = type}}, comm, on);
}

ncclResult_t ncclGather(const void* in, void* out, std::size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t on) {
  introduced_in(22803, __func__);
  return operate({__func__, verb::gather, in, out, count, root, {.type = type}}, comm, on);
}

ncclResult_t ncclScatter(const void* in, void* out, std::size_t count, ncclDataType_t type,
                         int root, ncclComm_t comm, cudaStream_t on) {
  introduced_in(22803, __func__);
  return operate({__func__, verb::scatter, in, out, count, root, {.type = type}}, comm, on);
}

ncclResult_t ncclSend(const void* in, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t on) {
  return operate({__func__, verb::send, in, nullptr, count, peer, {.type = type}}, comm, on);
}

ncclResult_t ncclRecv(void* out, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t on) {
  return operate({__func__, verb::recv, nullptr, out, count, peer, {.type = type}}, comm, on);
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t handle) {
  return nccl_call([&] {
    const communicator_ptr comm = find_communicator(handle, "ncclRedOpCreatePreMulSum");
    require_ready(*comm);
    if (!is_known_type(type)) fail(ncclInvalidArgument);
    reduction added{premul_sum, type, {}, scalar};
    if (residence == ncclScalarHostImmediate) {
      added.host_scalar.assign(static_cast<const char*>(scalar), size_of(type));
    }
    static int last_op = ncclNumOps;  // never reused, and so unknown to any other communicator
    comm->user_ops[++last_op] = std::move(added);
    *op = static_cast<ncclRedOp_t>(last_op);
  });
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t handle) {
  return nccl_call([&] {
    if (find_communicator(handle, "ncclRedOpDestroy")->user_ops.erase(op) == 0) {
      fail(ncclInvalidArgument, "ncclRedOpDestroy : the communicator did not create this operator");
    }
  });
}

}  // extern "C"
}  // namespace sim
