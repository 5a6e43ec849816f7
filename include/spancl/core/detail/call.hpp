#pragma once

#include <spancl/core/detail/operation.hpp>
#include <spancl/core/element.hpp>
#include <spancl/core/op.hpp>

#include <cstddef>
#include <cstdint>
#include <source_location>

namespace SPANCL_NAMESPACE::detail {

/// One call, apart from its buffers.
struct call {
  operation kind{};
  std::source_location where{};
  std::size_t count = 0;  // what all ranks must agree on; for send and recv, the two of them
  element type{};
  reduction op{};
  int root = 0;  // or the peer, the number of slices, or a checksum of a shape or a routing
  strategy route = strategy::automatic;
};

}  // namespace SPANCL_NAMESPACE::detail
