#pragma once

#include <spancl/collectives/detail/communicator_base.hpp>
#include <spancl/core/options.hpp>
#include <spancl/core/store.hpp>
#include <spancl/mpi/detail/backend.hpp>
#include <spancl/mpi/detail/creation.hpp>

#include <mpi.h>

#include <chrono>
#include <memory>
#include <source_location>
#include <utility>

namespace SPANCL_NAMESPACE::mpi {

/// One rank of a group of MPI processes, for collectives on host memory.
///
/// There is no stream: a call has finished when it returns, and a call inside `grouped` when the
/// outermost group does. Move-only, and may be empty. It may outlive `MPI_Finalize`.
class communicator
    : public detail::bases::communicator_base<std::shared_ptr<detail::host::host_state>> {
 public:
  /// An empty communicator.
  communicator() = default;

  communicator(const communicator&) = delete;
  communicator& operator=(const communicator&) = delete;
  /// Leaves the other empty.
  communicator(communicator&&) noexcept = default;
  /// Closes this one first, as its destructor would.
  communicator& operator=(communicator&&) noexcept = default;

  /// Tears down as `close` does, but reports errors instead of throwing them. While the stack
  /// unwinds it waits for no other rank.
  ~communicator() = default;

  /// False if it is empty.
  explicit operator bool() const noexcept { return state_ != nullptr; }

  /// The handle that was borrowed; for a group, the library's own, on which tags from 16384 up are
  /// taken.
  [[nodiscard]] MPI_Comm native_handle() const {
    return state().borrowed != MPI_COMM_NULL ? state().borrowed : state().handle;
  }

  /// Throws if the communicator has failed. There is nothing to wait for; it is here so that one
  /// function can serve both backends. Cannot be grouped.
  void synchronize(std::source_location where = std::source_location::current()) const {
    const detail::call call{.kind = detail::operation::synchronize, .where = where};
    detail::begin_blocking(backend(call.kind, where), call);
    state_->check_transfers();
  }

  /// The same. The limit is only checked, since there is nothing to wait for.
  void synchronize(std::chrono::milliseconds limit,
                   std::source_location where = std::source_location::current()) const {
    const detail::call call{.kind = detail::operation::synchronize, .where = where};
    const detail::limit_scope scope(state(call.kind, where), call, limit);
    synchronize(where);
  }

  /// Fails the communicator on this rank, so that later calls throw and teardown waits for nobody.
  /// It does not call `MPI_Abort`. Another thread may call it, and a wait that has a deadline then
  /// throws. Cannot be grouped.
  void abort(std::source_location where = std::source_location::current()) const {
    const detail::call call{.kind = detail::operation::abort, .where = where};
    auto& aborted = state(call.kind, where);
    detail::require_no_batch(aborted, call);
    aborted.interrupt(aborted.message(call, "it was aborted"));
    aborted.leave_window();
  }

  /// Frees what the library made, and leaves this empty, also if it throws. All ranks call it, for
  /// their communicators in one order. A borrowed handle is left alone. Cannot be grouped.
  void close(std::source_location where = std::source_location::current()) {
    if (!state_) return;
    const detail::call call{.kind = detail::operation::close, .where = where};
    detail::require_no_batch(*state_, call);
    const auto closing = std::move(state_);
    if (closing.use_count() == 1) closing->close(call);  // else a cache still needs it
  }

 private:
  friend detail::access;

  explicit communicator(std::shared_ptr<detail::host::host_state> state)
      : communicator_base(std::move(state)) {}

  [[nodiscard]] detail::host::mpi_backend backend(detail::operation kind,
                                                  std::source_location where) const {
    return detail::host::mpi_backend(state(kind, where));
  }

  [[nodiscard]] communicator make_child(const detail::group_plan& plan) const {
    return communicator(detail::host::create_child(state(), plan));
  }

  [[nodiscard]] communicator share() const {
    static_cast<void>(state(detail::operation::cache_get));
    return communicator(state_);
  }
};

/// Makes a communicator of the ranks of `comm`. Every rank of `comm` calls it.
///
/// The library works on a duplicate, so the messages and the error handler of `comm` are left
/// alone.
[[nodiscard]] inline communicator borrow(
    MPI_Comm comm, options settings = {},
    std::source_location where = std::source_location::current()) {
  return detail::access::make<communicator>(detail::host::create_borrowed(
      comm, std::move(settings), nullptr, {.kind = detail::operation::borrow, .where = where}));
}

/// The same, with a store on all ranks, so that checked mode compares calls and a timeout names the
/// ranks that are late.
template <std::derived_from<store> Store>
[[nodiscard]] communicator borrow(MPI_Comm comm, std::shared_ptr<Store> shared,
                                  options settings = {},
                                  std::source_location where = std::source_location::current()) {
  if (!shared) detail::refuse_value("borrow", where, "the store is null");
  return detail::access::make<communicator>(
      detail::host::create_borrowed(comm, std::move(settings), std::move(shared),
                                    {.kind = detail::operation::borrow, .where = where}));
}

}  // namespace SPANCL_NAMESPACE::mpi
