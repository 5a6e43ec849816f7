#pragma once

#include <spancl/core/options.hpp>
#include <spancl/core/store.hpp>
#include <spancl/nccl/communicator.hpp>

#include <nccl.h>

#include <concepts>
#include <memory>
#include <optional>
#include <source_location>
#include <utility>

namespace SPANCL_NCCL_NAMESPACE {
/// A communicator for a handle that stays the caller's: it is never destroyed, revoked or aborted
/// unasked, and must outlive the result. Local; the other ranks may go on making raw calls.
[[nodiscard]] inline communicator<> borrow(
    ncclComm_t handle, cudaStream_t stream, const options& settings = {},
    std::source_location where = std::source_location::current()) {
  return detail::wrap({.kind = detail::operation::borrow, .where = where}, handle, std::nullopt,
                      settings, stream, default_config{});
}

/// The same, with a store, which `new_group`, checked mode and naming late ranks need.
/// All ranks call it, and it blocks until they have.
template <std::derived_from<store> Store>
[[nodiscard]] communicator<> borrow(ncclComm_t handle, cudaStream_t stream,
                                    std::shared_ptr<Store> shared, const options& settings = {},
                                    std::source_location where = std::source_location::current()) {
  return detail::wrap({.kind = detail::operation::borrow, .where = where}, handle,
                      std::move(shared), settings, stream, default_config{});
}

/// `borrow` with any stream policy, such as a callable that gives a framework's current stream.
template <stream_policy StreamPolicy>
  requires(!std::convertible_to<StreamPolicy, cudaStream_t>)
[[nodiscard]] communicator<StreamPolicy> borrow(
    ncclComm_t handle, StreamPolicy stream, const options& settings = {},
    std::source_location where = std::source_location::current()) {
  return detail::wrap({.kind = detail::operation::borrow, .where = where}, handle, std::nullopt,
                      settings, std::move(stream), default_config{});
}

/// The same, with a store. All ranks call it, and it blocks until they have.
template <stream_policy StreamPolicy, std::derived_from<store> Store>
  requires(!std::convertible_to<StreamPolicy, cudaStream_t>)
[[nodiscard]] communicator<StreamPolicy> borrow(
    ncclComm_t handle, StreamPolicy stream, std::shared_ptr<Store> shared,
    const options& settings = {}, std::source_location where = std::source_location::current()) {
  return detail::wrap({.kind = detail::operation::borrow, .where = where}, handle,
                      std::move(shared), settings, std::move(stream), default_config{});
}

/// A communicator that owns `handle` from now on; if this throws, the handle stays the caller's.
/// The config policy serves its stream and its children.
template <class StreamPolicy = fixed_stream, config_policy ConfigPolicy = default_config>
[[nodiscard]] detail::communicator_for<StreamPolicy, ConfigPolicy> adopt(
    ncclComm_t handle, const options& settings = {}, StreamPolicy stream = {},
    ConfigPolicy config = {}, std::source_location where = std::source_location::current()) {
  return detail::wrap({.kind = detail::operation::adopt, .where = where}, handle, std::nullopt,
                      settings, std::move(stream), std::move(config));
}

/// The same, with a store. All ranks call it, and it blocks until they have.
template <std::derived_from<store> Store, class StreamPolicy = fixed_stream,
          config_policy ConfigPolicy = default_config>
[[nodiscard]] detail::communicator_for<StreamPolicy, ConfigPolicy> adopt(
    ncclComm_t handle, std::shared_ptr<Store> shared, const options& settings = {},
    StreamPolicy stream = {}, ConfigPolicy config = {},
    std::source_location where = std::source_location::current()) {
  return detail::wrap({.kind = detail::operation::adopt, .where = where}, handle, std::move(shared),
                      settings, std::move(stream), std::move(config));
}

}  // namespace SPANCL_NCCL_NAMESPACE
