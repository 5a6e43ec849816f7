#pragma once

// The launchers, and which of them started this process. Adding one is adding a row.

#include <spancl/bootstrap/detail/slurm.hpp>
#include <spancl/bootstrap/detail/variables.hpp>
#include <spancl/core/detail/descriptor.hpp>

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <optional>
#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {

/// The variables that a launcher sets for each process.
struct launcher {
  const char* name = "";
  const char* rank = nullptr;
  variable_names size{};
  variable_names local_rank{};
  variable_names local_size{};
  variable_names hosts{};          ///< How many there are.
  variable_names job_id{};         ///< Both are parts of it.
  bool (*is_present)() = nullptr;  ///< If `rank` being set is not the test.
  std::string (*job_id_on_one_host)() = nullptr;
  std::string (*host_of_rank_0)() = nullptr;
  /// If not, a job of several ranks is refused until the user sets RANK and WORLD_SIZE.
  bool is_supported = true;
};

/// The process at the other end of the socket that a PMI launcher leaves its ranks, or 0.
inline pid_t pmi_server() {
  ucred server{};
  socklen_t size = sizeof server;
  const int socket = parse_int(read_variable("PMI_FD"), 0, INT_MAX).value_or(-1);
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &server, &size) == 0 ? server.pid : 0;
}

/// Hydra exports no job id, but all ranks of a host have the same proxy process.
inline std::string hydra_proxy() { return pmi_server() > 0 ? concat("hydra ", pmi_server()) : ""; }

/// Hydra and Flux can each start the other. Both set PMI's variables and pass on the other's own,
/// so only the socket tells which is the inner one.
inline bool is_pmi_served_by_flux() {
  if (!is_set("FLUX_TASK_RANK")) return false;
  const std::string path = concat("/proc/", pmi_server(), "/comm");
  const descriptor file([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  std::array<char, 32> name{};
  return ::read(file.get(), name.data(), name.size() - 1) > 0 &&
         std::string_view(name.data()) == "flux-shell\n";
}

/// Then only MPI's own handshake gives the size, and any PMI_RANK is that of Hydra's proxy.
inline bool in_hydra_port_mode() { return is_set("PMI_PORT") && is_set("PMI_ID"); }

/// Whether `rank` is set, and not merely by one of srun's plugins for MPI.
inline bool is_set_apart_from_srun(const char* rank, const char* size) {
  const char* tasks = first_set({"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"});
  const bool repeats_srun = in_slurm_step() &&
                            read_variable(rank) == read_variable("SLURM_PROCID") &&
                            (!is_set(size) || read_variable(size) == read_variable(tasks));
  return is_set(rank) && !repeats_srun;
}

/// Its variables are also the ones that users set by hand.
inline constexpr launcher torchrun{.name = "torchrun",
                                   .rank = "RANK",
                                   .size = {"WORLD_SIZE"},
                                   .local_rank = {"LOCAL_RANK"},
                                   .local_size = {"LOCAL_WORLD_SIZE"},
                                   // Not the restart count, which each node keeps for itself.
                                   .job_id = {"TORCHELASTIC_RUN_ID"}};

/// The others. One that can run inside another, or have it start its daemons, comes before it.
inline const auto& launchers() {
  static constexpr std::array all{
      launcher{.name = "Open MPI",
               .rank = "OMPI_COMM_WORLD_RANK",
               .size = {"OMPI_COMM_WORLD_SIZE"},
               .local_rank = {"OMPI_COMM_WORLD_LOCAL_RANK"},
               .local_size = {"OMPI_COMM_WORLD_LOCAL_SIZE"},
               // Before Open MPI 5 the namespace has only 16 bits that differ; the key is random.
               .job_id = {"PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"},
               .is_present =
                   [] { return is_set("OMPI_COMM_WORLD_RANK") || is_set("OMPI_COMM_WORLD_SIZE"); }},
      launcher{.name = "Hydra",
               .rank = "PMI_RANK",
               .size = {"PMI_SIZE"},
               .local_rank = {"MPI_LOCALRANKID"},
               .local_size = {"MPI_LOCALNRANKS"},
               .is_present =
                   [] {
                     return is_set("PMI_RANK") && is_set("MPI_LOCALNRANKS") &&
                            !in_hydra_port_mode() && !is_pmi_served_by_flux();
                   },
               .job_id_on_one_host = hydra_proxy},
      launcher{
          .name = "MVAPICH's mpirun_rsh",
          .rank = "MV2_COMM_WORLD_RANK",
          .size = {"MV2_COMM_WORLD_SIZE"},
          .local_rank = {"MV2_COMM_WORLD_LOCAL_RANK"},
          .local_size = {"MV2_COMM_WORLD_LOCAL_SIZE"},
          .is_present =
              [] { return is_set_apart_from_srun("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"); },
          .is_supported = false},
      launcher{.name = "Hydra in its port mode",
               .rank = "PMI_ID",
               .local_rank = {"MPI_LOCALRANKID"},
               .local_size = {"MPI_LOCALNRANKS"},
               .is_present = in_hydra_port_mode,
               .is_supported = false},
      launcher{.name = "Flux",
               .rank = "FLUX_TASK_RANK",
               .size = {"FLUX_JOB_SIZE"},
               .local_rank = {"FLUX_TASK_LOCAL_ID"},
               .hosts = {"FLUX_JOB_NNODES"},
               .job_id = {"FLUX_JOB_ID"}},
      launcher{.name = "Cray PALS",
               .rank = "PALS_RANKID",
               .size = {"PMI_SIZE", "WORLD_SIZE"},  // with PMIx it gives no size
               .local_rank = {"PALS_LOCAL_RANKID"},
               .local_size = {"PALS_LOCAL_SIZE", "PMI_LOCAL_SIZE"},
               .job_id = {"PALS_APID"},
               .is_present =
                   [] {
                     return is_set_apart_from_srun("PALS_RANKID", "PMI_SIZE") ||
                            (is_set("PALS_RANKID") && is_set("PALS_LOCAL_SIZE"));
                   }},
      launcher{.name = "a PMI launcher",
               .rank = "PMI_RANK",
               .size = {"PMI_SIZE"},
               .local_rank = {"PMI_LOCAL_RANK", "MPI_LOCALRANKID"},
               .local_size = {"PMI_LOCAL_SIZE"},
               .is_present = [] { return is_set_apart_from_srun("PMI_RANK", "PMI_SIZE"); }},
      launcher{.name = "the shell of srun --pty",
               .rank = "SLURM_PROCID",
               .size = {"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"},
               .local_rank = {"SLURM_LOCALID"},
               .is_present = in_slurm_terminal,
               .is_supported = false},
      launcher{.name = "srun",
               .rank = "SLURM_PROCID",
               .size = {"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"},
               .local_rank = {"SLURM_LOCALID"},
               .hosts = {"SLURM_STEP_NUM_NODES", "SLURM_NNODES"},
               .job_id = {"SLURM_JOB_ID", "SLURM_STEP_ID"},
               .is_present = in_slurm_step,
               .host_of_rank_0 = slurm_host_of_rank_0},
      launcher{.name = "IBM's jsrun",
               .rank = "JSM_NAMESPACE_RANK",
               .size = {"JSM_NAMESPACE_SIZE"},
               .local_rank = {"JSM_NAMESPACE_LOCAL_RANK"},
               .is_supported = false},
      launcher{.name = "Cray ALPS", .rank = "ALPS_APP_PE", .is_supported = false},
      // MPI_Init sets this to 0 in a process that was started alone.
      launcher{.name = "a PMIx launcher",
               .rank = "PMIX_RANK",
               .is_present = [] { return int_variable("PMIX_RANK", 0) > 0; },
               .is_supported = false},
  };
  return all;
}

/// The innermost launcher other than torchrun, or null.
inline const launcher* find_launcher() {
  for (const launcher& each : launchers()) {
    if (each.is_present != nullptr ? each.is_present() : is_set(each.rank)) return &each;
  }
  return nullptr;
}

inline std::optional<int> local_rank_under(const launcher& from) {
  return int_variable(first_set(from.local_rank), 0);
}

/// Whether the launcher says that all of its `size` ranks are on this host.
inline bool is_on_one_host(const launcher& from, int size) {
  return int_variable(first_set(from.local_size), 1) == size ||
         int_variable(first_set(from.hosts), 1) == 1;
}

/// What a launcher's variables say about this process.
struct launcher_report {
  const launcher* from = &torchrun;
  int rank = 0;
  int size = 1;
  std::optional<int> local_rank{};
  bool one_host = false;  ///< False if the launcher does not say.
  std::string job_id{};   ///< Tells this job from others. Empty if the launcher gives no id.
  std::string doubt{};    ///< To append to the error if the ranks do not meet.
};

inline void require_below(const char* name, const char* limit_name) {
  const std::optional<int> value = int_variable(name, 0);
  const std::optional<int> limit = int_variable(limit_name, 1);
  if (!value || !limit || *value < *limit) return;
  throw config_error(concat(name, " is ", *value, " but ", limit_name, " is ", *limit, "; set ",
                            name, " to a number from 0 to ", *limit - 1));
}

inline launcher_report read_launcher(const launcher& from) {
  const char* size_name = first_set(from.size);
  const std::optional<int> rank = int_variable(from.rank, 0);
  const std::optional<int> size = int_variable(size_name, 1);
  if (!rank || !size) {
    throw config_error(concat(
        rank ? from.rank : size_name, " is set but ", rank ? size_name : from.rank, " is not; ",
        rank && &from != &torchrun ? "set it to the number of ranks" : "set both, or neither"));
  }
  require_below(from.rank, size_name);
  require_below(first_set(from.local_rank), first_set(from.local_size));
  launcher_report report{&from, *rank, *size, local_rank_under(from), is_on_one_host(from, *size)};
  // "none" is torchrun's word for a job without an id.
  if (is_set(from.job_id[0]) && read_variable(from.job_id[0]) != "none") {
    report.job_id = read_variable(from.job_id[0]);
    if (is_set(from.job_id[1])) report.job_id += concat(".", read_variable(from.job_id[1]));
  } else if (report.one_host && from.job_id_on_one_host != nullptr) {
    report.job_id = from.job_id_on_one_host();
  }
  return report;
}

/// Each process would otherwise take itself for a whole job.
inline launcher_report read_unsupported(const launcher& from) {
  launcher_report report;
  if (is_set("RANK") || is_set("WORLD_SIZE")) {
    report = read_launcher(torchrun);
  } else if (int_variable(first_set(from.size), 1) != 1) {
    throw config_error(concat("this process was started by ", from.name, " (", from.rank, " is ",
                              read_variable(from.rank),
                              "), from which spancl cannot start a job; set RANK, WORLD_SIZE and "
                              "MASTER_ADDR, or RANK=0 and WORLD_SIZE=1 to run alone"));
  }
  if (!report.local_rank) report.local_rank = local_rank_under(from);
  report.one_host = report.one_host || is_on_one_host(from, report.size);
  return report;
}

/// Job scripts often export torchrun's variables by hand, or some of them.
inline launcher_report merge_variables_set_by_hand(launcher_report outer) {
  const std::optional<int> size = int_variable("WORLD_SIZE", 1);
  if (size && (*size < outer.size || (*size > outer.size && !is_set("RANK")))) {
    throw config_error(concat(
        "WORLD_SIZE is ", *size, " but ", first_set(outer.from->size), " is ", outer.size,
        *size < outer.size ? "; make them equal, or unset RANK and WORLD_SIZE"
                           : "; if that launcher's tasks start the ranks, give each rank its RANK "
                             "and LOCAL_RANK, and otherwise make the sizes equal"));
  }
  if (!outer.local_rank) outer.local_rank = local_rank_under(torchrun);
  if (!is_set("RANK")) return outer;
  launcher_report by_hand = read_launcher(torchrun);
  outer.doubt = by_hand.doubt =
      concat("; the rank comes from RANK (", by_hand.rank, "), not from ", outer.from->rank, " (",
             outer.rank, "), so unset RANK and WORLD_SIZE if they are left over");
  if (by_hand.size != outer.size) return by_hand;
  outer.rank = by_hand.rank;
  if (by_hand.local_rank) outer.local_rank = by_hand.local_rank;
  return outer;
}

/// Some platforms start a process on each host and give it no rank. Each of these variables counts
/// or lists the hosts, or the processes of one, and PET_NNODES may be a range such as 1:4.
inline void require_no_sign_of_peers() {
  for (const char* name : {"SM_HOSTS", "AWS_BATCH_JOB_NUM_NODES", "LWS_GROUP_SIZE", "PET_NNODES",
                           "NNODES", "LOCAL_WORLD_SIZE"}) {
    const std::string value(read_variable(name));
    const bool is_list = value.find(',') != std::string::npos;
    if (!is_list && !parse_int(value.substr(value.rfind(':') + 1), 2, INT_MAX)) continue;
    throw config_error(concat(name, " is ", quote(value), ", so this process has peers, but ",
                              "nothing gives its rank; set RANK, WORLD_SIZE and MASTER_ADDR, or ",
                              "RANK=0 and WORLD_SIZE=1 to run alone"));
  }
}

/// Without a launcher this is rank 0 of 1.
inline launcher_report choose_launcher() {
  if (is_set("RANK") && is_set("TORCHELASTIC_RUN_ID")) return read_launcher(torchrun);
  if (const launcher* found = find_launcher()) {
    return found->is_supported ? merge_variables_set_by_hand(read_launcher(*found))
                               : read_unsupported(*found);
  }
  if (is_set("RANK") || is_set("WORLD_SIZE")) return read_launcher(torchrun);
  require_no_sign_of_peers();
  return {};
}

}  // namespace SPANCL_NAMESPACE::detail
