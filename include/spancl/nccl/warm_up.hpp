#pragma once

#include <spancl/core/rank_list.hpp>
#include <spancl/nccl/communicator.hpp>

#include <cstddef>
#include <source_location>
#include <vector>

namespace SPANCL_NCCL_NAMESPACE {
/// Makes NCCL set up its connections now, under the timeout.
///
/// Otherwise NCCL connects inside the first call or capture that needs them, and blocks the host
/// there. The dummy calls are sums of floats, on memory of their own that is twice the largest
/// size. NCCL may pick another algorithm for another type or op.
///
/// `bytes` holds the size of the larger buffer of each call to come, since NCCL picks its algorithm
/// by size. It is the same on all ranks. `peers` holds the ranks that this one will exchange with
/// in `send`, `recv`, gathers, scatters, all-to-alls and `strategy::send_recv`. Each of them must
/// list this rank too.
///
/// All ranks call it. The call blocks, and cannot be grouped or captured.
template <class Comm>
void warm_up(const Comm& comm, const std::vector<std::size_t>& bytes, rank_list peers = {},
             std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts_on_gpu<Comm>) {
    const detail::call call{.kind = detail::operation::warm_up, .where = where};
    detail::make_connections(detail::backend_of(comm, call.kind, where), call, bytes, peers);
  }
}

}  // namespace SPANCL_NCCL_NAMESPACE
