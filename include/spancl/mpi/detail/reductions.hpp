#pragma once

// The collectives that reduce. The two that scatter need their input to be within the piece limit.

#include <spancl/mpi/detail/movements.hpp>
#include <spancl/mpi/detail/shared_reduction.hpp>

#include <mpi.h>

#include <cstddef>

namespace SPANCL_NAMESPACE::detail::host {

inline void all_reduce(host_state& state, const call& c, input in, output out) {
  const std::size_t total = bytes_of(c, in);
  if (shares_memory(state, c)) {
    shared_reduction(state, c, in.data, total).all_reduce(out.data);
    return;
  }
  const reducer how(c, state.size);
  const mpi_step step(how);
  how.contribute(in.data, out.data, total);
  for_each_piece(total, state.piece_limit, [&](std::size_t at, std::size_t bytes) {
    run_either(state, c, "MPI_Allreduce", MPI_Allreduce, MPI_Iallreduce, MPI_IN_PLACE,
               out.data + at, static_cast<int>(how.scalars_in(bytes)), step.type(), step.op());
  });
  how.finish(out.data, total);
}

inline void reduce(host_state& state, const call& c, input in, output out) {
  const reducer how(c, state.size);
  const mpi_step step(how);
  const bool is_root = state.rank == c.root;
  for_each_piece(bytes_of(c, in), state.piece_limit, [&](std::size_t at, std::size_t bytes) {
    const std::byte* from = in.data + at;
    std::byte* to = is_root ? out.data + at : nullptr;
    if (how.scales()) {
      std::byte* scaled = is_root ? to : state.scratch.reserve(bytes);
      how.contribute(from, scaled, bytes);
      from = scaled;
    }
    state.check(c,
                MPI_Reduce(unless_in_place(state, c, from, to, 0), to,
                           static_cast<int>(how.scalars_in(bytes)), step.type(), step.op(), c.root,
                           state.handle),
                "MPI_Reduce");
    if (is_root) how.finish(to, bytes);
  });
}

/// Returns false, having done nothing, if MPI is to do it. Past one slot, the ranks would take
/// turns at adding up.
template <class Blocks>
bool reduce_scatter_in_window(host_state& state, const call& c, const Blocks& ins,
                              std::size_t total, output out) {
  const std::size_t bytes = total * c.type.size;
  if (bytes > slot::capacity || !shares_memory(state, c)) return false;
  shared_reduction(state, c, ins.data, bytes, fingerprint(ins, state.size))
      .reduce_scatter(ins[state.rank].data, bytes_of(c, out), out.data);
  return true;
}

/// Calls `scatter(from, to, step)` with buffers that are apart. MPI's own in-place form would have
/// to be used by all ranks, and puts the result elsewhere.
template <class Scatter>
void reduce_and_scatter(host_state& state, const call& c, input in, const std::byte* own_block,
                        output out, Scatter scatter) {
  const reducer how(c, state.size);
  const std::byte* from = in.data;
  std::byte* to = out.data;
  if (how.scales()) {
    std::byte* scaled = state.scratch.reserve(bytes_of(c, in));
    how.contribute(in.data, scaled, bytes_of(c, in));
    from = scaled;
  } else if (to == own_block || out.count == 0) {
    to = state.scratch.reserve(bytes_of(c, out) + 1);
  }
  scatter(from, to, mpi_step(how));
  copy_bytes(to, out.data, bytes_of(c, out));
  how.finish(out.data, bytes_of(c, out));
}

inline void reduce_scatter(host_state& state, const call& c, input in, output out) {
  const even_blocks<const std::byte> ins{in.data, out.count, c.type.size};
  if (reduce_scatter_in_window(state, c, ins, in.count, out)) return;
  const int each = static_cast<int>(out.count * c.type.lanes);
  reduce_and_scatter(
      state, c, in, ins[state.rank].data, out,
      [&](const void* from, void* to, const mpi_step& step) {
        state.check(c,
                    MPI_Reduce_scatter_block(from, to, each, step.type(), step.op(), state.handle),
                    "MPI_Reduce_scatter_block");
      });
}

inline void reduce_scatter_v(host_state& state, const call& c, packed_input ins, output out) {
  if (reduce_scatter_in_window(state, c, ins, ins.offset(state.size), out)) return;
  const int* counts = place_all(state, ins, c.type.lanes).counts;
  reduce_and_scatter(
      state, c, {ins.data, ins.offset(state.size)}, ins[state.rank].data, out,
      [&](const void* from, void* to, const mpi_step& step) {
        state.check(c, MPI_Reduce_scatter(from, to, counts, step.type(), step.op(), state.handle),
                    "MPI_Reduce_scatter");
      });
}

}  // namespace SPANCL_NAMESPACE::detail::host
