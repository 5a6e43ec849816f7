#pragma once

// How the calls along a dimension are checked and composed. Each is one collective, with a copy
// before it if the ranks' pieces are interleaved in the input, and one after it if they are in the
// output.

#include <spancl/collectives/all_to_all.hpp>
#include <spancl/collectives/detail/packed/local_work.hpp>
#include <spancl/core/dimension.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// A buffer in which each rank's piece is cut into `slices` runs. If there are several, the
/// collective uses `packed` in its place, which has the pieces whole.
template <class Byte>
struct interleaved : block<Byte> {
  std::size_t slices = 1;
  std::byte* packed = nullptr;

  [[nodiscard]] bool needs_copy() const { return slices > 1 && this->count != 0; }
  [[nodiscard]] block<Byte> contiguous() const {
    return {needs_copy() ? packed : this->data, this->count};
  }

  /// Packs an input, or unpacks an output.
  template <class Backend>
  void copy(const Backend& b, const call& c) const {
    const auto ranks = static_cast<std::size_t>(b.state().size);
    const std::size_t piece = this->count / ranks * c.type.size;
    const std::size_t run = piece / slices;
    const auto copy_of = [&](std::size_t rank) -> strided_copy {
      Byte* const spread = this->data + (rank * run);
      if constexpr (std::is_const_v<Byte>) {
        return {spread, ranks * run, packed + (rank * piece), run, run, slices};
      } else {
        return {packed + (rank * piece), run, spread, ranks * run, run, slices};
      }
    };
    // One kernel where the file has a CUDA compiler, and else a 2-D copy for each rank.
    std::array<strided_copy, 64> copies;
    for (std::size_t first = 0; first < ranks; first += copies.size()) {
      const std::span some(copies.data(), std::min(copies.size(), ranks - first));
      for (std::size_t at = 0; at < some.size(); ++at) some[at] = copy_of(first + at);
      if constexpr (has_local_work<Backend>) {
        local_work<Backend>::template copy<std::byte, std::byte>(b, c, some);
      } else {
        for (const strided_copy& one : some) b.copy(c, one);
      }
    }
  }
};

using interleaved_input = interleaved<const std::byte>;
using interleaved_output = interleaved<std::byte>;

template <operation Inner>
struct between_copies : takes<interleaved_input, interleaved_output> {
  static void add_steps(auto& steps, in_type in, out_type out) {
    if (out.needs_copy()) {
      steps.use_scratch(out.contiguous());
    } else if (in.needs_copy()) {
      steps.use_scratch({in.packed, in.count});
    }
    if (in.needs_copy()) steps.local([in](const auto& b, const call& c) { in.copy(b, c); });
    add_exchange<Inner>(steps, in.contiguous(), out.contiguous());
    if (out.needs_copy()) steps.local([out](const auto& b, const call& c) { out.copy(b, c); });
  }
};

template <>
struct composition<operation::all_gather_along> : between_copies<operation::all_gather> {};
template <>
struct composition<operation::reduce_scatter_along> : between_copies<operation::reduce_scatter> {};
template <>
struct composition<operation::all_to_all_along> : between_copies<operation::all_to_all> {};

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
  if (state.settings.checked) check_scratch(state, c, scratch);
}

inline void require_divisible(communicator_state& state, const call& c, std::size_t extent) {
  if (extent % static_cast<std::size_t>(state.size) != 0) {
    refuse(state, c, "the dimension's extent is ", extent, ", which does not divide evenly among ",
           state.size, " ranks");
  }
}

/// The checks that a gather and a reduce-scatter share. `whole` is the larger buffer and `part` the
/// smaller.
template <class WholeByte, class PartByte>
interleaved<WholeByte> interleave(communicator_state& state, const call& c, block<WholeByte> whole,
                                  block<PartByte> part, output scratch, std::size_t slices) {
  require_apart(state, c, "input and output", whole, part);
  if (slices > 1) {
    require_room(state, c, scratch, whole, "scratch and the larger buffer", part,
                 "scratch and the smaller buffer");
  }
  return {whole, slices, scratch.data};
}

/// Checks an all-to-all, and adds to the call what the ranks must agree on about the shape.
inline std::pair<interleaved_input, interleaved_output> transpose(communicator_state& state,
                                                                  call& c, input in, output out,
                                                                  output scratch,
                                                                  const dimension& split,
                                                                  int join) {
  const std::span<const std::size_t> shape = access::shape_of(split);
  const auto dimensions = static_cast<int>(shape.size());
  if (shape.empty()) refuse(state, c, "the shape has more than 16 dimensions");
  if (join < -dimensions || join >= dimensions) {
    refuse(state, c, "there is no dimension ", join, " to join along in a shape of ", dimensions);
  }
  interleaved_input from{in};
  interleaved_output to{out, 1, scratch.data};
  if (state.size > 1 && split.total() != 0) {
    const auto joined = static_cast<std::size_t>(join < 0 ? join + dimensions : join);
    from.slices = split.outer();
    for (const std::size_t extent : shape.first(joined)) to.slices *= extent;
    if (access::index_of(split) < joined) to.slices /= static_cast<std::size_t>(state.size);
  }
  // The output is free until the last copy, so one scratch buffer serves both.
  from.packed = to.slices > 1 ? out.data : scratch.data;
  c.shape = (from.slices << 32U) ^ to.slices;
  c.view = access::view_of(split);
  require_count(state, c, "input", in.count, "the shape has", split.total());
  require_divisible(state, c, split.extent());
  require_count(state, c, "output", out.count, "the input has", in.count);
  require_apart(state, c, "input and output", in, out);
  if (from.slices > 1 || to.slices > 1) {
    require_room(state, c, scratch, in, "scratch and input", out, "scratch and output");
  }
  return {from, to};
}

}  // namespace SPANCL_NAMESPACE::detail
