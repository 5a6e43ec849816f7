#pragma once

// NCCL lets its environment variables beat a config, and has no call that reports the outcome.

#include <spancl/core/config.hpp>
#include <spancl/core/detail/config_fields.hpp>
#include <spancl/core/detail/deferred.hpp>
#include <spancl/core/detail/std_parts.hpp>
#include <spancl/policies/config.hpp>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace spancl::inline v1 {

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

namespace detail {

/// The value on the first line of `path` that starts with "VARIABLE=", if any.
template <class = deferred>
std::optional<std::string> nccl_conf_value(const std::string& path, const char* variable) {
  std::FILE* const file = std::fopen(path.c_str(), "re");
  if (file == nullptr) return std::nullopt;
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> closer(file, &std::fclose);
  const std::string prefix = std::string(variable) + '=';
  std::array<char, 4096> buffer{};  // NCCL's own line length
  while (std::fgets(buffer.data(), static_cast<int>(buffer.size()), file) != nullptr) {
    const std::string_view line = buffer.data();
    if (!line.starts_with(prefix)) continue;
    return std::string(line.substr(0, line.find_first_of("\r\n")).substr(prefix.size()));
  }
  return std::nullopt;
}

template <class = deferred>
std::string user_nccl_conf() {
  const char* const chosen = std::getenv("NCCL_CONF_FILE");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  const char* const home = std::getenv("HOME");
  return home != nullptr ? std::string(home) + "/.nccl.conf" : std::string();
}

/// Looks where NCCL does: the environment, the user's file, the system's. `value` is empty if
/// unset.
template <class = deferred>
config_override find_nccl_variable(const char* variable) {
  config_override found;
  found.variable = variable;
  found.source = "environment";
  const char* const exported = std::getenv(variable);
  if (exported != nullptr) found.value = exported;
  for (const std::string& path : {user_nccl_conf(), std::string("/etc/nccl.conf")}) {
    const auto value = nccl_conf_value(path, variable);
    if (!value) continue;
    // NCCL copies its files into the environment, so an equal value there came from the file.
    if (exported == nullptr || *value == exported) {
      found.value = *value;
      found.source = path;
    }
    break;
  }
  return found;
}

}  // namespace detail

/// The fields set in `settings` whose `NCCL_*` variable is set too, in the environment or in an
/// nccl.conf, and `min_ctas` if `NCCL_MAX_CTAS` is below it.
template <class = detail::deferred>
[[nodiscard]] std::vector<config_override> overridden_settings(const config& settings) {
  std::vector<config_override> overrides;
  for (const detail::config_field& field : detail::config_fields) {
    if (!detail::field_is_set(settings, field)) continue;
    for (const char* const variable : field.variables) {
      if (variable == nullptr) break;
      config_override found = detail::find_nccl_variable(variable);
      found.field = field.name;
      if (!found.value.empty()) overrides.push_back(std::move(found));
    }
  }
  if (settings.min_ctas) {
    config_override cap = detail::find_nccl_variable("NCCL_MAX_CTAS");
    cap.field = "min_ctas";
    const long most = std::strtol(cap.value.c_str(), nullptr, 0);
    if (most > 0 && most < *settings.min_ctas) overrides.push_back(std::move(cap));
  }
  return overrides;
}

/// The same for every group of `table`, in the table's order. It marks no group as used.
template <class = detail::deferred>
[[nodiscard]] std::vector<config_override> overridden_settings(const config_table& table) {
  std::vector<config_override> overrides;
  for (const auto& [group, settings] : table.entries()) {
    for (config_override& found : overridden_settings(settings)) {
      found.group = group;
      overrides.push_back(std::move(found));
    }
  }
  return overrides;
}

namespace detail {
// Lets an unqualified call find it, since the class behind `config_table` lives here.
using spancl::overridden_settings;  // NOLINT(misc-unused-using-decls)
}  // namespace detail

}  // namespace spancl::inline v1
