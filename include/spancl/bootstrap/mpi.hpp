#pragma once

// Starts NCCL from an MPI communicator. This header needs MPI as well as NCCL and CUDA.

#include <spancl/bootstrap/connect.hpp>
#include <spancl/bootstrap/detail/mpi_broadcast.hpp>

#include <mpi.h>

#include <concepts>
#include <source_location>
#include <utility>

namespace SPANCL_NCCL_NAMESPACE {

/// Makes a GPU communicator with the ranks of an `MPI_Comm`, all of which must call it.
///
/// It takes its device as the plain `connect` does, by the local rank in the whole job unless the
/// program has chosen one. The communicator has a store, and no address needs to be set. The call
/// blocks until all ranks have come, or until the timeout.
///
/// `ranks` is not used afterwards. After a timeout it may hold an unfinished broadcast, so make no
/// more collective calls on it then.
// The handle's type is deduced, or else `connect({})` would pass a null handle.
template <std::same_as<MPI_Comm> Handle, stream_argument StreamPolicy = fixed_stream,
          config_policy ConfigPolicy = default_config>
[[nodiscard]] communicator<stream_policy_t<StreamPolicy>, ConfigPolicy> connect(
    Handle ranks, const options& settings = {}, StreamPolicy stream = {}, ConfigPolicy config = {},
    std::source_location where = std::source_location::current()) {
  const auto policies = detail::make_policies(std::move(stream), std::move(config));
  const detail::connect_request request{settings, policies, where};
  const detail::broadcast_group group =
      detail::with_context(request.context(), [&] { return detail::broadcast_group_of(ranks); });
  return detail::access::make<communicator<stream_policy_t<StreamPolicy>, ConfigPolicy>>(
      detail::connect_by_broadcast(request, group), policies);
}

}  // namespace SPANCL_NCCL_NAMESPACE

#ifndef SPANCL_SEPARATE_COMPILATION
#include <spancl/bootstrap/detail/broadcast.ipp>
#endif
