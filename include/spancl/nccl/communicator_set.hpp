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
/// This process's ranks of one communicator, one for each of its devices. Move-only.
///
/// One thread drives them all by making their calls inside `grouped(set, ...)`. The blocking forms
/// wait for every rank, so on single members they need a thread each.
template <class StreamPolicy, class ConfigPolicy>
class communicator_set {
 public:
  /// The type of each member.
  using value_type = communicator<StreamPolicy, ConfigPolicy>;

  /// An empty set.
  communicator_set() = default;
  communicator_set(const communicator_set&) = delete;
  communicator_set& operator=(const communicator_set&) = delete;
  /// Leaves the other empty.
  communicator_set(communicator_set&&) noexcept = default;

  /// Closes this one, and leaves the other empty.
  communicator_set& operator=(communicator_set&& other) noexcept {
    communicator_set taken(std::move(other));
    members_.swap(taken.members_);
    return *this;
  }

  /// Closes, reporting errors on standard error.
  ~communicator_set() {
    detail::report_instead_of_throwing([&] { close({}); });
  }

  /// The number of devices in this process.
  [[nodiscard]] std::size_t size() const noexcept { return members_.size(); }
  /// The member on the `index`-th device. Throws `argument_error` if there is none.
  [[nodiscard]] const value_type& operator[](std::size_t index) const {
    if (index >= size()) {
      throw argument_error(
          detail::concat("communicator_set: there is no member ", index, " among its ", size()));
    }
    return members_[index];
  }
  /// The first member.
  [[nodiscard]] auto begin() const noexcept { return members_.begin(); }
  /// Past the last member.
  [[nodiscard]] auto end() const noexcept { return members_.end(); }

  /// Waits for every member's stream. If one fails, all are stopped.
  void synchronize(std::source_location where = std::source_location::current()) const {
    detail::synchronize_all(detail::backends_of(members_, detail::operation::synchronize, where),
                            where);
  }

  /// The same, with a limit of its own in place of the timeout.
  void synchronize(std::chrono::milliseconds limit,
                   std::source_location where = std::source_location::current()) const {
    detail::synchronize_all(detail::backends_of(members_, detail::operation::synchronize, where),
                            where, limit);
  }

  /// Closes all members together, as `communicator::close` does one, and leaves this empty.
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

/// `grouped` for the members of a set.
template <class StreamPolicy, class ConfigPolicy, std::invocable Body>
void grouped(const communicator_set<StreamPolicy, ConfigPolicy>& set, Body&& body,
             std::source_location where = std::source_location::current()) {
  spancl::grouped(set[0], std::forward<Body>(body), where);
}

/// `barrier` on all members of a set at once.
template <class StreamPolicy, class ConfigPolicy>
void barrier(const communicator_set<StreamPolicy, ConfigPolicy>& set,
             std::source_location where = std::source_location::current()) {
  detail::barrier_on_all(detail::backends_of(set, detail::operation_of(collective::barrier), where),
                         where);
}

/// The same, with a limit of its own in place of the timeout.
template <class StreamPolicy, class ConfigPolicy>
void barrier(const communicator_set<StreamPolicy, ConfigPolicy>& set,
             std::chrono::milliseconds limit,
             std::source_location where = std::source_location::current()) {
  detail::barrier_on_all(detail::backends_of(set, detail::operation_of(collective::barrier), where),
                         where, limit);
}

}  // namespace SPANCL_NCCL_NAMESPACE
