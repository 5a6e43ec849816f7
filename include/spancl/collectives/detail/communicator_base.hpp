#pragma once

#include <spancl/collectives/detail/backend.hpp>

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
  /// This rank, from 0.
  [[nodiscard]] int rank() const { return state().rank; }

  /// The number of ranks.
  [[nodiscard]] int size() const { return state().size; }

  /// The name that messages use, and that chose the config.
  [[nodiscard]] const std::string& name() const { return state().settings.name; }

  /// The options in force, with the environment's overrides.
  [[nodiscard]] const spancl::options& options() const { return state().settings; }

  /// For each rank here, its rank in the communicator that was connected, borrowed or adopted.
  [[nodiscard]] const std::vector<int>& global_ranks() const { return state().global_ranks; }

  /// The global rank of `rank`. Throws `argument_error` if there is no such rank.
  [[nodiscard]] int to_global(int rank,
                              std::source_location where = std::source_location::current()) const {
    if (rank < 0 || rank >= size()) {
      throw argument_error(
          state().message({.kind = operation::query, .where = where},
                          concat("there is no rank ", rank, "; the ranks are 0 to ", size() - 1)));
    }
    return global_ranks()[static_cast<std::size_t>(rank)];
  }

  /// The rank here of a global rank. Throws `argument_error` if that rank is no member.
  [[nodiscard]] int from_global(
      int global_rank, std::source_location where = std::source_location::current()) const {
    for (int rank = 0; rank < size(); ++rank) {
      if (to_global(rank) == global_rank) return rank;
    }
    throw argument_error(state().message(
        {.kind = operation::query, .where = where},
        concat("global rank ", global_rank, " is no member; they are ", join(global_ranks()))));
  }

  /// True after a timeout, a backend's error or `abort`. Every later call throws at once.
  [[nodiscard]] bool failed() const noexcept { return state_ && state_->failed(); }

  /// The last calls, oldest first, one to a line. Any thread may ask.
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

  Pointer state_{};
};

}  // namespace SPANCL_NAMESPACE::detail::bases
