#pragma once

#include <spancl/collectives/detail/exchange.hpp>
#include <spancl/core/detail/function_ref.hpp>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Gives every rank the two values of each.
using pair_gatherer = function_ref<std::vector<std::int64_t>(std::int64_t, std::int64_t)>;

/// A communicator to be made from a parent. Its arguments have been checked.
struct group_plan {
  call origin;  // split, new_group or shrink
  std::string name;
  /// Ranks of the parent, in their new order. In a split, `choose_members` finds them.
  std::vector<int> members = {};
  /// Other threads may be making groups too, so that ranks which wait for each other are not stuck.
  bool may_overlap = false;

  // The rest is for a split.
  int color = 0;
  int key = 0;
  /// How the ranks are divided, in words that must be equal on all ranks of the parent.
  std::vector<std::string> division = {};
  /// What is wrong with that division. Ranks that differ would rather hear of that.
  std::string refusal = {};
  /// The axes that `name` was made of, in the order of their mesh.
  std::vector<std::string> axes = {};
  /// Why this rank cannot make its group. It takes part only so that the others hear of that.
  std::string failure = {};

  /// The new rank of a rank of the parent, or -1.
  [[nodiscard]] int index_of(int parent_rank) const {
    for (std::size_t index = 0; index < members.size(); ++index) {
      if (members[index] == parent_rank) return static_cast<int>(index);
    }
    return -1;
  }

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

  /// Tells the meeting of these members from any other of the same parent.
  [[nodiscard]] std::string topic() const {
    return concat(name_of(origin.kind), " ", quote(name), " of ", join(members, members.size()));
  }

  /// `new_group "tp" of {0, 1}`.
  [[nodiscard]] std::string describe() const {
    return concat(name_of(origin.kind), " ", quote(name), " of {", join(members), "}");
  }

  /// The store key of the child of a split. Every rank of the parent counts the same splits.
  [[nodiscard]] std::string split_key(const communicator_state& parent) const {
    return concat(parent.links.peers()->key(), "/", parent.links.splits(), ".", color);
  }
};

/// What `split` and its kin return. For what is no communicator they refuse in their bodies.
template <class Comm>
auto child_of() {
  if constexpr (has_backend<Comm>) {
    return std::type_identity<decltype(access::make_child(std::declval<const Comm&>(),
                                                          group_plan{}))>{};
  } else {
    return std::type_identity<Comm>{};
  }
}

}  // namespace SPANCL_NAMESPACE::detail
