#pragma once

// From a YAML tree to each group's config.

#include <spancl/core/detail/config_fields.hpp>
#include <spancl/policies/detail/yaml_tree.hpp>

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

namespace SPANCL_NAMESPACE::detail::yaml {

inline std::string describe(const node& value) {
  switch (value.kind) {
    case shape::scalar: return quote(value.text);
    case shape::list: return "a list";
    case shape::map: return "a map";
    case shape::null: break;
  }
  return "empty";
}

inline const config_field* field_named(std::string_view name) {
  for (const config_field& field : config_fields) {
    if (field.name == name) return &field;
  }
  return nullptr;
}

/// The field that `key` is closest to, whatever its case: NCCL's own "maxCTAs" finds "max_ctas".
inline std::string_view nearest_field(std::string_view key) {
  const std::string lower = lower_case(key);
  // A shortened name, such as "cga" or "high_priority", is far from its field by distance alone.
  const auto distance = [&lower](const config_field& field) {
    const bool is_part = lower.size() >= 3 && field.name.find(lower) != std::string_view::npos;
    return std::pair(!is_part, edit_distance(lower, field.name));
  };
  return std::min_element(config_fields.begin(), config_fields.end(),
                          [&](const auto& a, const auto& b) { return distance(a) < distance(b); })
      ->name;
}

[[noreturn]] inline void refuse_key(const place& at, std::string_view key) {
  const std::string_view name = key.substr(0, key.find_first_of(":= "));
  if (field_named(name) != nullptr) {
    refuse(at, concat("unknown key ", quote(key), "; write ", quote(concat(name, ": VALUE"))));
  }
  refuse(at, concat("unknown key ", quote(key), "; did you mean ", quote(nearest_field(key)), "?"));
}

/// Stores `value` if it has the field's type.
inline bool assign(config& settings, const config_field& field, const node& value) {
  if (value.kind != shape::scalar) return false;
  if (field.number != nullptr) {
    settings.*field.number = to_int(value.text, value.quoted);
  } else if (field.flag != nullptr) {
    settings.*field.flag = to_bool(value.text);
  } else {
    const bool is_number = value.text.find_first_not_of("+-.0123456789") == std::string::npos;
    if (value.quoted || (!is_number && !to_bool(value.text).has_value())) {
      settings.*field.text = value.text;
    }
  }
  return field_is_set(settings, field);
}

inline config read_group(const item& group, std::string_view file) {
  place at{.file = file, .line = group.line, .group = group.key};
  const node& options = *group.value;
  if (options.kind != shape::map && options.kind != shape::null) {
    if (field_named(group.key) != nullptr) {
      refuse({.file = file, .line = group.line},
             concat(group.key, " must be indented under the name of a group"));
    }
    refuse(at, "expected options such as \"max_ctas: 8\", but found " + describe(options));
  }
  config settings;
  for (const item& option : options.items) {
    at.line = option.line;
    const config_field* const field = field_named(option.key);
    if (field == nullptr) refuse_key(at, option.key);
    if (!assign(settings, *field, *option.value)) {
      refuse(at, concat(field->name, " is ", describe(*option.value), ", but must be ",
                        allowed_values(*field)));
    }
    // Checking after each option puts a fault on the line that brings it about.
    if (const auto fault = find_config_fault(settings)) refuse(at, *fault);
  }
  return settings;
}

/// Whether a top-level key is there only to define anchors, as "ctas: &n 8" or "presets:" above a
/// few anchored maps are. Megatron never looks such a key up, so its files may have them.
inline bool only_defines_anchors(const item& entry) {
  const node& value = *entry.value;
  if (entry.is_alias || value.kind == shape::null) return false;
  if (value.kind != shape::map && value.has_alias) return true;
  const auto is_preset = [](const item& inner) {
    return inner.value->has_anchor && !inner.is_alias && inner.value->kind == shape::map;
  };
  const auto is_used = [](const item& inner) { return inner.value->has_alias; };
  return std::all_of(value.items.begin(), value.items.end(), is_preset) &&
         std::any_of(value.items.begin(), value.items.end(), is_used);
}

}  // namespace SPANCL_NAMESPACE::detail::yaml
