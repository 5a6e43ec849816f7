// Entry points that allocate, free and describe memory.
#include "cuda/memory.hpp"
#include "cuda/stream.hpp"
#include "races/races.hpp"
#include "runtime/process.hpp"

namespace sim {
namespace {

cudaError_t allocate_now(void** address, std::size_t size, origin from) {
  return cuda_call([&] {
    require(address != nullptr);
    forbid_while_capturing();
    *address = size == 0 ? nullptr : allocate(size, from, current_device()).base;
  });
}

void allocate_in_order(void** address, std::size_t size, const pool_ptr& pool,
                       const stream_ptr& target) {
  require(address != nullptr);
  require_usable(*target);
  *address = nullptr;
  if (size == 0) return;
  const origin from = target->capturing ? origin::graph : origin::stream_ordered;
  const allocation& added = allocate(size, from, pool);
  *address = added.base;
  if (target->capturing) {
    target->capturing->body.allocations.push_back(*address);
  } else {
    expect_allocation(added, target->name());
  }
  enqueue(target, {[base = *address] {
            if (allocation* block = find_allocation(base)) {
              record_allocation(*block);
              back(*block);
            }
            return true;
          }});
}

allocation& allocation_at(const void* base) {
  allocation* block = find_allocation(base);
  require(block != nullptr && block->base == base);
  return *block;
}

// A graph's allocation keeps its address for the next replay.
void give_back(const char* call, const void* base) {
  allocation* block = find_allocation(base);
  if (block == nullptr) die("the memory at " + hex(base) + " was freed twice");
  record_free(call, *block);
  if (block->from != origin::graph) {
    release(*block);
    return;
  }
  block->bytes = nullptr;
  block->storage.reset();
}

void free_when_idle(const char* call, allocation& block) {
  require(!std::exchange(block.free_enqueued, true));
  const void* base = block.base;
  // cudaFree trusts the program to have finished with stream-ordered memory.
  if (block.from != origin::stream_ordered) finish_device(block.device);
  give_back(call, base);
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** address, std::size_t size) {
  return allocate_now(address, size, origin::device);
}

cudaError_t cudaMallocManaged(void** address, std::size_t size, unsigned /*flags*/) {
  return allocate_now(address, size, origin::managed);
}

cudaError_t cudaMallocHost(void** address, std::size_t size) {
  return allocate_now(address, size, origin::pinned);
}

cudaError_t cudaHostAlloc(void** address, std::size_t size, unsigned /*flags*/) {
  return allocate_now(address, size, origin::pinned);
}

cudaError_t cudaFree(void* address) {
  return cuda_call([&] {
    forbid_while_capturing();
    if (address == nullptr) return;
    allocation& block = allocation_at(address);
    require(block.from <= origin::managed && block.from != origin::nccl);
    free_when_idle("cudaFree", block);
  });
}

cudaError_t cudaFreeHost(void* address) {
  return cuda_call([&] {
    forbid_while_capturing();
    if (address == nullptr) return;
    allocation& block = allocation_at(address);
    require(block.from == origin::pinned);
    free_when_idle("cudaFreeHost", block);
  });
}

cudaError_t cudaHostRegister(void* address, std::size_t size, unsigned /*flags*/) {
  return cuda_call([&] {
    require(address != nullptr && size > 0 && !is_device_address(address));
    forbid_while_capturing();
    lock_pages(address, size);
    forget_accesses(address, size);
  });
}

cudaError_t cudaHostUnregister(void* address) {
  return cuda_call([&] {
    forbid_while_capturing();
    const allocation* block = find_allocation(address);
    require(block != nullptr && block->from == origin::locked, cudaErrorHostMemoryNotRegistered);
    free_when_idle("cudaHostUnregister", allocation_at(address));
  });
}

cudaError_t cudaHostGetDevicePointer(void** mapped, void* address, unsigned flags) {
  return cuda_call([&] {
    const allocation* block = find_allocation(address);
    require(mapped != nullptr && flags == 0 && block != nullptr && block->from >= origin::pinned);
    *mapped = address;
  });
}

cudaError_t cudaMallocAsync(void** address, std::size_t size, cudaStream_t on) {
  return cuda_call([&] {
    const stream_ptr target = find_stream(on);
    allocate_in_order(address, size, current_pool(target->device), target);
  });
}

cudaError_t cudaMallocFromPoolAsync(void** address, std::size_t size, cudaMemPool_t pool,
                                    cudaStream_t on) {
  return cuda_call([&] { allocate_in_order(address, size, find_pool(pool), find_stream(on)); });
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t on) {
  return cuda_call([&] {
    if (address == nullptr) return;
    const stream_ptr target = find_stream(on);
    allocation& block = allocation_at(address);
    require(block.from < origin::nccl && !block.free_enqueued);
    if (target->capturing && block.from != origin::graph) {
      violate(*target->capturing, cudaErrorInvalidValue);
    }
    enqueue(target, {[address] {
              give_back("cudaFreeAsync", address);
              return true;
            }});
    block.free_enqueued = true;
    // CUDA gives the memory to the stream's next allocation, however far behind the stream is.
    if (block.pool) discharge(block);
  });
}

cudaError_t cudaMemGetInfo(std::size_t* available, std::size_t* total) {
  return cuda_call([&] {
    if (available != nullptr) *available = device_capacity() - bytes_in_use(current_device());
    if (total != nullptr) *total = device_capacity();
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  return cuda_query([&] {
    require(attributes != nullptr);
    void* const same = const_cast<void*>(address);
    const allocation* block = find_allocation(address);
    *attributes = {};
    attributes->hostPointer = block != nullptr && block->on_device() ? nullptr : same;
    attributes->device = block != nullptr ? block->device : cudaInvalidDeviceId;
    if (block == nullptr) return;
    attributes->devicePointer = same;
    attributes->type = block->on_device() ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
    if (block->from == origin::managed) attributes->type = cudaMemoryTypeManaged;
  });
}

}  // extern "C"
}  // namespace sim
