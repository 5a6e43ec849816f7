#pragma once

// Exchanging lists of counts, which the host has or a kernel has made.

#include <spancl/collectives/all_to_all.hpp>
#include <spancl/collectives/detail/exchange.hpp>
#include <spancl/core/detail/expert_counts.hpp>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Any other list is a buffer in the backend's memory. The type decides, because the two kinds are
/// exchanged differently, and all ranks must choose alike.
template <class Counts>
concept host_counts =
    std::same_as<Counts, std::span<const any_count>> || counts_fault<Counts>() == fault::none;

constexpr bool is_count_type(element type) {
  return is_integer(type.type) && type.lanes == 1 && type.size >= 4;
}

template <class Comm, class Counts>
consteval fault count_list_fault() {
  if constexpr (host_counts<Counts>) {
    return call_fault<Comm, absent, absent, absent>();
  } else if constexpr (buffer<const Counts&>) {
    if constexpr (!std::is_void_v<value_t<const Counts&>>) {
      if (!is_count_type(element_of<value_t<const Counts&>>)) return fault::counts_not_integers;
    }
    return call_fault<Comm, const Counts&, absent, absent>();
  } else {
    return fault::counts_not_integers;
  }
}

template <class Comm, class Counts>
inline constexpr bool accepts_counts = explain<count_list_fault<Comm, Counts>()>();

/// A span does not say where it points, and a router leaves its counts on the device.
template <class Backend, host_counts Counts>
std::vector<any_count> read_counts(const Backend& b, const call& c, const Counts& counts) {
  if constexpr (buffer<const Counts&>) {
    const input given = detail::input_of(counts);
    if (buffer_inspector<const Counts&>::of_type().space == memory_space::unknown &&
        given.count != 0 && b.is_out_of_hosts_reach(given.data)) {
      refuse(b.state(), c, "the counts are in device memory; pass them as a spancl::any_span");
    }
  }
  if constexpr (std::same_as<Counts, std::span<const any_count>>) {
    return {counts.begin(), counts.end()};
  } else {
    return detail::count_list(counts);
  }
}

template <class Integer>
std::vector<any_count> counts_as(input list) {
  std::vector<Integer> typed(list.count);
  std::copy_n(list.data, list.count * sizeof(Integer), output_of(typed).data);
  return {typed.begin(), typed.end()};
}

inline std::vector<any_count> counts_in(input list, scalar type) {
  if (type == scalar::int32) return counts_as<std::int32_t>(list);
  if (type == scalar::uint32) return counts_as<std::uint32_t>(list);
  return type == scalar::int64 ? counts_as<std::int64_t>(list) : counts_as<std::uint64_t>(list);
}

/// Stages `in` behind `out`, in the order of the backend's work, and launches on that copy.
template <operation Kind, class Backend>
status stage_and_launch(const Backend& b, const call& c, input in, output out) {
  std::byte* const own = out.data + (out.count * c.type.size);
  const std::size_t bytes = in.count * c.type.size;
  if (bytes != 0) b.copy(c, {in.data, bytes, own, bytes, bytes, 1});
  return launch_out_of_line<Kind>(b, c, input{own, in.count}, out);
}

struct count_lists {
  std::vector<any_count> own;
  std::vector<any_count> arrived;  // by sender
};

/// Runs an all-gather or an all-to-all of `counts`, with one wait. `require_length` may refuse it.
template <operation Kind, class Backend, class Counts, class RequireLength>
count_lists exchange_lists(const Backend& b, call c, const Counts& counts,
                           RequireLength require_length) {
  begin_blocking(b, c);
  if constexpr (host_counts<Counts>) {
    count_lists lists{detail::read_counts(b, c, counts), {}};
    c.count = lists.own.size();
    c.type = element_of<std::int64_t>;
    require_length(c);
    std::vector<std::int64_t> own;
    own.reserve(c.count);
    for (const any_count count : lists.own) own.push_back(static_cast<std::int64_t>(count.value()));
    const std::vector<std::int64_t> arrived = exchange_values<Kind>(b, c, own);
    lists.arrived.assign(arrived.begin(), arrived.end());
    return lists;
  } else {
    auto [from, to, facts] = detail::inspect<const Counts&>(counts);
    c.count = from.count;
    c = detail::call_for(b, facts, c);
    if (!is_count_type(c.type)) refuse(b.state(), c, sentence_for(fault::counts_not_integers));
    require_length(c);
    to.count = from.count * (Kind == operation::all_gather ? b.state().global_ranks.size() : 1);
    to.data = b.stage(c, (to.count + from.count) * c.type.size);
    submit_and_wait(b, c, from, to, stage_and_launch<Kind, Backend>);
    return {counts_in({to.data + (to.count * c.type.size), from.count}, c.type.type),
            counts_in({to.data, to.count}, c.type.type)};
  }
}

}  // namespace SPANCL_NAMESPACE::detail
