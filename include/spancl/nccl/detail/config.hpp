#pragma once

#include <spancl/core/detail/config_fields.hpp>
#include <spancl/nccl/detail/versions.hpp>

#include <optional>
#include <string>
#include <string_view>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// A checked `config` as NCCL takes it. NCCL keeps a pointer to the name, so this object must stay
/// where it is for as long as the communicator lives.
class native_config {
 public:
  /// Throws `config_error` for a bad value, or for one that the header or the library lacks.
  native_config(const config& settings, std::string_view group_name, int loaded_nccl_version)
      : net_name_(settings.net_name.value_or("")),
        comm_name_(settings.comm_name.value_or(std::string(group_name))) {
    check_config(settings, group_name);
    check_versions(settings, group_name, loaded_nccl_version);
    copy_fields(settings);
    // NCCL compares minCTAs with maxCTAs before it fills in the latter's default.
    if (settings.min_ctas && !settings.max_ctas) {
      const int default_max = loaded_nccl_version >= NCCL_VERSION(2, 25, 0) ? 64 : 32;
      native_.maxCTAs = *settings.min_ctas > default_max ? *settings.min_ctas : default_max;
    }
  }

  native_config(const native_config&) = delete;
  native_config& operator=(const native_config&) = delete;
  ~native_config() = default;

  [[nodiscard]] ncclConfig_t* get() noexcept { return &native_; }

 private:
  // An older library would ignore a newer field without a word.
  static void check_versions(const config& settings, std::string_view group, int loaded) {
    for (const config_field& field : config_fields) {
      if (!field_is_set(settings, field)) continue;
      const int needed = version_needed(settings, field);
      const bool old_header = NCCL_VERSION_CODE < field.since;
      if (!old_header && loaded >= needed) continue;
      std::string why(field.name);
      if (needed != field.since) why += concat(" = ", (settings.*field.number).value_or(0));
      why += " needs NCCL " + version_name(needed) + " or later, but ";
      if (old_header) why += "this program was compiled with " + version_name(NCCL_VERSION_CODE);
      if (old_header && loaded < needed) why += " and ";
      if (loaded < needed) why += "the loaded library is " + version_name(loaded);
      refuse_config(group, why);
    }
  }

  template <class Value>
  static void copy(int& to, const std::optional<Value>& from) {
    if (from) to = static_cast<int>(*from);
  }

  void copy_fields(const config& from) {
    copy(native_.blocking, from.blocking);
    copy(native_.cgaClusterSize, from.cga_cluster_size);
    copy(native_.minCTAs, from.min_ctas);
    copy(native_.maxCTAs, from.max_ctas);
    copy(native_.splitShare, from.split_share);
    if (!net_name_.empty()) native_.netName = net_name_.c_str();
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 26, 0)
    copy(native_.trafficClass, from.traffic_class);
#endif
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
    if (!comm_name_.empty()) native_.commName = comm_name_.c_str();
    copy(native_.collnetEnable, from.collnet_enable);
    copy(native_.CTAPolicy, from.cta_policy);
    copy(native_.shrinkShare, from.shrink_share);
    copy(native_.nvlsCTAs, from.nvls_ctas);
#endif
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
    copy(native_.nChannelsPerNetPeer, from.n_channels_per_net_peer);
    copy(native_.nvlinkCentricSched, from.nvlink_centric_sched);
#endif
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 29, 0)
    copy(native_.graphUsageMode, from.graph_usage_mode);
    copy(native_.numRmaCtx, from.num_rma_ctx);
#endif
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 30, 0)
    copy(native_.maxP2pPeers, from.max_p2p_peers);
#endif
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 30, 7)
    copy(native_.graphStreamOrdering, from.graph_stream_ordering);
#endif
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 31, 0)
    copy(native_.launchOrderImplicit, from.launch_order_implicit);
    copy(native_.numRmaSig, from.num_rma_sig);
    copy(native_.rmaEagerInit, from.rma_eager_init);
    copy(native_.hostCftMode, from.host_cft_mode);
#endif
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 32, 0)
    copy(native_.nvlsHostMode, from.nvls_host_mode);
#endif
  }

  std::string net_name_;
  std::string comm_name_;
  ncclConfig_t native_ = NCCL_CONFIG_INITIALIZER;
};

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
