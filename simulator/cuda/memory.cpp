#include "cuda/memory.hpp"

#include "cuda/device.hpp"
#include "runtime/process.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

namespace sim {
namespace {

constexpr int rubbish = 0xcd;
constexpr std::size_t most_rubbish = std::size_t{16} << 20U;  // keeps huge allocations untouched
constexpr std::size_t arena_size = std::size_t{256} << 20U;
constexpr std::size_t page = 4096;
constexpr std::size_t malloc_alignment = 256;

std::uintptr_t number(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

struct address_space {
  std::map<std::uintptr_t, allocation> allocations;
  std::map<std::uintptr_t, std::size_t> arenas;
  std::map<int, std::size_t> in_use;
  char* arena = nullptr;
  std::size_t arena_used = 0;
  std::size_t arena_length = 0;
};

// Addresses are never reused and have gaps between them, so stale and stray pointers hit nothing.
char* reserve_addresses(std::size_t size, std::size_t alignment) {
  auto& space = immortal<address_space>();
  std::size_t start = round_up(space.arena_used, alignment);
  if (start + size + page > space.arena_length) {
    const std::size_t length = std::max(arena_size, round_up(size, page) + page);
    void* mapped = mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(mapped != MAP_FAILED, cudaErrorMemoryAllocation);
    space.arenas[number(mapped)] = space.arena_length = length;
    space.arena = static_cast<char*>(mapped);
    start = 0;
  }
  space.arena_used = start + size + page;
  return space.arena + start;
}

allocation& record(allocation block) {
  auto& space = immortal<address_space>();
  if (block.on_device()) space.in_use[block.device] += block.size;
  const std::uintptr_t key = number(block.base);
  return space.allocations[key] = std::move(block);
}

[[noreturn]] void illegal_access(const char* user, const void* address, std::size_t length,
                                 const std::string& why) {
  die(std::string(user) + " accesses " + std::to_string(length) + " bytes at " + hex(address) +
      ", " + why);
}

}  // namespace

bool allocation::holds(const void* address, std::size_t length) const {
  const std::size_t offset = number(address) - number(base);
  return offset <= size && length <= size - offset;
}

void back(allocation& block) {
  const std::size_t alignment = block.on_device() ? sizeof(void*) : malloc_alignment;
  void* bytes = nullptr;
  require(posix_memalign(&bytes, alignment, block.size) == 0, cudaErrorMemoryAllocation);
  block.bytes = static_cast<char*>(bytes);
  block.storage.reset(block.bytes);
  std::memset(bytes, rubbish, std::min(block.size, most_rubbish));
}

allocation& allocate(std::size_t size, origin from, int device) {
  allocation block{.size = size, .device = device, .from = from};
  block.charged = memory_charge(size);
  require(!block.on_device() || size <= device_capacity() - bytes_in_use(device),
          cudaErrorMemoryAllocation);
  if (from != origin::stream_ordered && from != origin::graph) back(block);
  const std::size_t alignment = from == origin::nccl ? page : malloc_alignment;
  block.base = block.on_device() ? reserve_addresses(size, alignment) : block.bytes;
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

void release(const allocation& block) {
  auto& space = immortal<address_space>();
  if (block.on_device()) space.in_use[block.device] -= block.size;
  space.allocations.erase(number(block.base));
}

void release_all(int device) {
  auto& space = immortal<address_space>();
  std::erase_if(space.allocations, [&](const auto& each) { return each.second.device == device; });
  space.in_use[device] = 0;
}

std::size_t bytes_in_use(int device) { return immortal<address_space>().in_use[device]; }

allocation* find_allocation(const void* address) {
  auto& all = immortal<address_space>().allocations;
  auto after = all.upper_bound(number(address));
  if (after == all.begin()) return nullptr;
  allocation& block = (--after)->second;
  return block.holds(address, 1) ? &block : nullptr;
}

bool is_device_address(const void* address) {
  return std::ranges::any_of(immortal<address_space>().arenas, [&](const auto& arena) {
    return number(address) - arena.first < arena.second;
  });
}

char* copy_view(const void* address, std::size_t length, const char* user) {
  const allocation* block = find_allocation(address);
  if (block == nullptr && !is_device_address(address)) {
    return static_cast<char*>(const_cast<void*>(address));
  }
  if (block == nullptr || block->bytes == nullptr) {
    illegal_access(user, address, length, "which is freed or unallocated device memory");
  }
  if (!block->holds(address, length)) {
    illegal_access(user, address, length,
                   "past the end of an allocation of " + std::to_string(block->size) + " bytes");
  }
  return block->bytes + (number(address) - number(block->base));
}

char* kernel_view(const void* address, std::size_t length, int device, const char* user) {
  const allocation* block = find_allocation(address);
  if (block == nullptr && !is_device_address(address)) {
    illegal_access(user, address, length, "which is not device, pinned or managed memory");
  }
  if (block != nullptr && block->on_device() && block->device != device) {
    illegal_access(user, address, length,
                   "which belong to device " + std::to_string(block->device) + ", from device " +
                       std::to_string(device));
  }
  return copy_view(address, length, user);
}

void spoil(const void* address, std::size_t length) {
  const allocation* block = find_allocation(address);
  if (block == nullptr || block->bytes == nullptr || !block->holds(address, length)) return;
  std::memset(copy_view(address, length, "an abort"), rubbish, length);
}

}  // namespace sim
