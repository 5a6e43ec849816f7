#pragma once

#include <spancl/collectives/detail/type_rules.hpp>
#include <spancl/detail/batch/batch_share.hpp>

#include <concepts>
#include <source_location>
#include <utility>

namespace SPANCL_NAMESPACE {

/// A group of calls that is open, from `grouped(comm)` until `launch()`.
///
/// It can be moved but not copied, and is empty when it was default-constructed, moved from or
/// launched. Destroying or assigning to an open one drops the group, as an exception from a body
/// does. As with NCCL's groups, only the thread that opened it can end it.
class call_batch {
 public:
  /// Makes an empty batch.
  call_batch() = default;

  /// Returns true while the batch is open.
  explicit operator bool() const noexcept { return static_cast<bool>(share_); }

  /// Launches the calls that this thread has made since `grouped`, and leaves this empty. If the
  /// thread has other groups open, the last of them to end launches the calls of all.
  ///
  /// It throws `argument_error` if this is empty, or on another thread, where it stays open. A
  /// group that was opened in the body of `capture` or `overlap` must be launched there.
  void launch(std::source_location where = std::source_location::current()) {
    if (!share_) {
      detail::refuse_value("call_batch::launch", where,
                           "the batch is empty (never set, moved from or launched)");
    }
    share_.launch({.kind = detail::operation::grouped, .where = where});
  }

 private:
  friend detail::access;

  explicit call_batch(detail::communicator_state& state, const detail::call& c)
      : share_(state, c) {}

  detail::batch_share share_;
};

/// Opens a group, which holds the calls that this thread makes until the result's `launch()`.
///
/// It is for code that opens a group in one function and ends it in another, as with
/// `ncclGroupStart` and `ncclGroupEnd`. The rules of the overload below apply.
template <class Comm>
[[nodiscard]] call_batch grouped(const Comm& comm,
                                 std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm>) {
    const detail::call call{.kind = detail::operation::grouped, .where = where};
    return detail::access::make<call_batch>(detail::backend_of(comm, call.kind, where).state(),
                                            call);
  } else {
    return {};
  }
}

/// Runs `body`, and launches the calls that it makes together when it returns.
///
/// The calls may be on `comm` or on other communicators, and raw NCCL calls may stand among them.
/// On the GPU backend, all ranks must group their collectives alike. The calls run at once, so if
/// one writes memory that another reads or writes, `grouped` throws `argument_error` and launches
/// none. `grouped` calls may nest. A call that blocks is refused inside `body`.
///
/// Nothing is launched until the outermost body returns, on either backend. The memory of a
/// `device_buffer` is kept that long. Any other buffer must live that long, which a `std::vector`
/// that is local to `body`, or to a function that it calls, does not.
///
/// The transfers that a collective is made of go after the body's own. So on the GPU backend, if
/// such a collective shares a group with a `send` or a `recv`, the peer must group the two as well.
///
/// If an exception leaves a body, even an inner one, nothing is launched. The communicators that
/// had work waiting are failed, because other ranks may have launched theirs. On a communicator of
/// one rank, though, NCCL has already launched each collective.
///
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, std::invocable Body>
void grouped(const Comm& comm, Body&& body,
             std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm>) {
    call_batch batch = spancl::grouped(comm, where);
    std::forward<Body>(body)();
    batch.launch(where);
  }
}

}  // namespace SPANCL_NAMESPACE
