#pragma once

#include <spancl/collectives/detail/backend.hpp>
#include <spancl/core/detail/variables.hpp>

#include <chrono>
#include <cstddef>
#include <source_location>
#include <string>
#include <utility>
#include <vector>

// The bases of public classes have a namespace of their own. Otherwise argument-dependent lookup
// would offer every function of `detail` to users' unqualified calls.
namespace SPANCL_NAMESPACE::detail::bases {

/// The questions that every communicator answers. `Pointer` owns or borrows the backend's state.
/// All but `failed` throw `argument_error` if the communicator is empty.
template <class Pointer>
class communicator_base {
 public:
  /// Returns this rank's number, counted from 0.
  [[nodiscard]] int rank() const { return state().rank; }

  /// Returns the number of ranks.
  [[nodiscard]] int size() const { return state().size; }

  /// Returns the name that appears in messages, and that chose the config.
  [[nodiscard]] const std::string& name() const { return state().settings.name; }

  /// Returns the options in force, after the environment's overrides.
  [[nodiscard]] const spancl::options& options() const { return state().settings; }

  /// Changes the timeout on this rank, for this communicator and for the children that it makes
  /// from now on. Start-up often needs a longer one than the steps do. `SPANCL_TIMEOUT` overrides
  /// it. Throws `argument_error` unless it is positive.
  void set_timeout(std::chrono::milliseconds timeout,
                   std::source_location where = std::source_location::current()) const {
    const call c{.kind = operation::query, .where = where};
    auto& own = state(c.kind, where);
    if (timeout.count() <= 0)
      throw argument_error(own.message(c, concat("the timeout", must_be_positive(timeout))));
    if (read_variable("SPANCL_TIMEOUT").empty()) own.set_timeout(timeout);
  }

  /// Returns the global rank of each member. A global rank is a rank of the first ancestor, which
  /// is the communicator that was connected, borrowed or adopted.
  [[nodiscard]] const std::vector<int>& global_ranks() const { return state().global_ranks; }

  /// Returns the global rank of `rank`. Throws `argument_error` if there is no such rank.
  [[nodiscard]] int to_global(int rank,
                              std::source_location where = std::source_location::current()) const {
    if (rank < 0 || rank >= size()) {
      throw argument_error(
          state().message(call{.kind = operation::query, .where = where},
                          concat("there is no rank ", rank, "; the ranks are 0 to ", size() - 1)));
    }
    return global_ranks()[static_cast<std::size_t>(rank)];
  }

  /// Returns the rank that `global_rank` has in this communicator. Throws `argument_error` if it is
  /// not a member.
  [[nodiscard]] int from_global(
      int global_rank, std::source_location where = std::source_location::current()) const {
    for (int rank = 0; rank < size(); ++rank) {
      if (to_global(rank) == global_rank) return rank;
    }
    throw argument_error(state().message(
        call{.kind = operation::query, .where = where},
        concat("global rank ", global_rank, " is no member; they are ", join(global_ranks()))));
  }

  /// Returns true after a timeout, an error of the backend or `abort`. Every later call on a failed
  /// communicator throws `backend_error` at once, and repeats the first cause.
  [[nodiscard]] bool failed() const noexcept { return state_ && state_->failed(); }

  /// Returns the last 63 calls as text, one to a line and oldest first. Any thread may call it.
  [[nodiscard]] std::string history() const { return state().history.print(); }

 protected:
  communicator_base() = default;
  explicit communicator_base(Pointer state) : state_(std::move(state)) {}

  [[SPANCL_DETAIL_INLINE]] auto& state(operation kind = operation::query,
                                       std::source_location where = {}) const {
    if (!state_) [[unlikely]]
      refuse_empty(kind, where.file_name(), where.line());
    return *state_;
  }

  Pointer state_;
};

}  // namespace SPANCL_NAMESPACE::detail::bases
