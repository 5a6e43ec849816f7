#pragma once

// What is known about each field of `config`. Validation at compile time and at run time, the YAML
// reader, the version checks, the list of overrides and the ranks' comparison all read this table.

#include <spancl/core/config.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>

#include <array>
#include <climits>
#include <optional>
#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {

struct config_range {
  int least = 0;
  int most = INT_MAX;
  bool or_int_max = false;  // NCCL's way to say "all flags, present and future"
};

constexpr bool in_config_range(int value, const config_range& range) {
  return (value >= range.least && value <= range.most) || (range.or_int_max && value == INT_MAX);
}

/// NCCL takes a C string, which a NUL would cut short.
constexpr bool is_config_text(std::string_view text) {
  for (const char letter : text) {
    if (letter == '\0') return false;
  }
  return !text.empty();
}

// Spelt out in a member's declaration, this type draws -Wparentheses from nvcc's generated code.
template <class Value>
using config_member = std::optional<Value> config::*;

struct config_field {
  std::string_view name;
  int since = 0;  // the NCCL version code; 0 if the field is not NCCL's
  // Exactly one of these three is set.
  config_member<int> number = nullptr;
  config_member<bool> flag = nullptr;
  config_member<std::string> text = nullptr;
  config_range range = {};
  std::array<const char*, 2> variables = {};  // those that beat the field, then null
  /// Set if the field shapes what the ranks do together, so that they must share it. It is then
  /// NCCL's default, or empty if NCCL works that out.
  const char* shared_default = nullptr;
};

// clang-format off
inline constexpr std::array<config_field, 24> config_fields{{
    {.name = "min_ctas", .since = 21700, .number = &config::min_ctas,
     .range = {.least = 1}, .variables = {"NCCL_MIN_CTAS"}, .shared_default = "1"},
    {.name = "max_ctas", .since = 21700, .number = &config::max_ctas,
     .range = {.least = 1}, .variables = {"NCCL_MAX_CTAS"}, .shared_default = "64"},
    {.name = "cga_cluster_size", .since = 21700, .number = &config::cga_cluster_size,
     .range = {.most = 8}, .variables = {"NCCL_CGA_CLUSTER_SIZE"}},
    {.name = "net_name", .since = 21700, .text = &config::net_name,
     .variables = {"NCCL_NET"}, .shared_default = ""},
    {.name = "is_high_priority_stream", .flag = &config::is_high_priority_stream},
    {.name = "blocking", .since = 21400, .flag = &config::blocking,
     .variables = {"NCCL_COMM_BLOCKING"}},
    {.name = "split_share", .since = 21800, .flag = &config::split_share,
     .variables = {"NCCL_COMM_SPLIT_SHARE_RESOURCES"}, .shared_default = "0"},
    {.name = "traffic_class", .since = 22600, .number = &config::traffic_class,
     .variables = {"NCCL_IB_SL", "NCCL_IB_TC"}},
    {.name = "comm_name", .since = 22700, .text = &config::comm_name},
    {.name = "collnet_enable", .since = 22700, .flag = &config::collnet_enable,
     .variables = {"NCCL_COLLNET_ENABLE"}, .shared_default = "0"},
    {.name = "cta_policy", .since = 22700, .number = &config::cta_policy,
     .range = {.most = 3}, .variables = {"NCCL_CTA_POLICY"}, .shared_default = "0"},
    {.name = "shrink_share", .since = 22700, .flag = &config::shrink_share,
     .variables = {"NCCL_COMM_SHRINK_SHARE_RESOURCES"}},
    {.name = "nvls_ctas", .since = 22700, .number = &config::nvls_ctas,
     .range = {.least = 1}, .variables = {"NCCL_NVLS_NCHANNELS"}, .shared_default = ""},
    {.name = "n_channels_per_net_peer", .since = 22800, .number = &config::n_channels_per_net_peer,
     .range = {.least = 1, .most = 64}, .variables = {"NCCL_NCHANNELS_PER_NET_PEER"},
     .shared_default = ""},
    {.name = "nvlink_centric_sched", .since = 22800, .flag = &config::nvlink_centric_sched,
     .variables = {"NCCL_NVLINK_UTIL_CENTRIC_SCHED_ENABLE"}},
    {.name = "graph_usage_mode", .since = 22900, .number = &config::graph_usage_mode,
     .range = {.most = 2}, .variables = {"NCCL_GRAPH_MIXING_SUPPORT"}},
    {.name = "num_rma_ctx", .since = 22900, .number = &config::num_rma_ctx,
     .variables = {"NCCL_NUM_RMA_CTX"}, .shared_default = "1"},
    {.name = "max_p2p_peers", .since = 23000, .number = &config::max_p2p_peers,
     .range = {.least = 1}, .variables = {"NCCL_P2P_MAX_PEERS"}, .shared_default = ""},
    {.name = "graph_stream_ordering", .since = 23007, .flag = &config::graph_stream_ordering,
     .variables = {"NCCL_GRAPH_STREAM_ORDERING"}},
    {.name = "launch_order_implicit", .since = 23100, .flag = &config::launch_order_implicit,
     .variables = {"NCCL_LAUNCH_ORDER_IMPLICIT"}},
    {.name = "num_rma_sig", .since = 23100, .number = &config::num_rma_sig, .shared_default = ""},
    {.name = "rma_eager_init", .since = 23100, .flag = &config::rma_eager_init,
     .variables = {"NCCL_RMA_EAGER_INIT"}, .shared_default = "0"},
    {.name = "host_cft_mode", .since = 23100, .number = &config::host_cft_mode,
     .range = {.least = 1, .most = 3}, .shared_default = ""},
    {.name = "nvls_host_mode", .since = 23200, .number = &config::nvls_host_mode,
     .range = {.most = 3, .or_int_max = true}, .shared_default = ""},
}};
// clang-format on

inline bool field_is_set(const config& settings, const config_field& field) {
  if (field.number != nullptr) return (settings.*field.number).has_value();
  if (field.flag != nullptr) return (settings.*field.flag).has_value();
  return (settings.*field.text).has_value();
}

/// The NCCL version that takes this field's value. A few values came later than their field.
inline int version_needed(const config& settings, const config_field& field) {
  if (field.number == &config::cta_policy && settings.cta_policy == 2) return 22800;
  if (field.number == &config::cta_policy && settings.cta_policy == 3) return 22900;
  if (field.number == &config::num_rma_ctx && settings.num_rma_ctx == 0) return 23007;
  return field.since;
}

inline bool field_is_valid(const config& settings, const config_field& field) {
  if (field.number != nullptr) {
    return in_config_range((settings.*field.number).value_or(field.range.least), field.range);
  }
  if (field.text == nullptr) return true;
  const auto& text = settings.*field.text;
  return !text || is_config_text(*text);
}

/// Completes "must be ...".
inline std::string allowed_values(const config_field& field) {
  if (field.flag != nullptr) return "true or false";
  if (field.text != nullptr) return "a name";
  const config_range& range = field.range;
  return concat("an integer from ", range.least, " to ", range.most,
                range.or_int_max ? concat(", or ", INT_MAX) : "");
}

/// The first thing wrong with `settings` under any NCCL version.
inline std::optional<std::string> find_config_fault(const config& settings) {
  for (const config_field& field : config_fields) {
    if (field_is_valid(settings, field)) continue;
    std::string message(field.name);
    if (field.number != nullptr) {
      message += concat(" is ", (settings.*field.number).value_or(0), ", but");
    } else {
      message += " is empty or holds a NUL character, but";
    }
    return message + " must be " + allowed_values(field);
  }
  const int least = settings.min_ctas.value_or(1);
  const int most = settings.max_ctas.value_or(INT_MAX);
  if (least <= most) return std::nullopt;
  return concat("min_ctas is ", least, ", but max_ctas is only ", most);
}

[[noreturn]] inline void refuse_config(std::string_view group, std::string_view why) {
  throw config_error(concat("config of group ", quote(group), ": ", why));
}

inline void check_config(const config& settings, std::string_view group) {
  if (const auto fault = find_config_fault(settings)) refuse_config(group, *fault);
}

}  // namespace SPANCL_NAMESPACE::detail
