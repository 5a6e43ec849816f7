#pragma once

// Exchanging host values, for the blocking forms.

#include <spancl/collectives/detail/submit.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Runs an all-gather or an all-to-all on the host. `begin_blocking` comes first.
template <operation Kind, class Backend>
std::vector<std::int64_t> exchange_values(const Backend& b, call c,
                                          const std::vector<std::int64_t>& mine) {
  std::vector<std::int64_t> theirs(
      mine.size() * (Kind == operation::all_gather ? b.state().global_ranks.size() : 1));
  const std::size_t bytes = theirs.size() * sizeof(std::int64_t);
  c.type = element_of<std::int64_t>;
  std::byte* staged = b.stage(c, bytes + (mine.size() * sizeof(std::int64_t)));
  std::memcpy(staged + bytes, mine.data(), mine.size() * sizeof(std::int64_t));
  submit_and_wait<Kind>(b, c, {staged + bytes, mine.size()}, {staged, theirs.size()});
  std::memcpy(theirs.data(), staged, bytes);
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
