#pragma once

#include <spancl/core/detail/variables.hpp>
#include <spancl/detail/state/communicator_state.hpp>
#include <spancl/detail/trace/writer.hpp>

#include <memory>
#include <string_view>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// Gives a new communicator its parent's trace, or the first of a job one of its own.
inline void trace_if_asked(communicator_state& state, const communicator_state* parent,
                           bool is_on_gpu) {
  std::shared_ptr<rank_trace> shared;
  if (parent != nullptr) {
    if (parent->links.trace()) shared = static_cast<trace_writer&>(*parent->links.trace()).shared;
  } else if (const std::string_view folder = read_variable("SPANCL_TRACE"); !folder.empty()) {
    shared = std::make_shared<rank_trace>(folder, state.rank, state.size);
  }
  if (!shared) return;
  state.links.attach_trace(std::make_shared<trace_writer>(
      std::move(shared), state.settings, state.global_ranks, state.rank, is_on_gpu));
  state.health.force_slow_path();
}

}  // namespace SPANCL_NAMESPACE::detail
