#pragma once

#include <spancl/core/detail/macros.hpp>

#include <cstddef>

namespace SPANCL_NAMESPACE {

/// The GPU memory that NCCL has allocated for one rank of a communicator, in bytes.
struct communicator_memory {
  /// The bytes that are allocated now.
  std::size_t held = 0;
  /// The bytes that `suspend` would free, or has freed.
  std::size_t releasable = 0;
  /// Whether the communicator is suspended.
  bool is_suspended = false;
};

}  // namespace SPANCL_NAMESPACE
