#pragma once

#include <spancl/detail/state/effective_options.hpp>
#include <spancl/groups/detail/linking.hpp>
#include <spancl/nccl/detail/create.hpp>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// Asked before any NCCL call: without a driver, NCCL's own failure would leave a group open.
inline int visible_devices() {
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
inline int select_device(std::optional<int> local_rank) {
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

inline void enter(int rank, int size, int device) {
  if (rank < 0 || rank >= size) {
    throw argument_error(concat("there is no rank ", rank, " in a job of ", size));
  }
  require_device(device);
  check_cuda("cudaSetDevice", cudaSetDevice(device));
}

/// Makes one process's ranks of a new job, one per device. `open_store` takes the deadline, and
/// says where it listens if it does.
inline state_list start_job(
    int process, int processes, const std::vector<int>& devices, const options& given,
    const std::shared_ptr<const any_policies>& policies,
    const std::function<std::shared_ptr<store>(const deadline&, std::string&)>& open_store) {
  const options effective = effective_options(given);
  const deadline limit(effective.timeout);
  const auto local = static_cast<int>(devices.size());
  state_list states;
  for (const int device : devices) {
    const int rank = (process * local) + static_cast<int>(states.size());
    states.push_back(
        prepare_state(membership::whole_job(rank, processes * local), effective, device, policies));
  }
  std::string listening;
  const std::shared_ptr<store> shared = open_store(limit, listening);
  if (!shared) throw argument_error("the store is null");
  shared->allow_pauses(effective.timeout);
  const std::vector<int> everyone = membership::whole_job(process, processes).global_ranks;
  const std::string terms = concat(local, " devices per process, ", job_terms(effective));
  const agreed_ids agreed = agree_on_ids(
      states.front()->api(), *shared,
      {"connect " + effective.name, everyone, process, terms, listening}, local, limit);
  link_to_job(*states.front(), shared, agreed.token, local);
  const peer_link& first = *states.front()->links.peers();
  for (const auto& state : states) {
    if (!state->links.peers()) first.link(*state, first.key());
  }
  initialise(states, *shared, agreed, limit);
  return states;
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
