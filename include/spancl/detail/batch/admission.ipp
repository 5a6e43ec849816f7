#pragma once

#include <spancl/detail/batch/admission.hpp>
#include <spancl/detail/batch/nan_search.hpp>
#include <spancl/detail/state/observation.hpp>

#include <cstddef>
#include <string>

namespace SPANCL_NAMESPACE::detail {

/// Why the communicator cannot use the memory of `buffers`, or nothing.
[[gnu::cold, gnu::noinline]] inline std::string operand_fault(const communicator_state& state,
                                                              const char* role,
                                                              const operand& buffers) {
  std::string found;
  buffers.for_each({}, state.size, [&](const typed_block& one, int index) {
    if (one.count == 0 || !found.empty()) return;
    const std::string fault = one.data != nullptr ? state.address_fault(one.data) : "is null";
    if (fault.empty()) return;
    found = concat(buffer_name(role, index).text(buffers.is_list()), " ", fault);
  });
  return found;
}

/// Why the communicator cannot use the memory of a call, or nothing.
inline std::string memory_fault(const communicator_state& state, const call& c, const operand& in,
                                const operand& out) {
  std::string fault = operand_fault(state, "input", in);
  if (fault.empty()) fault = operand_fault(state, "output", out);
  if (fault.empty() && c.op.device_factor != nullptr) {
    const input factor{static_cast<const std::byte*>(c.op.device_factor), 1};
    fault = operand_fault(state, "the factor", operand(factor));
  }
  return fault;
}

inline void require_no_nan(communicator_state& state, const call& c, const operand& in,
                           open_batch* batch) {
  if (batch == nullptr) {
    if (const std::string cause = nan_search(state, c, in)(); !cause.empty())
      refuse_call(state, c, cause);
    return;
  }
  state.in_batch.last_checks.emplace_back([&state, c, batch, search = nan_search(state, c, in)] {
    const std::string cause = search();
    if (cause.empty()) return;
    if (is_compared(state, c)) batch->note_refusal(state, c, cause);
    throw argument_error(state.message(c, cause));
  });
}

/// Checked mode's work for one call. A batch's calls are compared at its end.
[[gnu::cold, gnu::noinline]] inline void check_call(communicator_state& state, const call& c,
                                                    const operand& in, const operand& out,
                                                    open_batch* batch) {
  if (const std::string fault = memory_fault(state, c, in, out); !fault.empty()) {
    refuse_call(state, c, fault);
  }
  if (batch != nullptr) batch->add(state);
  if (state.settings.check_nan && c.kind != operation::register_window)
    require_no_nan(state, c, in, batch);
  if (!is_compared(state, c)) return;
  state.links.checker()->note_call(c, in, out);
  if (batch != nullptr) return;
  post_summaries(state, c);
  await_agreement(state, c);
}

void admit(communicator_state& state, const call& c, const operand& in, const operand& out,
           open_scopes open) {
  if (state.settings.checked) check_call(state, c, in, out, open.batch);
  if (open.batch != nullptr) open.batch->add(state, c, in, out, open);
  if (open.capture != nullptr) {
    open.capture->keep(state, c);
    for_each_use(c, in, out, state.rank, state.size,
                 [&](const buffer_use& use) { open.capture->uses.push_back(use); });
  }
  state.history.record(c, open.capture != nullptr);
}

void admit_and_run(communicator_state& state, const call& c, const operand& in, const operand& out,
                   open_scopes open, function_ref<void()> run) {
  admit(state, c, in, out, open);
  const observation seen(state, c, in, out);
  run();
}

void check_scratch(communicator_state& state, const call& c, output scratch) {
  const std::string fault = operand_fault(state, "scratch", operand(scratch));
  if (!fault.empty()) refuse_call(state, c, fault);
}

void refuse_call(communicator_state& state, const call& c, const std::string& cause) {
  if (open_batch* const batch = state.batch(); batch != nullptr && is_compared(state, c)) {
    batch->note_refusal(state, c, cause);
  } else if (is_compared(state, c) && !is_point_to_point(c.kind)) {
    state.links.checker()->note_refusal(c, cause);
    post_summaries(state, c);
    await_agreement(state, c, cause);
  }
  throw argument_error(state.message(c, cause));
}

}  // namespace SPANCL_NAMESPACE::detail
