#pragma once

// The way from a checked call to the backend.

#include <spancl/collectives/detail/argument_rules.hpp>
#include <spancl/collectives/detail/composition.hpp>
#include <spancl/collectives/detail/type_rules.hpp>

#include <optional>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail {

/// All that the fast path leaves out. `launch` gets the open batch, if there is one.
template <class Backend>
[[gnu::cold, gnu::noinline]] void run_slowly(const Backend& b, const call& c, const operand& in,
                                             const operand& out, activity doing,
                                             function_ref<void(open_batch*)> launch) {
  communicator_state& state = b.state();
  if (c.op.code == op_code::run_time) {
    refuse(state, c, "the op is not sum, prod, min, max or avg, or its factor is null");
  }
  if (const char* obstacle = b.obstacle(c)) refuse(state, c, obstacle);
  state.require_usable(c);
  const turn_scope turn(state, c);
  const open_scopes found = state.scopes->find();
  const open_scopes open = Backend::launches_block ? open_scopes{.batch = found.batch} : found;
  b.prepare(c, open);
  admit_and_run(state, c, in, out, open, [&] {
    [[maybe_unused]] const auto guard = b.select_device();
    const activity_scope scope(state.progress, doing);
    if (doing == activity::waiting) return launch(open.batch);
    b.launching();
    launch(open.batch);
    b.launched();
  });
}

template <operation Kind, class Backend, class In, class Out>
[[gnu::cold, gnu::noinline]] void submit_slowly(const Backend& b, const call& c, const In& in,
                                                const Out& out) {
  run_slowly(b, c, operand(in), operand(out), activity::launching,
             [&]([[maybe_unused]] open_batch* batch) {
               // The first test only spares the other collectives from compiling their steps.
               if constexpr (waits_for_batch<Kind, Backend, In, Out>(strategy::send_recv)) {
                 if (batch != nullptr && waits_for_batch<Kind, Backend, In, Out>(c.route)) {
                   return add_to_batch<Kind>(b, c, in, out, batch->steps);
                 }
               }
               b.complete(launch_out_of_line<Kind>(b, c, in, out));
             });
}

/// The history's name for the file of `c`, if the call needs nothing but to be recorded and
/// launched. With `may_join_batch` that also holds in a batch that holds the communicator, and
/// which is then told of `in` and `out`.
template <class Backend>
[[SPANCL_DETAIL_INLINE]] inline std::optional<file_names::id> fast_path_for(
    const Backend& b, const call& c, bool may_join_batch, input in = {}, output out = {}) {
  communicator_state& state = b.state();
  if ((state.health.flags() | static_cast<unsigned>(state.progress.doing())) != 0 ||
      c.op.code == op_code::run_time || b.obstacle(c) != nullptr) [[unlikely]] {
    return std::nullopt;
  }
  const std::optional<file_names::id> file = state.history.file_of(c);
  if (file && state.scopes->may_find_any()) [[unlikely]] {
    // The batch may be another thread's.
    if (!may_join_batch || this_thread_has_scope == 0 || !state.in_batch.try_add(c, in, out))
      return std::nullopt;
  }
  return file;
}

template <operation Kind, class Backend, class In, class Out>
[[SPANCL_DETAIL_INLINE]] inline void launch_fast(const Backend& b, const call& c, In in, Out out) {
  status result = 0;
  {
    const launch_scope scope(b.state().progress);
    result = launch_or_compose<Kind>(b, c, in, out);
  }
  b.complete(result);
}

/// Records and launches a call whose buffers have been checked.
template <operation Kind, backend Backend, class In, class Out>
[[SPANCL_DETAIL_INLINE]] inline void submit(const Backend& b, const call& c, In in, Out out) {
  std::optional<file_names::id> file;
  if constexpr (std::is_same_v<In, input> && std::is_same_v<Out, output>) {
    const bool may_join_batch = !waits_for_batch<Kind, Backend, In, Out>(c.route) &&
                                !(is_point_to_point(Kind) && c.peer == b.state().rank) &&
                                c.op.device_factor == nullptr;
    file = fast_path_for(b, c, may_join_batch, in, out);
  } else {
    file = fast_path_for(b, c, false);
  }
  if (file) [[likely]] {
    if constexpr (is_point_to_point(Kind)) b.state().progress.note_caller();
    b.state().history.record_from(*file, c);
    launch_fast<Kind>(b, c, in, out);
  } else {
    // Copies, for the same reason as that of the call.
    submit_slowly<Kind>(Backend(b), c.copy(), In(in), Out(out));
  }
}

/// Throws, before anything is touched, unless the host may wait for `c` now.
template <class Backend>
void begin_blocking(const Backend& b, const call& c) {
  b.state().require_usable(c);
  require_no_batch(b.state(), c);
  b.require_may_block(c);
}

/// Records and launches a call whose output is in staged memory, and waits for it. `begin_blocking`
/// comes first, and `in` and `out` lie apart.
template <class Backend>
void submit_and_wait(const Backend& b, const call& c, input in, output out,
                     staged_launch<Backend> launch) {
  run_slowly(b, c, operand(in), operand(out), activity::waiting,
             [&](open_batch* /*batch*/) { b.run_and_wait(launch, c, in, out); });
}

/// The same for one collective, whose input is staged too.
template <operation Kind, backend Backend>
void submit_and_wait(const Backend& b, const call& c, input in, output out) {
  submit_and_wait(b, c, in, out, launch_out_of_line<Kind, Backend, input, output>);
}

}  // namespace SPANCL_NAMESPACE::detail
