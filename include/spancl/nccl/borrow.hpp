#pragma once

#include <spancl/core/detail/deferred.hpp>
#include <spancl/core/detail/std_parts.hpp>
#include <spancl/core/options.hpp>
#include <spancl/core/store.hpp>
#include <spancl/detail/peers/rendezvous.hpp>
#include <spancl/detail/peers/store_link.hpp>
#include <spancl/nccl/communicator.hpp>

#include <nccl.h>

#include <source_location>
#include <string>
#include <utility>

namespace spancl::inline v1 {
namespace detail {

/// `borrow of "world" at main.cu:12: `, for errors from before the ranks are known.
template <class = deferred>
[[gnu::cold, gnu::noinline]] std::string opening_context(const call& c, const options& settings) {
  return concat(name_of(c.kind), " of ", quote(settings.name), " at ", c.where, ": ");
}

/// What must be equal on all ranks of a new job.
template <class = deferred>
std::string terms_of(const options& effective) {
  return concat("checked mode ", effective.checked ? "on" : "off");
}

/// A state for a handle that someone else made.
template <class = deferred>
[[gnu::cold, gnu::noinline]] std::shared_ptr<nccl_state> wrap_handle(ncclComm_t handle,
                                                                     const options& given,
                                                                     const call& c) {
  return with_context(opening_context(c, given), [&] {
    if (handle == nullptr) throw argument_error("the handle is null");
    options effective = effective_options(given);
    // Any other question would be an error while a non-blocking communicator is busy.
    ncclResult_t now = ncclSuccess;
    const deadline limit(effective.timeout);
    if (!poll_until(limit, [&] { return (now = state_of(handle)) != ncclInProgress; })) {
      throw timeout_error(concat("the handle was still in progress after ", limit.timeout()));
    }
    check("earlier work on the handle", now);
    int rank = 0;
    int size = 0;
    int device = 0;
    check("ncclCommUserRank", ncclCommUserRank(handle, &rank));
    check("ncclCommCount", ncclCommCount(handle, &size));
    check("ncclCommCuDevice", ncclCommCuDevice(handle, &device));
    auto state = nccl_state::make(membership::whole_job(rank, size), std::move(effective), device);
    state->handle = state->resources->handle = handle;
    if (read_variable("NCCL_COMM_BLOCKING") == "0") state->set_blocking(false);
    return state;
  });
}

template <class = deferred>
void meet_peers(nccl_state& state, std::shared_ptr<store> shared, const call& c) {
  with_context(state.message(c, ""), [&] {
    if (!shared) throw argument_error("the store is null");
    const invitation call{"wrap " + state.settings.name, state.global_ranks, state.rank,
                          terms_of(state.settings)};
    const agreement agreed =
        rendezvous(*shared, call, [] { return std::string(); }, state.new_deadline());
    link_to_job(state, std::move(shared), agreed.token);
  });
}

template <class StreamArgument, class ConfigPolicy>
auto with_policies(std::shared_ptr<nccl_state> state, StreamArgument stream, ConfigPolicy config) {
  auto policies = make_policies(std::move(stream), std::move(config));
  state->resources->stream = stream_source::acquire(policies->stream, state->device,
                                                    look_up_config(*state, policies->config));
  return access::make<communicator_for<StreamArgument, ConfigPolicy>>(std::move(state),
                                                                      std::move(policies));
}

}  // namespace detail

/// A communicator for a handle that stays the caller's: it is never destroyed, revoked or aborted
/// unasked, and must outlive the result. Local; the other ranks may go on making raw calls.
template <class = detail::deferred>
[[nodiscard]] communicator<> borrow(ncclComm_t handle, cudaStream_t stream,
                                    const options& settings = {},
                                    std::source_location where = std::source_location::current()) {
  const detail::call call{.kind = detail::operation::borrow, .where = where};
  return detail::access::make<communicator<>>(detail::wrap_handle(handle, settings, call), stream);
}

/// The same, with a store, which `new_group`, checked mode and naming late ranks need.
/// All ranks call it, and it blocks until they have.
template <std::derived_from<store> Store>
[[nodiscard]] communicator<> borrow(ncclComm_t handle, cudaStream_t stream,
                                    std::shared_ptr<Store> shared, const options& settings = {},
                                    std::source_location where = std::source_location::current()) {
  const detail::call call{.kind = detail::operation::borrow, .where = where};
  auto state = detail::wrap_handle(handle, settings, call);
  detail::meet_peers(*state, std::move(shared), call);
  return detail::access::make<communicator<>>(std::move(state), stream);
}

/// A communicator that owns `handle` from now on; if this throws, the handle stays the caller's.
/// The config policy serves its stream and its children.
template <class StreamPolicy = fixed_stream, config_policy ConfigPolicy = default_config>
[[nodiscard]] detail::communicator_for<StreamPolicy, ConfigPolicy> adopt(
    ncclComm_t handle, const options& settings = {}, StreamPolicy stream = {},
    ConfigPolicy config = {}, std::source_location where = std::source_location::current()) {
  const auto state =
      detail::wrap_handle(handle, settings, {.kind = detail::operation::adopt, .where = where});
  auto comm = detail::with_policies(state, std::move(stream), std::move(config));
  detail::take_ownership(*state);
  return comm;
}

/// The same, with a store. All ranks call it, and it blocks until they have.
template <std::derived_from<store> Store, class StreamPolicy = fixed_stream,
          config_policy ConfigPolicy = default_config>
[[nodiscard]] detail::communicator_for<StreamPolicy, ConfigPolicy> adopt(
    ncclComm_t handle, std::shared_ptr<Store> shared, const options& settings = {},
    StreamPolicy stream = {}, ConfigPolicy config = {},
    std::source_location where = std::source_location::current()) {
  const detail::call call{.kind = detail::operation::adopt, .where = where};
  const auto state = detail::wrap_handle(handle, settings, call);
  detail::meet_peers(*state, std::move(shared), call);
  auto comm = detail::with_policies(state, std::move(stream), std::move(config));
  detail::take_ownership(*state);
  return comm;
}

}  // namespace spancl::inline v1
