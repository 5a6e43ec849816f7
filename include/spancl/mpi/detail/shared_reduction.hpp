#pragma once

#include <spancl/mpi/detail/reducer.hpp>
#include <spancl/mpi/detail/shared_steps.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace SPANCL_NAMESPACE::detail::host {

/// One reduction through a shared window, of `bytes` from each rank.
///
/// Every total is added up in rank order, so all ranks get the same bits.
class shared_reduction {
 public:
  shared_reduction(host_state& state, const call& c, const std::byte* in, std::size_t bytes,
                   std::uint64_t blocks = 0)
      : state_(state),
        steps_(state, c, {.bytes = bytes, .blocks = blocks, .type = c.type.type, .op = c.op.code}),
        how_(c, state.size),
        in_(in),
        bytes_(bytes) {}

  /// Gives every rank all totals, a slot's worth at a time.
  void all_reduce(std::byte* out) {
    for_each_piece(bytes_, slot::capacity, [&](std::size_t at, std::size_t bytes) {
      publish(in_ + at, bytes);
      if (state_.size == 2 || bytes <= longest_unsliced) {
        add_up(0, bytes, out + at);
      } else {
        add_up_in_slices(bytes, out + at);
      }
    });
  }

  /// Gives this rank the totals of the `bytes` at `own`. The input must fit in one slot.
  void reduce_scatter(const std::byte* own, std::size_t bytes, std::byte* out) {
    publish(in_, bytes_);
    add_up(static_cast<std::size_t>(own - in_), bytes, out);
  }

 private:
  // Up to here, reading every rank's whole chunk costs less than waiting a second time.
  static constexpr std::size_t longest_unsliced = 4096;
  static constexpr std::size_t cache_line = 64;

  void publish(const std::byte* chunk, std::size_t bytes) {
    chunk_ = chunk;
    how_.contribute(chunk, steps_.next_slot(), bytes);
    steps_.publish_and_wait();
  }

  void add_up(std::size_t at, std::size_t bytes, std::byte* total) const {
    const auto term = [&](int rank) -> const std::byte* {
      if (state_.size != 2 || rank != state_.rank) return steps_.data_of(rank) + at;
      if (!how_.scales()) return chunk_ + at;
      // What was published is the other rank's to overwrite, so a scaled input is scaled again.
      how_.contribute(chunk_ + at, total, bytes);
      return total;
    };
    how_.combine(term(0), term(1), total, bytes);
    for (int rank = 2; rank < state_.size; ++rank) how_.combine(total, term(rank), total, bytes);
    how_.finish(total, bytes);
  }

  /// Each rank adds up one slice and publishes it, and all copy them all out.
  void add_up_in_slices(std::size_t bytes, std::byte* out) {
    const std::size_t round = cache_line * static_cast<std::size_t>(state_.size);
    const std::size_t slice = (bytes + round - 1) / round * cache_line;
    const auto start = [&](int rank) {
      return std::min(bytes, slice * static_cast<std::size_t>(rank));
    };
    const auto length = [&](int rank) { return start(rank + 1) - start(rank); };
    const int self = state_.rank;
    add_up(start(self), length(self), out + start(self));
    copy_bytes(out + start(self), steps_.next_slot(), length(self));
    steps_.publish_and_wait();
    for (int rank = 0; rank < state_.size; ++rank) {
      if (rank != self) copy_bytes(steps_.data_of(rank), out + start(rank), length(rank));
    }
  }

  const host_state& state_;
  shared_steps steps_;
  reducer how_;
  const std::byte* in_;
  std::size_t bytes_;
  const std::byte* chunk_ = nullptr;  // the part of the input that was published last
};

}  // namespace SPANCL_NAMESPACE::detail::host
