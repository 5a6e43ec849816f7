// Entry points for events.
#include "cuda/stream.hpp"
#include "runtime/process.hpp"

namespace sim {
namespace {

struct event {
  int device;
  unsigned flags;
  position point;
};
using event_table = handle_table<cudaEvent_t, event>;

std::shared_ptr<event> find_event(cudaEvent_t handle) {
  require(handle != nullptr, cudaErrorInvalidResourceHandle);
  return immortal<event_table>().at(handle, "event");
}

// The node that the host may ask about. A captured event has none, even after its capture ends.
node_ptr recorded_node(cudaEvent_t handle) {
  const position point = find_event(handle)->point;
  if (point.capturing) violate(*point.capturing, cudaErrorCapturedEvent);
  forbid_while_capturing();
  return point.last;
}

cudaError_t create_event(cudaEvent_t* handle, unsigned flags) {
  return cuda_call([&] {
    constexpr unsigned known = cudaEventBlockingSync | cudaEventDisableTiming;
    require(handle != nullptr && (flags & ~(known | cudaEventInterprocess)) == 0);
    *handle =
        immortal<event_table>().add(std::make_shared<event>(event{current_device(), flags, {}}));
  });
}

cudaError_t record_event(cudaEvent_t handle, cudaStream_t on, unsigned flags) {
  return cuda_call([&] {
    if (flags != 0) die("cudaEventRecordWithFlags is not simulated for cudaEventRecordExternal");
    const auto recorded = find_event(handle);
    const stream_ptr source = find_stream(on);
    require(recorded->device == source->device, cudaErrorInvalidResourceHandle);
    recorded->point = mark(source);
  });
}

}  // namespace

extern "C" {

cudaError_t cudaEventCreate(cudaEvent_t* handle) { return create_event(handle, cudaEventDefault); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned flags) {
  return create_event(handle, flags);
}

cudaError_t cudaEventDestroy(cudaEvent_t handle) {
  return cuda_call([&] {
    find_event(handle);
    immortal<event_table>().erase(handle);
  });
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t on) {
  return record_event(handle, on, 0);
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t handle, cudaStream_t on, unsigned flags) {
  return record_event(handle, on, flags);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t waiter, cudaEvent_t handle, unsigned flags) {
  return cuda_call([&] {
    require(flags <= cudaEventWaitExternal);
    const auto awaited = find_event(handle);
    const stream_ptr target = find_stream(waiter);
    if (flags != cudaEventWaitExternal) {
      wait_for(target, awaited->point);
      return;
    }
    require(target->capturing != nullptr, cudaErrorIllegalState);
    // Each replay waits for the event's latest record.
    enqueue(target, {[awaited, last = node_ptr()]() mutable {
              if (!last) last = awaited->point.last;
              if (!poll({last})) return false;
              if (last) running_node()->past.join(last->past);
              return true;
            }});
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  return cuda_call([&] { finish({recorded_node(handle)}); });
}

cudaError_t cudaEventQuery(cudaEvent_t handle) {
  return cuda_poll([&] { return query({recorded_node(handle)}); });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return cuda_poll([&] {
    require(milliseconds != nullptr);
    const node_ptr from = recorded_node(start);
    const node_ptr to = recorded_node(end);
    const unsigned flags = find_event(start)->flags | find_event(end)->flags;
    require(from && to && (flags & cudaEventDisableTiming) == 0 &&
                find_event(start)->device == find_event(end)->device,
            cudaErrorInvalidResourceHandle);
    if (!query({from, to})) return false;
    const std::chrono::duration<float, std::milli> elapsed = to->finished_at - from->finished_at;
    *milliseconds = elapsed.count();
    return true;
  });
}

#if CUDART_VERSION < 13000
cudaError_t cudaEventElapsedTime_v2(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return cudaEventElapsedTime(milliseconds, start, end);
}
#endif

}  // extern "C"
}  // namespace sim
