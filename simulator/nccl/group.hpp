// The calling thread's group: what it has queued, and how the outermost ncclGroupEnd runs it.
#pragma once

#include "cuda/stream.hpp"
#include "nccl/kernel.hpp"

namespace sim {

/// One communicator's operations in a group.
struct batch {
  communicator_ptr comm;
  std::vector<operation> operations = {};
  std::vector<cudaStream_t> streams = {};
  capture_ptr capturing = nullptr;
  std::vector<connection> new_connections = {};
};

/// Freeing blocks in either mode.
enum class job_kind : std::uint8_t { ordinary, free };

void open_group();

/// Leaves one level, and at the outermost runs the group or, if a call in it failed, drops it.
ncclResult_t close_group();

/// Makes the open group, if any, fail.
void fail_group(ncclResult_t code);

/// Runs `body` inside one more level, as nearly all NCCL calls do. Never gives ncclInProgress.
ncclResult_t in_group(const std::function<void()>& body);

/// As `in_group`, for calls that store their failure in a non-blocking communicator and return its
/// state. `body` may set `comm`.
ncclResult_t in_group_with_state(const communicator_ptr& comm, const std::function<void()>& body);

/// Queues a management call. A group's jobs run at the same time.
void add_job(const communicator_ptr& comm, std::function<void()> run,
             job_kind kind = job_kind::ordinary);

/// Queues a collective, a send or a receive.
void add_operation(const communicator_ptr& comm, const operation& op, cudaStream_t on);

/// Makes new connections, which blocks the host, and puts the kernels on their streams.
void launch(std::vector<batch>& batches);

}  // namespace sim
