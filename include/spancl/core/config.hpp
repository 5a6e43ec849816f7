#pragma once

#include <spancl/core/detail/macros.hpp>

#include <optional>
#include <string>

namespace SPANCL_NAMESPACE {

/// The NCCL options of one communicator, and the priority of its stream.
///
/// Each field but `is_high_priority_stream` is a member of `ncclConfig_t`, under PyTorch's name for
/// it. A field that is not set keeps NCCL's default. A value out of range is a `config_error`, and
/// so is a field that the NCCL header or the loaded library is too old for. NCCL's variables take
/// precedence over any config, and `overridden_settings` tells where they do.
///
/// The members of a group may differ only in `cga_cluster_size`, `is_high_priority_stream`,
/// `blocking`, `traffic_class`, `comm_name`, `shrink_share`, `nvlink_centric_sched`,
/// `launch_order_implicit` and the two `graph_` fields. Any other difference, also one that NCCL's
/// variables make, is a `mismatch_error` when the group is made.
///
///     spancl::config{.min_ctas = 4, .max_ctas = 16, .net_name = "IB"}
struct config {
  // Designated initialisers depend on this order, so new fields go at the end. The initialisers
  // keep -Wmissing-field-initializers quiet for callers.

  /// The fewest thread blocks that a kernel uses, from 1 to `max_ctas`. Unlike in NCCL, it may be
  /// set alone. `NCCL_MIN_CTAS` overrides it, and so does a lower `NCCL_MAX_CTAS`.
  std::optional<int> min_ctas = std::nullopt;
  /// The most thread blocks that a kernel uses, from 1. NCCL caps both counts at 64, or at 32
  /// before 2.25. `NCCL_MAX_CTAS` overrides it.
  std::optional<int> max_ctas = std::nullopt;
  /// The thread blocks in a cluster on sm_90 and later, from 0 to 8. `NCCL_CGA_CLUSTER_SIZE`
  /// overrides it.
  std::optional<int> cga_cluster_size = std::nullopt;
  /// The network: "IB", "Socket" or a plugin's name, in any letter case. `NCCL_NET` overrides it.
  std::optional<std::string> net_name = std::nullopt;
  /// Whether a stream policy that creates the stream gives it the highest priority.
  std::optional<bool> is_high_priority_stream = std::nullopt;
  /// Whether NCCL's host calls wait until their work is enqueued. Either way, a call of spancl's
  /// returns once its work is on the stream. `NCCL_COMM_BLOCKING` overrides it.
  std::optional<bool> blocking = std::nullopt;
  /// Whether communicators that are split from this one share its resources. NCCL then stops them
  /// together, so when one fails, the others fail at their next wait.
  /// `NCCL_COMM_SPLIT_SHARE_RESOURCES` overrides it.
  std::optional<bool> split_share = std::nullopt;
  /// The network's quality-of-service class, from 0. It needs NCCL 2.26, and `NCCL_IB_SL` and
  /// `NCCL_IB_TC` override it.
  std::optional<int> traffic_class = std::nullopt;
  /// The name in NCCL's logs and profiles, which is otherwise the group's name. It needs NCCL 2.27.
  std::optional<std::string> comm_name = std::nullopt;
  /// Whether reductions may run inside the network (CollNet, SHARP). It needs NCCL 2.27, and
  /// `NCCL_COLLNET_ENABLE` overrides it.
  std::optional<bool> collnet_enable = std::nullopt;
  /// The `NCCL_CTA_POLICY_*` flags, from 0 to 3. It needs NCCL 2.27, or 2.28 for the value 2 and
  /// 2.29 for 3. `NCCL_CTA_POLICY` overrides it.
  std::optional<int> cta_policy = std::nullopt;
  /// Whether communicators that your own `ncclCommShrink` makes from this one's handle share its
  /// resources. Those of `shrink` never do, as it stops this one. It needs NCCL 2.27, and
  /// `NCCL_COMM_SHRINK_SHARE_RESOURCES` overrides it.
  std::optional<bool> shrink_share = std::nullopt;
  /// The thread blocks for the NVLink SHARP algorithms, from 1. It needs NCCL 2.27, and
  /// `NCCL_NVLS_NCHANNELS` overrides it.
  std::optional<int> nvls_ctas = std::nullopt;
  /// The channels for sends and receives with each peer across the network, from 1 to 64. It needs
  /// NCCL 2.28, and `NCCL_NCHANNELS_PER_NET_PEER` overrides it.
  std::optional<int> n_channels_per_net_peer = std::nullopt;
  /// Whether kernels ask for NVLink-centric scheduling. It needs NCCL 2.28, and
  /// `NCCL_NVLINK_UTIL_CENTRIC_SCHED_ENABLE` overrides it.
  std::optional<bool> nvlink_centric_sched = std::nullopt;
  /// How the program uses CUDA graphs: 0 for not at all, 1 for a single graph, and 2 for graphs
  /// mixed with plain calls. It needs NCCL 2.29, and `NCCL_GRAPH_MIXING_SUPPORT` overrides it.
  std::optional<int> graph_usage_mode = std::nullopt;
  /// The number of contexts for one-sided operations, from 0. It needs NCCL 2.29, or 2.30.7 for the
  /// value 0. `NCCL_NUM_RMA_CTX` overrides it.
  std::optional<int> num_rma_ctx = std::nullopt;
  /// The most peers that a rank sends to or receives from at once, from 1. It needs NCCL 2.30, and
  /// `NCCL_P2P_MAX_PEERS` overrides it.
  std::optional<int> max_p2p_peers = std::nullopt;
  /// Whether NCCL itself orders the kernels that it captures. It needs NCCL 2.30.7, and
  /// `NCCL_GRAPH_STREAM_ORDERING` overrides it.
  std::optional<bool> graph_stream_ordering = std::nullopt;
  /// Whether the kernels of different communicators run in the order in which the host launched
  /// them. It needs NCCL 2.31, and `NCCL_LAUNCH_ORDER_IMPLICIT` overrides it.
  std::optional<bool> launch_order_implicit = std::nullopt;
  /// The number of signals for one-sided operations, from 0. It needs NCCL 2.31.
  std::optional<int> num_rma_sig = std::nullopt;
  /// Whether one-sided operations are set up with the communicator instead of on first use. It
  /// needs NCCL 2.31, and `NCCL_RMA_EAGER_INIT` overrides it.
  std::optional<bool> rma_eager_init = std::nullopt;
  /// A value of `ncclHostCftMode_t`, from 1 to 3. It needs NCCL 2.31.
  std::optional<int> host_cft_mode = std::nullopt;
  /// The `ncclNvlsHostMode_t` flags, from 0 to 3, or `INT_MAX` for all. It needs NCCL 2.32.
  std::optional<int> nvls_host_mode = std::nullopt;

  /// Returns true if the same fields are set, to the same values.
  friend bool operator==(const config&, const config&) = default;
};

}  // namespace SPANCL_NAMESPACE
