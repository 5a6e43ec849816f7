#pragma once

#include <spancl/core/call.hpp>
#include <spancl/core/detail/deferred.hpp>
#include <spancl/detail/state/communicator_state.hpp>

#include <cstddef>
#include <string>
#include <vector>

namespace spancl::inline v1::detail {

/// A communicator to be made from a parent. Its arguments have been checked.
struct group_plan {
  call origin;  // split, new_group or shrink
  std::string name;
  std::vector<int> members;  // ranks of the parent, in their new order; none for `no_color`
  int color = 0;             // of a split

  /// The new rank of a rank of the parent, or -1.
  [[nodiscard]] int index_of(int parent_rank) const {
    for (std::size_t index = 0; index < members.size(); ++index) {
      if (members[index] == parent_rank) return static_cast<int>(index);
    }
    return -1;
  }

  template <class = deferred>
  [[nodiscard]] membership membership_in(const communicator_state& parent) const {
    membership child{index_of(parent.rank), {}};
    for (const int member : members) {
      child.global_ranks.push_back(parent.global_ranks[static_cast<std::size_t>(member)]);
    }
    return child;
  }

  [[nodiscard]] options options_from(const communicator_state& parent) const {
    options inherited = parent.settings;
    inherited.name = name;
    return inherited;
  }

  /// The store key of the child of a split. Every rank of the parent counts the same splits.
  [[nodiscard]] std::string split_key(const communicator_state& parent) const {
    return concat(parent.peers->key(), "/", parent.children, ".", color);
  }
};

}  // namespace spancl::inline v1::detail
