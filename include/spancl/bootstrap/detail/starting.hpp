#pragma once

#include <spancl/bootstrap/detail/entries.hpp>
#include <spancl/bootstrap/detail/job_store.hpp>
#include <spancl/bootstrap/detail/launcher_table.hpp>
#include <spancl/detail/state/effective_options.hpp>
#include <spancl/groups/detail/linking.hpp>
#include <spancl/nccl/detail/create.hpp>

#include <array>
#include <cstdint>
#include <functional>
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
/// 0 from a call that used it by default, so `job_start` goes back on this if ranks collide.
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

/// Makes one process's ranks of a new job, one per device. Wrong options are found, and the time
/// starts to run, before the store is opened.
class job_start {
 public:
  job_start(const connect_request& request, int process, int processes,
            const std::vector<int>& devices)
      : policies_(request.policies),
        process_(membership::whole_job(process, processes)),
        settings_(effective_options(request.settings)),
        config_(request.policies->config_for(settings_.name)),
        limit_(settings_.timeout) {
    prepare_on(devices);
  }

  /// For the one rank of a process that a launcher has placed.
  job_start(const connect_request& request, const launcher_report& place,
            std::optional<int> local_rank)
      : job_start(request, place.rank, place.size, {select_device(local_rank)}) {
    fall_back_ = [local_rank] { return select_local_device(local_rank); };
  }

  [[nodiscard]] const deadline& limit() const { return limit_; }

  [[nodiscard]] state_list meet_in(const opened_store& opened) {
    const auto& [shared, listening, seal] = opened;
    if (!shared) throw argument_error("the store is null");
    shared->allow_pauses(settings_.timeout);
    const auto local = static_cast<int>(states_.size());
    term_list terms = config_terms(config_);
    for (const std::string& term : job_terms(settings_)) terms.push_back(term);
    terms.push_back(concat(local, " devices per process"));
    terms.push_back(concat("NCCL ", version_name(states_.front()->api().version)));
    rendezvous_request request{"connect " + settings_.name, process_.global_ranks, process_.rank,
                               terms, listening};
    request.when_all_have_come = seal;
    if (fall_back_) request.gpu = identify_gpu(states_.front()->device);
    const rendezvous_result agreed =
        agree_on_ids(states_.front()->api(), *shared, request, local, limit_);
    if (fall_back_ && agreed.shares_gpu) {
      if (const int device = fall_back_(); device != states_.front()->device) prepare_on({device});
    }
    link_to_job(*states_.front(), shared, agreed.token, local);
    const peer_link& first = *states_.front()->links.peers();
    for (const auto& state : states_) {
      if (!state->links.peers()) first.link(*state, first.key());
    }
    initialise(states_, *shared, agreed, limit_);
    return states_;
  }

 private:
  void prepare_on(const std::vector<int>& devices) {
    const auto local = static_cast<int>(devices.size());
    const int size = static_cast<int>(process_.global_ranks.size()) * local;
    states_.clear();
    for (const int device : devices) {
      const int rank = (process_.rank * local) + static_cast<int>(states_.size());
      states_.push_back(
          prepare_state(membership::whole_job(rank, size), settings_, device, config_, policies_));
    }
  }

  shared_policies policies_;
  membership process_;  // among the job's processes
  options settings_;
  config config_;
  deadline limit_;
  state_list states_;
  std::function<int()> fall_back_;  // selects another device, if the first was only a guess
};

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
