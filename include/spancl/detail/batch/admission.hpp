#pragma once

// Committing to a call, or refusing it. admission.ipp defines these.

#include <spancl/core/detail/function_ref.hpp>
#include <spancl/detail/batch/open_batch.hpp>

#include <string>

namespace SPANCL_NAMESPACE::detail {

/// Compares a call in checked mode, tells the open scopes of it, and records it.
SPANCL_DETAIL_ENTRY void admit(communicator_state& state, const call& c, const operand& in,
                               const operand& out, open_scopes open = {});

/// Admits a call, and shows it to the trace and the observer while it runs.
SPANCL_DETAIL_ENTRY void admit_and_run(communicator_state& state, const call& c, const operand& in,
                                       const operand& out, open_scopes open,
                                       function_ref<void()> run);

/// Checked mode's rule for the scratch buffer of a call that is still to be admitted.
SPANCL_DETAIL_ENTRY void check_scratch(communicator_state& state, const call& c, output scratch);

/// Throws `argument_error`. In checked mode the other ranks hear of it, since the true cause may be
/// that their calls differ, and they would otherwise pair their call with this rank's next one.
[[noreturn]] SPANCL_DETAIL_ENTRY void refuse_call(communicator_state& state, const call& c,
                                                  const std::string& cause);

}  // namespace SPANCL_NAMESPACE::detail

#ifndef SPANCL_SEPARATE_COMPILATION
#include <spancl/detail/batch/admission.ipp>
#endif
