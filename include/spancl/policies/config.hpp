#pragma once

// A config policy chooses a communicator's NCCL options by the name of its group.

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

/// A copyable type with a member `config for_group(std::string_view) const`.
///
/// A communicator asks it when it is made, and gives each child a copy, which is asked for the
/// child's own name. If that name was made of a mesh's axes and gets an empty config, the policy is
/// also asked for them in the mesh's order.
template <class Policy>
concept config_policy =
    std::copy_constructible<Policy> && requires(const Policy& policy, std::string_view group) {
      { policy.for_group(group) } -> std::convertible_to<config>;
    };

/// The config policy that gives every group NCCL's defaults.
struct default_config {
  /// Returns a config with no field set.
  [[nodiscard]] static config for_group(std::string_view /*group*/) { return {}; }
};

/// The config policy that holds a config for each group name.
///
///     spancl::config_table table{{"dp", {.min_ctas = 4}}, {"pp", {.max_ctas = 2}}};
///
/// A name that is not listed gets NCCL's defaults, not its parent's options. Copies are cheap, and
/// share the record of which groups were looked up. All const members are thread-safe.
class config_table {
 public:
  /// One row of the table.
  struct entry {
    /// The group's name. It is matched exactly, except that a mesh's axes may be in any order.
    std::string group;
    /// The group's options.
    config settings;
  };

  /// Makes an empty table.
  config_table() = default;

  /// Makes a table of `entries`. Throws `config_error` for a repeated group or a value out of
  /// range.
  config_table(std::initializer_list<entry> entries) : config_table(std::vector<entry>(entries)) {}

  /// Makes a table of entries that are known only at run time, with the same checks.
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

  /// Returns the options of `group`, which counts as used from now on.
  [[nodiscard]] config for_group(std::string_view group) const {
    if (!state_) return {};
    const auto found = state_->index.find(group);
    if (found == state_->index.end()) return {};
    state_->used[found->second] = true;
    return state_->entries[found->second].settings;
  }

  /// Returns all entries in the order given. Reading them marks none as used.
  [[nodiscard]] std::span<const entry> entries() const noexcept {
    return state_ ? std::span<const entry>(state_->entries) : std::span<const entry>();
  }

  /// Returns the groups that this process has not looked up through any copy of the table.
  ///
  /// They come in the order given. Once all communicators exist, each of them is misspelt, is no
  /// longer used, or has only other ranks as members.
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
