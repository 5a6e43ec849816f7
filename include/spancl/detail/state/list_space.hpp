#pragma once

#include <spancl/core/detail/blocks.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// A range of addresses that one block of a call covers.
struct address_range {
  std::uintptr_t begin;
  std::uintptr_t end;
  int rank;
  bool is_output;
};

/// Lets a call that has a buffer for each rank erase and sort them without allocating.
class list_space {
 public:
  explicit list_space(std::size_t ranks) : inputs_(ranks), outputs_(ranks), ranges_(2 * ranks) {}

  template <class Byte>
  std::span<block<Byte>> blocks() noexcept {
    if constexpr (std::is_const_v<Byte>) {
      return inputs_;
    } else {
      return outputs_;
    }
  }

  std::span<address_range> ranges() noexcept { return ranges_; }

 private:
  std::vector<input> inputs_;
  std::vector<output> outputs_;
  std::vector<address_range> ranges_;
};

}  // namespace SPANCL_NAMESPACE::detail
