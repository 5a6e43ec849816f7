#pragma once

#include <spancl/detail/state/buffer_log.hpp>

#include <cstddef>
#include <span>
#include <type_traits>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Lets a call that has a buffer for each rank erase and sort them without allocating.
class list_space {
 public:
  explicit list_space(std::size_t ranks) : inputs_(ranks), outputs_(ranks), ranges_(ranks) {}

  template <class Byte>
  std::span<block<Byte>> blocks() noexcept {
    if constexpr (std::is_const_v<Byte>) {
      return inputs_;
    } else {
      return outputs_;
    }
  }

  std::span<byte_range> ranges() noexcept { return ranges_; }

 private:
  std::vector<input> inputs_;
  std::vector<output> outputs_;
  std::vector<byte_range> ranges_;
};

}  // namespace SPANCL_NAMESPACE::detail
