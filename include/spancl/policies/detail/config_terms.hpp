#pragma once

#include <spancl/core/detail/config_fields.hpp>
#include <spancl/policies/detail/nccl_variables.hpp>

#include <string>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// The value that NCCL will take for `field`, or nothing for its default.
inline std::string value_in_force(const config& settings, const config_field& field) {
  if (field.variables[0] != nullptr) {
    const std::string forced = find_nccl_variable(field.variables[0]).value;
    if (!forced.empty()) return lower_case(forced);
  }
  if (!field_is_set(settings, field)) return "";
  if (field.number != nullptr) return concat((settings.*field.number).value_or(0));
  if (field.flag != nullptr) return concat((settings.*field.flag).value_or(false));
  return lower_case((settings.*field.text).value_or(""));
}

/// What the members of a group must share of their configs. NCCL compares none of it.
inline std::vector<std::string> config_terms(const config& settings) {
  std::vector<std::string> terms;
  for (const config_field& field : config_fields) {
    if (field.shared_default == nullptr) continue;
    const std::string value = value_in_force(settings, field);
    if (value.empty() || value == field.shared_default) continue;
    const char* const variable = field.variables[0];
    terms.push_back(
        concat(field.name, variable != nullptr ? concat(" (", variable, ")") : "", " = ", value));
  }
  return terms;
}

}  // namespace SPANCL_NAMESPACE::detail
