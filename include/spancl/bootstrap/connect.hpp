#pragma once

#include <spancl/bootstrap/detail/entries.hpp>
#include <spancl/bootstrap/directory_store.hpp>
#include <spancl/bootstrap/memory_store.hpp>
#include <spancl/core/options.hpp>
#include <spancl/core/store.hpp>
#include <spancl/nccl/borrow.hpp>
#include <spancl/nccl/communicator.hpp>
#include <spancl/nccl/communicator_set.hpp>

#include <nccl.h>

#include <concepts>
#include <functional>
#include <memory>
#include <source_location>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE {

/// One rank's place in a job that no launcher describes.
struct placement {
  /// From 0.
  int rank = 0;
  /// The number of ranks.
  int size = 1;
  /// The CUDA device, which becomes current.
  int device = 0;
};

}  // namespace SPANCL_NAMESPACE

namespace SPANCL_NCCL_NAMESPACE {

/// Joins the job that the launcher started, one rank per process, under torchrun, mpirun or srun;
/// with no launcher, the job has one rank. Makes the rank's device current: the only visible one,
/// else the local rank's. Blocks until all ranks have come, or the timeout.
template <class StreamPolicy = fixed_stream, config_policy ConfigPolicy = default_config>
[[nodiscard]] detail::communicator_for<StreamPolicy, ConfigPolicy> connect(
    const options& settings = {}, StreamPolicy stream = {}, ConfigPolicy config = {},
    std::source_location where = std::source_location::current()) {
  const auto policies = detail::make_policies(std::move(stream), std::move(config));
  return detail::access::make<detail::communicator_for<StreamPolicy, ConfigPolicy>>(
      detail::connect_to_launcher({settings, policies, where}), policies);
}

/// Joins a job whose ranks meet in `shared`. They may be processes or threads.
template <class StreamPolicy = fixed_stream, config_policy ConfigPolicy = default_config>
[[nodiscard]] detail::communicator_for<StreamPolicy, ConfigPolicy> connect(
    const placement& place, std::shared_ptr<store> shared, const options& settings = {},
    StreamPolicy stream = {}, ConfigPolicy config = {},
    std::source_location where = std::source_location::current()) {
  const auto policies = detail::make_policies(std::move(stream), std::move(config));
  return detail::access::make<detail::communicator_for<StreamPolicy, ConfigPolicy>>(
      detail::connect_to_store({settings, policies, where}, place, std::move(shared)), policies);
}

/// Joins a job whose id travels by the caller's own means: `exchange(id)` gets the id on rank 0,
/// and must leave it in `id` on every rank. Such a job has no store, and `exchange` no deadline.
template <std::invocable<ncclUniqueId&> Exchange, class StreamPolicy = fixed_stream,
          config_policy ConfigPolicy = default_config>
[[nodiscard]] detail::communicator_for<StreamPolicy, ConfigPolicy> connect(
    const placement& place, Exchange exchange, const options& settings = {},
    StreamPolicy stream = {}, ConfigPolicy config = {},
    std::source_location where = std::source_location::current()) {
  const auto policies = detail::make_policies(std::move(stream), std::move(config));
  return detail::access::make<detail::communicator_for<StreamPolicy, ConfigPolicy>>(
      detail::connect_by_exchange({settings, policies, where}, place, std::ref(exchange)),
      policies);
}

/// Joins the launcher's job with one rank for each of `devices`. With G devices in every process,
/// the ranks of process p are p * G onwards. The current device is left alone.
template <class StreamPolicy = fixed_stream, config_policy ConfigPolicy = default_config>
[[nodiscard]] communicator_set<detail::stream_policy_t<StreamPolicy>, ConfigPolicy> connect_all(
    const std::vector<int>& devices, const options& settings = {}, StreamPolicy stream = {},
    ConfigPolicy config = {}, std::source_location where = std::source_location::current()) {
  const auto policies = detail::make_policies(std::move(stream), std::move(config));
  constexpr bool is_fixed = std::same_as<detail::stream_policy_t<StreamPolicy>, fixed_stream>;
  return detail::access::make<
      communicator_set<detail::stream_policy_t<StreamPolicy>, ConfigPolicy>>(
      detail::connect_devices({settings, policies, where}, devices, is_fixed), policies);
}

}  // namespace SPANCL_NCCL_NAMESPACE

#ifndef SPANCL_SEPARATE_COMPILATION
#include <spancl/bootstrap/detail/entries.ipp>
#endif
