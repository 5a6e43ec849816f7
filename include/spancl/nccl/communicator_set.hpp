#pragma once

#include <spancl/collectives/barrier.hpp>
#include <spancl/collectives/grouped.hpp>
#include <spancl/core/detail/deferred.hpp>
#include <spancl/core/detail/std_parts.hpp>
#include <spancl/nccl/communicator.hpp>
#include <spancl/nccl/detail/teardown.hpp>
#include <spancl/nccl/detail/waiting.hpp>

#include <cstddef>
#include <source_location>
#include <span>
#include <utility>
#include <vector>

namespace spancl::inline v1 {
namespace detail {

/// Runs `action`. If that fails one of the communicators, all are failed and stopped.
template <class Action>
void fail_together(std::span<nccl_state* const> states, Action action) {
  try {
    action();
  } catch (const error& failure) {
    if (std::none_of(states.begin(), states.end(), [](auto* one) { return one->failed(); })) throw;
    for (nccl_state* state : states) {
      state->mark_failed(failure.what());
      state->stop();
    }
    throw;
  }
}

/// What `run_and_wait` does for one rank's first barrier, for several ranks at once.
template <class = deferred>
void run_first_barrier(std::span<nccl_state* const> states, const call& c) {
  for (nccl_state* state : states) {
    if (!is_compared(*state, c)) continue;
    state->peers->note_call(c, operand(input{}), operand(output{}));
    post_claims(*state, c);
  }
  for (nccl_state* state : states) {
    if (is_compared(*state, c)) await_agreement(*state, c);
  }
  resource_list all;
  std::vector<stream_share> streams;
  for (nccl_state* state : states) {
    state->history.record(c);
    state->connected.push_back(launch_key(c));
    all.push_back(state->resources);
    streams.push_back(create_stream(state->device, false));
  }
  run_bounded(states, c, [all, streams] {
    auto stream = streams.begin();
    for_each_grouped("ncclAllReduce", all, [&](nccl_resources& one) {
      return ncclAllReduce(one.staging, one.staging, 1, ncclUint8, ncclMax, one.handle,
                           (stream++)->get());
    });
  });
  auto stream = streams.begin();
  for (nccl_state* state : states) wait_for_stream(*state, (stream++)->get(), c);
}

}  // namespace detail

/// This process's ranks of one communicator, one for each of its devices. Move-only.
///
/// One thread drives them all by making their calls inside `grouped(set, ...)`. The blocking forms
/// wait for every rank, so on single members they need a thread each.
template <stream_policy StreamPolicy, config_policy ConfigPolicy>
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
    std::vector<detail::nccl_state*> states;
    states.reserve(members_.size());
    for (const value_type& member : members_) states.push_back(member.state_.get());
    detail::fail_together(states, [&] {
      for (const value_type& member : members_) member.synchronize(where);
    });
  }

  /// Closes all members together, as `communicator::close` does one, and leaves this empty.
  void close(std::source_location where = std::source_location::current()) {
    const std::vector<value_type> members = std::exchange(members_, {});
    std::vector<detail::nccl_state*> states;
    for (const value_type& member : members) {
      if (member.state_.use_count() == 1) states.push_back(member.state_.get());
    }
    if (!states.empty()) detail::close_states(states, where);
  }

 private:
  friend detail::access;

  template <class Policies>
  communicator_set(const detail::state_list& states, const Policies& policies) {
    for (const auto& state : states) members_.push_back(value_type(state, policies));
  }

  std::vector<value_type> members_;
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
  const auto call = detail::barrier_call(where);
  std::vector<detail::nccl_state*> states;
  for (const auto& member : set) {
    const auto backend = detail::backend_of(member, call.kind, where);
    detail::begin_blocking(backend, call);
    states.push_back(&backend.state());
  }
  if (!states.empty() && detail::may_block_in_launch(*states.front(), call)) {
    set.synchronize(where);
    detail::fail_together(states, [&] { detail::run_first_barrier(states, call); });
    return;
  }
  const auto enqueue = [&] {
    for (const auto& member : set) {
      const auto backend = detail::backend_of(member, call.kind, where);
      std::byte* token = backend.stage(call, 1);
      *token = std::byte{0};
      detail::submit<collective::barrier>(backend, call, detail::input{token, 1},
                                          detail::output{token, 1});
    }
  };
  spancl::grouped(set, enqueue, where);
  set.synchronize(where);
}

}  // namespace spancl::inline v1
