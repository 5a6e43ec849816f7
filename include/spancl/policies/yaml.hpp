#pragma once

// Reads configs from a file. This header needs yaml-cpp 0.7 or later, but neither CUDA nor NCCL.

#include <spancl/core/config.hpp>
#include <spancl/policies/config.hpp>
#include <spancl/policies/detail/yaml_groups.hpp>

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE {
/// Reads a YAML map from group names to the fields of `config`, which is the format of NeMo's and
/// Megatron's files.
///
///     dp:
///       min_ctas: 4
///       net_name: IB
///
/// It throws `config_error`, with the file, line and group, for a file that cannot be read, bad
/// YAML, an unknown or repeated key, or a value of the wrong type or range. It also refuses a
/// second document, a custom tag, a file over 1 MiB, more than 16 levels of nesting, a name or
/// value over 256 bytes, more than 100,000 opening brackets and commas, and merges that copy more
/// than 100,000 keys. docs/config.md describes the format.
[[nodiscard]] inline config_table load_config(const std::filesystem::path& path) {
  namespace yaml = detail::yaml;
  const std::string file = path.string();
  const yaml::tree document(yaml::read_text(file), file);
  const yaml::node* const root = document.root();
  if (root == nullptr) return {};
  if (root->kind != yaml::shape::map) {
    yaml::refuse({.file = file, .line = root->line},
                 "expected a map from group names to options, but found " + yaml::describe(*root));
  }
  std::vector<config_table::entry> entries;
  for (const yaml::item& group : root->items) {
    if (yaml::only_defines_anchors(group)) continue;
    entries.push_back({.group = std::string(group.key), .settings = yaml::read_group(group, file)});
  }
  return config_table(std::move(entries));
}

}  // namespace SPANCL_NAMESPACE
