#include "nccl/config.hpp"

#include "nccl/library.hpp"

#include <strings.h>

#include <algorithm>
#include <climits>
#include <cstring>

namespace sim {
namespace {

constexpr int unset = INT_MIN;

// The struct as of 2.30.7. The program may have been compiled against any other version.
struct config_layout {
  std::size_t size = 0;
  unsigned magic = 0;
  unsigned version = 0;
  int blocking = unset;
  int cga_cluster_size = unset;
  int min_ctas = unset;
  int max_ctas = unset;
  const char* net_name = nullptr;
  int split_share = unset;
  int traffic_class = unset;
  const char* comm_name = nullptr;
  int collnet_enable = unset;
  int cta_policy = unset;
  int shrink_share = unset;
  int nvls_ctas = unset;
  int channels_per_net_peer = unset;
  int nvlink_centric_sched = unset;
  int graph_usage_mode = unset;
  int num_rma_ctx = unset;
  int max_p2p_peers = unset;
  int graph_stream_ordering = unset;
};

config_layout checked_copy(const ncclConfig_t& config) {
  config_layout all;
  std::memcpy(static_cast<void*>(&all), &config, std::min(config.size, sizeof all));
  if (all.magic != 0xcafebeef) {
    fail(ncclInvalidArgument, "the config did not start from NCCL_CONFIG_INITIALIZER");
  }
  const int known = std::min(nccl_version(), static_cast<int>(all.version));
  const auto check = [&](int& value, const char* name, int since, int least, int most) {
    if (known < since) value = unset;
    if (value == unset || (value >= least && value <= most)) return;
    fail(ncclInvalidArgument, "invalid config value " + std::to_string(value) + " for " + name);
  };
  const bool latest = nccl_version() >= 23007;
  check(all.blocking, "blocking", 21403, 0, 1);
  check(all.cga_cluster_size, "cgaClusterSize", 21701, 0, INT_MAX);
  check(all.max_ctas, "maxCTAs", 21701, 1, INT_MAX);
  // An unset maxCTAs is INT_MIN, so minCTAs cannot be set alone.
  check(all.min_ctas, "minCTAs, which must be from 1 to maxCTAs", 21701, 1, all.max_ctas);
  check(all.split_share, "splitShare", 21801, 0, 1);
  check(all.collnet_enable, "collnetEnable", 22703, 0, 1);
  check(all.cta_policy, "CTAPolicy", 22703, 0, latest ? 3 : nccl_version() >= 22803 ? 2 : 1);
  check(all.shrink_share, "shrinkShare", 22703, 0, 1);
  check(all.nvls_ctas, "nvlsCTAs", 22703, 1, INT_MAX);
  check(all.channels_per_net_peer, "nChannelsPerNetPeer", 22803, 1, 64);
  check(all.nvlink_centric_sched, "nvlinkCentricSched", 22803, 0, 1);
  check(all.graph_usage_mode, "graphUsageMode", 22902, 0, 2);
  check(all.num_rma_ctx, "numRmaCtx", 22902, latest ? 0 : 1, INT_MAX);
  check(all.max_p2p_peers, "maxP2pPeers", 23003, 1, INT_MAX);
  check(all.graph_stream_ordering, "graphStreamOrdering", 23007, 0, 1);
  return all;
}

bool switch_value(int configured, const char* overridden_by, bool fallback) {
  const long long forced = nccl_parameter(overridden_by).value_or(unset);
  if (forced == 0 || forced == 1) return forced == 1;
  return configured == unset ? fallback : configured == 1;
}

}  // namespace

settings read_config(const ncclConfig_t* config) {
  const config_layout all = config == nullptr ? config_layout() : checked_copy(*config);
  return {switch_value(all.blocking, "NCCL_COMM_BLOCKING", true),
          switch_value(all.split_share, "NCCL_COMM_SPLIT_SHARE_RESOURCES", false),
          switch_value(all.shrink_share, "NCCL_COMM_SHRINK_SHARE_RESOURCES", false),
          nccl_variable("NCCL_NET").value_or(all.net_name == nullptr ? "Socket" : all.net_name)};
}

void require_network(const settings& config) {
  const auto is = [&](const char* name) { return strcasecmp(config.network.c_str(), name) == 0; };
  if (is("Socket") || (is("IB") && nccl_parameter("NCCL_IB_DISABLE").value_or(0) == 0)) return;
  fail(ncclInvalidUsage, "network " + config.network + " was not found");
}

}  // namespace sim
