#pragma once

// From a launcher's variables to a store that all ranks of the job share.

#include <spancl/bootstrap/detail/environment.hpp>
#include <spancl/bootstrap/detail/job_store.hpp>
#include <spancl/bootstrap/directory_store.hpp>
#include <spancl/bootstrap/memory_store.hpp>

#include <cerrno>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// Starts the job's server, unless another process of the job has.
inline endpoint serve_or_explain(const endpoint& where, const std::string& job_id,
                                 const deadline& limit) {
  while (true) {
    try {
      return serve_in_this_process(where, job_id);
    } catch (const backend_error& failure) {
      if (failure.code() == EADDRINUSE) {
        // If this job has another rank 0, its server will say so.
        if (!process_serving(where, job_id).empty()) return where;
        throw config_error(concat(failure.what(),
                                  "; give this job a free port in MASTER_PORT, or in ",
                                  "SPANCL_STORE=HOST:PORT"));
      }
      // The name may not be known yet, which has no code, or the interface may not be up.
      const bool may_pass = failure.code() == 0 || failure.code() == EADDRNOTAVAIL;
      if (!may_pass || limit.expired()) {
        throw config_error(concat(failure.what(), "; set ",
                                  is_set("SPANCL_STORE") ? "SPANCL_STORE" : "MASTER_ADDR",
                                  " to an address of the host of rank 0"));
      }
    }
    std::this_thread::sleep_for(remote_backoff.longest_sleep);
  }
}

inline opened_store serve_beside_agent(const launcher_environment& launch, std::string_view name,
                                       const deadline& limit) {
  const std::string title = "torchrun's agent at " + launch.address.text();
  descriptor socket = keep_dialling(
      limit, concat("TORCHELASTIC_USE_AGENT_STORE is True, but ", title, " is out of reach"),
      [&] { return dial(launch.address, limit); });
  try {
    torchrun_agent agent(std::move(socket), launch.job_id);
    listening_plan plan({launch.address.host, 0}, !launch.one_host && agent.is_on_this_host());
    if (plan.why_everywhere.empty()) plan.address.host = agent.own_host();
    // Other hosts reach the agent by its name, so they reach a server beside it in the same way.
    const std::string host = plan.why_everywhere.empty() ? plan.address.host : launch.address.host;
    endpoint bound = agent.look_up().value_or(endpoint{});
    // The other ranks may already be at a server that an earlier `connect` of this process started.
    if (bound.host != host ||
        process_serving(plan.from_here(bound), launch.job_id) != process_id()) {
      bound = serve_in_this_process(plan.address, launch.job_id);
      agent.publish({host, bound.port});
    }
    return join_own_server(plan, bound, launch.job_id, name, limit);
  } catch (const backend_error& failure) {
    throw backend_error(concat("cannot announce the store to ", title, ": ", failure.what(),
                               "; set SPANCL_STORE=HOST:PORT to do without the agent"),
                        failure.code());
  }
}

/// Waits for the store until the deadline, but not for the other ranks. `name` is the
/// communicator's.
inline opened_store open_launcher_store(const launcher_environment& launch, std::string_view name,
                                        const deadline& limit) {
  if (launch.size == 1) return {std::make_shared<memory_store>()};
  if (!launch.directory.empty()) {
    return {std::make_shared<directory_store>(launch.directory, launch.job_id)};
  }
  if (launch.rank != 0) return {std::make_shared<job_store>(launch, name, limit)};
  require_descriptors_for(launch.size);
  if (launch.agent_at_address) return serve_beside_agent(launch, name, limit);
  const listening_plan plan(launch.address, !launch.one_host);
  const endpoint bound = serve_or_explain(plan.address, launch.job_id, limit);
  return join_own_server(plan, bound, launch.job_id, name, limit);
}

}  // namespace SPANCL_NAMESPACE::detail
