#pragma once

// How `all_to_all_along` is checked and composed: one all-to-all, with a copy before it if the
// ranks' pieces are interleaved in the input, and one after it if they are in the output.

#include <spancl/collectives/all_to_all.hpp>
#include <spancl/collectives/detail/interleaving.hpp>
#include <spancl/core/dimension.hpp>

#include <cstddef>
#include <memory>
#include <span>

namespace SPANCL_NAMESPACE::detail {

/// Into how many runs each rank's piece is cut, in the input and in the output.
struct slice_counts {
  std::size_t in = 1;
  std::size_t out = 1;
};

struct transposed : output {
  std::byte* scratch;
  slice_counts slices;
};

/// Checks the call, and adds to it what the ranks must agree on about the shape.
inline transposed transpose(communicator_state& state, call& c, input in, output out,
                            output scratch, const dimension& split, int join) {
  const std::span<const std::size_t> shape = access::shape_of(split);
  const auto dimensions = static_cast<int>(shape.size());
  if (shape.empty()) refuse(state, c, "the shape has more than 16 dimensions");
  if (join < -dimensions || join >= dimensions) {
    refuse(state, c, "there is no dimension ", join, " to join along in a shape of ", dimensions);
  }
  slice_counts slices;
  if (state.size > 1 && split.total() != 0) {
    const auto joined = static_cast<std::size_t>(join < 0 ? join + dimensions : join);
    slices.in = split.outer();
    for (const std::size_t extent : shape.first(joined)) slices.out *= extent;
    if (access::index_of(split) < joined) slices.out /= static_cast<std::size_t>(state.size);
  }
  c.root = static_cast<int>(mix(mix(slices.in) + slices.out));

  require_count(state, c, "input", in.count, "the shape has", split.total());
  require_divisible(state, c, split.extent());
  require_count(state, c, "output", out.count, "the input has", in.count);
  require_apart(state, c, "input and output", in, out);
  if (slices.in > 1 || slices.out > 1) {
    require_room(state, c, scratch, in, "scratch and input", out, "scratch and output");
  }
  return {out, scratch.data, slices};
}

/// Copies between a buffer in which the ranks' pieces are interleaved and one that has them whole.
template <class Backend>
class piece_copy final : public queued_calls {
 public:
  piece_copy(const Backend& b, const call& c, const std::byte* from, std::byte* to,
             std::size_t slices, bool is_packing)
      : backend_(b), call_(c), from_(from), to_(to), slices_(slices), is_packing_(is_packing) {}

  void run() override {
    const auto ranks = static_cast<std::size_t>(backend_.state().size);
    const std::size_t piece = call_.count / ranks * call_.type.size;
    const std::size_t run = piece / slices_;
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      backend_.copy(call_, is_packing_
                               ? strided_copy{from_ + (rank * run), ranks * run,
                                              to_ + (rank * piece), run, run, slices_}
                               : strided_copy{from_ + (rank * piece), run, to_ + (rank * run),
                                              ranks * run, run, slices_});
    }
  }

  /// A batch launches its calls only at its end, so the copy has to wait for that too.
  void run_or_queue() {
    open_batch* const batch = backend_.state().batch();
    if (batch == nullptr) return run();
    (is_packing_ ? batch->before_launch : batch->after_launch)
        .push_back(std::make_unique<piece_copy>(*this));
  }

 private:
  Backend backend_;
  call call_;
  const std::byte* from_;
  std::byte* to_;
  std::size_t slices_;
  bool is_packing_;
};

template <>
struct composition<collective::all_to_all_along> : takes<input, transposed> {
  template <class Backend>
  static status run(const Backend& b, const call& c, input in, transposed out) {
    const bool unpacks = out.slices.out > 1;
    if (out.slices.in > 1) {
      // The output is free until the last copy, so one scratch buffer serves both.
      std::byte* const packed = unpacks ? out.data : out.scratch;
      piece_copy(b, c, in.data, packed, out.slices.in, true).run_or_queue();
      in.data = packed;
    }
    const status result = launch_or_compose<collective::all_to_all>(
        b, c, in, output{unpacks ? out.scratch : out.data, out.count});
    if (!unpacks) return result;
    b.complete(result);
    piece_copy(b, c, out.scratch, out.data, out.slices.out, false).run_or_queue();
    return 0;
  }
};

}  // namespace SPANCL_NAMESPACE::detail
