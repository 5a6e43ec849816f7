#pragma once

// What launchers say about a process through its environment.

#include <spancl/bootstrap/detail/tcp/socket.hpp>
#include <spancl/core/detail/variables.hpp>

#include <sys/socket.h>
#include <unistd.h>

#include <climits>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {

/// This process's place in its job, and where the job's store is.
struct launcher_environment {
  int rank = 0;
  int size = 1;
  std::optional<int> local_rank;

  std::string job_id;     ///< Tells this job from others. Empty if the launcher gives no id.
  std::string directory;  ///< If not empty, the store is in this directory.
  endpoint address;       ///< Otherwise rank 0 serves it here,
  bool agent_at_address = false;  ///< or torchrun's agent is here, and tells where rank 0 does.
};

inline bool is_set(const char* name) { return !read_variable(name).empty(); }

inline std::optional<int> parse_int(std::string_view text, int lowest, int highest) {
  const auto number = parse_integer<int>(text);
  return number >= lowest && number <= highest ? number : std::nullopt;
}

inline std::optional<int> int_variable(const char* name, int lowest, int highest = INT_MAX) {
  if (!is_set(name)) return std::nullopt;
  if (const auto number = parse_int(read_variable(name), lowest, highest)) return number;
  throw config_error(concat(name, " is ", quote(read_variable(name)),
                            "; set it to a whole number from ", lowest,
                            highest == INT_MAX ? " up" : concat(" to ", highest)));
}

/// What one launcher's variables say.
struct launcher_report {
  const char* size_variable = "";
  int rank = 0;
  int size = 1;
  std::optional<int> local_rank;
  bool one_host = false;
  std::string job_id;
  std::string first_host;
};

inline launcher_report read_ranks(const char* rank_name, const char* size_name,
                                  const char* local_rank_name, const char* local_size_name) {
  const std::optional<int> rank = int_variable(rank_name, 0);
  const std::optional<int> size = int_variable(size_name, 1);
  if (!rank || !size) {
    throw config_error(concat(rank ? rank_name : size_name, " is set but ",
                              rank ? size_name : rank_name, " is not; set both, or neither"));
  }
  const auto require_below = [](const char* name, int value, const char* limit_name, int limit) {
    if (value < limit) return;
    throw config_error(concat(name, " is ", value, " but ", limit_name, " is ", limit, "; set ",
                              name, " to a number from 0 to ", limit - 1));
  };
  require_below(rank_name, *rank, size_name, *size);
  launcher_report report;
  report.size_variable = size_name;
  report.rank = *rank;
  report.size = *size;
  report.local_rank = int_variable(local_rank_name, 0);
  const std::optional<int> local_size = int_variable(local_size_name, 1);
  if (report.local_rank && local_size) {
    require_below(local_rank_name, *report.local_rank, local_size_name, *local_size);
  }
  report.one_host = local_size == size;
  return report;
}

inline launcher_report read_torchrun() {
  launcher_report report = read_ranks("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE");
  // The restart count is no part of the name: each node counts for itself.
  if (read_variable("TORCHELASTIC_RUN_ID") != "none")
    report.job_id = read_variable("TORCHELASTIC_RUN_ID");
  return report;
}

inline launcher_report read_open_mpi() {
  launcher_report report = read_ranks("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                                      "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE");
  // Before Open MPI 5 the namespace has only 16 bits that differ between jobs; the key is random.
  report.job_id = concat(read_variable("PMIX_NAMESPACE"),
                         read_variable("OMPI_MCA_orte_precondition_transports"));
  return report;
}

/// The launcher of MPICH and Intel MPI.
inline launcher_report read_hydra() {
  launcher_report report = read_ranks("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS");
  // It exports no job id, but all ranks of a host inherit a socket to the same proxy process.
  ucred proxy{};
  socklen_t size = sizeof proxy;
  const int socket = parse_int(read_variable("PMI_FD"), 0, INT_MAX).value_or(-1);
  if (report.one_host && ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &proxy, &size) == 0 &&
      proxy.pid > 0) {
    report.job_id = concat("hydra ", proxy.pid);
  }
  return report;
}

/// "gpu03" for "gpu[03-05,07],cpu1".
inline std::string first_slurm_host(std::string_view hosts) {
  std::string host;
  while (true) {
    const std::size_t stop = hosts.find_first_of("[,");
    host += hosts.substr(0, stop);
    if (stop == std::string_view::npos || hosts[stop] == ',') return host;
    hosts.remove_prefix(stop + 1);
    host += hosts.substr(0, hosts.find_first_of("-,]"));
    const std::size_t close = hosts.find(']');
    if (close == std::string_view::npos) return {};
    hosts.remove_prefix(close + 1);
  }
}

/// Whether srun started this process. A batch script and salloc's shell also have SLURM_PROCID and
/// SLURM_NTASKS, but they are one process, with no step id or with one that is too large for an
/// int.
inline bool in_slurm_step() {
  if (!is_set("SLURM_PROCID")) return false;
  if (is_set("SLURM_STEP_ID"))
    return parse_int(read_variable("SLURM_STEP_ID"), 0, INT_MAX).has_value();
  return !is_set("SLURMD_NODENAME") && read_variable("ENVIRONMENT") != "BATCH";
}

inline launcher_report read_slurm() {
  const auto either = [](const char* of_step, const char* of_job) {
    return is_set(of_step) ? of_step : of_job;
  };
  launcher_report report = read_ranks(
      "SLURM_PROCID", either("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"), "SLURM_LOCALID", "");
  report.one_host = read_variable(either("SLURM_STEP_NUM_NODES", "SLURM_NNODES")) == "1";
  report.first_host =
      first_slurm_host(read_variable(either("SLURM_STEP_NODELIST", "SLURM_NODELIST")));
  if (is_set("SLURM_JOB_ID")) {
    report.job_id =
        concat("slurm ", read_variable("SLURM_JOB_ID"), ".", read_variable("SLURM_STEP_ID"));
  }
  return report;
}

/// mpirun comes before srun, which it uses to start its daemons.
inline std::optional<launcher_report> read_mpirun_or_srun() {
  if (is_set("OMPI_COMM_WORLD_RANK") || is_set("OMPI_COMM_WORLD_SIZE")) return read_open_mpi();
  // srun can set PMI_RANK too, but not Hydra's own variables.
  if (is_set("PMI_RANK") && is_set("MPI_LOCALNRANKS")) return read_hydra();
  if (in_slurm_step()) return read_slurm();
  if (is_set("PMI_RANK")) return read_hydra();
  return std::nullopt;
}

inline launcher_report choose_launcher() {
  if (is_set("RANK") && is_set("TORCHELASTIC_RUN_ID")) return read_torchrun();
  std::optional<launcher_report> outer = read_mpirun_or_srun();
  if (!outer) {
    if (is_set("RANK") || is_set("WORLD_SIZE")) return read_torchrun();
    if (int_variable("PMIX_RANK", 0).value_or(0) == 0) return {};
    throw config_error("an unknown launcher set PMIX_RANK; set RANK, WORLD_SIZE and MASTER_ADDR");
  }
  // Job scripts often export torchrun's variables by hand, or some of them.
  const std::optional<int> size = int_variable("WORLD_SIZE", 1);
  if (size && (*size < outer->size || (*size > outer->size && !is_set("RANK")))) {
    throw config_error(concat("WORLD_SIZE is ", *size, " but ", outer->size_variable, " is ",
                              outer->size, "; make them equal, or unset RANK and WORLD_SIZE"));
  }
  if (!is_set("RANK")) return *outer;
  launcher_report report = read_torchrun();
  if (report.size != outer->size) return report;
  outer->rank = report.rank;
  if (report.local_rank) outer->local_rank = report.local_rank;
  return *outer;
}

/// Reads "host", "host:port" or "[address]:port". A missing port is 0.
inline std::optional<endpoint> parse_endpoint(std::string_view text) {
  endpoint where;
  const std::size_t colon = text.rfind(':');
  const bool bracketed = text.starts_with('[');
  if (colon != std::string_view::npos && !text.ends_with(']') &&
      (bracketed || text.find(':') == colon)) {
    const std::optional<int> port = parse_int(text.substr(colon + 1), 1, 65535);
    if (!port) return std::nullopt;
    where.port = *port;
    text = text.substr(0, colon);
  }
  if (bracketed && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  if (text.empty() || text.find_first_of("[]/ ") != std::string_view::npos) return std::nullopt;
  where.host = text;
  return where;
}

/// The address in SPANCL_STORE, which is set and names no directory.
inline endpoint requested_endpoint() {
  if (const auto where = parse_endpoint(read_variable("SPANCL_STORE"))) return *where;
  throw config_error(
      concat("SPANCL_STORE is ", quote(read_variable("SPANCL_STORE")),
             "; set it to HOST:PORT, or to the absolute path of a shared directory"));
}

inline endpoint local_endpoint(std::string_view job_id) {
  return {concat("@spancl-", ::geteuid(), "-", digest(job_id)), 0};
}

inline void locate_store(launcher_environment& found, const launcher_report& launcher) {
  const bool named = !found.job_id.empty();
  if (read_variable("SPANCL_STORE").starts_with('/')) {
    found.directory = read_variable("SPANCL_STORE");
    if (named) return;
    throw config_error(
        "SPANCL_STORE names a directory, but the launcher gives the job no id; set SPANCL_JOB_ID "
        "to a name that no other running job has");
  }
  if (is_set("SPANCL_STORE")) {
    found.address = requested_endpoint();
  } else if (is_set("MASTER_ADDR")) {
    found.address.host = read_variable("MASTER_ADDR");
    if (found.address.host.starts_with('[') && found.address.host.ends_with(']')) {
      found.address.host = found.address.host.substr(1, found.address.host.size() - 2);
    }
    found.address.port = int_variable("MASTER_PORT", 1, 65535).value_or(0);
    found.agent_at_address =
        found.address.port != 0 && read_variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
    // No other job's agent can hold that port.
    if (found.agent_at_address && !named) found.job_id = concat("torchrun ", found.address.port);
  } else if (launcher.one_host && named) {
    found.address = local_endpoint(found.job_id);
    return;
  } else if (!launcher.first_host.empty()) {
    found.address = {launcher.first_host, int_variable("MASTER_PORT", 1, 65535).value_or(0)};
  } else {
    throw config_error(concat(launcher.size_variable, " is ", launcher.size,
                              " but MASTER_ADDR is not set; set it to the host of rank 0, and "
                              "MASTER_PORT to a free port there"));
  }
  if (found.address.port != 0) return;
  if (!named) {
    throw config_error(concat(is_set("SPANCL_STORE") ? "SPANCL_STORE has no port; add"
                                                     : "MASTER_PORT is not set; set it to",
                              " a port that is free on ", found.address.host));
  }
  // Below the range from which Linux takes the ports of outgoing connections.
  found.address.port = 10000 + static_cast<int>(stable_hash(found.job_id) % 19000);
}

/// Without a launcher this is rank 0 of 1. Throws a `config_error` that says what to set.
inline launcher_environment read_launcher_environment() {
  const launcher_report launcher = choose_launcher();
  launcher_environment found;
  found.rank = launcher.rank;
  found.size = launcher.size;
  found.local_rank = launcher.local_rank;
  found.job_id = is_set("SPANCL_JOB_ID") ? read_variable("SPANCL_JOB_ID") : launcher.job_id;
  if (found.size > 1) locate_store(found, launcher);
  return found;
}

}  // namespace SPANCL_NAMESPACE::detail
