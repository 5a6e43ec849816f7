// The machine's memory that simulated allocations may take, in all of the user's processes
// together.
#pragma once

#include <cstddef>
#include <utility>

namespace sim {

/// The budget in bytes.
std::size_t memory_budget();

/// A part of the budget, which returns when this or its process ends. Needs the lock.
class memory_charge {
 public:
  memory_charge() = default;
  /// Throws CUDA's out-of-memory error if less is left.
  explicit memory_charge(std::size_t size);
  memory_charge(memory_charge&& other) noexcept : size_(std::exchange(other.size_, 0)) {}
  memory_charge& operator=(memory_charge&& other) noexcept {
    std::swap(size_, other.size_);
    return *this;
  }
  ~memory_charge();

 private:
  std::size_t size_ = 0;
};

}  // namespace sim
