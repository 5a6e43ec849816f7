#pragma once

#include <spancl/collectives/all_gather.hpp>
#include <spancl/collectives/all_gather_v.hpp>
#include <spancl/collectives/all_reduce.hpp>
#include <spancl/collectives/all_to_all.hpp>
#include <spancl/collectives/along.hpp>
#include <spancl/collectives/barrier.hpp>
#include <spancl/collectives/broadcast.hpp>
#include <spancl/collectives/dispatch.hpp>
#include <spancl/collectives/gather.hpp>
#include <spancl/collectives/reduce.hpp>
#include <spancl/collectives/reduce_scatter.hpp>
#include <spancl/collectives/reduce_scatter_v.hpp>
#include <spancl/collectives/scatter.hpp>
#include <spancl/collectives/send_recv.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <source_location>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE {

/// How a backend runs a collective.
enum class support : std::uint8_t {
  none,      ///< It cannot run it.
  composed,  ///< It runs it as calls of other collectives or as transfers.
  native,    ///< It has a call of its own for it.
};

/// Returns the name of the function that runs `kind`, such as "all_gather_v".
constexpr std::string_view to_string(collective kind) {
  return detail::name_of(detail::operation_of(kind));
}

namespace detail {
template <class Backend, std::size_t... Kinds>
std::array<support, collective_count> all_support(const Backend& b, std::index_sequence<Kinds...>);
}

/// Returns how `comm` runs `kind` with the NCCL or MPI that is loaded. For the collectives that
/// take a layout, the answer is for unequal counts.
template <class Comm>
[[nodiscard]] support supports(const Comm& comm, collective kind,
                               std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm>) {
    const auto all =
        detail::all_support(detail::backend_of(comm, detail::operation::supports, where),
                            std::make_index_sequence<detail::collective_count>());
    if (const auto index = static_cast<std::size_t>(kind); index < all.size()) return all[index];
  }
  return support::none;
}

/// Returns how `comm` runs the collective called `name`, or `support::native` for a feature that it
/// has.
///
/// The features are "register_buffer", "register_window", "suspend", "resume", "memory_stats",
/// "shrink", "float8" for reducing FP8, and the name of each field of `config`. "fused",
/// "in_rank_order" and "sent_as" are `support::composed`. An unknown name gives `support::none`.
template <class Comm>
[[nodiscard]] support supports(const Comm& comm, std::string_view name,
                               std::source_location where = std::source_location::current()) {
  std::size_t index = 0;
  while (index < detail::collective_count && to_string(static_cast<collective>(index)) != name) {
    ++index;
  }
  if constexpr (detail::accepts<Comm>) {
    if (index < detail::collective_count)
      return spancl::supports(comm, static_cast<collective>(index), where);
    if (name == "fused" || name == "in_rank_order" || name == "sent_as") return support::composed;
    if (detail::backend_of(comm, detail::operation::supports, where).state().has_feature(name))
      return support::native;
  }
  return support::none;
}

/// Returns every collective that `comm` can run, natively or composed.
template <class Comm>
[[nodiscard]] std::vector<collective> available_collectives(
    const Comm& comm, std::source_location where = std::source_location::current()) {
  std::vector<collective> available;
  for (std::size_t index = 0; index < detail::collective_count; ++index) {
    const auto kind = static_cast<collective>(index);
    if (spancl::supports(comm, kind, where) != support::none) available.push_back(kind);
  }
  return available;
}

namespace detail {

/// Asks the very questions that `launch_or_compose` does.
template <operation Kind, class Backend>
support support_for(const Backend& b) {
  using in = typename composition<Kind>::in_type;
  using out = typename composition<Kind>::out_type;
  if (runs_natively<Kind, in, out>(b)) return support::native;
  return has_run<Backend, Kind, in, out> || has_steps<Backend, Kind, in, out> ? support::composed
                                                                              : support::none;
}

template <class Backend, std::size_t... Kinds>
std::array<support, collective_count> all_support(const Backend& b, std::index_sequence<Kinds...>) {
  return {support_for<static_cast<operation>(Kinds)>(b)...};
}

}  // namespace detail
}  // namespace SPANCL_NAMESPACE
