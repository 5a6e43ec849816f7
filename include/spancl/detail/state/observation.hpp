#pragma once

#include <spancl/core/observer.hpp>
#include <spancl/detail/state/communicator_state.hpp>

#include <cstddef>
#include <string>

namespace SPANCL_NAMESPACE::detail {

/// Tells the communicator's trace and observer, if it has them, of the call that was recorded last:
/// that it begins now, and that it has ended when this is destroyed.
class observation {
 public:
  observation(const communicator_state& state, const call& c, const operand& in, const operand& out)
      : trace_(state.links.trace().get()),
        observer_(c.kind != operation::graph_launch ? state.settings.observer.get() : nullptr) {
    if (trace_ == nullptr && observer_ == nullptr) return;
    const std::size_t read = total_bytes(in, c, state.size);
    const std::size_t written = total_bytes(out, c, state.size);
    const std::size_t larger = read > written ? read : written;
    label_ = state.history.text_of(c.label);
    info_ = {.group = state.settings.name,
             .rank = state.rank,
             .global_rank = state.global_ranks[static_cast<std::size_t>(state.rank)],
             .number = state.history.collectives(),
             .kind = name_of(c.kind),
             .bytes = c.kind == operation::barrier ? 0 : larger,
             .where = c.where,
             .label = label_};
    if (trace_ != nullptr) {
      trace_->begin(info_, {state.history.recorded(), is_point_to_point(c.kind) ? c.peer : -1,
                            state.in_batch.is_member()});
    }
    if (observer_ != nullptr) observer_->begin(info_);
  }

  observation(const observation&) = delete;
  observation& operator=(const observation&) = delete;

  ~observation() {
    if (observer_ != nullptr) observer_->end(info_);
    if (trace_ != nullptr) trace_->end(info_);
  }

 private:
  static std::size_t total_bytes(const operand& buffers, const call& c, int ranks) {
    std::size_t total = 0;
    buffers.for_each(c.type, ranks,
                     [&](const typed_block& one, int /*index*/) { total += one.bytes(); });
    return total;
  }

  trace_link* trace_;
  call_observer* observer_;
  std::string label_;
  call_info info_;
};

}  // namespace SPANCL_NAMESPACE::detail
