#pragma once

// The run-time checks. Each is a few instructions inline; its message is built out of line.

#include <spancl/collectives/detail/backend.hpp>
#include <spancl/detail/batch/admission.hpp>

#include <cstddef>
#include <cstdint>

namespace SPANCL_NAMESPACE::detail {

/// The parts come as one argument, because any on the stack would cost the caller a register.
template <class Cause>
[[noreturn, gnu::cold, gnu::noinline]] void refuse_out_of_line(communicator_state& state,
                                                               const call& c, const Cause& cause) {
  refuse_call(state, c, cause());
}

/// Throws `argument_error` with the parts as its cause.
template <class... Parts>
[[noreturn, SPANCL_DETAIL_INLINE]] inline void refuse(communicator_state& state, const call& c,
                                                      Parts... parts) {
  refuse_out_of_line(state, c.copy(), [parts...] { return concat(parts...); });
}

/// `role` is "root", "peer" or the like.
[[SPANCL_DETAIL_INLINE]] inline void require_rank(communicator_state& state, const call& c,
                                                  const char* role, int rank) {
  if (static_cast<unsigned>(rank) >= static_cast<unsigned>(state.size)) [[unlikely]] {
    refuse(state, c, role, " is ", rank, ", but the ranks are 0 to ", state.size - 1);
  }
}

[[SPANCL_DETAIL_INLINE]] inline void require_peer(communicator_state& state, const call& c,
                                                  const char* role, int peer) {
  require_rank(state, c, role, peer);
  if (peer == state.rank && state.batch() == nullptr) [[unlikely]] {
    refuse(state, c, role, " is ", peer, ", this rank itself; that needs both ends in grouped()");
  }
}

/// `reason` leads up to the expected number: "the layout gives this rank".
[[SPANCL_DETAIL_INLINE]] inline void require_count(communicator_state& state, const call& c,
                                                   buffer_name name, std::size_t actual,
                                                   const char* reason, std::size_t expected) {
  if (actual != expected) [[unlikely]] {
    refuse_out_of_line(state, c.copy(), [=] {
      return concat(name.text(), " has ", actual, " elements, but ", reason, " ", expected);
    });
  }
}

/// Requires that a buffer holds `each` elements for every rank.
[[SPANCL_DETAIL_INLINE]] inline void require_count_per_rank(communicator_state& state,
                                                            const call& c, buffer_name name,
                                                            std::size_t actual, std::size_t each) {
  const std::size_t expected = each * static_cast<std::size_t>(state.size);
  if (actual != expected) [[unlikely]] {
    refuse_out_of_line(state, c.copy(), [=, ranks = state.size] {
      return concat(name.text(), " has ", actual, " elements, but ", each, " for each of ", ranks,
                    " ranks make ", expected);
    });
  }
}

/// Requires that a layout, or a range of buffers, has one entry per rank.
template <class Integer>
[[SPANCL_DETAIL_INLINE]] inline void require_entries(communicator_state& state, const call& c,
                                                     const char* role, Integer entries) {
  if (entries != static_cast<Integer>(state.size)) [[unlikely]] {
    refuse(state, c, role, " has ", entries, " entries, but there are ", state.size, " ranks");
  }
}

[[SPANCL_DETAIL_INLINE]] inline void require_total(communicator_state& state, const call& c,
                                                   buffer_name name, std::size_t actual,
                                                   const layout& blocks) {
  require_count(state, c, name, actual, "the layout's total is", blocks.total());
}

[[SPANCL_DETAIL_INLINE]] inline void require_own_transfer(communicator_state& state, const call& c,
                                                          std::size_t sent, std::size_t expected) {
  if (sent != expected) {
    refuse(state, c, "this rank sends itself ", sent, " elements, but expects ", expected);
  }
}

/// Cuts `whole` into the layout's blocks. They are all empty if this rank does not use the buffer.
template <class Byte>
[[SPANCL_DETAIL_INLINE]] inline packed_blocks<Byte> place(const call& c, block<Byte> whole,
                                                          const layout& blocks) {
  auto placed = access::place(whole.data, blocks, c.type.size);
  if (whole.count != blocks.total()) placed.width = 0;
  return placed;
}

template <class Byte>
[[SPANCL_DETAIL_INLINE]] inline std::uintptr_t address_of(block<Byte> buffer) {
  return reinterpret_cast<std::uintptr_t>(buffer.data);
}

template <class Byte, class OtherByte>
[[SPANCL_DETAIL_INLINE]] inline bool overlaps(const call& c, block<Byte> one,
                                              block<OtherByte> other) {
  // With unsigned wrap-around, one comparison tells whether `one` ends after `other` starts and
  // starts before it ends.
  const std::uintptr_t reach = (address_of(one) - address_of(other)) + (one.count * c.type.size);
  if (reach - 1 >= ((one.count + other.count) * c.type.size) - 1) [[likely]]
    return false;
  return one.count != 0 && other.count != 0;
}

/// For a call that cannot run in place.
template <class Byte, class OtherByte>
[[SPANCL_DETAIL_INLINE]] inline void require_apart(communicator_state& state, const call& c,
                                                   const char* roles, block<Byte> one,
                                                   block<OtherByte> other) {
  if (overlaps(c, one, other)) [[unlikely]] {
    refuse(state, c, roles, " overlap, and this call cannot run in place");
  }
}

/// For the calls that block the host or order streams, which a batch would do too late.
inline void require_no_batch(communicator_state& state, const call& c) {
  if (state.batch() != nullptr) {
    refuse_call(state, c,
                "cannot be called inside grouped(), whose work is launched only when it ends");
  }
}

}  // namespace SPANCL_NAMESPACE::detail
