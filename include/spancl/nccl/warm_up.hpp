#pragma once

#include <spancl/groups/new_group.hpp>
#include <spancl/nccl/communicator.hpp>
#include <spancl/nccl/device_buffer.hpp>
#include <spancl/policies/stream.hpp>

#include <cstddef>
#include <source_location>
#include <vector>

namespace SPANCL_NCCL_NAMESPACE {
/// Makes NCCL set up its connections now, under the deadline, and not inside a later call or
/// capture, where it would block the host.
///
/// `bytes` are the sizes of the larger buffers of the calls to come, the same on all ranks; NCCL
/// picks its algorithm by size. `peers` are the ranks that this one will exchange with in `send`,
/// `recv`, gathers, scatters and all-to-alls; each of them lists this rank too.
/// All ranks call it. Blocks; cannot be grouped or captured.
template <class Comm>
void warm_up(const Comm& comm, const std::vector<std::size_t>& bytes, detail::rank_list peers = {},
             std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts_on_gpu<Comm>) {
    const detail::call call{.kind = detail::operation::warm_up, .where = where};
    detail::make_connections(detail::backend_of(comm, call.kind, where), call, bytes, peers);
  }
}

}  // namespace SPANCL_NCCL_NAMESPACE
