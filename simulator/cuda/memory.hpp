// Allocations. A device address is mapped with no access; its bytes are kept elsewhere.
#pragma once

#include "cuda/budget.hpp"
#include "cuda/pool.hpp"

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

namespace sim {

/// What each byte holds until it is written.
constexpr int rubbish = 0xcd;

/// Which call made an allocation.
enum class origin : unsigned char { device, stream_ordered, graph, nccl, managed, pinned, locked };

struct allocation {
  char* base = nullptr;
  std::size_t size = 0;
  int device = 0;
  origin from = origin::device;
  /// Null until its stream reaches a stream-ordered allocation, and after a graph frees its own.
  char* bytes = nullptr;
  std::shared_ptr<char> storage = nullptr;  // a share keeps the bytes past a free
  bool free_enqueued = false;
  bool is_counted = true;
  memory_charge charged = {};
  pool_ptr pool = nullptr;  // of stream-ordered and graph memory

  [[nodiscard]] bool on_device() const { return from < origin::managed; }
  [[nodiscard]] bool holds(const void* address, std::size_t length) const;
};

allocation& allocate(std::size_t size, origin from, int device);

/// Stream-ordered or graph memory, which still needs `back`.
allocation& allocate(std::size_t size, origin from, const pool_ptr& pool);

/// Gives an allocation its bytes, which hold rubbish.
void back(allocation& block);

/// Records the program's own memory as page-locked.
void lock_pages(void* address, std::size_t size);

/// Stops counting it as in use, though its bytes stay.
void discharge(allocation& block);

void release(allocation& block);
void release_all(int device);
std::size_t bytes_in_use(int device);

/// The allocation around `address`, or null.
allocation* find_allocation(const void* address);

/// Whether `address` is, or once was, device memory.
bool is_device_address(const void* address);

/// The same for any memory that the simulator allocates. No such address is used twice.
bool is_reserved_address(const void* address);

/// Whether kernels on `device` can use `block`: another device's needs peer access.
bool is_reachable(const allocation& block, int device);

/// Its size, address, origin and device, as a noun.
std::string describe(const allocation& block);

/// Why a kernel on `device`, or on any if there is none, cannot use these bytes: "which is ...".
std::optional<std::string> why_unreachable(const void* address, std::size_t length,
                                           std::optional<int> device);

/// The bytes at `address` as a copy engine sees them: any memory, on any device.
char* copy_view(const void* address, std::size_t length, const char* user);

/// The bytes at `address` as a kernel sees them: not pageable memory, nor another device's.
char* kernel_view(const void* address, std::size_t length, std::optional<int> device,
                  const char* user);

/// Overwrites a range, if it still exists, with rubbish.
void spoil(const void* address, std::size_t length);

}  // namespace sim
