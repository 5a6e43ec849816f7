#include "cuda/memory.hpp"

#include "cuda/device.hpp"
#include "cuda/host_faults.hpp"
#include "runtime/process.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace sim {
namespace {

constexpr std::size_t most_rubbish = std::size_t{16} << 20U;  // keeps huge allocations untouched
constexpr std::size_t arena_size = std::size_t{256} << 20U;
constexpr std::size_t page = 4096;
constexpr std::size_t malloc_alignment = 256;

std::uintptr_t number(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

// Addresses are never reused and have gaps between them, so stale and stray pointers hit nothing.
class arenas {
 public:
  char* reserve(std::size_t size, std::size_t alignment) {
    std::size_t start = round_up(used_, alignment);
    if (round_up(start + size, page) + page > length_) {
      const std::size_t length = std::max(arena_size, round_up(size, page) + page);
      void* mapped = mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      require(mapped != MAP_FAILED, cudaErrorMemoryAllocation);
      lengths_[number(mapped)] = length_ = length;
      current_ = static_cast<char*>(mapped);
      start = 0;
    }
    used_ = start + size + page;
    return current_ + start;
  }

  [[nodiscard]] bool contain(const void* address) const {
    auto after = lengths_.upper_bound(number(address));
    if (after == lengths_.begin()) return false;
    --after;
    return number(address) - after->first < after->second;
  }

 private:
  std::map<std::uintptr_t, std::size_t> lengths_;
  char* current_ = nullptr;
  std::size_t used_ = 0;
  std::size_t length_ = 0;
};

struct address_space {
  std::map<std::uintptr_t, allocation> allocations;
  std::map<int, std::size_t> in_use;
  arenas device;
  arenas host;  // pinned and managed memory
};

std::shared_ptr<char> hidden_storage(std::size_t size) {
  auto* const bytes = static_cast<char*>(std::malloc(size));
  require(bytes != nullptr, cudaErrorMemoryAllocation);
  return {bytes, std::free};
}

// The gap is opened too, so that neighbours share one of the process's limited mappings.
std::shared_ptr<char> visible_storage(std::size_t size) {
  char* const bytes = immortal<address_space>().host.reserve(size, page);
  const std::size_t length = round_up(size, page) + page;
  require(mprotect(bytes, length, PROT_READ | PROT_WRITE) == 0, cudaErrorMemoryAllocation);
  return {bytes, [length](char* freed) {
            const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
            if (mmap(freed, length, PROT_NONE, flags, -1, 0) == MAP_FAILED) {
              madvise(freed, length, MADV_DONTNEED);  // a hole would be one mapping too many
            }
          }};
}

allocation charge(std::size_t size, origin from, int device) {
  allocation block{.size = size, .device = device, .from = from, .charged = memory_charge(size)};
  require(!block.on_device() || size <= device_capacity() - bytes_in_use(device),
          cudaErrorMemoryAllocation);
  return block;
}

allocation& record(allocation block) {
  explain_host_faults();
  auto& space = immortal<address_space>();
  if (block.on_device()) space.in_use[block.device] += block.size;
  if (block.from == origin::stream_ordered) {
    memory_pool& pool = *block.pool;
    pool.used += block.size;
    for (auto* most : {&pool.most_used, &pool.most_reserved}) *most = std::max(*most, pool.used);
  }
  const std::uintptr_t key = number(block.base);
  return space.allocations[key] = std::move(block);
}

// The allocation that holds `address`, or that ends less than `margin` bytes before it.
allocation* allocation_near(const void* address, std::size_t margin) {
  auto& all = immortal<address_space>().allocations;
  const auto after = all.upper_bound(number(address));
  if (after == all.begin()) return nullptr;
  auto& [start, block] = *std::prev(after);
  return number(address) - start < block.size + margin ? &block : nullptr;
}

bool is_pageable(const void* address) {
  return find_allocation(address) == nullptr && !is_reserved_address(address);
}

}  // namespace

bool allocation::holds(const void* address, std::size_t length) const {
  const std::size_t offset = number(address) - number(base);
  return offset <= size && length <= size - offset;
}

void back(allocation& block) {
  block.storage = block.on_device() ? hidden_storage(block.size) : visible_storage(block.size);
  block.bytes = block.storage.get();
  std::memset(block.bytes, rubbish, std::min(block.size, most_rubbish));
}

allocation& allocate(std::size_t size, origin from, int device) {
  allocation block = charge(size, from, device);
  back(block);
  const std::size_t alignment = from == origin::nccl ? page : malloc_alignment;
  block.base =
      block.on_device() ? immortal<address_space>().device.reserve(size, alignment) : block.bytes;
  return record(std::move(block));
}

allocation& allocate(std::size_t size, origin from, const pool_ptr& pool) {
  require(from == origin::graph || size <= pool->capacity - pool->used, cudaErrorMemoryAllocation);
  allocation block = charge(size, from, pool->device);
  block.pool = pool;
  block.base = immortal<address_space>().device.reserve(size, malloc_alignment);
  return record(std::move(block));
}

void lock_pages(void* address, std::size_t size) {
  auto* const base = static_cast<char*>(address);
  const auto& all = immortal<address_space>().allocations;
  const auto next = all.lower_bound(number(base));
  require(
      find_allocation(base) == nullptr && (next == all.end() || next->first - number(base) >= size),
      cudaErrorHostMemoryAlreadyRegistered);
  record({base, size, current_device(), origin::locked, base});
}

void discharge(allocation& block) {
  if (!std::exchange(block.is_counted, false)) return;
  if (block.on_device()) immortal<address_space>().in_use[block.device] -= block.size;
  if (block.from == origin::stream_ordered) block.pool->used -= block.size;
  block.charged = {};
}

void release(allocation& block) {
  discharge(block);
  immortal<address_space>().allocations.erase(number(block.base));
}

void release_all(int device) {
  auto& all = immortal<address_space>().allocations;
  for (auto next = all.begin(); next != all.end();) {
    allocation& block = (next++)->second;
    if (block.device == device) release(block);
  }
}

std::size_t bytes_in_use(int device) { return immortal<address_space>().in_use[device]; }

allocation* find_allocation(const void* address) { return allocation_near(address, 0); }

bool is_device_address(const void* address) {
  return immortal<address_space>().device.contain(address);
}

bool is_reserved_address(const void* address) {
  return is_device_address(address) || immortal<address_space>().host.contain(address);
}

bool is_reachable(const allocation& block, int device) {
  if (!block.on_device() || block.device == device) return true;
  if (block.from == origin::nccl) return true;  // ncclMemAlloc maps it on every peer
  return block.pool ? block.pool->peers.contains(device)
                    : settings_of(device).peers.contains(block.device);
}

std::string describe(const allocation& block) {
  const auto call = [&]() -> std::string {
    switch (block.from) {
      case origin::device: return "cudaMalloc";
      case origin::stream_ordered: return "cudaMallocAsync";
      case origin::graph: return "cudaMallocAsync in a graph";
      case origin::nccl: return "ncclMemAlloc";
      case origin::managed: return "cudaMallocManaged";
      case origin::pinned: return "cudaMallocHost";
      default: return "cudaHostRegister";
    }
  };
  return "the allocation of " + std::to_string(block.size) + " bytes at " + hex(block.base) + " (" +
         call() + ", device " + std::to_string(block.device) + ")";
}

std::optional<std::string> why_unreachable(const void* address, std::size_t length,
                                           std::optional<int> device) {
  if (is_pageable(address)) return "which is not device, pinned or managed memory";
  // A page that belongs to nothing follows each allocation.
  const allocation* block = allocation_near(address, page);
  if (block == nullptr || block->bytes == nullptr) {
    return is_device_address(address) ? "which is freed or unallocated device memory"
                                      : "which is freed or unallocated pinned or managed memory";
  }
  if (!block->holds(address, length)) return "past the end of " + describe(*block);
  if (device && !is_reachable(*block, *device)) {
    return "which belong to device " + std::to_string(block->device) + ", from device " +
           std::to_string(*device) + ", which has no peer access";
  }
  return std::nullopt;
}

char* copy_view(const void* address, std::size_t length, const char* user) {
  if (is_pageable(address)) return static_cast<char*>(const_cast<void*>(address));
  return kernel_view(address, length, std::nullopt, user);
}

char* kernel_view(const void* address, std::size_t length, std::optional<int> device,
                  const char* user) {
  if (const auto why = why_unreachable(address, length, device)) {
    die(std::string(user) + " accesses " + std::to_string(length) + " bytes at " + hex(address) +
        ", " + *why);
  }
  const allocation& block = *find_allocation(address);
  return block.bytes + (number(address) - number(block.base));
}

void spoil(const void* address, std::size_t length) {
  const allocation* block = find_allocation(address);
  if (block == nullptr || block->bytes == nullptr || !block->holds(address, length)) return;
  std::memset(copy_view(address, length, "an abort"), rubbish, length);
}

}  // namespace sim
