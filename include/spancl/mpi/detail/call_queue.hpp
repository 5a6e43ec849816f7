#pragma once

#include <spancl/mpi/detail/state.hpp>

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail::host {

/// An operand that outlives the call, for a batch.
template <class Operand>
struct kept {
  kept(Operand given, int /*ranks*/) : operand(given) {}
  [[nodiscard]] Operand get() const { return operand; }

  Operand operand;
};

// The layout may be gone when the batch ends.
template <class Byte>
struct kept<packed_blocks<Byte>> {
  kept(packed_blocks<Byte> given, int ranks)
      : blocks(given), offsets(given.offsets, given.offsets + ranks + 1) {}

  [[nodiscard]] packed_blocks<Byte> get() const {
    return {blocks.data, offsets.data(), blocks.width, blocks.element_size};
  }

  packed_blocks<Byte> blocks;
  std::vector<std::size_t> offsets;
};

/// The calls of a batch, on all its host communicators.
///
/// It first starts the sends and receives, and then runs the collectives one by one in the order of
/// the calls. So a collective is the same MPI call in a batch as outside one, which it must be:
/// another rank may have nothing to batch it with.
class call_queue final : public queued_calls {
 public:
  template <class In, class Out>
  [[gnu::noinline]] static void add(host_state& state,
                                    void (*start)(host_state&, const call&, In, Out), const call& c,
                                    In in, Out out, bool is_transfer) {
    add(state, is_transfer,
        [start, c, on = &state, from = kept<In>(in, state.size), to = kept<Out>(out, state.size)] {
          start(*on, c, from.get(), to.get());
        });
  }

  static void add(host_state& state, bool is_transfer, std::function<void()> start) {
    auto& queue = state.batch()->host_calls;
    if (!queue) queue = std::make_unique<call_queue>();
    static_cast<call_queue&>(*queue).calls_.push_back({&state, is_transfer, std::move(start)});
  }

  void run() override {
    try {
      for (const bool transfers : {true, false}) {
        for (const queued_call& one : calls_) {
          if (one.is_transfer == transfers) one.start();
        }
      }
    } catch (...) {
      for (const queued_call& one : calls_) one.state->stop();
      throw;
    }
  }

 private:
  struct queued_call {
    host_state* state;
    bool is_transfer;
    std::function<void()> start;
  };

  std::vector<queued_call> calls_;
};

}  // namespace SPANCL_NAMESPACE::detail::host
