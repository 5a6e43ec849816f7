// Entry points for streams and host functions.
#include "cuda/stream.hpp"
#include "runtime/process.hpp"

#include <algorithm>
#include <deque>

namespace sim {
namespace {

constexpr int greatest_priority = -5;

// CUDA may run host functions one at a time, so one that blocks holds up its whole device's.
class host_function_threads {
 public:
  struct call {
    cudaHostFn_t function;
    void* argument;
    bool returned = false;
  };

  void run(int device, const std::shared_ptr<call>& next) {
    const auto [entry, is_new] = queues_.try_emplace(device);
    entry->second.push_back(next);
    if (is_new) spawn([&queue = entry->second] { serve(queue); });
  }

 private:
  [[noreturn]] static void serve(std::deque<std::shared_ptr<call>>& queue) {
    this_cuda_thread().in_host_function = true;
    for (std::shared_ptr<call> current;; current->function(current->argument)) {
      const state_lock lock;
      if (current) current->returned = true;
      wait_until([&] { return !queue.empty(); });
      current = std::move(queue.front());
      queue.pop_front();
    }
  }

  std::map<int, std::deque<std::shared_ptr<call>>> queues_;
};

std::vector<node_ptr> awaited_by_host(cudaStream_t handle) {
  const stream_ptr target = find_stream(handle);
  if (target->capturing) violate(*target->capturing, cudaErrorStreamCaptureUnsupported);
  require_usable(*target);
  forbid_while_capturing();
  return outstanding(*target);
}

template <class Value, class Member>
cudaError_t read_stream(cudaStream_t handle, Value* value, Member stream::* member) {
  return cuda_call([&] {
    require(value != nullptr);
    *value = (*find_stream(handle)).*member;
  });
}

cudaError_t create(cudaStream_t* handle, unsigned flags, int priority) {
  return cuda_call([&] {
    require(handle != nullptr && flags <= cudaStreamNonBlocking);
    *handle = create_stream(flags, std::clamp(priority, greatest_priority, 0));
  });
}

}  // namespace

extern "C" {

cudaError_t cudaStreamCreate(cudaStream_t* handle) { return create(handle, cudaStreamDefault, 0); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned flags) {
  return create(handle, flags, 0);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* handle, unsigned flags, int priority) {
  return create(handle, flags, priority);
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  return cuda_call([&] { destroy_stream(handle); });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return cuda_call([&] {
    if (least != nullptr) *least = 0;
    if (greatest != nullptr) *greatest = greatest_priority;
  });
}

cudaError_t cudaStreamGetFlags(cudaStream_t handle, unsigned* flags) {
  return read_stream(handle, flags, &stream::flags);
}

cudaError_t cudaStreamGetPriority(cudaStream_t handle, int* priority) {
  return read_stream(handle, priority, &stream::priority);
}

cudaError_t cudaStreamGetDevice(cudaStream_t handle, int* device) {
  return read_stream(handle, device, &stream::device);
}

cudaError_t cudaStreamGetId(cudaStream_t handle, unsigned long long* id) {
  return read_stream(handle, id, &stream::id);
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return cuda_call([&] { finish(awaited_by_host(handle)); });
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  return cuda_poll([&] { return query(awaited_by_host(handle)); });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t handle, cudaHostFn_t function, void* argument) {
  return cuda_call([&] {
    require(function != nullptr);
    using call = host_function_threads::call;
    const stream_ptr target = find_stream(handle);
    enqueue(target, {[=, device = target->device, running = std::shared_ptr<call>()]() mutable {
              // It may signal the program's threads, and wait for them.
              if (running && running->returned) running_node()->past.join(host_past());
              if (!running) {
                host_past().join(running_node()->past);
                running = std::make_shared<call>(call{function, argument});
                immortal<host_function_threads>().run(device, running);
              }
              return running->returned;
            }});
  });
}

}  // extern "C"
}  // namespace sim
