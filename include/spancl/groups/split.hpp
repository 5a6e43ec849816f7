#pragma once

#include <spancl/collectives/exchange_layout.hpp>
#include <spancl/core/mesh.hpp>
#include <spancl/groups/detail/linking.hpp>

#include <algorithm>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE {

/// The type of the groups that are made from a `Comm`. It is `Comm` itself, or `communicator<>` for
/// a `communicator_ref`.
template <class Comm>
using group_type = typename decltype(detail::child_of<Comm>())::type;

/// The colour with which a rank takes part in a `split` but joins no group.
inline constexpr int no_color = -1;

/// Makes one communicator for each colour, and returns this rank's.
///
/// Every rank of `comm` calls it. The members are ordered by `key`, and then by their rank in
/// `comm`. A rank that passes `no_color` gets an empty optional. Any other negative colour is an
/// `argument_error` on all ranks.
///
/// The child inherits the options and policies, looks up the config for `name`, and may outlive
/// `comm`. The call blocks, and cannot be grouped or captured.
template <class Comm>
[[nodiscard]] std::optional<group_type<Comm>> split(
    const Comm& comm, int color, int key, std::string_view name = "split",
    std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm>) {
    const detail::call call{.kind = detail::operation::split, .where = where};
    const auto backend = detail::backend_of(comm, call.kind, where);
    detail::begin_blocking(backend, call);
    const auto choices = detail::exchange_values<detail::operation::all_gather>(
        backend, call, {detail::split_choice(color, key)});
    const detail::group_plan plan{call, std::string(name),
                                  detail::ranks_of_color(backend.state(), call, color, choices),
                                  color};
    backend.state().links.count_split();
    auto child = detail::access::make_child(comm, plan);
    if (color == no_color) return std::nullopt;
    return child;
  } else {
    __builtin_unreachable();
  }
}

/// Makes a communicator for each group along `axes` of a mesh, and returns this rank's.
///
/// Every rank of `comm` calls it. `axes` holds names of axes joined by `-`, as in "tp-dp", and the
/// name is by default the same text with `_` for `-`. The members are in ascending order. An
/// unknown axis is an `argument_error`, and so is a mesh whose size is not that of `comm`. The call
/// blocks, and cannot be grouped or captured.
template <class Comm>
[[nodiscard]] group_type<Comm> split(const Comm& comm, const mesh& grid, std::string_view axes,
                                     std::string_view name = {},
                                     std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm>) {
    const detail::call call{.kind = detail::operation::split, .where = where};
    const auto& state = detail::backend_of(comm, call.kind, where).state();
    if (grid.size() != state.size) {
      throw argument_error(state.message(
          call,
          detail::concat("the mesh has ", grid.size(), " ranks, but there are ", state.size)));
    }
    const int color = grid.group_of(state.rank, axes, where).front();
    std::string joined(axes);
    std::replace(joined.begin(), joined.end(), '-', '_');
    return *spancl::split(comm, color, state.rank, name.empty() ? joined : name, where);
  } else {
    __builtin_unreachable();
  }
}

}  // namespace SPANCL_NAMESPACE
