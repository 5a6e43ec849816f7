#pragma once

#include <spancl/bootstrap/detail/launcher.hpp>
#include <spancl/core/detail/deferred.hpp>
#include <spancl/core/detail/std_parts.hpp>
#include <spancl/core/options.hpp>
#include <spancl/core/store.hpp>
#include <spancl/detail/peers/store_link.hpp>
#include <spancl/nccl/borrow.hpp>
#include <spancl/nccl/communicator.hpp>
#include <spancl/nccl/communicator_set.hpp>
#include <spancl/nccl/detail/creation.hpp>

#include <nccl.h>

#include <concepts>
#include <optional>
#include <source_location>
#include <string>
#include <utility>
#include <vector>

namespace spancl::inline v1 {

/// One rank's place in a job that no launcher describes.
struct placement {
  /// From 0.
  int rank = 0;
  /// The number of ranks.
  int size = 1;
  /// The CUDA device, which becomes current.
  int device = 0;
};

namespace detail {

/// Asked before any NCCL call: without a driver, NCCL's own failure would leave a group open.
template <class = deferred>
int visible_devices() {
  int count = 0;
  with_context("no GPU can be used: ",
               [&] { check("cudaGetDeviceCount", cudaGetDeviceCount(&count)); });
  if (count == 0) throw backend_error("no GPU is visible; check CUDA_VISIBLE_DEVICES");
  return count;
}

template <class = deferred>
void require_device(int device) {
  if (const int count = visible_devices(); device < 0 || device >= count) {
    throw argument_error(concat("there is no device ", device, " among the ", count, " visible"));
  }
}

/// Makes the only visible device current, else the local rank's.
template <class = deferred>
int select_device(std::optional<int> local_rank) {
  const int count = visible_devices();
  if (count > 1 && !local_rank) {
    throw config_error(concat(count, " GPUs are visible, but the launcher gives no local rank; ",
                              "set LOCAL_RANK or CUDA_VISIBLE_DEVICES"));
  }
  const int device = count == 1 ? 0 : *local_rank;
  if (device >= count) {
    throw config_error(concat("the local rank is ", device, ", but only ", count,
                              " GPUs are visible; start fewer ranks on this node"));
  }
  check("cudaSetDevice", cudaSetDevice(device));
  return device;
}

template <class = deferred>
void enter(const placement& place) {
  if (place.rank < 0 || place.rank >= place.size) {
    throw argument_error(concat("there is no rank ", place.rank, " in a job of ", place.size));
  }
  require_device(place.device);
  check("cudaSetDevice", cudaSetDevice(place.device));
}

/// Makes one process's ranks of a new job, one per device. `open_store` takes the deadline.
template <class Policies, class OpenStore>
state_list start_job(int process, int processes, const std::vector<int>& devices,
                     const options& given, const Policies& policies, OpenStore open_store) {
  const options effective = effective_options(given);
  const deadline limit(effective.timeout);
  const auto local = static_cast<int>(devices.size());
  state_list states;
  for (const int device : devices) {
    const int rank = (process * local) + static_cast<int>(states.size());
    states.push_back(
        prepare_state(membership::whole_job(rank, processes * local), effective, device, policies));
  }
  std::shared_ptr<store> shared = open_store(limit);
  if (!shared) throw argument_error("the store is null");
  const std::vector<int> everyone = membership::whole_job(process, processes).global_ranks;
  const std::string terms = concat(local, " devices per process, ", terms_of(effective));
  const appointment agreed =
      agree_on_id(*shared, {"connect " + effective.name, everyone, process, terms}, limit);
  link_to_job(*states.front(), std::move(shared), agreed.token);
  const peer_link& first = *states.front()->peers;
  for (const auto& state : states) {
    if (!state->peers) state->peers = first.link_for(*state, first.key());
  }
  initialise(states, agreed.id, limit);
  return states;
}

/// Wraps the states that `start(policies)` makes, and says in its errors which call failed.
template <class Result, class StreamArgument, class ConfigPolicy, class Start>
Result connect_with(const options& settings, StreamArgument stream, ConfigPolicy config,
                    std::source_location where, Start start) {
  const auto policies = make_policies(std::move(stream), std::move(config));
  return with_context(opening_context({.kind = operation::connect, .where = where}, settings),
                      [&] { return access::make<Result>(start(*policies), policies); });
}

}  // namespace detail

/// Joins the job that the launcher started, one rank per process, under torchrun, mpirun or srun;
/// with no launcher, the job has one rank. Makes the rank's device current: the only visible one,
/// else the local rank's. Blocks until all ranks have come, or the timeout.
template <class StreamPolicy = fixed_stream, config_policy ConfigPolicy = default_config>
[[nodiscard]] detail::communicator_for<StreamPolicy, ConfigPolicy> connect(
    const options& settings = {}, StreamPolicy stream = {}, ConfigPolicy config = {},
    std::source_location where = std::source_location::current()) {
  return detail::connect_with<detail::communicator_for<StreamPolicy, ConfigPolicy>>(
      settings, std::move(stream), std::move(config), where, [&](const auto& policies) {
        const auto launch = detail::read_launcher_environment();
        const int device = detail::select_device(launch.size == 1 ? launch.local_rank.value_or(0)
                                                                  : launch.local_rank);
        return detail::start_job(
                   launch.rank, launch.size, {device}, settings, policies,
                   [&](const auto& limit) { return open_launcher_store(launch, limit); })
            .front();
      });
}

/// Joins a job whose ranks meet in `shared`. They may be processes or threads.
template <class StreamPolicy = fixed_stream, config_policy ConfigPolicy = default_config>
[[nodiscard]] detail::communicator_for<StreamPolicy, ConfigPolicy> connect(
    const placement& place, std::shared_ptr<store> shared, const options& settings = {},
    StreamPolicy stream = {}, ConfigPolicy config = {},
    std::source_location where = std::source_location::current()) {
  return detail::connect_with<detail::communicator_for<StreamPolicy, ConfigPolicy>>(
      settings, std::move(stream), std::move(config), where, [&](const auto& policies) {
        detail::enter(place);
        return detail::start_job(place.rank, place.size, {place.device}, settings, policies,
                                 [&](const auto& /*limit*/) { return shared; })
            .front();
      });
}

/// Joins a job whose id travels by the caller's own means: `exchange(id)` gets the id on rank 0,
/// and must leave it in `id` on every rank. Such a job has no store, and `exchange` no deadline.
template <std::invocable<ncclUniqueId&> Exchange, class StreamPolicy = fixed_stream,
          config_policy ConfigPolicy = default_config>
[[nodiscard]] detail::communicator_for<StreamPolicy, ConfigPolicy> connect(
    const placement& place, Exchange exchange, const options& settings = {},
    StreamPolicy stream = {}, ConfigPolicy config = {},
    std::source_location where = std::source_location::current()) {
  return detail::connect_with<detail::communicator_for<StreamPolicy, ConfigPolicy>>(
      settings, std::move(stream), std::move(config), where, [&](const auto& policies) {
        detail::enter(place);
        auto state =
            detail::prepare_state(detail::membership::whole_job(place.rank, place.size),
                                  detail::effective_options(settings), place.device, policies);
        ncclUniqueId id = place.rank == 0 ? detail::new_id() : ncclUniqueId{};
        exchange(id);
        if (std::all_of(std::begin(id.internal), std::end(id.internal), std::logical_not<>())) {
          throw argument_error("the exchange callback did not deliver rank 0's id");
        }
        detail::initialise({state}, id, state->new_deadline());
        return state;
      });
}

/// Joins the launcher's job with one rank for each of `devices`. With G devices in every process,
/// the ranks of process p are p * G onwards. The current device is left alone.
template <class StreamPolicy = fixed_stream, config_policy ConfigPolicy = default_config>
[[nodiscard]] communicator_set<detail::stream_policy_t<StreamPolicy>, ConfigPolicy> connect_all(
    const std::vector<int>& devices, const options& settings = {}, StreamPolicy stream = {},
    ConfigPolicy config = {}, std::source_location where = std::source_location::current()) {
  return detail::connect_with<
      communicator_set<detail::stream_policy_t<StreamPolicy>, ConfigPolicy>>(
      settings, std::move(stream), std::move(config), where, [&](const auto& policies) {
        if (devices.empty()) throw argument_error("no device is listed");
        for (const int device : devices) {
          detail::require_device(device);
          if (std::count(devices.begin(), devices.end(), device) > 1) {
            throw argument_error(detail::concat("device ", device, " is listed twice"));
          }
        }
        if constexpr (std::same_as<detail::stream_policy_t<StreamPolicy>, fixed_stream>) {
          cudaStream_t given = detail::stream_source::acquire(policies.stream, 0, {}).get();
          if (devices.size() > 1 && detail::as_nccl_reads(given) != cudaStreamLegacy &&
              given != cudaStreamPerThread) {
            throw argument_error("one stream cannot serve several devices; use owned_stream");
          }
        }
        const auto launch = detail::read_launcher_environment();
        return detail::start_job(
            launch.rank, launch.size, devices, settings, policies,
            [&](const auto& limit) { return open_launcher_store(launch, limit); });
      });
}

}  // namespace spancl::inline v1
