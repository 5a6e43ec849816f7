#pragma once

// How `send_recv` is launched. The history, the watchdog and checked mode see its two halves.

#include <spancl/collectives/detail/submit.hpp>

#include <cstddef>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail {

/// What is sent if `Byte` is const, and otherwise what is received.
template <class Byte>
struct peer_block : block<Byte> {
  int peer;

  /// This half of the call `c`.
  [[nodiscard, SPANCL_DETAIL_INLINE]] call half_of(call c) const {
    c.kind = operation_of(std::is_const_v<Byte> ? collective::send : collective::recv);
    c.count = this->count;
    c.root = peer;
    return c;
  }
};

template <>
struct composition<collective::send_recv>
    : takes<peer_block<const std::byte>, peer_block<std::byte>> {
  template <class Backend>
  static status run(const Backend& b, const call& c, in_type in, out_type out) {
    b.begin_batch();
    status result = b.launch(tag<collective::send>{}, in.half_of(c), in, output{});
    if (result == 0) result = b.launch(tag<collective::recv>{}, out.half_of(c), input{}, out);
    return b.end_batch(result);
  }
};

template <class Backend>
void submit_half(const Backend& b, const call& c, peer_block<const std::byte> in) {
  submit<collective::send>(b, in.half_of(c), input(in), output{});
}

template <class Backend>
void submit_half(const Backend& b, const call& c, peer_block<std::byte> out) {
  submit<collective::recv>(b, out.half_of(c), input{}, output(out));
}

template <class Backend>
void submit_pair(const Backend& b, const call& c, peer_block<const std::byte> in,
                 peer_block<std::byte> out) {
  communicator_state& state = b.state();
  if (!is_fast_path(b, c)) [[unlikely]] {
    return run_in_batch(state, c, [&] {
      submit_half(b, c, in);
      submit_half(b, c, out);
    });
  }
  state.history.record_in_last_file(in.half_of(c));
  submit_fast<collective::send_recv>(b, out.half_of(c), in, out);
}

}  // namespace SPANCL_NAMESPACE::detail
