#pragma once

// Exchanging host values, for the blocking forms.

#include <spancl/collectives/detail/submit.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Runs an all-gather of one value, or an all-to-all, on the host. `begin_blocking` comes first.
template <collective Kind, class Backend>
std::vector<std::int64_t> exchange_values(const Backend& b, call c,
                                          const std::vector<std::int64_t>& mine) {
  std::vector<std::int64_t> theirs(
      Kind == collective::all_gather ? static_cast<std::size_t>(b.state().size) : mine.size());
  const std::size_t bytes = theirs.size() * sizeof(std::int64_t);
  c.type = element_of<std::int64_t>;
  std::byte* staged = b.stage(c, 2 * bytes);
  std::memcpy(staged + bytes, mine.data(), mine.size() * sizeof(std::int64_t));
  submit_and_wait<Kind>(b, c, {staged + bytes, mine.size()}, {staged, theirs.size()});
  std::memcpy(theirs.data(), staged, bytes);
  return theirs;
}

template <class Backend>
layout layout_from(const Backend& b, const call& c, const std::vector<std::int64_t>& counts) {
  try {
    return layout(counts, c.where);
  } catch (const argument_error& refusal) {
    const std::string_view text = refusal.what();
    throw argument_error(b.state().message(c, text.substr(text.find(": ") + 2)));
  }
}

}  // namespace SPANCL_NAMESPACE::detail
