#pragma once

#include <spancl/detail/state/buffer_log.hpp>
#include <spancl/nccl/detail/device_memory.hpp>

#include <map>
#include <memory>
#include <span>
#include <string>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// The `device_buffer`s that a graph's calls use, whole or in part. It does not keep them alive: a
/// replay on memory that has been replaced would still give stale results.
class captured_memory {
 public:
  captured_memory() = default;

  explicit captured_memory(std::span<const buffer_use> uses) {
    for (const buffer_use& use : uses) {
      for (const bool writes : {false, true}) {
        const byte_range side = writes ? use.out : use.in;
        const auto memory = side.empty() ? nullptr : device_memory::holding(side.begin);
        if (memory) first_uses_.emplace(memory, use.describe(writes));
      }
    }
  }

  /// Names the use of a buffer that has been freed, or is null.
  [[nodiscard]] const std::string* find_freed() const {
    for (const auto& [memory, use] : first_uses_) {
      if (memory.expired()) return &use;
    }
    return nullptr;
  }

 private:
  std::map<std::weak_ptr<device_memory>, std::string, std::owner_less<>> first_uses_;
};

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
