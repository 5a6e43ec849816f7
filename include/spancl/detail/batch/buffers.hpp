#pragma once

#include <spancl/detail/state/communicator_state.hpp>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// The buffers of a batch's calls, in checked mode. They are used only when the batch ends, so they
/// must live until then, and no transfer may receive into what another sends.
class batch_buffers {
 public:
  void add(communicator_state& state, const call& c, const operand& in, const operand& out) {
    for (const operand* side : {&in, &out}) {
      for (int rank = 0; rank < (side->is_list() ? state.size : 1); ++rank) {
        const input one = (*side)[rank];
        if (one.count != 0)
          uses_.push_back({&state, c, one.data, one.count * c.type.size, side == &out});
      }
    }
  }

  /// Adds a call's scratch, or says why it cannot be used.
  [[nodiscard]] std::string add_scratch(communicator_state& state, const call& c, output scratch) {
    if (scratch.count == 0) return "";
    const std::size_t bytes = scratch.count * c.type.size;
    for (const use& other : uses_) {
      if (!other.overlaps(scratch.data, bytes)) continue;
      return concat("its scratch overlaps the ", other.role(), " of the ", name_of(other.made.kind),
                    " at ", other.made.where, " in the same group, whose calls run at once");
    }
    uses_.push_back({&state, c, scratch.data, bytes, true, true});
    return "";
  }

  /// Why the transfer `c` of `buffer` cannot join the batch, or nothing.
  [[nodiscard]] std::string transfer_fault(const communicator_state& state, const call& c,
                                           input buffer) const {
    for (const use& other : uses_) {
      if (!is_point_to_point(other.made.kind) ||
          !other.overlaps(buffer.data, buffer.count * c.type.size))
        continue;
      const bool is_to_itself = c.peer == state.rank && other.made.peer == state.rank &&
                                other.made.kind != c.kind && other.data == buffer.data;
      if (is_to_itself || (!other.is_output && c.kind == operation::send)) continue;
      return concat("its buffer overlaps that of the ", name_of(other.made.kind), " at ",
                    other.made.where,
                    " in the same group, whose calls run at once; receive into another buffer");
    }
    return "";
  }

  /// Its address may be given out again before the batch ends, which would hide that it was freed.
  void note_freed(const void* data, std::size_t bytes) noexcept {
    for (use& one : uses_) one.is_freed = one.is_freed || one.overlaps(data, bytes);
  }

  /// Gives `refuse` the state, the call and the cause for the first buffer that is gone.
  template <class Refuse>
  void require_alive(Refuse refuse) const {
    for (const use& one : uses_) {
      if (!one.is_freed && one.state->address_fault(one.data).empty()) continue;
      refuse(*one.state, one.made,
             concat("its ", one.role(),
                    " was freed before grouped() ended, which is when the call is launched"));
    }
  }

 private:
  struct use {
    communicator_state* state;
    call made;
    const void* data;
    std::size_t bytes;
    bool is_output;
    bool is_scratch = false;
    bool is_freed = false;

    [[nodiscard]] const char* role() const {
      return is_scratch ? "scratch" : is_output ? "output" : "input";
    }

    [[nodiscard]] bool overlaps(const void* other, std::size_t other_bytes) const {
      const auto begin = reinterpret_cast<std::uintptr_t>(data);
      const auto other_begin = reinterpret_cast<std::uintptr_t>(other);
      return other_bytes != 0 && begin < other_begin + other_bytes && other_begin < begin + bytes;
    }
  };

  std::vector<use> uses_;
};

}  // namespace SPANCL_NAMESPACE::detail
