#pragma once

#include <spancl/mpi/detail/reducer.hpp>
#include <spancl/mpi/detail/shared_steps.hpp>

#include <algorithm>
#include <cstddef>

namespace SPANCL_NAMESPACE::detail::host {

/// An output of this size would not stay in the cache.
inline constexpr std::size_t shortest_streamed = std::size_t{64} << 20U;

/// Blocks of bytes of which only the root's is not empty.
template <class Byte>
struct root_block {
  static constexpr std::size_t element_size = 1;

  block<Byte> whole;
  int root;

  block<Byte> operator[](int rank) const { return {whole.data, rank == root ? whole.count : 0}; }
};

/// Gives this rank its own block and those of the ranks `from`, of `bytes` in all. Each step
/// carries a chunk of every block.
template <class Blocks>
void shared_all_gather(host_state& state, const call& c, input in, const Blocks& outs,
                       std::size_t bytes, senders from) {
  const auto size_of = [&](int rank) { return outs[rank].count * outs.element_size; };
  std::size_t longest = 0;
  for (int rank = 0; rank < state.size; ++rank) longest = std::max(longest, size_of(rank));
  const std::size_t rounds = divide_up(longest, slot::capacity);
  const auto copy_out = bytes < shortest_streamed ? copy_bytes : stream_bytes;
  shared_steps steps(state, c);
  for (std::size_t round = 0; round < rounds; ++round) {
    const chunk own = chunk_of(size_of(state.rank), rounds, round);
    steps.fill(in.data + own.start, own.bytes);
    steps.publish_and_wait(from);
    // Its own first, while that is in the cache.
    copy_out(in.data + own.start, outs[state.rank].data + own.start, own.bytes);
    for (int rank = from.first; rank < from.end; ++rank) {
      if (rank == state.rank) continue;
      const chunk part = chunk_of(size_of(rank), rounds, round);
      copy_out(steps.data_of(rank), outs[rank].data + part.start, part.bytes);
    }
  }
}

/// Carries out the transfers that all ranks have queued for `c`. Each step carries a chunk for
/// every other rank, until none has more.
inline void shared_exchange(host_state& state, const call& c) {
  // Where each rank knows only its own count, `c` has none, and it takes all to compare them.
  const bool scatters = is_any(c.kind, operation::scatter, operation::scatter_v) && c.count != 0;
  const bool gathers = is_any(c.kind, operation::gather, operation::gather_v) && c.count != 0;
  // A slot has a part for each other rank, or only for the root.
  const auto parts = static_cast<std::size_t>(gathers ? 1 : state.size - 1);
  const auto place = [&](int from, int to) {
    return static_cast<std::size_t>(gathers ? 0 : to > from ? to - 1 : to);
  };
  const std::size_t full_pitch = slot::capacity / parts / cache_line * cache_line;
  // Both ends know how much is left. Even shares take less time than full ones and a short one.
  const auto share = [](std::size_t left, std::size_t pitch) {
    return left <= pitch ? left : chunk_of(left, divide_up(left, pitch), 0).bytes;
  };
  const auto for_others = [&](senders some, auto action) {
    for (int rank = some.first; rank < some.end; ++rank) {
      if (rank != state.rank) action(rank, state.pair_with(rank));
    }
  };
  const senders all = senders::all(state);
  // To leave a gather, a rank must know that no other has more. An idle one may lack the type.
  const bool leaves = gathers && state.pair_with(c.root).sent.size() != 0 && state.rank != c.root &&
                      c.count * c.type.size <= full_pitch;
  const senders from = leaves ? senders::none() : scatters ? senders::only(c.root) : all;
  // A scatter's counts are among the terms of the step, which leaves the type.
  const call_summary what = call_summary::of(c);
  const std::uint64_t note = scatters ? what.element_weight() : what.typed_balance();
  shared_steps steps(state, c, note);
  for (bool has_more = true; has_more;) {
    std::size_t longest = 0;
    for_others(all, [&](int, const auto& pair) { longest = std::max(longest, pair.sent.size()); });
    const std::size_t pitch = longest * parts <= slot::brief_capacity ? longest : full_pitch;
    std::byte* const next = steps.next_slot(pitch * parts);
    for_others(all, [&](int rank, auto& pair) {
      pair.sent.copy_to(next + (place(state.rank, rank) * pitch), share(pair.sent.size(), pitch));
    });
    has_more = longest > pitch;
    steps.publish_and_wait(from, has_more);
    std::uint64_t imbalance = scatters || leaves ? 0 : note;
    for_others(from, [&](int rank, const auto& pair) {
      const slot& theirs = steps.slot_of(rank);
      has_more = has_more || theirs.has_more;
      if (!scatters) imbalance += theirs.note;
      if (scatters && pair.received.size() != 0) imbalance = theirs.note - note;
    });
    if (imbalance != 0) [[unlikely]]
      steps.disagree();
    for_others(from, [&](int rank, auto& pair) {
      const std::size_t brief = steps.slot_of(rank).brief_bytes;
      const std::size_t theirs = brief != 0 ? brief / parts : full_pitch;
      pair.received.fill_from(steps.data_of(rank) + (place(rank, state.rank) * theirs),
                              share(pair.received.size(), theirs));
    });
  }
  for_others(all, [&](int rank, const auto& pair) {
    if (pair.received.size() != 0) [[unlikely]]
      state.fail_as_unequal(c, concat("rank ", rank, " sent too little"));
  });
  state.pair_with(state.rank).deliver_to_itself();
}

/// One reduction through a shared window, of `bytes` from each rank.
///
/// Every total is added up in rank order, so all ranks get the same bits.
class shared_reduction {
 public:
  shared_reduction(host_state& state, const call& c, std::size_t bytes)
      : state_(state), how_(c, state.size), steps_(state, c, how_.factor()), bytes_(bytes) {
    state.terms.resize(ranks());
  }

  void all_reduce(const std::byte* in, std::byte* out) {
    if (bytes_ > longest_unsliced()) return reduce_in_slices(in, out);
    steps_.fill(in, bytes_);
    steps_.publish_and_wait();
    add_up(in, 0, out, out, bytes_);
  }

  /// `out` is null except at the root. Up to three ranks would gain nothing by sharing the adding.
  void reduce(const std::byte* in, std::byte* out, int root) {
    if (state_.size > 3 && bytes_ > longest_unsliced()) return reduce_in_slices(in, out);
    reduce_scatter(root_block<const std::byte>{{in, bytes_}, root}, out);
  }

  /// Gives this rank the totals of its block. Each step carries a chunk of every block.
  template <class Blocks>
  void reduce_scatter(const Blocks& ins, std::byte* out) {
    const int self = state_.rank;
    const auto size_of = [&](int rank) { return ins[rank].count * ins.element_size; };
    // Rounding each chunk up to whole cache lines must not overfill the slot.
    const std::size_t room = slot::capacity - (cache_line * ranks());
    // Each of two ranks sends only the other's block, so each block can have the whole slot.
    const std::size_t rounds = state_.size == 2
                                   ? divide_up(std::max(size_of(0), size_of(1)), slot::capacity)
                                   : divide_up(bytes_, room);
    for (std::size_t round = 0; round < rounds; ++round) {
      const auto part_of = [&](int rank) { return chunk_of(size_of(rank), rounds, round); };
      const chunk own = part_of(self);
      std::size_t own_place = 0;
      if (state_.size == 2) {
        const chunk theirs = part_of(1 - self);
        steps_.fill(ins[1 - self].data + theirs.start, theirs.bytes);
      } else {
        std::size_t length = 0;
        for (int rank = 0; rank < state_.size; ++rank) length += whole_lines(part_of(rank).bytes);
        std::byte* const next = steps_.next_slot(length);
        std::size_t place = 0;
        for (int rank = 0; rank < state_.size; ++rank) {
          const chunk part = part_of(rank);
          if (rank == self) {
            own_place = place;
          } else {
            copy_bytes(ins[rank].data + part.start, next + place, part.bytes);
          }
          place += whole_lines(part.bytes);
        }
      }
      steps_.publish_and_wait(own.bytes != 0 ? senders::all(state_) : senders::none());
      if (own.bytes == 0) continue;
      add_up(ins[self].data + own.start, own_place, out + own.start, out + own.start, own.bytes);
    }
  }

 private:
  [[nodiscard]] std::size_t ranks() const { return static_cast<std::size_t>(state_.size); }

  /// Up to here, reading every rank's whole input costs less than waiting a second time. Two ranks
  /// read no more that way, and only add more.
  [[nodiscard]] std::size_t longest_unsliced() const { return state_.size == 2 ? 32768 : 4096; }

  /// Adds this rank's `own` data to what the others have published at `place` in their slots.
  void add_up(const std::byte* own, std::size_t place, std::byte* out, std::byte* copy,
              std::size_t bytes) const {
    for (int rank = 0; rank < state_.size; ++rank) {
      term& one = state_.terms[static_cast<std::size_t>(rank)];
      const bool is_own = rank == state_.rank;
      one.data = is_own ? own : steps_.data_of(rank) + place;
      one.factor = is_own ? how_.factor() : steps_.slot_of(rank).note;
    }
    how_.reduce(state_.terms, out, copy, bytes);
  }

  /// The data is cut into rounds, and each round into one slice for each rank. A slice passes
  /// through three steps: all ranks publish it, its rank adds it up and publishes the total, and
  /// all copy that out. Three rounds are under way at once, so that each costs only one wait.
  ///
  /// With two ranks the next slot is the one that is being read. So a total replaces its term, and
  /// a new slice replaces the total that has just been copied out.
  void reduce_in_slices(const std::byte* in, std::byte* out) {
    const std::size_t longest = slot::capacity / ranks() / cache_line * cache_line;
    const std::size_t rounds = divide_up(bytes_, longest * ranks());
    const std::size_t pitch = whole_lines(divide_up(bytes_, rounds * ranks()));
    // Empty for a round before the first or after the last.
    const auto slice_of = [&](std::size_t round, std::size_t rank) {
      const std::size_t start =
          round < rounds ? std::min(bytes_, ((round * ranks()) + rank) * pitch) : bytes_;
      return chunk{start, std::min(pitch, bytes_ - start)};
    };
    for (std::size_t step = 0; step < rounds + 2; ++step) {
      std::byte* const next = steps_.next_slot();
      for (std::size_t rank = 0; rank < ranks(); ++rank) {
        const std::size_t place = rank * pitch;
        if (static_cast<int>(rank) == state_.rank) {
          const chunk own = slice_of(step - 1, rank);
          if (own.bytes == 0) continue;
          std::byte* const total = next + place;
          add_up(in + own.start, place, out != nullptr ? out + own.start : total, total, own.bytes);
        } else {
          const chunk done = slice_of(step - 2, rank);
          const chunk fresh = slice_of(step, rank);
          const std::byte* const total = steps_.data_of(static_cast<int>(rank)) + place;
          if (out != nullptr) copy_bytes(total, out + done.start, done.bytes);
          copy_bytes(in + fresh.start, next + place, fresh.bytes);
        }
      }
      if (step <= rounds) steps_.publish_and_wait();
    }
  }

  host_state& state_;
  reducer how_;
  shared_steps steps_;
  std::size_t bytes_;
};

}  // namespace SPANCL_NAMESPACE::detail::host
