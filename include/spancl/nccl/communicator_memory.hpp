#pragma once

#include <spancl/core/detail/macros.hpp>

#include <cstddef>

namespace SPANCL_NAMESPACE {

/// The GPU memory that NCCL has allocated for one rank of a communicator, in bytes.
struct communicator_memory {
  /// What it holds now.
  std::size_t held = 0;
  /// What `suspend` gives back, or has given back.
  std::size_t releasable = 0;
  /// Whether it has.
  bool is_suspended = false;
};

}  // namespace SPANCL_NAMESPACE
