#pragma once

// Config policies answer "which options for the group of this name?".

#include <spancl/core/config.hpp>
#include <spancl/policies/config_static.hpp>

#include <atomic>
#include <concepts>
#include <cstddef>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE {

/// A copyable type with `config for_group(std::string_view) const`. A communicator asks it once,
/// when it is made, and gives a copy to each child. All members of a group need the same answer.
template <class Policy>
concept config_policy =
    std::copy_constructible<Policy> && requires(const Policy& policy, std::string_view group) {
      { policy.for_group(group) } -> std::convertible_to<config>;
    };

/// NCCL's defaults for every group.
struct default_config {
  /// A config with nothing set.
  [[nodiscard]] static config for_group(std::string_view /*group*/) { return {}; }
};

/// A config per group name; a name that is not listed gets NCCL's defaults. Copies are cheap and
/// share the record of which groups were looked up. All const members are thread-safe.
///
///     spancl::config_table table{{"dp", {.min_ctas = 4}}, {"pp", {.max_ctas = 2}}};
class config_table {
 public:
  /// One row of the table.
  struct entry {
    /// The group's name, matched exactly.
    std::string group;
    /// Its options.
    config settings;
  };

  /// An empty table.
  config_table() = default;

  /// Throws `config_error` for a repeated group or a value outside its range.
  config_table(std::initializer_list<entry> entries) : config_table(std::vector<entry>(entries)) {}

  /// The same, for entries that are known only at run time.
  explicit config_table(std::vector<entry> entries) : state_(std::make_shared<state>()) {
    for (const auto& [group, settings] : entries) {
      detail::check_config(settings, group);
      if (!state_->index.emplace(group, state_->index.size()).second) {
        detail::refuse_config(group, "the group is listed twice");
      }
    }
    state_->used = std::vector<std::atomic<bool>>(entries.size());
    state_->entries = std::move(entries);
  }

  /// The options of `group`, which from now on counts as used.
  [[nodiscard]] config for_group(std::string_view group) const {
    if (!state_) return {};
    const auto found = state_->index.find(group);
    if (found == state_->index.end()) return {};
    state_->used[found->second] = true;
    return state_->entries[found->second].settings;
  }

  /// All entries in the order given. Reading them marks none as used.
  [[nodiscard]] std::span<const entry> entries() const noexcept {
    return state_ ? std::span<const entry>(state_->entries) : std::span<const entry>();
  }

  /// The groups that this process has not looked up through any copy of the table, in the order
  /// given. Once all communicators exist, these are misspelt, retired or other ranks' groups.
  [[nodiscard]] std::vector<std::string> unused_groups() const {
    std::vector<std::string> groups;
    for (std::size_t i = 0; i < entries().size(); ++i) {
      if (!state_->used[i]) groups.push_back(state_->entries[i].group);
    }
    return groups;
  }

 private:
  struct state {
    std::vector<entry> entries;
    std::map<std::string, std::size_t, std::less<>> index;
    std::vector<std::atomic<bool>> used;
  };

  std::shared_ptr<state> state_;
};

}  // namespace SPANCL_NAMESPACE
