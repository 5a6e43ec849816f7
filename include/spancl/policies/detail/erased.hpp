#pragma once

#include <spancl/core/detail/shared_object.hpp>
#include <spancl/policies/config.hpp>
#include <spancl/policies/stream.hpp>

#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

template <class Policy>
concept stream_callable =
    std::is_invocable_v<const Policy&> || std::is_invocable_v<const Policy&, int>;

/// A communicator's policies with their types erased. They are asked when it is made.
class any_policies {
 public:
  virtual ~any_policies() = default;

  [[nodiscard]] virtual config config_for(std::string_view group) const = 0;
  /// Empty unless the config policy is a table.
  [[nodiscard]] virtual std::span<const config_table::entry> config_rows() const = 0;
  /// Null for a callable, which is asked at every call instead.
  [[nodiscard]] virtual stream_share stream_for(int device, const config& settings) const = 0;
};

template <class StreamPolicy, class ConfigPolicy>
class policy_pair final : public any_policies {
 public:
  policy_pair(StreamPolicy streams, ConfigPolicy configs)
      : stream(std::move(streams)), configs_(std::move(configs)) {
    keep_this_code_loaded();
  }

  [[nodiscard]] config config_for(std::string_view group) const override {
    const ConfigPolicy own = configs_;  // several threads may be making children
    return own.for_group(group);
  }

  [[nodiscard]] std::span<const config_table::entry> config_rows() const override {
    if constexpr (std::is_base_of_v<config_table, ConfigPolicy>) {
      return configs_.entries();
    } else {
      return {};
    }
  }

  [[nodiscard]] stream_share stream_for(int device, const config& settings) const override {
    if constexpr (stream_callable<StreamPolicy>) {
      return {};
    } else {
      return stream.acquire(device, settings.is_high_priority_stream.value_or(false));
    }
  }

  const StreamPolicy stream;

 private:
  const ConfigPolicy configs_;
};

template <class StreamArgument, class ConfigPolicy>
auto make_policies(StreamArgument stream, ConfigPolicy configs) {
  using stream_type = stream_policy_t<StreamArgument>;
  return std::make_shared<const policy_pair<stream_type, ConfigPolicy>>(
      stream_type(std::move(stream)), std::move(configs));
}

}  // namespace SPANCL_NAMESPACE::detail
