#pragma once

#include <spancl/collectives/barrier.hpp>
#include <spancl/collectives/grouped.hpp>
#include <spancl/nccl/communicator.hpp>

#include <chrono>
#include <cstddef>
#include <source_location>
#include <utility>
#include <vector>

namespace SPANCL_NCCL_NAMESPACE {
/// This process's ranks of one communicator, one for each of its devices.
///
/// `connect_all` makes it, and it can be moved but not copied. One thread drives all members by
/// making their calls inside `grouped(set, ...)`. Outside it, the first member's call can wait for
/// ever for the second's. A blocking call on a single member, such as `split` or `warm_up`, waits
/// for every rank, and so needs a thread for each member.
template <class StreamPolicy, class ConfigPolicy>
class communicator_set {
 public:
  /// The type of each member.
  using value_type = communicator<StreamPolicy, ConfigPolicy>;

  /// Makes an empty set.
  communicator_set() = default;
  communicator_set(const communicator_set&) = delete;
  communicator_set& operator=(const communicator_set&) = delete;
  /// Takes over the other set, and leaves it empty.
  communicator_set(communicator_set&&) noexcept = default;

  /// Closes this set, takes over the other, and leaves that empty.
  communicator_set& operator=(communicator_set&& other) noexcept {
    communicator_set taken(std::move(other));
    members_.swap(taken.members_);
    return *this;
  }

  /// Closes the set, and prints any error on standard error.
  ~communicator_set() {
    detail::report_instead_of_throwing([&] { close({}); });
  }

  /// Returns the number of members, which is the number of devices in this process.
  [[nodiscard]] std::size_t size() const noexcept { return members_.size(); }
  /// Returns the member on the `index`-th device. Throws `argument_error` if there is none.
  [[nodiscard]] const value_type& operator[](std::size_t index) const {
    if (index >= size()) {
      throw argument_error(
          detail::concat("communicator_set: there is no member ", index, " among its ", size()));
    }
    return members_[index];
  }
  /// Returns an iterator to the first member.
  [[nodiscard]] auto begin() const noexcept { return members_.begin(); }
  /// Returns an iterator past the last member.
  [[nodiscard]] auto end() const noexcept { return members_.end(); }

  /// Waits until every member's stream is idle. If one member fails, all are stopped.
  void synchronize(std::source_location where = std::source_location::current()) const {
    detail::synchronize_all(detail::backends_of(members_, detail::operation::synchronize, where),
                            where);
  }

  /// Waits for every member's stream for up to `limit`, in place of the timeout.
  void synchronize(std::chrono::milliseconds limit,
                   std::source_location where = std::source_location::current()) const {
    detail::synchronize_all(detail::backends_of(members_, detail::operation::synchronize, where),
                            where, limit);
  }

  /// Closes all members together, as `communicator::close` closes one, and leaves the set empty.
  void close(std::source_location where = std::source_location::current()) {
    detail::state_list states;
    for (value_type& member : members_) states.push_back(member.release());
    if (!members_.empty()) closed_ = std::exchange(members_, {});
    detail::close_states(states, where);
  }

 private:
  friend detail::access;

  template <class Policies>
  communicator_set(const detail::state_list& states, const Policies& policies) {
    for (const auto& state : states) members_.push_back(value_type(state, policies));
  }

  std::vector<value_type> members_;
  std::vector<value_type> closed_;  // lets references throw rather than dangle
};

/// Runs `body`, and launches the calls that it makes on the members of `set` together. The rules of
/// `grouped` for one communicator apply.
template <class StreamPolicy, class ConfigPolicy, std::invocable Body>
void grouped(const communicator_set<StreamPolicy, ConfigPolicy>& set, Body&& body,
             std::source_location where = std::source_location::current()) {
  spancl::grouped(set[0], std::forward<Body>(body), where);
}

/// Runs a barrier on all members of `set` at once. The call blocks, and cannot be grouped or
/// captured.
template <class StreamPolicy, class ConfigPolicy>
void barrier(const communicator_set<StreamPolicy, ConfigPolicy>& set,
             std::source_location where = std::source_location::current()) {
  detail::barrier_on_all(detail::backends_of(set, detail::operation::barrier, where), where);
}

/// Runs a barrier on all members of `set`, and waits for up to `limit` in place of the timeout.
template <class StreamPolicy, class ConfigPolicy>
void barrier(const communicator_set<StreamPolicy, ConfigPolicy>& set,
             std::chrono::milliseconds limit,
             std::source_location where = std::source_location::current()) {
  detail::barrier_on_all(detail::backends_of(set, detail::operation::barrier, where), where, limit);
}

}  // namespace SPANCL_NCCL_NAMESPACE
