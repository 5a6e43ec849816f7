#pragma once

#include <spancl/detail/cuda/bounded_call.hpp>
#include <spancl/nccl/detail/state.hpp>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// For `watch::completion`: events before and after each call, and a thread that tells the watchdog
/// which is the oldest that has not finished.
///
/// That thread is apart from the watchdog's, because a query may block while CUDA is stuck. It
/// never touches a stream, which may be capturing or destroyed. Events are reused, since destroying
/// one may block too.
class completion_tracker {
 public:
  explicit completion_tracker(nccl_state& state) : shared_(std::make_shared<events>()) {
    shared_->progress = &state.progress;
    const auto interval = std::clamp(state.usual_timeout() / 50, std::chrono::milliseconds(20),
                                     std::chrono::milliseconds(100));
    thread_ = start_thread(
        on_device(state.device, [shared = shared_, interval] { poll(*shared, interval); }));
  }

  completion_tracker(const completion_tracker&) = delete;
  completion_tracker& operator=(const completion_tracker&) = delete;

  ~completion_tracker() {
    std::unique_lock lock(shared_->mutex);
    std::exchange(shared_->progress, nullptr)->note_unfinished(0);
    shared_->changed.notify_all();
    const bool has_ended = shared_->changed.wait_for(lock, std::chrono::seconds(1),
                                                     [this] { return shared_->has_ended; });
    lock.unlock();
    has_ended ? thread_.join() : thread_.detach();
  }

  /// `calls` is how many have been recorded. The device must be current.
  void record(cudaStream_t stream, std::uint64_t calls, call_edge edge) {
    // A captured call does not run now, and an event recorded there could not be queried.
    if (is_capturing(stream)) return;
    cudaEvent_t event = take_event();
    if (event == nullptr)
      check_cuda("cudaEventCreateWithFlags",
                 cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    const cudaError_t result = cudaEventRecord(event, as_nccl_reads(stream));
    const std::lock_guard lock(shared_->mutex);
    result == cudaSuccess ? shared_->pending.push_back({event, calls, edge})
                          : shared_->spare.push_back(event);
    check_cuda("cudaEventRecord", result);
  }

 private:
  static constexpr std::size_t most_events = 2048;

  struct mark {
    cudaEvent_t event;
    std::uint64_t calls;
    call_edge edge;
  };

  struct events {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<mark> pending;  // oldest first
    std::vector<cudaEvent_t> spare;
    progress_record* progress = nullptr;  // null once the communicator has gone
    bool has_ended = false;
  };

  /// Null if a new one is needed. When there are many, the newest moves on to the next call.
  cudaEvent_t take_event() {
    const std::lock_guard lock(shared_->mutex);
    cudaEvent_t event = nullptr;
    if (!shared_->spare.empty()) {
      event = shared_->spare.back();
      shared_->spare.pop_back();
    } else if (shared_->pending.size() >= most_events) {
      event = shared_->pending.back().event;
      shared_->pending.pop_back();
    }
    return event;
  }

  static void poll(events& shared, std::chrono::milliseconds interval) {
    std::unique_lock lock(shared.mutex);
    while (!shared.changed.wait_for(lock, interval, [&] { return shared.progress == nullptr; })) {
      while (shared.progress != nullptr && !shared.pending.empty()) {
        const auto [event, calls, edge] = shared.pending.front();
        shared.progress->note_unfinished(calls, edge == call_edge::end);
        lock.unlock();
        const bool is_running = cudaEventQuery(event) == cudaErrorNotReady;
        lock.lock();
        if (is_running) break;
        shared.pending.pop_front();
        shared.spare.push_back(event);
      }
      if (shared.progress != nullptr && shared.pending.empty()) shared.progress->note_unfinished(0);
    }
    lock.unlock();
    for (const mark& one : shared.pending) static_cast<void>(cudaEventDestroy(one.event));
    for (cudaEvent_t event : shared.spare) static_cast<void>(cudaEventDestroy(event));
    lock.lock();
    shared.has_ended = true;
    shared.changed.notify_all();
  }

  std::shared_ptr<events> shared_;
  std::thread thread_;
};

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
