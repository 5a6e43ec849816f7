#pragma once

// The collectives that reduce. The two that scatter need their contribution to be within the piece
// limit.

#include <spancl/mpi/detail/movements.hpp>
#include <spancl/mpi/detail/mpi_reduction.hpp>

#include <mpi.h>

#include <algorithm>
#include <cstddef>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail::host {

/// Widened pieces go through scratch space, which is kept, so they are shorter.
inline std::size_t longest_piece(const host_state& state, const mpi_reduction& how) {
  constexpr std::size_t most_scratch = std::size_t{32} << 20U;
  if (!how.widens()) return state.piece_limit;
  return std::max<std::size_t>(std::min(state.piece_limit, most_scratch) / how.growth() / 8, 1) * 8;
}

inline void all_reduce(host_state& state, const call& c, input in, output out) {
  const std::size_t total = bytes_of(c, in);
  if (shares_memory(state, c))
    return shared_reduction(state, c, total).all_reduce(in.data, out.data);
  const mpi_reduction how(c, state.size);
  for_each_piece(total, longest_piece(state, how), [&](std::size_t at, std::size_t bytes) {
    std::byte* sent = how.widens() ? state.scratch.reserve(bytes * how.growth()) : out.data + at;
    how.contribute(in.data + at, sent, bytes);
    run_either(state, c, "MPI_Allreduce", MPI_Allreduce, MPI_Iallreduce, MPI_IN_PLACE, sent,
               how.count(bytes), how.type(), how.op());
    how.finish(sent, out.data + at, bytes);
  });
}

inline void reduce(host_state& state, const call& c, input in, output out) {
  const std::size_t total = bytes_of(c, in);
  const bool is_root = state.rank == c.root;
  if (shares_memory(state, c)) {
    return shared_reduction(state, c, total).reduce(in.data, is_root ? out.data : nullptr, c.root);
  }
  const mpi_reduction how(c, state.size);
  for_each_piece(total, longest_piece(state, how), [&](std::size_t at, std::size_t bytes) {
    const std::byte* from = in.data + at;
    std::byte* to = is_root ? out.data + at : nullptr;
    if (how.converts()) {
      std::byte* sent = is_root && !how.widens() ? to : state.scratch.reserve(bytes * how.growth());
      how.contribute(from, sent, bytes);
      from = sent;
      if (is_root) to = sent;
    }
    state.check(c,
                MPI_Reduce(unless_in_place(state, c, from, to, 0), to, how.count(bytes), how.type(),
                           how.op(), c.root, state.handle),
                "MPI_Reduce");
    if (is_root) how.finish(to, out.data + at, bytes);
  });
}

/// MPI gets buffers that are apart: its own in-place form would have to be used by all ranks, and
/// puts the result elsewhere.
template <class Blocks>
void reduce_scatter(host_state& state, const call& c, const Blocks& ins, std::size_t count,
                    output out) {
  const std::size_t total = count * c.type.size;
  if (shares_memory(state, c)) {
    return shared_reduction(state, c, total).reduce_scatter(ins, out.data);
  }
  const mpi_reduction how(c, state.size);
  const std::byte* from = ins.data;
  std::byte* to = out.data;
  const std::size_t sent = how.converts() ? total * how.growth() : 0;
  const bool is_apart = how.widens() || to == ins[state.rank].data || out.count == 0;
  // One byte more keeps the two addresses apart and not null, which MPI may check.
  std::byte* scratch =
      state.scratch.reserve(sent + (is_apart ? (bytes_of(c, out) * how.growth()) + 1 : 0));
  if (is_apart) to = scratch + sent;
  if (how.converts()) {
    how.contribute(from, scratch, total);
    from = scratch;
  }
  if constexpr (std::is_same_v<Blocks, packed_input>) {
    const auto unit = static_cast<std::size_t>(how.count(c.type.size));
    const int* counts = place_all(state, ins, unit).counts;
    state.check(c, MPI_Reduce_scatter(from, to, counts, how.type(), how.op(), state.handle),
                "MPI_Reduce_scatter");
  } else {
    const int each = how.count(bytes_of(c, out));
    state.check(c, MPI_Reduce_scatter_block(from, to, each, how.type(), how.op(), state.handle),
                "MPI_Reduce_scatter_block");
  }
  how.finish(to, out.data, bytes_of(c, out));
}

}  // namespace SPANCL_NAMESPACE::detail::host
