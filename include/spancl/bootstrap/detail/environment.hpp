#pragma once

// From a launcher's variables to this process's place, and the address of the job's store.

#include <spancl/bootstrap/detail/launcher_table.hpp>
#include <spancl/bootstrap/detail/tcp/socket.hpp>

#include <unistd.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {

/// This process's place in its job, and where the job's store is.
struct launcher_environment : launcher_report {
  std::string directory{};        ///< If not empty, the store is in this directory.
  endpoint address{};             ///< Otherwise rank 0 serves it here,
  bool agent_at_address = false;  ///< or torchrun's agent is here, and tells where rank 0 does.
};

/// An IPv6 address may stand in brackets.
inline std::string_view without_brackets(std::string_view host) {
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

/// Reads "host", "host:port" or "[address]:port". A missing port is 0.
inline std::optional<endpoint> parse_endpoint(std::string_view text) {
  endpoint where;
  const std::size_t colon = text.rfind(':');
  if (colon != std::string_view::npos && !text.ends_with(']') &&
      (text.starts_with('[') || text.find(':') == colon)) {
    const std::optional<int> port = parse_int(text.substr(colon + 1), 1, 65535);
    if (!port) return std::nullopt;
    where.port = *port;
    text = text.substr(0, colon);
  }
  text = without_brackets(text);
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

inline void locate_store(launcher_environment& found) {
  const launcher& from = *found.from;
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
    found.address.host = without_brackets(read_variable("MASTER_ADDR"));
    found.address.port = int_variable("MASTER_PORT", 1, 65535).value_or(0);
    found.agent_at_address =
        found.address.port != 0 && read_variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
    // No other job's agent can hold that port.
    if (found.agent_at_address && !named) found.job_id = concat("torchrun ", found.address.port);
  } else if (found.one_host && named) {
    found.address = local_endpoint(found.job_id);
    return;
  } else {
    if (from.host_of_rank_0 != nullptr) found.address.host = from.host_of_rank_0();
    if (found.address.host.empty()) {
      throw config_error(concat(first_set(from.size), " is ", found.size,
                                " but MASTER_ADDR is not set; set it to the host of rank 0, and "
                                "MASTER_PORT to a free port there"));
    }
    found.address.port = int_variable("MASTER_PORT", 1, 65535).value_or(0);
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
  launcher_environment found{choose_launcher()};
  if (is_set("SPANCL_JOB_ID")) found.job_id = read_variable("SPANCL_JOB_ID");
  if (found.size > 1) locate_store(found);
  return found;
}

}  // namespace SPANCL_NAMESPACE::detail
