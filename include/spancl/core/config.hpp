#pragma once

#include <spancl/core/detail/macros.hpp>

#include <optional>
#include <string>

namespace SPANCL_NAMESPACE {

/// The options of one communicator: every field of `ncclConfig_t`, under PyTorch's names, and the
/// stream priority. An unset field keeps NCCL's default. Setting one that the NCCL header or the
/// loaded library lacks is a `config_error`. docs/config.md lists ranges and versions.
///
///     spancl::config{.min_ctas = 4, .max_ctas = 16, .net_name = "IB"}
struct config {
  // Designated initialisers depend on this order, so new fields go at the end. The initialisers
  // keep -Wmissing-field-initializers quiet for callers.

  /// The fewest thread blocks that a kernel uses. Unlike in NCCL, it may be set alone.
  std::optional<int> min_ctas = std::nullopt;
  /// The most thread blocks that a kernel uses.
  std::optional<int> max_ctas = std::nullopt;
  /// Thread blocks per cluster, on sm_90 and later.
  std::optional<int> cga_cluster_size = std::nullopt;
  /// The network: "IB", "Socket" or a plugin's name, in any letter case.
  std::optional<std::string> net_name = std::nullopt;
  /// Whether a stream policy that creates the stream gives it the highest priority.
  std::optional<bool> is_high_priority_stream = std::nullopt;
  /// Whether NCCL's host calls wait until their work is enqueued.
  std::optional<bool> blocking = std::nullopt;
  /// Whether communicators split from this one share its resources.
  std::optional<bool> split_share = std::nullopt;
  /// The network's quality-of-service class.
  std::optional<int> traffic_class = std::nullopt;
  /// The name in NCCL's logs and profiles; the group's name unless set.
  std::optional<std::string> comm_name = std::nullopt;
  /// Whether reductions may run inside the network (CollNet, SHARP).
  std::optional<bool> collnet_enable = std::nullopt;
  /// The `NCCL_CTA_POLICY_*` flags.
  std::optional<int> cta_policy = std::nullopt;
  /// Whether communicators shrunk from this one share its resources.
  std::optional<bool> shrink_share = std::nullopt;
  /// Thread blocks for the NVLink SHARP algorithms.
  std::optional<int> nvls_ctas = std::nullopt;
  /// Channels for send and receive to each peer across the network.
  std::optional<int> n_channels_per_net_peer = std::nullopt;
  /// Whether kernels ask for NVLink-centric scheduling.
  std::optional<bool> nvlink_centric_sched = std::nullopt;
  /// 0 promises no CUDA graphs, 1 a single graph; 2 allows graphs and plain calls to mix.
  std::optional<int> graph_usage_mode = std::nullopt;
  /// Contexts for one-sided operations.
  std::optional<int> num_rma_ctx = std::nullopt;
  /// The most peers that a rank sends to or receives from at once.
  std::optional<int> max_p2p_peers = std::nullopt;
  /// Whether NCCL itself orders the kernels that it captures.
  std::optional<bool> graph_stream_ordering = std::nullopt;
  /// Whether kernels of different communicators are ordered as the host launched them.
  std::optional<bool> launch_order_implicit = std::nullopt;
  /// Signals for one-sided operations.
  std::optional<int> num_rma_sig = std::nullopt;
  /// Whether one-sided operations are set up with the communicator instead of on first use.
  std::optional<bool> rma_eager_init = std::nullopt;
  /// A `ncclHostCftMode_t`.
  std::optional<int> host_cft_mode = std::nullopt;
  /// The `ncclNvlsHostMode_t` flags.
  std::optional<int> nvls_host_mode = std::nullopt;

  /// Equal when the same fields are set, to the same values.
  friend bool operator==(const config&, const config&) = default;
};

}  // namespace SPANCL_NAMESPACE
