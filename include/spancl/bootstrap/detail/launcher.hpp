#pragma once

// From a launcher's variables to a store that all ranks of the job share.

#include <spancl/bootstrap/detail/environment.hpp>
#include <spancl/bootstrap/detail/job_store.hpp>
#include <spancl/bootstrap/detail/tcp/client.hpp>
#include <spancl/bootstrap/detail/tcp/socket.hpp>
#include <spancl/bootstrap/detail/torchrun_agent.hpp>
#include <spancl/bootstrap/directory_store.hpp>
#include <spancl/bootstrap/memory_store.hpp>
#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>
#include <spancl/core/store.hpp>

#include <cerrno>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

inline bool serves_job(const endpoint& where, std::string_view job) {
  try {
    return static_cast<bool>(greet_server(where, job, deadline({})));
  } catch (const backend_error&) {
    return false;
  }
}

inline std::shared_ptr<store> serve_at_address(const launcher_environment& launch,
                                               const deadline& limit) {
  const endpoint& where = launch.address;
  std::shared_ptr<job_server> server;
  try {
    server = job_server::find_or_start(where, launch.job);
  } catch (const backend_error& failure) {
    if (failure.code() != EADDRINUSE) {
      throw config_error(concat(failure.what(), "; set ",
                                is_set("SPANCL_STORE") ? "SPANCL_STORE" : "MASTER_ADDR",
                                " to an address of the host of rank 0"));
    }
    if (!serves_job(where, launch.job)) {
      throw config_error(concat(failure.what(),
                                "; give this job a free port in MASTER_PORT, or in ",
                                "SPANCL_STORE=HOST:PORT"));
    }
    if (launch.job.empty()) {
      throw mismatch_error(concat("more than one process claims rank 0 at ", where.text(),
                                  "; if the other is another job's, change MASTER_PORT"));
    }
    // This job has another rank 0. The rendezvous tells every rank so.
    return join_job_store(where, launch.job, {}, nullptr, limit);
  }
  const endpoint address = server->address();
  return join_job_store(address, launch.job, {}, std::move(server), limit);
}

inline std::shared_ptr<store> serve_beside_agent(const launcher_environment& launch,
                                                 const deadline& limit) {
  const std::string title = "torchrun's agent at " + launch.address.text();
  descriptor socket = keep_dialling(
      limit, concat("TORCHELASTIC_USE_AGENT_STORE is True, but ", title, " is out of reach"),
      [&] { return dial(launch.address, limit); });
  std::shared_ptr<job_server> server;
  try {
    torchrun_agent agent(std::move(socket), launch.job);
    server = job_server::find_or_start({agent.own_host(), 0}, launch.job);
    agent.publish(server->address().text());
  } catch (const backend_error& failure) {
    throw backend_error(concat("cannot announce the store to ", title, ": ", failure.what(),
                               "; set SPANCL_STORE=HOST:PORT to do without the agent"),
                        failure.code());
  }
  const endpoint address = server->address();
  return join_job_store(address, launch.job, {}, std::move(server), limit);
}

inline std::shared_ptr<store> join_through_agent(const launcher_environment& launch,
                                                 const deadline& limit) {
  // Asks again each time: after a restart the agent first gives the dead rank 0's address.
  auto dial_once = [address = launch.address, job = launch.job](const deadline& time) {
    std::string step = "torchrun's agent at " + address.text();
    try {
      const auto entry = torchrun_agent(dial(address, time), job).look_up();
      const std::optional<endpoint> where = parse_endpoint(entry.value_or(""));
      if (!where) throw backend_error("it has not heard from rank 0");
      step = where->text();
      return greet_server(*where, job, time);
    } catch (const backend_error& failure) {
      throw backend_error(concat(step, ": ", failure.what()), failure.code());
    }
  };
  return std::make_shared<job_store<decltype(dial_once)>>(
      std::move(dial_once), "for this torchrun job", "", nullptr, limit);
}

/// Waits for the store until the deadline, but not for the other ranks. Every call in a job reaches
/// the same keys.
inline std::shared_ptr<store> open_launcher_store(const launcher_environment& launch,
                                                  const deadline& limit) {
  if (launch.size == 1) return std::make_shared<memory_store>();
  if (!launch.directory.empty()) {
    return std::make_shared<directory_store>(launch.directory, launch.job);
  }
  if (launch.rank == 0) {
    require_descriptors_for(launch.size);
    return launch.agent_at_address ? serve_beside_agent(launch, limit)
                                   : serve_at_address(launch, limit);
  }
  return launch.agent_at_address ? join_through_agent(launch, limit)
                                 : join_job_store(launch.address, launch.job, {}, nullptr, limit);
}

}  // namespace SPANCL_NAMESPACE::detail
