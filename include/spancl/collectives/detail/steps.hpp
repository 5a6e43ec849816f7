#pragma once

// A composed call is a short list of steps: local work, an exchange, local work, and so on. Each is
// a function of the backend and the call, and owns the rest of what it uses.

#include <spancl/collectives/detail/backend.hpp>
#include <spancl/detail/batch/open_batch.hpp>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// Tells the thread's open batch and capture of a call's scratch.
inline void note_scratch(communicator_state& state, const call& c, output scratch) {
  const open_scopes open = state.scopes->find();
  buffer_use use = buffer_use::of(c, input{}, scratch);
  use.what = buffer_use::purpose::scratch;
  if (open.batch != nullptr) state.in_batch.buffers.add(use);
  if (open.capture != nullptr) open.capture->uses.push_back(use);
}

/// Counts a call's exchanges.
class round_counter {
 public:
  void note_exchange() { ++round_; }
  [[nodiscard]] int now() const { return round_; }

  /// Local work would run ahead of an exchange that is held back. One check in a call is enough.
  [[nodiscard]] bool is_check_due() { return round_ != 0 && !std::exchange(has_checked_, true); }

 private:
  int round_ = 0;
  bool has_checked_ = false;
};

/// Runs each step at once.
template <class Backend>
class immediate_steps {
 public:
  immediate_steps(const Backend& b, const call& c) : backend_(b), call_(c) {}

  void use_scratch(output scratch) const { note_scratch(backend_.state(), call_, scratch); }

  template <class Work>
  void local(Work work) {
    if (rounds_.is_check_due()) backend_.state().require_launched(call_);
    work(backend_, call_);
  }

  /// `work` also takes the first and the end of a run of the `passes` over the ranks.
  template <class Work>
  [[SPANCL_DETAIL_INLINE]] void exchange(int passes, Work work) {
    rounds_.note_exchange();
    const int most = backend_.passes_per_launch();
    for (int first = 0, end = 0; first < passes; first = end) {
      end = first + std::min(most, passes - first);
      backend_.complete(work(backend_, call_, first, end));
      if (end < passes) backend_.launched();
    }
  }

 private:
  const Backend& backend_;
  const call& call_;
  round_counter rounds_;
};

/// Hands the steps to a batch, which runs like steps of all its calls together.
template <class Backend>
class batched_steps {
 public:
  batched_steps(const Backend& b, const call& c, step_queue& queue)
      : backend_(b), call_(c), queue_(queue) {}

  void use_scratch(output scratch) const { note_scratch(backend_.state(), call_, scratch); }

  template <class Work>
  void local(Work work) {
    queue_.add({rounds_.now(), 0, step_kind::local},
               [work, b = backend_, c = call_, is_due = rounds_.is_check_due()] {
                 if (is_due) b.state().require_launched(c);
                 work(b, c);
               });
  }

  void exchange(int passes,
                const std::function<status(const Backend&, const call&, int, int)>& work) {
    constexpr step_kind kind = Backend::launches_block ? step_kind::blocking : step_kind::enqueued;
    const int most = backend_.passes_per_launch();
    for (int first = 0, end = 0; first < passes; first = end) {
      end = first + std::min(most, passes - first);
      queue_.add({rounds_.now(), backend_.launch_for(call_), kind},
                 [work, first, end, b = backend_, c = call_] {
                   if (const char* cause = b.obstacle(c))
                     throw backend_error(b.state().message(c, cause));
                   [[maybe_unused]] const auto guard = b.select_device();
                   b.complete(work(b, c, first, end));
                 });
    }
    rounds_.note_exchange();
  }

 private:
  const Backend& backend_;
  const call& call_;
  step_queue& queue_;
  round_counter rounds_;
};

/// An operand that stays valid until the steps have run. Most point only to the caller's buffers.
template <class Operand>
Operand kept(Operand given, step_queue& /*queue*/, int /*blocks*/) {
  return given;
}

template <class Byte>
packed_blocks<Byte> kept(packed_blocks<Byte> given, step_queue& queue, int blocks) {
  given.offsets = queue.keep(given.offsets, static_cast<std::size_t>(blocks) + 1);
  return given;
}

template <class Byte>
listed_blocks<Byte> kept(listed_blocks<Byte> given, step_queue& queue, int blocks) {
  return {queue.keep(given.blocks, static_cast<std::size_t>(blocks))};
}

}  // namespace SPANCL_NAMESPACE::detail
