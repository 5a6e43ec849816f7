#pragma once

#include <spancl/core/detail/deadline.hpp>

#include <cstddef>
#include <functional>
#include <span>

namespace SPANCL_NAMESPACE::detail {

/// All that starting a job needs of an MPI communicator. It names nothing of MPI's, so the code
/// that uses it is compiled once for every MPI, and for programs that have none.
struct broadcast_group {
  int rank = 0;
  int size = 0;
  int world_size = 0;
  /// Gives every rank the bytes of rank 0, or throws.
  std::function<void(std::span<std::byte>, const deadline&)> broadcast;
};

}  // namespace SPANCL_NAMESPACE::detail
