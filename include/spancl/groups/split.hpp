#pragma once

#include <spancl/collectives/exchange_layout.hpp>
#include <spancl/core/mesh.hpp>
#include <spancl/groups/detail/linking.hpp>

#include <algorithm>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

namespace SPANCL_NAMESPACE {
namespace detail {

template <class Comm>
auto run_split(const Comm& comm, const group_plan& plan) {
  const auto backend = backend_of(comm, plan.origin.kind, plan.origin.where);
  begin_blocking(backend, plan.origin);
  backend.state().links.count_split();
  return access::make_child(comm, plan);
}

inline group_plan plan_along(const communicator_state& state, const call& c, const mesh& grid,
                             std::string_view axes, std::string_view name) {
  group_plan plan{.origin = c, .name = std::string(name), .key = state.rank};
  const std::string named = concat("-", axes, "-");
  std::vector<std::string> sizes;
  for (const mesh::axis& axis : grid.axes()) {
    sizes.push_back(concat(axis.name, " = ", axis.size));
    if (named.find(concat("-", axis.name, "-")) != std::string::npos)
      plan.axes.push_back(axis.name);
  }
  std::string varied(axes);
  try {
    if (grid.size() != state.size) {
      throw argument_error(state.message(
          c, concat("the mesh has ", grid.size(), " ranks, but there are ", state.size)));
    }
    plan.color = grid.group_of(state.rank, axes, c.where).front();
    varied = join(plan.axes, plan.axes.size());
  } catch (const argument_error& refusal) {
    plan.refusal = refusal.what();
  }
  plan.division = {concat("the mesh {", join(sizes, sizes.size()), "}"),
                   concat("the axes {", varied, "}")};
  if (name.empty()) {
    plan.name = axes;
    std::replace(plan.name.begin(), plan.name.end(), '-', '_');
  } else {
    plan.axes.clear();
  }
  return plan;
}

}  // namespace detail

/// The type of the groups that are made from a `Comm`. It is `Comm` itself, or `communicator<>` for
/// a `communicator_ref`.
template <class Comm>
using group_t = typename decltype(detail::child_of<Comm>())::type;

/// The colour with which a rank takes part in a `split` but joins no group.
inline constexpr int no_color = -1;

/// Makes one communicator for each colour, and returns this rank's.
///
/// Every rank of `comm` calls it. The members are ordered by `key`, and then by their rank in
/// `comm`. A rank that passes `no_color` gets an empty optional. Any other negative colour is an
/// `argument_error` on all ranks.
///
/// The child inherits the options and policies, looks up the config for `name`, and may outlive
/// `comm`. If its members' configs differ where NCCL needs them equal, all ranks of `comm` get a
/// `mismatch_error`. The call blocks, and cannot be grouped or captured.
template <class Comm>
[[nodiscard]] std::optional<group_t<Comm>> split(
    const Comm& comm, int color, int key, std::string_view name = "split",
    std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm>) {
    detail::group_plan plan{{detail::operation::split, where}, std::string(name)};
    plan.color = color;
    plan.key = key;
    plan.division = {"a colour"};
    auto child = detail::run_split(comm, plan);
    if (color == no_color) return std::nullopt;
    return child;
  } else {
    __builtin_unreachable();
  }
}

/// Makes a communicator for each group along `axes` of a mesh, and returns this rank's.
///
/// Every rank of `comm` calls it. `axes` holds names of axes joined by `-`, as in "tp-dp", and the
/// name is by default the same text with `_` for `-`. The config for that default name may
/// have the axes in any order. The members are in ascending order.
///
/// Ranks that differ about the mesh or the axes all get a `mismatch_error`. An unknown axis is an
/// `argument_error`, and so is a mesh whose size is not that of `comm`. The call blocks, and cannot
/// be grouped or captured.
template <class Comm>
[[nodiscard]] group_t<Comm> split(const Comm& comm, const mesh& grid, std::string_view axes,
                                  std::string_view name = {},
                                  std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm>) {
    const detail::call call{.kind = detail::operation::split, .where = where};
    const auto& state = detail::backend_of(comm, call.kind, where).state();
    return detail::run_split(comm, detail::plan_along(state, call, grid, axes, name));
  } else {
    __builtin_unreachable();
  }
}

}  // namespace SPANCL_NAMESPACE
