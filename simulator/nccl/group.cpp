#include "nccl/group.hpp"

#include "runtime/process.hpp"

#include <unistd.h>

#include <algorithm>
#include <thread>

namespace sim {
namespace {

constexpr std::uint64_t longest_thread_start_us = 200;

struct job {
  communicator_ptr comm;
  std::function<void()> run;
  job_kind kind;
};

struct group {
  int depth = 0;
  ncclResult_t error = ncclSuccess;
  std::optional<bool> blocking;
  std::vector<job> jobs;
  std::vector<batch> batches;

  [[nodiscard]] std::set<communicator_ptr> communicators() const {
    std::set<communicator_ptr> all;
    for (const job& each : jobs) all.insert(each.comm);
    for (const batch& each : batches) all.insert(each.comm);
    return all;
  }
};

// Not thread_local: destructors of statics may call NCCL after the main thread's are gone.
using open_groups = std::map<std::uint64_t, group>;

group& my_group() { return immortal<open_groups>()[this_thread()]; }

void run_jobs(const std::vector<job>& jobs) {
  ncclResult_t first_error = ncclSuccess;
  std::size_t running = jobs.size();
  const auto run = [&](const job& mine) {
    const ncclResult_t result = attempt(mine.run);
    if (result != ncclSuccess && first_error == ncclSuccess) {
      first_error = result;
      for (const job& each : jobs) {
        if (jobs.size() > 1 && each.kind != job_kind::free) each.comm->stop->raise();
      }
    }
    --running;
  };
  // Each job gets a thread, except from 2.28 a lone one.
  if (jobs.size() == 1 && nccl_version() >= 22803) {
    run(jobs.front());
  } else {
    for (const job& each : jobs) {
      spawn([&] {
        const state_lock lock;
        run(each);
      });
    }
  }
  wait_until([&] { return running == 0; });
  if (first_error != ncclSuccess) fail(first_error);
}

ncclResult_t run_group(group& closed) {
  return attempt([&] {
    run_jobs(closed.jobs);
    launch(closed.batches);
  });
}

struct main_thread {
  std::shared_ptr<const bool> token = std::make_shared<const bool>();
};
struct last_jobs : std::map<std::uint64_t, std::weak_ptr<group_job>> {};

// Expires when the calling thread ends. The main thread's storage is never unmapped.
std::weak_ptr<const void> thread_storage() {
  if (gettid() == getpid()) return immortal<main_thread>().token;
  thread_local const auto token = std::make_shared<const bool>();
  return token;
}

void leave_job_in_this_thread(const group& closed) {
  const auto left =
      std::make_shared<group_job>(group_job{thread_storage(), !closed.batches.empty()});
  for (const communicator_ptr& comm : closed.communicators()) comm->last_job = left;
  immortal<last_jobs>()[this_thread()] = left;
}

// From 2.23 to 2.25, the thread's list of communicators is not reset until its job is complete.
void require_last_job_complete() {
  const auto found = immortal<last_jobs>().find(this_thread());
  if (nccl_version() < 22300 || found == immortal<last_jobs>().end()) return;
  const auto last = found->second.lock();
  if (last && last->has_operations && !last->is_complete) {
    die("a thread used another communicator without completing its non-blocking call");
  }
}

ncclResult_t run_here(group& closed) {
  if (!closed.batches.empty()) contexts().insert(this_cuda_thread().device);  // NCCL restores it
  const auto involved = closed.communicators();
  for (const communicator_ptr& comm : involved) ++comm->blocked_callers;
  const ncclResult_t result = run_group(closed);
  for (const communicator_ptr& comm : involved) {
    --comm->blocked_callers;
    if (!comm->config.blocking && result != ncclSuccess) comm->state = result;
  }
  return result;
}

ncclResult_t run_on_new_thread(group closed) {
  const auto involved = closed.communicators();
  for (const communicator_ptr& comm : involved) {
    comm->launched_with.clear();
    for (const communicator_ptr& other : involved) comm->launched_with.push_back(other->stop);
    comm->state = ncclInProgress;
    ++comm->launch_threads;
  }
  const std::chrono::microseconds delay(seeded_below(longest_thread_start_us));
  spawn([delay, pending = std::move(closed)]() mutable {
    std::this_thread::sleep_for(delay);
    const state_lock lock;
    group mine = std::move(pending);
    const ncclResult_t result = run_group(mine);
    for (const communicator_ptr& comm : mine.communicators()) {
      --comm->launch_threads;
      // A call that was refused meanwhile has stored its own error.
      if (comm->state == ncclInProgress && !comm->revoked) comm->state = result;
    }
    for (const job& each : mine.jobs) {
      if (each.comm->revoked) each.comm->state = result;
    }
  });
  return ncclInProgress;
}

// Up to 2.22 only management calls and new send/recv connections needed a thread.
bool needs_thread(const group& closed) {
  if (closed.blocking.value_or(true)) return false;
  if (nccl_version() >= 22300 || !closed.jobs.empty()) return true;
  return std::ranges::any_of(closed.batches, [](const batch& each) {
    return std::ranges::any_of(each.new_connections,
                               [](connection added) { return added.kind >= topic::outgoing; });
  });
}

// A launch thread that waits for no peer can be done before its call returns.
bool wins_the_race(const group& closed) {
  const auto connects = [](const batch& each) { return !each.new_connections.empty(); };
  return closed.jobs.empty() && std::ranges::none_of(closed.batches, connects) &&
         seeded_below(2) == 0;
}

}  // namespace

void open_group() { ++my_group().depth; }

ncclResult_t close_group() {
  if (my_group().depth > 1) {
    --my_group().depth;
    return ncclSuccess;
  }
  group closed = std::move(my_group());
  immortal<open_groups>().erase(this_thread());
  if (closed.depth == 0) {
    return attempt([] { fail(ncclInvalidUsage, "ncclGroupEnd: not in a group call."); });
  }
  if (closed.error != ncclSuccess) {
    for (const communicator_ptr& comm : closed.communicators()) {
      if (!comm->config.blocking) comm->state = closed.error;
    }
    return closed.error;
  }
  if (!needs_thread(closed)) return run_here(closed);
  if (nccl_version() < 22600) {
    leave_job_in_this_thread(closed);
    if (wins_the_race(closed)) return run_here(closed);
  }
  return run_on_new_thread(std::move(closed));
}

void fail_group(ncclResult_t code) {
  const auto open = immortal<open_groups>().find(this_thread());
  if (open != immortal<open_groups>().end() && code != ncclSuccess) open->second.error = code;
}

ncclResult_t in_group(const std::function<void()>& body) {
  open_group();
  const ncclResult_t result = attempt(body);
  fail_group(result);
  const ncclResult_t closed = close_group();
  return closed == ncclSuccess || closed == ncclInProgress ? result : closed;
}

ncclResult_t in_group_with_state(const communicator_ptr& comm, const std::function<void()>& body) {
  const auto keeps_state = [&] { return comm && !comm->config.blocking; };
  const ncclResult_t result = in_group([&] {
    const ncclResult_t queued = attempt(body);
    if (queued == ncclSuccess) return;
    if (keeps_state()) comm->state = queued;
    fail(queued);
  });
  return result == ncclSuccess && keeps_state() ? comm->async_result() : result;
}

void add_job(const communicator_ptr& comm, std::function<void()> run, job_kind kind) {
  group& open = my_group();
  if (kind == job_kind::free) {
    open.blocking = true;
  } else if (open.blocking.value_or(comm->config.blocking) != comm->config.blocking) {
    fail(ncclInvalidArgument, "a group cannot mix blocking and non-blocking communicators");
  } else {
    open.blocking = comm->config.blocking;
  }
  open.jobs.push_back({comm, std::move(run), kind});
}

void add_operation(const communicator_ptr& comm, const operation& op, cudaStream_t on) {
  const stream_ptr target = find_stream(on, comm->device);
  require_usable(*target);
  require_last_job_complete();
  group& open = my_group();
  open.blocking = comm->config.blocking;
  auto mine = std::ranges::find(open.batches, comm, &batch::comm);
  if (mine == open.batches.end()) {
    mine = open.batches.insert(mine, {.comm = comm, .capturing = target->capturing});
  }
  if (mine->capturing != target->capturing) {
    fail(ncclInvalidUsage, "a communicator's streams in one group must be in the same capture");
  }
  if (std::ranges::count(mine->streams, on) == 0) mine->streams.push_back(on);
  mine->operations.emplace_back(op).on = target->name();

  // Every capture registers its buffers with the switch, by an exchange among the host's ranks.
  const connection registering{topic::captured_buffers, 0};
  if (mine->capturing && !op.is_message() && uses_nvls(*comm) &&
      std::ranges::count(mine->new_connections, registering) == 0) {
    mine->new_connections.push_back(registering);
  }
  const auto needed = connection_for(*comm, op);
  if (!needed) return;
  // A request for a send/recv connection outlives a dropped group, and is then never served.
  const bool is_new = op.is_message() ? comm->requested.insert(*needed).second
                                      : !comm->connected.contains(*needed) &&
                                            std::ranges::count(mine->new_connections, *needed) == 0;
  if (is_new) mine->new_connections.push_back(*needed);
}

extern "C" {

ncclResult_t ncclGroupStart() { return nccl_call(open_group); }

ncclResult_t ncclGroupEnd() {
  const state_lock lock;
  return close_group();
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 22, 0)
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* info) {
  introduced_in(22200, __func__);
  const state_lock lock;
  if (info != nullptr && my_group().depth == 1 && my_group().error == ncclSuccess) {
    constexpr ncclSimInfo_t initial = NCCL_SIM_INFO_INITIALIZER;
    if (info->size >= offsetof(ncclSimInfo_t, version) && info->magic == initial.magic) {
      die("the estimates of ncclGroupSimulateEnd are not simulated");
    }
    fail_group(
        attempt([] { fail(ncclInvalidArgument, "ncclSimInfo_t argument is not initialised"); }));
  }
  return close_group();
}
#endif

}  // extern "C"
}  // namespace sim
