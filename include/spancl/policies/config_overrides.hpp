#pragma once

// NCCL lets its environment variables beat a config, and has no call that reports the outcome.

#include <spancl/core/config.hpp>
#include <spancl/policies/config.hpp>
#include <spancl/policies/detail/nccl_variables.hpp>

#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE {

/// A setting that an `NCCL_*` variable takes precedence over.
struct config_override {
  /// The group, if a table was asked about.
  std::string group;
  /// The field of `config`, such as "max_ctas".
  std::string field;
  /// The variable, such as "NCCL_MAX_CTAS".
  std::string variable;
  /// The variable's value.
  std::string value;
  /// "environment", or the path of the nccl.conf that sets the variable.
  std::string source;
};

/// The fields set in `settings` whose `NCCL_*` variable is set too, in the environment or in an
/// nccl.conf, and `min_ctas` if `NCCL_MAX_CTAS` is below it.
[[nodiscard]] inline std::vector<config_override> overridden_settings(const config& settings) {
  std::vector<config_override> overrides;
  for (const detail::config_field& field : detail::config_fields) {
    if (!detail::field_is_set(settings, field)) continue;
    for (const char* const variable : field.variables) {
      if (variable == nullptr) break;
      const auto [value, source] = detail::find_nccl_variable(variable);
      if (!value.empty())
        overrides.push_back({"", std::string(field.name), variable, value, source});
    }
  }
  if (settings.min_ctas) {
    const auto [value, source] = detail::find_nccl_variable("NCCL_MAX_CTAS");
    const long most = std::strtol(value.c_str(), nullptr, 0);  // as NCCL reads it
    if (most > 0 && most < *settings.min_ctas) {
      overrides.push_back({"", "min_ctas", "NCCL_MAX_CTAS", value, source});
    }
  }
  return overrides;
}

/// The same for every group of `table`, in the table's order. It marks no group as used.
[[nodiscard]] inline std::vector<config_override> overridden_settings(const config_table& table) {
  std::vector<config_override> overrides;
  for (const auto& [group, settings] : table.entries()) {
    for (config_override& found : overridden_settings(settings)) {
      found.group = group;
      overrides.push_back(std::move(found));
    }
  }
  return overrides;
}

}  // namespace SPANCL_NAMESPACE
