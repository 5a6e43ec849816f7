#pragma once

#include <spancl/bootstrap/detail/entries.hpp>
#include <spancl/bootstrap/detail/job_store.hpp>
#include <spancl/bootstrap/detail/launcher_table.hpp>
#include <spancl/detail/state/effective_options.hpp>
#include <spancl/groups/detail/linking.hpp>
#include <spancl/nccl/detail/create.hpp>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// Asked before any NCCL call: without a driver, NCCL's own failure would leave a group open.
inline int visible_devices() {
  static_cast<void>(find_nccl());  // a machine that has no NCCL may have no GPU either
  int count = 0;
  with_context("no GPU can be used: ",
               [&] { check_cuda("cudaGetDeviceCount", cudaGetDeviceCount(&count)); });
  if (count == 0) throw backend_error("no GPU is visible; check CUDA_VISIBLE_DEVICES");
  return count;
}

inline void require_device(int device) {
  if (const int count = visible_devices(); device < 0 || device >= count) {
    throw argument_error(concat("there is no device ", device, " among the ", count, " visible"));
  }
}

/// Makes the only visible device current, else the local rank's.
inline int select_local_device(std::optional<int> local_rank) {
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
  check_cuda("cudaSetDevice", cudaSetDevice(device));
  return device;
}

/// Keeps the current device if the program may have chosen it. CUDA cannot tell a choice of device
/// 0 from a call that used it by default, so `start_job` goes back on this if ranks collide.
inline int select_device(std::optional<int> local_rank) {
  visible_devices();
  const int current = current_device();
  return current != 0 || has_context(0) ? current : select_local_device(local_rank);
}

/// Equal for the ranks that NCCL would refuse as being on one GPU.
inline std::uint64_t identify_gpu(int device) {
  std::array<char, 32> bus{};
  check_cuda("cudaDeviceGetPCIBusId",
             cudaDeviceGetPCIBusId(bus.data(), static_cast<int>(bus.size()), device));
  return stable_hash(concat(host_name(), " ", read_variable("NCCL_HOSTID"), " ", bus.data()));
}

inline void enter(int rank, int size, int device) {
  if (rank < 0 || rank >= size) {
    throw argument_error(concat("there is no rank ", rank, " in a job of ", size));
  }
  require_device(device);
  check_cuda("cudaSetDevice", cudaSetDevice(device));
}

/// Makes one process's ranks of a new job, one for each of `devices`, or else one on the device
/// that suits its `place` among the processes. Wrong options are found, and the time starts to run,
/// before the store is opened.
inline state_list start_job(const connect_request& request, const launcher_report& place,
                            std::vector<int> devices,
                            function_ref<opened_store(const deadline&)> open_store) {
  const bool is_device_a_guess = devices.empty();
  if (is_device_a_guess) devices.push_back(select_device(place.local_rank));
  const auto local = static_cast<int>(devices.size());
  const options settings = effective_options(request.settings);
  const config own_config = request.policies->config_for(settings.name);
  const deadline limit(settings.timeout);
  const auto prepare = [&](int index, int device) {
    return prepare_state(membership::whole_job((place.rank * local) + index, place.size * local),
                         settings, device, own_config, request.policies);
  };
  state_list states;
  for (const int device : devices)
    states.push_back(prepare(static_cast<int>(states.size()), device));

  const opened_store opened = open_store(limit);
  if (!opened.shared) throw argument_error("the store is null");
  opened.shared->allow_pauses(settings.timeout);
  const nccl_api& api = states.front()->api();
  term_list terms = config_terms(own_config);
  for (const std::string& term : job_terms(settings)) terms.push_back(term);
  terms.push_back(concat(local, " devices per process"));
  terms.push_back(concat("NCCL ", version_name(api.version)));
  const std::vector<int> processes = membership::whole_job(place.rank, place.size).global_ranks;
  rendezvous_request meeting{"connect " + settings.name, processes, place.rank, terms,
                             opened.listening};
  meeting.when_all_have_come = opened.seal;
  if (is_device_a_guess) meeting.gpu = identify_gpu(devices.front());
  const rendezvous_result agreed = agree_on_ids(api, *opened.shared, meeting, local, limit);
  if (is_device_a_guess && agreed.shares_gpu) {
    const int device = select_local_device(place.local_rank);
    if (device != devices.front()) states.front() = prepare(0, device);
  }

  link_to_job(*states.front(), opened.shared, agreed.token, local);
  const peer_link& first = *states.front()->links.peers();
  for (const auto& state : states) {
    if (!state->links.peers()) first.link(*state, first.key());
  }
  initialise(states, *opened.shared, agreed, limit);
  return states;
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
