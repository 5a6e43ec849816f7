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
#include <thread>
#include <tuple>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// Where rank 0's server listens, given the address that the other ranks dial.
struct listening_plan {
  endpoint address;
  std::string why_everywhere;  ///< Empty if it listens on that address alone.

  listening_plan(endpoint dialled, bool may_widen)
      : address(std::move(dialled)),
        why_everywhere(may_widen ? reason_to_listen_everywhere(address) : "") {
    if (!why_everywhere.empty()) address.host.clear();
  }

  /// Where this process reaches the server, once that is `bound`.
  [[nodiscard]] endpoint from_here(const endpoint& bound) const {
    return why_everywhere.empty() ? bound : endpoint{"127.0.0.1", bound.port};
  }

  /// For the message about ranks that never came.
  [[nodiscard]] std::string describe(const endpoint& bound) const {
    if (bound.is_local()) return "rank 0 listened on a Unix socket, for its own host only";
    if (why_everywhere.empty()) return "rank 0 listened on " + bound.text();
    return concat("rank 0 listened on port ", bound.port, " of all its addresses, because ",
                  why_everywhere);
  }
};

/// Starts the job's server, unless another process of the job has. Returns where it is.
inline std::pair<endpoint, std::shared_ptr<job_server>> serve_or_explain(const endpoint& where,
                                                                         const std::string& job_id,
                                                                         const deadline& limit) {
  while (true) {
    try {
      return serve_in_this_process(where, job_id);
    } catch (const backend_error& failure) {
      if (failure.code() == EADDRINUSE) {
        if (!process_serving(where, job_id).empty()) break;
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
  if (job_id.empty()) {
    throw mismatch_error(concat("more than one process claims rank 0 at ", where.text(),
                                "; if the other is another job's, change MASTER_PORT"));
  }
  return {where, nullptr};  // This job has another rank 0. The rendezvous tells every rank so.
}

inline std::shared_ptr<store> serve_at_address(const launcher_environment& launch,
                                               const deadline& limit, std::string& listening) {
  const listening_plan plan(launch.address, !launch.one_host);
  auto [bound, server] = serve_or_explain(plan.address, launch.job_id, limit);
  listening = plan.describe(bound);
  return join_job_store(plan.from_here(bound), launch.job_id, {}, std::move(server), limit);
}

inline std::shared_ptr<store> serve_beside_agent(const launcher_environment& launch,
                                                 const deadline& limit, std::string& listening) {
  const std::string title = "torchrun's agent at " + launch.address.text();
  descriptor socket = keep_dialling(
      limit, concat("TORCHELASTIC_USE_AGENT_STORE is True, but ", title, " is out of reach"),
      [&] { return dial(launch.address, limit); });
  endpoint where;
  std::shared_ptr<job_server> server;
  try {
    torchrun_agent agent(std::move(socket), launch.job_id);
    listening_plan plan({launch.address.host, 0}, !launch.one_host && agent.is_on_this_host());
    if (plan.why_everywhere.empty()) plan.address.host = agent.own_host();
    // Other hosts reach the agent by its name, so they reach a server beside it in the same way.
    const std::string host = plan.why_everywhere.empty() ? plan.address.host : launch.address.host;
    where = parse_endpoint(agent.look_up().value_or("")).value_or(endpoint{});
    // The other ranks may already be at a server that an earlier `connect` of this process started.
    if (where.host != host ||
        process_serving(plan.from_here(where), launch.job_id) != process_id()) {
      std::tie(where, server) = serve_in_this_process(plan.address, launch.job_id);
      agent.publish(endpoint{host, where.port}.text());
    }
    listening = plan.describe(where);
    where = plan.from_here(where);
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
/// the same keys. On a rank that serves the store, `listening` gets a sentence that says where.
inline std::shared_ptr<store> open_launcher_store(const launcher_environment& launch,
                                                  const deadline& limit,
                                                  std::string* listening = nullptr) {
  if (launch.size == 1) return std::make_shared<memory_store>();
  if (!launch.directory.empty()) {
    return std::make_shared<directory_store>(launch.directory, launch.job_id);
  }
  if (launch.rank == 0) {
    require_descriptors_for(launch.size);
    std::string unused;
    const auto serve = launch.agent_at_address ? serve_beside_agent : serve_at_address;
    return serve(launch, limit, listening != nullptr ? *listening : unused);
  }
  return launch.agent_at_address
             ? join_through_agent(launch, limit)
             : join_job_store(launch.address, launch.job_id, {}, nullptr, limit);
}

}  // namespace SPANCL_NAMESPACE::detail
