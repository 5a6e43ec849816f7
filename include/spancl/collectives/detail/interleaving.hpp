#pragma once

// How `all_gather_along` and `reduce_scatter_along` are checked and composed.

#include <spancl/collectives/detail/submit.hpp>

#include <cstddef>
#include <string>

namespace SPANCL_NAMESPACE::detail {

/// The larger buffer of a call along a dimension, in which the ranks' blocks are interleaved.
template <class Byte>
struct interleaved : block<Byte> {
  std::byte* scratch;
  std::size_t slices;
};

template <>
struct composition<collective::all_gather_along> : takes<input, interleaved<std::byte>> {
  template <class Backend>
  static status run(const Backend& b, const call& c, input in, interleaved<std::byte> out) {
    const bool is_direct = out.slices <= 1 || in.count == 0;
    const output whole{is_direct ? out.data : out.scratch, out.count};
    b.complete(b.launch(tag<collective::all_gather>{}, c, in, whole));
    if (is_direct) return 0;
    const auto ranks = static_cast<std::size_t>(b.state().size);
    const std::size_t run = in.count / out.slices * c.type.size;
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      b.copy(c, {out.scratch + (rank * run * out.slices), run, out.data + (rank * run), ranks * run,
                 run, out.slices});
    }
    return 0;
  }
};

template <>
struct composition<collective::reduce_scatter_along> : takes<interleaved<const std::byte>, output> {
  template <class Backend>
  static status run(const Backend& b, const call& c, interleaved<const std::byte> in, output out) {
    const bool is_direct = in.slices <= 1 || out.count == 0;
    const auto ranks = static_cast<std::size_t>(b.state().size);
    for (std::size_t rank = 0; !is_direct && rank < ranks; ++rank) {
      const std::size_t run = out.count / in.slices * c.type.size;
      b.copy(c, {in.data + (rank * run), ranks * run, in.scratch + (rank * run * in.slices), run,
                 run, in.slices});
    }
    const input whole{is_direct ? in.data : in.scratch, in.count};
    return b.launch(tag<collective::reduce_scatter>{}, c, whole, out);
  }
};

/// Requires that `scratch` has room for `whole`, and that this much of it overlaps no buffer.
template <class WholeByte, class OtherByte>
void require_room(communicator_state& state, const call& c, output scratch, block<WholeByte> whole,
                  const char* whole_roles, block<OtherByte> other, const char* other_roles) {
  if (scratch.count < whole.count) {
    refuse(state, c, "scratch has ", scratch.count, " elements, but needs ", whole.count);
  }
  scratch.count = whole.count;
  require_apart(state, c, whole_roles, scratch, whole);
  require_apart(state, c, other_roles, scratch, other);
  if (!state.settings.checked) return;
  std::string fault = operand_fault(state, "scratch", operand(scratch));
  if (open_batch* const batch = state.batch(); batch != nullptr && fault.empty()) {
    batch->add(state);
    fault = batch->buffers.add_scratch(state, c, scratch);
  }
  if (!fault.empty()) refuse_call(state, c, fault);
}

inline void require_divisible(communicator_state& state, const call& c, std::size_t extent) {
  if (extent % static_cast<std::size_t>(state.size) != 0) {
    refuse(state, c, "the dimension's extent is ", extent, ", which does not divide evenly among ",
           state.size, " ranks");
  }
}

/// The checks that both calls share. `whole` is the larger buffer and `part` the smaller.
template <class WholeByte, class PartByte>
interleaved<WholeByte> interleave(communicator_state& state, const call& c, block<WholeByte> whole,
                                  block<PartByte> part, output scratch, std::size_t slices) {
  // The copies would reach the stream before the batch's work.
  require_no_batch(state, c);
  require_apart(state, c, "input and output", whole, part);
  if (slices > 1) {
    require_room(state, c, scratch, whole, "scratch and the larger buffer", part,
                 "scratch and the smaller buffer");
  }
  return {whole, scratch.data, slices};
}

}  // namespace SPANCL_NAMESPACE::detail
