#pragma once

#include <spancl/bootstrap/connect.hpp>
#include <spancl/bootstrap/detail/launcher.hpp>
#include <spancl/bootstrap/detail/starting.hpp>
#include <spancl/detail/state/effective_options.hpp>

#include <algorithm>
#include <functional>
#include <memory>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// Meets the launcher's other processes. If they do not match, it adds what may be the reason.
inline state_list start_as_launched(const connect_request& request,
                                    const launcher_environment& launch,
                                    const std::vector<int>& devices) {
  try {
    return start_job(request, launch, devices, [&](const deadline& limit) {
      return open_launcher_store(launch, request.settings.name, limit);
    });
  } catch (const mismatch_error& failure) {
    throw mismatch_error(failure.what() + launch.doubt);
  } catch (const timeout_error& failure) {
    throw timeout_error(failure.what() + launch.doubt);
  }
}

std::shared_ptr<nccl_state> connect_to_launcher(const connect_request& request) {
  return with_context(request.context(), [&] {
    launcher_environment launch = read_launcher_environment();
    if (launch.size == 1 && !launch.local_rank) launch.local_rank = 0;
    return start_as_launched(request, launch, {}).front();
  });
}

std::shared_ptr<nccl_state> connect_to_store(const connect_request& request, const placement& place,
                                             std::shared_ptr<store> shared) {
  return with_context(request.context(), [&] {
    enter(place.rank, place.size, place.device);
    const auto open_store = [&](const deadline& /*limit*/) { return opened_store{shared}; };
    return start_job(request, {.rank = place.rank, .size = place.size}, {place.device}, open_store)
        .front();
  });
}

std::shared_ptr<nccl_state> connect_by_exchange(
    const connect_request& request, const placement& place,
    const std::function<void(ncclUniqueId&)>& exchange) {
  return with_context(request.context(), [&] {
    enter(place.rank, place.size, place.device);
    auto state = prepare_state(
        membership::whole_job(place.rank, place.size), effective_options(request.settings),
        place.device, request.policies->config_for(request.settings.name), request.policies);
    ncclUniqueId id = place.rank == 0 ? new_id(state->api()) : ncclUniqueId{};
    exchange(id);
    if (std::all_of(std::begin(id.internal), std::end(id.internal), std::logical_not<>())) {
      throw argument_error("the exchange callback did not deliver rank 0's id");
    }
    watch_without_store(*state, nullptr);
    initialise({state}, {id.internal, sizeof id}, state->new_deadline());
    return state;
  });
}

state_list connect_devices(const connect_request& request, const std::vector<int>& devices,
                           bool has_fixed_stream, reach extent) {
  return with_context(request.context(), [&] {
    if (devices.empty()) throw argument_error("no device is listed");
    for (const int device : devices) {
      require_device(device);
      if (std::count(devices.begin(), devices.end(), device) > 1) {
        throw argument_error(concat("device ", device, " is listed twice"));
      }
    }
    if (has_fixed_stream && devices.size() > 1) {
      cudaStream_t given = request.policies->stream_for(0, {}).get();
      if (as_nccl_reads(given) != cudaStreamLegacy && given != cudaStreamPerThread) {
        throw argument_error("one stream cannot serve several devices; use owned_stream");
      }
    }
    const auto launch = extent == reach::job ? read_launcher_environment() : launcher_environment{};
    return start_as_launched(request, launch, devices);
  });
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
