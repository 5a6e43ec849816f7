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
  /// The group's name if a table was asked about, and otherwise empty.
  std::string group;
  /// The field of `config`, such as "max_ctas".
  std::string field;
  /// The variable, such as "NCCL_MAX_CTAS".
  std::string variable;
  /// The variable's value.
  std::string value;
  /// Where the variable is set: "environment", or the path of an nccl.conf file.
  std::string source;
};

/// Returns the fields that are set in `settings` and that one of NCCL's variables overrides.
///
/// It looks where NCCL does: in the environment, then in `$NCCL_CONF_FILE` or else `~/.nccl.conf`,
/// and then in `/etc/nccl.conf`. It lists any variable that is not empty, even if its value equals
/// the setting or is one that NCCL discards. It also lists `min_ctas` if `NCCL_MAX_CTAS` is below
/// it. It cannot see values from an NCCL environment plugin, and NCCL before 2.23 does not read
/// `$NCCL_CONF_FILE`.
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

/// Returns the overridden fields of every group of `table`, in the table's order. It marks no group
/// as used.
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
