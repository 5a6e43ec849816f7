#pragma once

#include <spancl/detail/cuda/bounded_call.hpp>
#include <spancl/nccl/detail/state.hpp>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

enum class call_edge : bool { start, end };

/// Events before and after each call, and a thread that reads them. For `watch::completion` it
/// tells the watchdog which call is the oldest that has not finished, and it gives a trace their
/// times.
///
/// That thread is apart from the watchdog's, because a query may block while CUDA is stuck. It
/// never touches a stream, which may be capturing or destroyed. Events are reused, since destroying
/// one may block too.
class completion_tracker {
 public:
  explicit completion_tracker(nccl_state& state) : shared_(std::make_shared<events>()) {
    if (state.watches_completion()) shared_->progress = &state.progress;
    shared_->trace = state.links.trace();
    const auto interval = std::clamp(state.usual_timeout() / 50, std::chrono::milliseconds(20),
                                     std::chrono::milliseconds(shared_->trace ? 20 : 100));
    thread_ = start_thread(
        on_device(state.device, [shared = shared_, interval] { poll(*shared, interval); }));
  }

  completion_tracker(const completion_tracker&) = delete;
  completion_tracker& operator=(const completion_tracker&) = delete;

  ~completion_tracker() {
    std::unique_lock lock(shared_->mutex);
    shared_->note_unfinished(0);
    shared_->progress = nullptr;
    shared_->is_closing = true;
    shared_->changed.notify_all();
    const bool has_ended = shared_->changed.wait_for(lock, std::chrono::seconds(1),
                                                     [this] { return shared_->has_ended; });
    lock.unlock();
    has_ended ? thread_.join() : thread_.detach();
  }

  /// `calls` is how many have been recorded. The device must be current, and not capturing
  /// `stream`.
  void record(cudaStream_t stream, std::uint64_t calls, call_edge edge) {
    cudaEvent_t event = take_event();
    if (event == nullptr) {
      const unsigned flags = shared_->trace ? cudaEventDefault : cudaEventDisableTiming;
      check_cuda("cudaEventCreateWithFlags", cudaEventCreateWithFlags(&event, flags));
    }
    const trace_clock::time_point now = trace_clock::now();
    const cudaError_t result = cudaEventRecord(event, as_nccl_reads(stream));
    const std::lock_guard lock(shared_->mutex);
    result == cudaSuccess ? shared_->pending.push_back({event, calls, edge, now})
                          : shared_->spare.push_back(event);
    check_cuda("cudaEventRecord", result);
  }

 private:
  struct mark {
    cudaEvent_t event;
    std::uint64_t calls;
    call_edge edge;
    trace_clock::time_point time;  // until it has finished, the earliest that it can
  };

  struct events {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<mark> pending;  // oldest first
    std::vector<cudaEvent_t> spare;
    progress_record* progress = nullptr;  // null unless the watchdog is to be told
    std::shared_ptr<trace_link> trace;
    bool is_closing = false;
    bool has_ended = false;

    void note_unfinished(std::uint64_t oldest, bool has_started = true) const {
      if (progress != nullptr) progress->note_unfinished(oldest, has_started);
    }
  };

  /// CUDA gives only the time between two events. So each is timed from the one before, and kept
  /// between the last time that it was seen not to have happened and the first that it had.
  class stopwatch {
   public:
    /// Keeps the event of `next`, and returns the one that it had, or null.
    cudaEvent_t advance(mark next, trace_link& trace) {
      float milliseconds = 0;
      if (last_.event != nullptr &&
          cudaEventElapsedTime(&milliseconds, last_.event, next.event) == cudaSuccess) {
        const auto elapsed = std::chrono::duration_cast<trace_clock::duration>(
            std::chrono::duration<double, std::milli>(milliseconds));
        next.time = std::min(std::max(last_.time + elapsed, next.time), trace_clock::now());
        // A batch has a start for each call. A launch in several parts has an end for each.
        if (next.edge == call_edge::end && next.calls == last_.calls)
          trace.add({first_call_, next.calls, next.time - elapsed, next.time});
      }
      if (next.edge == call_edge::start && last_.edge == call_edge::end) first_call_ = next.calls;
      return std::exchange(last_, next).event;
    }

    [[nodiscard]] cudaEvent_t event() const { return last_.event; }

   private:
    mark last_{nullptr, 0, call_edge::end, {}};
    std::uint64_t first_call_ = 0;
  };

  /// Null if a new one is needed. When there are many, the newest moves on to the next call.
  cudaEvent_t take_event() {
    const std::lock_guard lock(shared_->mutex);
    cudaEvent_t event = nullptr;
    if (!shared_->spare.empty()) {
      event = shared_->spare.back();
      shared_->spare.pop_back();
    } else if (shared_->pending.size() >= (shared_->trace ? 65536U : 2048U)) {
      event = shared_->pending.back().event;
      shared_->pending.pop_back();
    }
    return event;
  }

  static void poll(events& shared, std::chrono::microseconds interval) {
    stopwatch watch;
    std::unique_lock lock(shared.mutex);
    for (bool is_last = false; !is_last;) {
      // All times count from the first event's, so that one is watched closely.
      const bool is_first = shared.trace && watch.event() == nullptr;
      const auto pause = is_first ? std::chrono::microseconds(100) : interval;
      is_last = shared.changed.wait_for(lock, pause, [&] { return shared.is_closing; });
      while ((!shared.is_closing || shared.trace) && !shared.pending.empty()) {
        const mark oldest = shared.pending.front();
        shared.note_unfinished(oldest.calls, oldest.edge == call_edge::end);
        lock.unlock();
        const trace_clock::time_point asked = trace_clock::now();
        const bool is_running = cudaEventQuery(oldest.event) == cudaErrorNotReady;
        cudaEvent_t spare =
            !is_running && shared.trace ? watch.advance(oldest, *shared.trace) : oldest.event;
        lock.lock();
        if (is_running) {
          shared.pending.front().time = asked;
          break;
        }
        shared.pending.pop_front();
        if (spare != nullptr) shared.spare.push_back(spare);
      }
      if (shared.pending.empty()) shared.note_unfinished(0);
    }
    lock.unlock();
    if (watch.event() != nullptr) shared.spare.push_back(watch.event());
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
