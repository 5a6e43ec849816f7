#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/thread.hpp>
#include <spancl/detail/cuda/runtime.hpp>

#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// Runs `work`, which may never return, on a thread of its own with `device` current. Returns true
/// if it finished in time, and rethrows what it threw. Otherwise the thread is left behind, and
/// runs `undo` if `work` does end; so both must own all that they use.
inline bool finishes_in_time(const deadline& limit, int device, std::function<void()> work,
                             std::function<void()> undo = {}) {
  struct task {
    std::function<void()> work;
    std::function<void()> undo;
    std::mutex mutex{};
    std::condition_variable ended{};
    std::exception_ptr failure{};
    bool is_done = false;
    bool is_abandoned = false;
  };
  const std::shared_ptr<task> shared(new task{std::move(work), std::move(undo)});
  std::thread worker = start_thread([shared, device] {
    const capture_exemption exemption;
    try {
      check_cuda("cudaSetDevice", cudaSetDevice(device));
      shared->work();
    } catch (...) {
      shared->failure = std::current_exception();
    }
    std::unique_lock lock(shared->mutex);
    shared->is_done = true;
    shared->ended.notify_one();
    if (shared->is_abandoned && shared->undo) shared->undo();
  });

  std::unique_lock lock(shared->mutex);
  if (!shared->ended.wait_until(lock, limit.end(), [&] { return shared->is_done; })) {
    shared->is_abandoned = true;
    worker.detach();
    return false;
  }
  lock.unlock();
  worker.join();
  if (shared->failure) std::rethrow_exception(shared->failure);
  return true;
}

}  // namespace SPANCL_NAMESPACE::detail
