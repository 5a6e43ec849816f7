#pragma once

#include <spancl/collectives/detail/communicator_base.hpp>
#include <spancl/core/options.hpp>
#include <spancl/core/store.hpp>
#include <spancl/mpi/detail/creation.hpp>
#include <spancl/mpi/detail/local_work.hpp>

#include <mpi.h>

#include <chrono>
#include <memory>
#include <source_location>
#include <string_view>
#include <utility>

namespace SPANCL_NAMESPACE::mpi {

/// One rank of a group of MPI processes, for collectives on host memory.
///
/// There is no stream. A call has finished when it returns, and a call inside `grouped` has
/// finished when the outermost `grouped` returns. One thread at a time may use it.
///
/// It can be moved but not copied, and is empty when it was default-constructed, moved from or
/// closed. It may outlive `MPI_Finalize`, after which calls on it throw `argument_error`.
class communicator
    : public detail::bases::communicator_base<std::shared_ptr<detail::host::host_state>> {
 public:
  /// Makes an empty communicator.
  communicator() = default;

  communicator(const communicator&) = delete;
  communicator& operator=(const communicator&) = delete;
  /// Takes over the other communicator, and leaves it empty.
  communicator(communicator&&) noexcept = default;
  /// Closes this communicator as its destructor would, and then takes over the other.
  communicator& operator=(communicator&&) noexcept = default;

  /// Closes the communicator, and prints any error on standard error. While an exception unwinds
  /// the stack, it waits for no other rank.
  ~communicator() = default;

  /// Returns true unless the communicator is empty.
  explicit operator bool() const noexcept { return state_ != nullptr; }

  /// Returns the handle that was borrowed. For a group it returns the library's own handle, on
  /// which you must leave the tags from 16384 up alone.
  [[nodiscard]] MPI_Comm native_handle() const {
    return state().borrowed != MPI_COMM_NULL ? state().borrowed : state().handle;
  }

  /// Returns a second owner of this communicator whose calls carry the label `text`, in place of
  /// any that this has. The communicator closes when the last of its owners does.
  ///
  /// The ranks compare a call's label as they do its count, and so do the two ends of a transfer.
  /// Messages, reports and traces show it, up to 160 bytes. The text is copied, and an empty one is
  /// no label. The communicators that are made from the result do not inherit it.
  [[nodiscard]] communicator labelled(std::string_view text) const {
    communicator second(state_);
    second.label_ = state().history.add_label(text);
    return second;
  }

  /// Throws if the communicator has failed. There is nothing to wait for; it is here so that one
  /// function can serve both backends. Cannot be grouped.
  void synchronize(std::source_location where = std::source_location::current()) const {
    const detail::call call{.kind = detail::operation::synchronize, .where = where};
    detail::begin_blocking(backend(call.kind, where), call);
    state_->check_transfers();
  }

  /// Throws if the communicator has failed, or `limit` is not valid. There is nothing to wait for.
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
    aborted.health.fail(aborted.message(call, "it was aborted"), detail::interruption::abort);
    aborted.window.abandon();
  }

  /// Frees what the library made, and leaves this empty, also if it throws. All ranks call it. A
  /// borrowed handle is left alone. Cannot be grouped.
  void close(std::source_location where = std::source_location::current()) {
    if (!state_) return;
    const detail::call call{.kind = detail::operation::close, .where = where};
    detail::require_no_batch(*state_, call);
    const auto closing = std::move(state_);
    if (closing.use_count() == 1) closing->close(call);  // else a cache or a label still needs it
  }

 private:
  friend detail::access;

  explicit communicator(std::shared_ptr<detail::host::host_state> state)
      : communicator_base(std::move(state)) {}

  [[nodiscard]] detail::host::mpi_backend backend(detail::operation kind,
                                                  std::source_location where) const {
    return detail::host::mpi_backend(state(kind, where), label_);
  }

  [[nodiscard]] communicator make_child(const detail::group_plan& plan) const {
    return communicator(detail::host::create_child(state(), plan));
  }

  [[nodiscard]] communicator share() const {
    static_cast<void>(state(detail::operation::cache_get));
    return communicator(state_);
  }

  detail::label_id label_ = detail::label_id::none;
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

/// Makes a communicator of the ranks of `comm` with a store, through which a timeout can name the
/// ranks that are late. Every rank of `comm` calls it with a store.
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
