#pragma once

#include <spancl/core/options.hpp>
#include <spancl/core/store.hpp>
#include <spancl/nccl/communicator.hpp>

#include <nccl.h>

#include <concepts>
#include <memory>
#include <source_location>
#include <utility>

namespace SPANCL_NCCL_NAMESPACE {
/// Makes a communicator of an NCCL handle that stays the caller's, with its calls on `stream`.
///
/// The handle must outlive the result. The library never destroys, revokes or aborts it unless
/// asked to, so after a timeout its kernel keeps waiting until you abort it. The call is local, and
/// the other ranks may go on making raw calls.
[[nodiscard]] inline communicator<> borrow(
    ncclComm_t handle, cudaStream_t stream, const options& settings = {},
    std::source_location where = std::source_location::current()) {
  return detail::wrap(detail::operation::borrow, where, handle, settings, stream, default_config{});
}

/// Borrows a handle, and gives the communicator a store.
///
/// `new_group`, checked mode and naming a late rank all need the store. All ranks make this call,
/// and it blocks until they have.
template <std::derived_from<store> Store>
[[nodiscard]] communicator<> borrow(ncclComm_t handle, cudaStream_t stream,
                                    std::shared_ptr<Store> shared, const options& settings = {},
                                    std::source_location where = std::source_location::current()) {
  return detail::wrap(detail::operation::borrow, where, handle, settings, stream, default_config{},
                      shared);
}

/// Borrows a handle with any stream policy, such as a callable that returns a framework's current
/// stream. The call is local.
template <stream_policy StreamPolicy>
  requires(!std::convertible_to<StreamPolicy, cudaStream_t>)
[[nodiscard]] communicator<StreamPolicy> borrow(
    ncclComm_t handle, StreamPolicy stream, const options& settings = {},
    std::source_location where = std::source_location::current()) {
  return detail::wrap(detail::operation::borrow, where, handle, settings, std::move(stream),
                      default_config{});
}

/// Borrows a handle with any stream policy, and gives the communicator a store. All ranks make this
/// call, and it blocks until they have.
template <stream_policy StreamPolicy, std::derived_from<store> Store>
  requires(!std::convertible_to<StreamPolicy, cudaStream_t>)
[[nodiscard]] communicator<StreamPolicy> borrow(
    ncclComm_t handle, StreamPolicy stream, std::shared_ptr<Store> shared,
    const options& settings = {}, std::source_location where = std::source_location::current()) {
  return detail::wrap(detail::operation::borrow, where, handle, settings, std::move(stream),
                      default_config{}, shared);
}

/// Makes a communicator that owns `handle` from now on.
///
/// If the call throws, the handle stays the caller's. NCCL has already configured the handle, so
/// `config` decides only the stream's priority and the children's options. The call is local.
template <stream_argument StreamPolicy = fixed_stream, config_policy ConfigPolicy = default_config>
[[nodiscard]] communicator<stream_policy_t<StreamPolicy>, ConfigPolicy> adopt(
    ncclComm_t handle, const options& settings = {}, StreamPolicy stream = {},
    ConfigPolicy config = {}, std::source_location where = std::source_location::current()) {
  return detail::wrap(detail::operation::adopt, where, handle, settings, std::move(stream),
                      std::move(config));
}

/// Adopts a handle, and gives the communicator a store. All ranks make this call, and it blocks
/// until they have.
template <std::derived_from<store> Store, stream_argument StreamPolicy = fixed_stream,
          config_policy ConfigPolicy = default_config>
[[nodiscard]] communicator<stream_policy_t<StreamPolicy>, ConfigPolicy> adopt(
    ncclComm_t handle, std::shared_ptr<Store> shared, const options& settings = {},
    StreamPolicy stream = {}, ConfigPolicy config = {},
    std::source_location where = std::source_location::current()) {
  return detail::wrap(detail::operation::adopt, where, handle, settings, std::move(stream),
                      std::move(config), shared);
}

}  // namespace SPANCL_NCCL_NAMESPACE
