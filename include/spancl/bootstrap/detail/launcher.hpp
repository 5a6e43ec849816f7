#pragma once

// From a launcher's variables to a store that all ranks of the job share.

#include <spancl/bootstrap/detail/environment.hpp>
#include <spancl/bootstrap/detail/job_store.hpp>
#include <spancl/bootstrap/detail/torchrun_agent.hpp>
#include <spancl/bootstrap/directory_store.hpp>
#include <spancl/bootstrap/memory_store.hpp>

#include <cerrno>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

inline std::shared_ptr<store> serve_at_address(const launcher_environment& launch,
                                               const deadline& limit) {
  endpoint where = launch.address;
  std::shared_ptr<job_server> server;
  try {
    std::tie(where, server) = serve_in_this_process(where, launch.job_id);
  } catch (const backend_error& failure) {
    if (failure.code() != EADDRINUSE) {
      throw config_error(concat(failure.what(), "; set ",
                                is_set("SPANCL_STORE") ? "SPANCL_STORE" : "MASTER_ADDR",
                                " to an address of the host of rank 0"));
    }
    if (process_serving(where, launch.job_id).empty()) {
      throw config_error(concat(failure.what(),
                                "; give this job a free port in MASTER_PORT, or in ",
                                "SPANCL_STORE=HOST:PORT"));
    }
    if (launch.job_id.empty()) {
      throw mismatch_error(concat("more than one process claims rank 0 at ", where.text(),
                                  "; if the other is another job's, change MASTER_PORT"));
    }
    // This job has another rank 0. The rendezvous tells every rank so.
  }
  return join_job_store(where, launch.job_id, {}, std::move(server), limit);
}

inline std::shared_ptr<store> serve_beside_agent(const launcher_environment& launch,
                                                 const deadline& limit) {
  const std::string title = "torchrun's agent at " + launch.address.text();
  descriptor socket = keep_dialling(
      limit, concat("TORCHELASTIC_USE_AGENT_STORE is True, but ", title, " is out of reach"),
      [&] { return dial(launch.address, limit); });
  endpoint where;
  std::shared_ptr<job_server> server;
  try {
    torchrun_agent agent(std::move(socket), launch.job_id);
    const endpoint any_port{agent.own_host(), 0};
    where = parse_endpoint(agent.look_up().value_or("")).value_or(endpoint{});
    // The other ranks may already be at a server that an earlier `connect` of this process started.
    if (where.host != any_port.host || process_serving(where, launch.job_id) != process_id()) {
      std::tie(where, server) = serve_in_this_process(any_port, launch.job_id);
      agent.publish(where.text());
    }
  } catch (const backend_error& failure) {
    throw backend_error(concat("cannot announce the store to ", title, ": ", failure.what(),
                               "; set SPANCL_STORE=HOST:PORT to do without the agent"),
                        failure.code());
  }
  return join_job_store(where, launch.job_id, {}, std::move(server), limit);
}

inline std::shared_ptr<store> join_through_agent(const launcher_environment& launch,
                                                 const deadline& limit) {
  // Asks again each time: after a restart the agent first gives the dead rank 0's address.
  auto dial_once = [address = launch.address, job_id = launch.job_id](const deadline& time,
                                                                      std::string* process) {
    std::string step = "torchrun's agent at " + address.text();
    try {
      const auto entry = torchrun_agent(dial(address, time), job_id).look_up();
      const std::optional<endpoint> where = parse_endpoint(entry.value_or(""));
      if (!where) throw backend_error("it has not heard from rank 0");
      step = where->text();
      return greet_server(*where, job_id, time, process);
    } catch (const backend_error& failure) {
      throw backend_error(concat(step, ": ", failure.what()), failure.code());
    }
  };
  return std::make_shared<job_store>(std::move(dial_once), "for this torchrun job", "", nullptr,
                                     limit);
}

/// Waits for the store until the deadline, but not for the other ranks. Every call in a job reaches
/// the same keys.
inline std::shared_ptr<store> open_launcher_store(const launcher_environment& launch,
                                                  const deadline& limit) {
  if (launch.size == 1) return std::make_shared<memory_store>();
  if (!launch.directory.empty()) {
    return std::make_shared<directory_store>(launch.directory, launch.job_id);
  }
  if (launch.rank == 0) {
    require_descriptors_for(launch.size);
    return launch.agent_at_address ? serve_beside_agent(launch, limit)
                                   : serve_at_address(launch, limit);
  }
  return launch.agent_at_address
             ? join_through_agent(launch, limit)
             : join_job_store(launch.address, launch.job_id, {}, nullptr, limit);
}

}  // namespace SPANCL_NAMESPACE::detail
