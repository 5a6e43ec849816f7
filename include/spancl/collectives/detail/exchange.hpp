#pragma once

// Exchanging host values, for the blocking forms.

#include <spancl/collectives/detail/value_rules.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Runs a collective from and to host memory, which may overlap. `begin_blocking` comes first.
template <operation Kind, class Backend>
void exchange_staged(const Backend& b, const call& c, input in, output out) {
  const std::size_t in_bytes = in.count * c.type.size;
  const std::size_t out_bytes = out.count * c.type.size;
  std::byte* const staged = b.stage(c, out_bytes + in_bytes);
  std::copy_n(in.data, in_bytes, staged + out_bytes);
  submit_and_wait<Kind>(b, c, {staged + out_bytes, in.count}, {staged, out.count});
  std::copy_n(staged, out_bytes, out.data);
}

/// A call on host values of the caller's. `c` has its kind, line and root.
template <operation Kind, class Backend, class T, class Op = absent>
void call_on_values(const Backend& b, call c, std::span<T> own, output out, const Op& op = {}) {
  c.count = own.size();
  c = call_for(b, call_facts<std::span<T>, absent>{}, c, op);
  begin_blocking(b, c);
  require_rank(b.state(), c, "root", c.root);
  const bool sends = Kind != operation::broadcast || b.state().rank == c.root;
  exchange_staged<Kind>(b, c, sends ? detail::input_of(own) : input{}, out);
}

/// Runs an all-gather or an all-to-all on the host. `begin_blocking` comes first.
template <operation Kind, class Backend>
std::vector<std::int64_t> exchange_values(const Backend& b, call c,
                                          const std::vector<std::int64_t>& mine) {
  std::vector<std::int64_t> theirs(
      mine.size() * (Kind == operation::all_gather ? b.state().global_ranks.size() : 1));
  c.type = element_of<std::int64_t>;
  exchange_staged<Kind>(b, c, input_of(mine), output_of(theirs));
  return theirs;
}

/// `counts` holds, for each rank in turn, its count in each of the layouts.
template <class Count>
std::vector<layout> layouts_from(const communicator_state& state, const call& c,
                                 const std::vector<Count>& counts) {
  const std::size_t number = counts.size() / state.global_ranks.size();
  std::vector<layout> layouts;
  for (std::size_t index = 0; index < number; ++index) {
    std::vector<std::size_t> by_rank;
    by_rank.reserve(state.global_ranks.size());
    std::size_t total = 0;
    for (int rank = 0; rank < state.size; ++rank) {
      const any_count count = counts[(by_rank.size() * number) + index];
      if (const std::string fault = count_fault(rank, count, total); !fault.empty()) {
        throw argument_error(
            state.message(c, number == 1 ? fault : concat("in layout ", index, ", ", fault)));
      }
      total += by_rank.emplace_back(count.value());
    }
    layouts.emplace_back(by_rank, c.where);
  }
  return layouts;
}

/// Gives each layout's counts to their ranks, in one all-to-all.
template <class Backend>
std::vector<layout> transpose_layouts(const Backend& b, const call& c,
                                      std::span<const layout> layouts) {
  begin_blocking(b, c);
  for (const layout& one : layouts) require_entries(b.state(), c, "the layout", one.size());
  std::vector<std::int64_t> sent;
  for (int rank = 0; rank < b.state().size; ++rank) {
    for (const layout& one : layouts) sent.push_back(static_cast<std::int64_t>(one.count(rank)));
  }
  return layouts_from(b.state(), c, exchange_values<operation::all_to_all>(b, c, sent));
}

}  // namespace SPANCL_NAMESPACE::detail
