#pragma once

// Exchanging host values, for the blocking forms.

#include <spancl/collectives/detail/submit.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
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

template <class Backend>
layout layout_from(const Backend& b, const call& c, const std::vector<std::int64_t>& counts) {
  int rank = 0;
  std::size_t total = 0;
  for (const any_count count : counts) {
    if (const std::string fault = count_fault(rank++, count, total); !fault.empty()) {
      throw argument_error(b.state().message(c, fault));
    }
    total += count.value();
  }
  return layout(counts, c.where);
}

}  // namespace SPANCL_NAMESPACE::detail
