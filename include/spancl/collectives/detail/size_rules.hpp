#pragma once

// The rules for the two buffers of a reduction, a broadcast, a gather or a scatter. Every rank has
// the `own` buffer. The `other` is as large or has a block for each rank, and only the root uses it
// if there is one. In place, `own` is this rank's block of `other`.

#include <spancl/collectives/detail/argument_rules.hpp>

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail {

/// Empties `other` on a rank that does not use it. `blocks` is for a `_v` call, and `index` is the
/// buffers' place in a fused list.
template <class OwnByte, class OtherByte>
[[SPANCL_DETAIL_INLINE]] inline void require_sizes(communicator_state& state, const call& c,
                                                   block<OwnByte> own, block<OtherByte>& other,
                                                   const layout* blocks = nullptr, int index = -1) {
  constexpr bool owns_input = std::is_const_v<OwnByte>;
  const buffer_name other_name(owns_input ? "output" : "input", index);
  if (has_root(c.kind)) require_rank(state, c, "root", c.root);
  const bool is_unused = has_root(c.kind) && state.rank != c.root;
  const bool is_given = !is_unused || other.count != 0;
  std::size_t offset = 0;
  if (blocks != nullptr) {
    require_entries(state, c, "the layout", blocks->size());
    const auto placed = access::place<const std::byte>(nullptr, *blocks, 0);
    require_count(state, c, owns_input ? "input" : "output", own.count,
                  "the layout gives this rank", placed.count(state.rank));
    offset = placed.offset(state.rank);
    if (is_given) require_total(state, c, other_name, other.count, *blocks);
  } else if (!is_any(c.kind, operation::all_reduce, operation::reduce, operation::broadcast)) {
    offset = own.count * static_cast<std::size_t>(state.rank);
    if (is_given) require_count_per_rank(state, c, other_name, other.count, own.count);
  } else if (is_given) {
    require_count(state, c, other_name, other.count,
                  owns_input ? "the input has" : "the output has", own.count);
  }
  if (is_unused) other = {};
  if (overlaps(c, own, other) && address_of(own) != address_of(other) + (offset * c.type.size))
      [[unlikely]] {
    refuse(state, c,
           owns_input ? "input and output overlap: the input starts "
                      : "input and output overlap: the output starts ",
           static_cast<std::intptr_t>(address_of(own) - address_of(other)),
           owns_input ? " bytes into the output" : " bytes into the input",
           ", but in place it must start at byte ", offset * c.type.size);
  }
}

}  // namespace SPANCL_NAMESPACE::detail
