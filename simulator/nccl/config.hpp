// ncclConfig_t: NCCL's checks of it, and the fields that change what a program can observe.
#pragma once

#include <nccl.h>

#include <string>

namespace sim {

struct settings {
  bool blocking = true;
  bool split_share = false;
  bool shrink_share = false;
  std::string network;
};

/// Checks `config`, which may be null, and lets the environment override it.
settings read_config(const ncclConfig_t* config);

/// Fails unless the simulated machine has the network that `config` names.
void require_network(const settings& config);

}  // namespace sim
