#pragma once

// The ways into the code that starts a job, which entries.ipp and broadcast.ipp define.

#include <spancl/core/detail/error_context.hpp>
#include <spancl/nccl/detail/entries.hpp>

#include <concepts>
#include <functional>
#include <memory>
#include <source_location>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {
struct broadcast_group;
}  // namespace SPANCL_NAMESPACE::detail

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// The arguments that every form of `connect` has.
struct connect_request {
  const options& settings;
  shared_policies policies;
  std::source_location where;

  [[nodiscard]] std::string context() const {
    return opening_context({.kind = operation::connect, .where = where}, settings.name);
  }
};

/// Whose devices a `communicator_set` joins.
enum class reach : bool { process, job };

SPANCL_DETAIL_ENTRY std::shared_ptr<nccl_state> connect_to_launcher(const connect_request& request);
SPANCL_DETAIL_ENTRY std::shared_ptr<nccl_state> connect_to_store(const connect_request& request,
                                                                 const placement& place,
                                                                 std::shared_ptr<store> shared);
SPANCL_DETAIL_ENTRY std::shared_ptr<nccl_state> connect_by_exchange(
    const connect_request& request, const placement& place,
    const std::function<void(ncclUniqueId&)>& exchange);
SPANCL_DETAIL_ENTRY std::shared_ptr<nccl_state> connect_by_broadcast(const connect_request& request,
                                                                     const broadcast_group& group);
SPANCL_DETAIL_ENTRY state_list connect_devices(const connect_request& request,
                                               const std::vector<int>& devices,
                                               bool has_fixed_stream, reach extent);

template <class StreamArgument, class ConfigPolicy>
auto connect_set(reach extent, const std::vector<int>& devices, const options& settings,
                 StreamArgument stream, ConfigPolicy configs, std::source_location where) {
  const auto policies = make_policies(std::move(stream), std::move(configs));
  constexpr bool is_fixed = std::same_as<stream_policy_t<StreamArgument>, fixed_stream>;
  return access::make<communicator_set<stream_policy_t<StreamArgument>, ConfigPolicy>>(
      connect_devices({settings, policies, where}, devices, is_fixed, extent), policies);
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
