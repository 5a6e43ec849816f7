#pragma once

// Runs a packed call's waves, as steps.

#include <spancl/collectives/all_to_all.hpp>
#include <spancl/collectives/detail/packed/schedule.hpp>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Records a call that is a list of steps, and runs those now or hands them to the open batch.
template <class Backend, class AddSteps>
void submit_steps(const Backend& b, const call& c, const operand& in, const operand& out,
                  const AddSteps& add_steps) {
  run_slowly(b, c, in, out, activity::launching, [&](open_batch* batch) {
    if (batch != nullptr) {
      batched_steps steps(b, c, batch->steps);
      add_steps(steps);
    } else {
      immediate_steps steps(b, c);
      add_steps(steps);
    }
  });
}

/// Launches them as one group. The backend still sees the user's call, with a message's type.
template <class Backend>
status launch_all(const Backend& b, const call& c, std::span<const wire_call> calls) {
  b.begin_group();
  status result = 0;
  for (auto one = calls.begin(); one != calls.end() && result == 0; ++one) {
    call part = c.copy();
    part.type = one->type;
    part.op = one->op;
    const auto launch = [&](auto kind) { return b.launch(kind, part, one->in, one->out); };
    switch (one->kind) {
      case operation::all_reduce: result = launch(tag<operation::all_reduce>{}); break;
      case operation::broadcast: result = launch(tag<operation::broadcast>{}); break;
      case operation::all_gather: result = launch(tag<operation::all_gather>{}); break;
      case operation::reduce_scatter: result = launch(tag<operation::reduce_scatter>{}); break;
      default:
        result = composition<operation::all_to_all_v>::run(
            b, part, listed_blocks<const std::byte>{one->sent.data()},
            listed_blocks<std::byte>{one->received.data()});
    }
  }
  return b.end_group(c, result);
}

/// The local work of one call, with its types and its op erased.
template <class Backend>
struct packed_kernels {
  using copier = void (*)(const Backend&, const call&, std::span<const strided_copy>);

  copier pack;
  copier unpack;
  std::function<void(const Backend&, const call&, const fold_job&)> fold = nullptr;
};

template <class Backend>
class packed_run {
 public:
  packed_run(std::vector<packed_item> items, packed_form form, packed_kernels<Backend> kernels,
             const packing_limits& limits)
      : items_(std::move(items)),
        form_(std::move(form)),
        kernels_(std::move(kernels)),
        limits_(limits) {}

  /// The steps share `self`, and hand each other the wave that is under way.
  static void add_steps(auto& steps, const std::shared_ptr<packed_run>& self) {
    for (const wave& one : self->waves_) {
      steps.local([self, &one](const Backend& b, const call& c) { self->begin(b, c, one); });
      // An old NCCL takes only one transfer for each peer in a launch.
      const int passes = self->form_.folds() ? static_cast<int>(one.messages.size()) : 1;
      steps.exchange(passes, [self, passes](const Backend& b, const call& c, int first, int end) {
        const std::span<const wire_call> all = self->now_.exchanges;
        return launch_all(b, c,
                          passes == 1 ? all : std::span(all.begin() + first, all.begin() + end));
      });
      steps.local([self](const Backend& b, const call& c) {
        for (const fold_job& job : self->now_.folds) self->kernels_.fold(b, c, job);
      });
      const auto is_shared = [&](const message& m) {
        return is_shared_out(m, self->form_, self->limits_);
      };
      if (std::any_of(one.messages.begin(), one.messages.end(), is_shared)) {
        steps.exchange(1, [self](const Backend& b, const call& c, int /*first*/, int /*end*/) {
          return launch_all(b, c, self->now_.gathers);
        });
      }
      steps.local([self](const Backend& b, const call& c) {
        self->kernels_.unpack(b, c, self->now_.unpacks);
        self->scratch_.clear();
      });
    }
  }

 private:
  void begin(const Backend& b, const call& c, const wave& one) {
    now_ = schedule_for(one, form_, limits_, [&](std::size_t bytes) {
      return bytes != 0 ? scratch_.emplace_back(local_work<Backend>::scratch(b, c, bytes)).get()
                        : nullptr;
    });
    kernels_.pack(b, c, now_.packs);
  }

  std::vector<packed_item> items_;
  packed_form form_;
  packed_kernels<Backend> kernels_;
  packing_limits limits_;
  std::vector<wave> waves_ = cut_into_waves(items_, form_, limits_);
  schedule now_;
  std::vector<std::shared_ptr<std::byte>> scratch_;
};

}  // namespace SPANCL_NAMESPACE::detail
