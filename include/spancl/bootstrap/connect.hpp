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
  /// This rank's number, counted from 0.
  int rank = 0;
  /// The number of ranks.
  int size = 1;
  /// This rank's CUDA device, which `connect` makes current.
  int device = 0;
};

}  // namespace SPANCL_NAMESPACE

namespace SPANCL_NCCL_NAMESPACE {

/// Joins the job that a launcher such as torchrun, mpirun or srun started, with one rank for each
/// process.
///
/// Without a launcher the job has one rank. A rank keeps the device that it has set or used, unless
/// two ranks would then share a GPU. Otherwise the call makes the only visible device current, or
/// else that of the local rank. A job may connect many times, if all ranks do so in the same order.
/// `stream` is a `stream_policy` or a `cudaStream_t`.
///
/// It blocks until all ranks have come, and throws `timeout_error` if they do not come in time.
/// Wrong variables are a `config_error`, and ranks that disagree about the job get a
/// `mismatch_error`. docs/starting.md lists the launchers and their variables.
template <stream_argument StreamPolicy = fixed_stream, config_policy ConfigPolicy = default_config>
[[nodiscard]] communicator<stream_policy_t<StreamPolicy>, ConfigPolicy> connect(
    const options& settings = {}, StreamPolicy stream = {}, ConfigPolicy config = {},
    std::source_location where = std::source_location::current()) {
  const auto policies = detail::make_policies(std::move(stream), std::move(config));
  return detail::access::make<communicator<stream_policy_t<StreamPolicy>, ConfigPolicy>>(
      detail::connect_to_launcher({settings, policies, where}), policies);
}

/// Joins a job whose ranks you start yourself, and which meet in the store `shared`.
///
/// The ranks may be processes or threads. The call blocks until all have come, and throws
/// `timeout_error` if they do not come in time.
template <stream_argument StreamPolicy = fixed_stream, config_policy ConfigPolicy = default_config>
[[nodiscard]] communicator<stream_policy_t<StreamPolicy>, ConfigPolicy> connect(
    const placement& place, std::shared_ptr<store> shared, const options& settings = {},
    StreamPolicy stream = {}, ConfigPolicy config = {},
    std::source_location where = std::source_location::current()) {
  const auto policies = detail::make_policies(std::move(stream), std::move(config));
  return detail::access::make<communicator<stream_policy_t<StreamPolicy>, ConfigPolicy>>(
      detail::connect_to_store({settings, policies, where}, place, std::move(shared)), policies);
}

/// Joins a job whose NCCL id you pass from rank 0 to the others yourself.
///
/// Every rank calls `exchange(id)`. On rank 0 `id` holds the id, and the callback must leave that
/// value in `id` on every rank. The timeout cannot interrupt the callback. Such a job has no store,
/// so it cannot name a late rank, compare calls or use `new_group`.
template <std::invocable<ncclUniqueId&> Exchange, stream_argument StreamPolicy = fixed_stream,
          config_policy ConfigPolicy = default_config>
[[nodiscard]] communicator<stream_policy_t<StreamPolicy>, ConfigPolicy> connect(
    const placement& place, Exchange exchange, const options& settings = {},
    StreamPolicy stream = {}, ConfigPolicy config = {},
    std::source_location where = std::source_location::current()) {
  const auto policies = detail::make_policies(std::move(stream), std::move(config));
  return detail::access::make<communicator<stream_policy_t<StreamPolicy>, ConfigPolicy>>(
      detail::connect_by_exchange({settings, policies, where}, place, std::ref(exchange)),
      policies);
}

/// Joins the launcher's job with one rank for each of `devices`.
///
/// With G devices in every process, the ranks of process p start at p × G. The current device is
/// left alone. A stream belongs to one device, so with several devices a `fixed_stream` must be a
/// default stream. The call blocks until all ranks have come, or until the timeout.
template <stream_argument StreamPolicy = fixed_stream, config_policy ConfigPolicy = default_config>
[[nodiscard]] communicator_set<stream_policy_t<StreamPolicy>, ConfigPolicy> connect_all(
    const std::vector<int>& devices, const options& settings = {}, StreamPolicy stream = {},
    ConfigPolicy config = {}, std::source_location where = std::source_location::current()) {
  return detail::connect_set(detail::reach::job, devices, settings, std::move(stream),
                             std::move(config), where);
}

/// Makes a job of this process alone, with one rank for each of `devices`, as `ncclCommInitAll`
/// does.
///
/// It reads no launcher's variables and waits for no other process. Devices and streams are as for
/// `connect_all`.
template <stream_argument StreamPolicy = fixed_stream, config_policy ConfigPolicy = default_config>
[[nodiscard]] communicator_set<stream_policy_t<StreamPolicy>, ConfigPolicy> connect_local(
    const std::vector<int>& devices, const options& settings = {}, StreamPolicy stream = {},
    ConfigPolicy config = {}, std::source_location where = std::source_location::current()) {
  return detail::connect_set(detail::reach::process, devices, settings, std::move(stream),
                             std::move(config), where);
}

}  // namespace SPANCL_NCCL_NAMESPACE

#ifndef SPANCL_SEPARATE_COMPILATION
#include <spancl/bootstrap/detail/entries.ipp>
#endif
