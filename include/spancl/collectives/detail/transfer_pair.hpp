#pragma once

// How `send_recv` is launched. The history, the watchdog and checked mode see its two halves.

#include <spancl/collectives/detail/submit.hpp>
#include <spancl/detail/batch/batch_share.hpp>

#include <cstddef>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail {

/// What is sent if `Byte` is const, and otherwise what is received.
template <class Byte>
struct peer_block : block<Byte> {
  int peer;
  view_shape view;

  /// This half of the call `c`.
  [[nodiscard, SPANCL_DETAIL_INLINE]] call half_of(const call& whole) const {
    call c = whole.copy();
    c.kind = std::is_const_v<Byte> ? operation::send : operation::recv;
    c.count = this->count;
    c.peer = peer;
    c.view = view;
    return c;
  }
};

template <>
struct composition<operation::send_recv>
    : takes<peer_block<const std::byte>, peer_block<std::byte>> {
  template <class Backend>
  [[SPANCL_DETAIL_INLINE]] static status run(const Backend& b, const call& c, in_type in,
                                             out_type out) {
    b.begin_group();
    status result = b.launch(tag<operation::send>{}, in.half_of(c), in, output{});
    if (result == 0) result = b.launch(tag<operation::recv>{}, out.half_of(c), input{}, out);
    return b.end_group(c, result);
  }
};

template <class Backend>
void submit_half(const Backend& b, const call& c, const peer_block<const std::byte>& in) {
  submit<operation::send>(b, in.half_of(c), input(in), output{});
}

template <class Backend>
void submit_half(const Backend& b, const call& c, const peer_block<std::byte>& out) {
  submit<operation::recv>(b, out.half_of(c), input{}, output(out));
}

template <class Backend>
[[gnu::noinline]] void submit_halves(const Backend& b, const call& c,
                                     const peer_block<const std::byte>& in,
                                     const peer_block<std::byte>& out) {
  batch_share batch(b.state(), c);
  submit_half(b, c, in);
  submit_half(b, c, out);
  batch.launch(c);
}

template <class Backend>
[[SPANCL_DETAIL_INLINE]] inline void submit_pair(const Backend& b, const call& c,
                                                 peer_block<const std::byte> in,
                                                 peer_block<std::byte> out) {
  auto file = fast_path_for(b, c, false);
  if (!file) [[unlikely]]
    return submit_halves(Backend(b), c.copy(), peer_block(in), peer_block(out));
  b.state().history.record_from(*file, in.half_of(c));
  b.state().history.record_from(*file, out.half_of(c));
  launch_fast<operation::send_recv>(b, out.half_of(c), in, out);
}

}  // namespace SPANCL_NAMESPACE::detail
