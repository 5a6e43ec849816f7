#pragma once

// The collectives that only move data, as bytes. Apart from `broadcast`, each needs its larger
// buffer to be within the piece limit.
//
// Where MPI_IN_PLACE must be given by all ranks or none, the choice never depends on this rank's
// pointers alone.

#include <spancl/mpi/detail/copying.hpp>
#include <spancl/mpi/detail/shared_collectives.hpp>

#include <mpi.h>

#include <algorithm>
#include <cstddef>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail::host {

using packed_input = packed_blocks<const std::byte>;
using packed_output = packed_blocks<std::byte>;

template <class Byte>
std::size_t bytes_of(const call& c, block<Byte> one) {
  return one.count * c.type.size;
}

template <class Byte>
int mpi_bytes(const call& c, block<Byte> one) {
  return static_cast<int>(bytes_of(c, one));
}

/// Counts and displacements as MPI takes them.
struct placement {
  int* counts;
  int* offsets;
};

/// `unit` is the number of MPI's elements in one of ours.
template <class Byte>
[[SPANCL_DETAIL_INLINE]] inline placement place_all(host_state& state,
                                                    const packed_blocks<Byte>& blocks,
                                                    std::size_t unit) {
  const placement placed{state.counts.data(), state.counts.data() + state.size};
  const std::size_t factor = blocks.width * unit;
  int start = 0;
  for (int rank = 0, size = state.size; rank < size; ++rank) {
    const auto end = static_cast<int>(blocks.offsets[rank + 1] * factor);
    placed.offsets[rank] = start;
    placed.counts[rank] = end - start;
    start = end;
  }
  return placed;
}

inline void broadcast(host_state& state, const call& c, input in, output out) {
  if (const std::size_t bytes = bytes_of(c, out); shares_memory(state, c)) {
    return shared_all_gather(state, c, in, root_block<std::byte>{{out.data, bytes}, c.root}, bytes,
                             senders::only(c.root));
  }
  const bool is_root = state.rank == c.root;
  // MPI only reads the root's buffer.
  std::byte* data = is_root ? const_cast<std::byte*>(in.data) : out.data;
  for_each_piece(bytes_of(c, out), state.piece_limit, [&](std::size_t at, std::size_t bytes) {
    run_either(state, c, "MPI_Bcast", MPI_Bcast, MPI_Ibcast, data + at, static_cast<int>(bytes),
               MPI_BYTE, c.root);
  });
  if (is_root) copy_bytes(in.data, out.data, bytes_of(c, out));
}

/// What MPI is to send in an all-gather of `bytes`. Whether that is MPI_IN_PLACE depends on the
/// size alone. Either answer costs an extra copy on the ranks whose buffers it does not suit, and
/// only a small block is cheap to copy aside.
inline const void* gather_source(host_state& state, const call& c, input in, std::byte* own,
                                 std::size_t bytes) {
  constexpr std::size_t large_gather = std::size_t{2} << 20U;
  if (bytes >= large_gather) {
    copy_bytes(in.data, own, bytes_of(c, in));
    return MPI_IN_PLACE;
  }
  if (in.data != own) return in.data;
  std::byte* apart = state.scratch.reserve(bytes_of(c, in));
  copy_bytes(in.data, apart, bytes_of(c, in));
  return apart;
}

inline void all_gather(host_state& state, const call& c, input in, output out) {
  const even_blocks<std::byte> outs{out.data, in.count, c.type.size};
  const std::size_t bytes = bytes_of(c, out);
  if (shares_memory(state, c))
    return shared_all_gather(state, c, in, outs, bytes, senders::all(state));
  const int each = mpi_bytes(c, in);
  const void* from = gather_source(state, c, in, outs[state.rank].data, bytes);
  run_either(state, c, "MPI_Allgather", MPI_Allgather, MPI_Iallgather, from, each, MPI_BYTE,
             out.data, each, MPI_BYTE);
}

inline void all_gather_v(host_state& state, const call& c, input in, packed_output outs) {
  const std::size_t bytes = outs.offset(state.size) * c.type.size;
  if (shares_memory(state, c))
    return shared_all_gather(state, c, in, outs, bytes, senders::all(state));
  const placement to = place_all(state, outs, c.type.size);
  const void* from = gather_source(state, c, in, outs[state.rank].data, bytes);
  state.check(c,
              MPI_Allgatherv(from, mpi_bytes(c, in), MPI_BYTE, outs.data, to.counts, to.offsets,
                             MPI_BYTE, state.handle),
              "MPI_Allgatherv");
}

/// `part`, or MPI_IN_PLACE if this is the root and `part` is its block of the larger buffer.
template <class Byte>
auto* unless_in_place(const host_state& state, const call& c, Byte* part, const std::byte* whole,
                      std::size_t offset) {
  using pointer = std::conditional_t<std::is_const_v<Byte>, const void*, void*>;
  const bool is_in_place = state.rank == c.root && part == whole + offset;
  return is_in_place ? pointer{MPI_IN_PLACE} : pointer{part};
}

inline void gather(host_state& state, const call& c, input in, output out) {
  const int each = mpi_bytes(c, in);
  const void* from = unless_in_place(state, c, in.data, out.data,
                                     bytes_of(c, in) * static_cast<std::size_t>(c.root));
  state.check(c, MPI_Gather(from, each, MPI_BYTE, out.data, each, MPI_BYTE, c.root, state.handle),
              "MPI_Gather");
}

inline void gather_v(host_state& state, const call& c, input in, packed_output outs) {
  const placement to = place_all(state, outs, c.type.size);
  const void* from =
      unless_in_place(state, c, in.data, outs.data, outs.offset(c.root) * c.type.size);
  state.check(c,
              MPI_Gatherv(from, mpi_bytes(c, in), MPI_BYTE, outs.data, to.counts, to.offsets,
                          MPI_BYTE, c.root, state.handle),
              "MPI_Gatherv");
}

inline void scatter(host_state& state, const call& c, input in, output out) {
  const int each = mpi_bytes(c, out);
  void* to = unless_in_place(state, c, out.data, in.data,
                             bytes_of(c, out) * static_cast<std::size_t>(c.root));
  state.check(c, MPI_Scatter(in.data, each, MPI_BYTE, to, each, MPI_BYTE, c.root, state.handle),
              "MPI_Scatter");
}

inline void scatter_v(host_state& state, const call& c, packed_input ins, output out) {
  const placement from = place_all(state, ins, c.type.size);
  void* to = unless_in_place(state, c, out.data, ins.data, ins.offset(c.root) * c.type.size);
  state.check(c,
              MPI_Scatterv(ins.data, from.counts, from.offsets, MPI_BYTE, to, mpi_bytes(c, out),
                           MPI_BYTE, c.root, state.handle),
              "MPI_Scatterv");
}

inline void all_to_all(host_state& state, const call& c, input in, output out) {
  const int each = mpi_bytes(c, in) / state.size;
  run_either(state, c, "MPI_Alltoall", MPI_Alltoall, MPI_Ialltoall, in.data, each, MPI_BYTE,
             out.data, each, MPI_BYTE);
}

/// Adds the send of an `input`, or the receive of an `output`. The last piece is never full, so
/// that ends with different sizes always notice.
template <class Byte>
void add_transfer(host_state& state, const call& c, block<Byte> message) {
  const int tag = is_point_to_point(c.kind) ? message_tag : composed_tag;
  if (tag == message_tag && is_compared(state, c))
    state.transfers.checks.start(state, c, state.handle);
  const std::size_t total = bytes_of(c, message);
  for (std::size_t at = 0; at <= total; at += state.piece_limit) {
    const auto bytes = static_cast<int>(std::min(state.piece_limit, total - at));
    state.transfers.add(message.data + at, bytes, c.peer, tag);
  }
}

/// Adds the transfers of an `all_to_all_v`. MPI's own stops half way on a rank that is sent too
/// much, and leaves the others waiting with no deadline.
inline void add_all_to_all_v(host_state& state, const call& c, packed_input ins,
                             packed_output outs) {
  call part = c;
  // Each rank begins with another, so that they do not all send to the same one.
  for (int distance = 1; distance < state.size; ++distance) {
    part.peer = (state.rank + state.size - distance) % state.size;
    if (outs.count(part.peer) != 0) add_transfer(state, part, outs[part.peer]);
    part.peer = (state.rank + distance) % state.size;
    if (ins.count(part.peer) != 0) add_transfer(state, part, ins[part.peer]);
  }
  copy_bytes(ins[state.rank].data, outs[state.rank].data, bytes_of(c, ins[state.rank]));
}

}  // namespace SPANCL_NAMESPACE::detail::host
