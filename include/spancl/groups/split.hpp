#pragma once

#include <spancl/collectives/exchange_layout.hpp>
#include <spancl/core/detail/std_parts.hpp>
#include <spancl/core/mesh.hpp>
#include <spancl/groups/detail/group_plan.hpp>

#include <cstdint>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace spancl::inline v1 {

/// The colour with which a rank takes part in a `split` but joins no group.
inline constexpr int no_color = -1;

namespace detail {

template <class Comm>
using child_t = decltype(access::make_child(std::declval<const Comm&>(), group_plan{}));

/// Learns every rank's colour and key, and from them this rank's group.
template <class Backend>
std::vector<int> ranks_of_color(const Backend& b, const call& c, int color, int key) {
  constexpr std::int64_t key_range = std::int64_t{1} << 32;
  const auto color_of = [](std::int64_t choice) { return choice >> 32; };
  const auto choices = exchange_values<collective::all_gather>(
      b, c, {(color * key_range) + (key + (key_range / 2))});
  std::vector<int> members;
  int rank = 0;
  for (const std::int64_t choice : choices) {
    if (color_of(choice) < no_color) {
      throw argument_error(
          b.state().message(c, concat("rank ", rank, " gave the colour ", color_of(choice),
                                      ", but a colour is no_color or not negative")));
    }
    if (color != no_color && color_of(choice) == color) members.push_back(rank);
    ++rank;
  }
  std::sort(members.begin(), members.end(), [&](int left, int right) {
    return std::pair(choices[static_cast<std::size_t>(left)], left) <
           std::pair(choices[static_cast<std::size_t>(right)], right);
  });
  return members;
}

}  // namespace detail

/// Makes one communicator for each colour, whose ranks are ordered by `key`, then by their rank in
/// `comm`. Every rank of `comm` calls it; those that pass `no_color` get nothing.
///
/// The child inherits policies and options, and looks up the config for `name`.
/// Blocks; cannot be grouped or captured.
template <class Comm>
[[nodiscard]] std::optional<detail::child_t<Comm>> split(
    const Comm& comm, int color, int key, std::string_view name = "split",
    std::source_location where = std::source_location::current()) {
  const detail::call call{.kind = detail::operation::split, .where = where};
  const auto backend = detail::backend_of(comm, call.kind, where);
  detail::begin_blocking(backend, call);
  const detail::group_plan plan{call, std::string(name),
                                detail::ranks_of_color(backend, call, color, key), color};
  ++backend.state().children;
  auto child = detail::access::make_child(comm, plan);
  if (color == no_color) return std::nullopt;
  return child;
}

/// Makes this rank's group along `axes` of a mesh that has as many ranks as `comm`. Every rank of
/// `comm` calls it. The name defaults to the axes joined by '_'.
template <class Comm>
[[nodiscard]] detail::child_t<Comm> split(
    const Comm& comm, const mesh& grid, std::string_view axes, std::string_view name = {},
    std::source_location where = std::source_location::current()) {
  const detail::call call{.kind = detail::operation::split, .where = where};
  const auto& state = detail::backend_of(comm, call.kind, where).state();
  if (grid.size() != state.size) {
    throw argument_error(state.message(
        call, detail::concat("the mesh has ", grid.size(), " ranks, but there are ", state.size)));
  }
  const int color = grid.group_of(state.rank, axes, where).front();
  std::string joined(axes);
  std::replace(joined.begin(), joined.end(), '-', '_');
  return *spancl::split(comm, color, state.rank, name.empty() ? joined : name, where);
}

}  // namespace spancl::inline v1
