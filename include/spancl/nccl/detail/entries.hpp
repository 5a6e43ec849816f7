#pragma once

// The ways into the GPU backend's cold code, which entries.ipp gathers.

#include <spancl/fwd.hpp>
#include <spancl/groups/detail/group_plan.hpp>
#include <spancl/nccl/communicator_memory.hpp>
#include <spancl/nccl/detail/backend.hpp>
#include <spancl/policies/detail/erased.hpp>

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <source_location>
#include <span>
#include <utility>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

using shared_policies = std::shared_ptr<const any_policies>;

/// For `borrow` and `adopt`. They are two, so that a file without a store compiles no code for one.
SPANCL_DETAIL_ENTRY std::shared_ptr<nccl_state> wrap_handle(const call& c, ncclComm_t handle,
                                                            const options& given,
                                                            const shared_policies& policies);
SPANCL_DETAIL_ENTRY std::shared_ptr<nccl_state> wrap_handle(const call& c, ncclComm_t handle,
                                                            const options& given,
                                                            const shared_policies& policies,
                                                            const std::shared_ptr<store>& shared);

/// The state of the group that `plan` describes, or null on a rank that joins none.
SPANCL_DETAIL_ENTRY std::shared_ptr<nccl_state> make_child_state(const nccl_backend& parent,
                                                                 const group_plan& plan,
                                                                 const shared_policies& policies);

/// Tears down together those of `states` that nothing else holds.
SPANCL_DETAIL_ENTRY void close_states(const state_list& states, std::source_location where);

SPANCL_DETAIL_ENTRY void synchronize_all(std::span<const nccl_backend> ranks,
                                         std::source_location where,
                                         std::optional<std::chrono::milliseconds> limit = {});
SPANCL_DETAIL_ENTRY void barrier_on_all(std::span<const nccl_backend> ranks,
                                        std::source_location where,
                                        std::optional<std::chrono::milliseconds> limit = {});

SPANCL_DETAIL_ENTRY void make_connections(const nccl_backend& b, call c,
                                          std::span<const std::size_t> sizes,
                                          std::span<const int> peers);

SPANCL_DETAIL_ENTRY void* register_memory(const nccl_backend& b, const call& c, input memory);
SPANCL_DETAIL_ENTRY void deregister_memory(nccl_state& state, void* handle,
                                           bool is_window) noexcept;

struct recorded_graph;
struct delete_graph {
  SPANCL_DETAIL_ENTRY void operator()(recorded_graph* done) const noexcept;
};
using graph_pointer = std::unique_ptr<recorded_graph, delete_graph>;

SPANCL_DETAIL_ENTRY graph_pointer capture_graph(const nccl_backend& b, const call& c,
                                                function_ref<void()> body);
SPANCL_DETAIL_ENTRY cudaGraphExec_t executable_of(const recorded_graph& graph) noexcept;
/// Without a stream, on the one that was captured.
SPANCL_DETAIL_ENTRY void launch_graph(const graph_pointer& graph, std::optional<cudaStream_t> given,
                                      std::source_location where);

/// Suspends or resumes, as `c` says, this thread's ranks of one communicator.
SPANCL_DETAIL_ENTRY void set_all_suspended(std::span<const nccl_backend> ranks, const call& c);
SPANCL_DETAIL_ENTRY communicator_memory query_memory(nccl_state& state, const call& c);

/// `shared` is a store, or nothing.
template <class StreamArgument, class ConfigPolicy>
auto wrap(operation kind, std::source_location where, ncclComm_t handle, const options& given,
          StreamArgument stream, ConfigPolicy configs, const auto&... shared) {
  const auto policies = make_policies(std::move(stream), std::move(configs));
  return access::make<communicator<stream_policy_t<StreamArgument>, ConfigPolicy>>(
      wrap_handle({kind, where}, handle, given, policies, shared...), policies);
}

template <class Communicators>
std::vector<nccl_backend> backends_of(const Communicators& all, operation kind,
                                      std::source_location where) {
  std::vector<nccl_backend> backends;
  backends.reserve(all.size());
  for (const auto& one : all) backends.push_back(detail::backend_of(one, kind, where));
  return backends;
}

template <class Comm>
void set_suspended(const Comm& comm, const call& c) {
  if constexpr (accepts_on_gpu<Comm>) {
    const nccl_backend only = detail::backend_of(comm, c.kind, c.where);
    set_all_suspended({&only, 1}, c);
  }
}

template <class StreamPolicy, class ConfigPolicy>
void set_suspended(const communicator_set<StreamPolicy, ConfigPolicy>& set, const call& c) {
  set_all_suspended(backends_of(set, c.kind, c.where), c);
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE

#ifndef SPANCL_SEPARATE_COMPILATION
#include <spancl/nccl/detail/entries.ipp>
#endif
