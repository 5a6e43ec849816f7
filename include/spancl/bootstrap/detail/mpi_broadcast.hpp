#pragma once

#include <spancl/bootstrap/detail/broadcast_group.hpp>
#include <spancl/core/detail/leak.hpp>
#include <spancl/mpi/detail/runtime.hpp>

#include <mpi.h>

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

inline void broadcast_within(const deadline& limit, std::span<std::byte> bytes, MPI_Comm comm,
                             int rank) {
  std::vector<std::byte> buffer(bytes.begin(), bytes.end());
  MPI_Request request = MPI_REQUEST_NULL;
  host::check_mpi("MPI_Ibcast", MPI_Ibcast(buffer.data(), static_cast<int>(bytes.size()), MPI_BYTE,
                                           0, comm, &request));
  const bool arrived = poll_until(limit.remaining(), [&] {
    int done = 0;
    host::check_mpi("MPI_Test", MPI_Test(&request, &done, MPI_STATUS_IGNORE));
    return done != 0;
  });
  if (!arrived) {
    leak(std::move(buffer));  // a collective cannot be cancelled, so MPI may still write there
    throw timeout_error(
        concat("timed out after ", limit.timeout(), ": ",
               rank == 0 ? "some rank of the MPI communicator never came"
                         : "rank 0 never came, or a rank that MPI passes its broadcast through"));
  }
  std::copy(buffer.begin(), buffer.end(), bytes.begin());
}

inline broadcast_group broadcast_group_of(MPI_Comm comm) {
  const auto [rank, size] = host::rank_and_size(comm);
  return {rank, size, host::rank_and_size(MPI_COMM_WORLD).second,
          [comm, own = rank](std::span<std::byte> bytes, const deadline& limit) {
            broadcast_within(limit, bytes, comm, own);
          }};
}

}  // namespace SPANCL_NAMESPACE::detail
