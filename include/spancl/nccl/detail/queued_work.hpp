#pragma once

// A kernel that is stopped leaves its output undefined, and its stream goes on. Another
// communicator's kernel behind it would then hand that data to ranks that have seen no error.

#include <spancl/nccl/detail/device_roster.hpp>
#include <spancl/nccl/detail/handle.ipp>
#include <spancl/nccl/detail/marker.hpp>

#include <algorithm>
#include <chrono>
#include <exception>
#include <string>
#include <thread>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// Whether the library has launched work that it has not seen end.
inline bool has_unconfirmed_work(const nccl_state& state) {
  return state.size > 1 && state.handle->is_running() && state.may_have_work_in_flight();
}

/// Asks NCCL where that is safe. Another thread may be using a communicator that it has made, and a
/// borrowed handle may have been destroyed.
inline bool may_be_held_up(const nccl_state& state) {
  const bool may_ask = state.handle->is_owned() && state.maker == std::this_thread::get_id() &&
                       state.is_between_calls();
  const auto limit =
      std::min<std::chrono::milliseconds>(state.usual_timeout() / 4, std::chrono::seconds(1));
  return has_unconfirmed_work(state) && !(may_ask && work_ends_within(state, limit));
}

/// Fails the other communicators on the device that have unfinished work, on all their ranks, and
/// begins to stop them. It comes before `first` is stopped, whose own work may be behind theirs.
inline void stop_work_behind(nccl_state& first) noexcept try {
  // Neither the other ranks nor a thread that revokes can say when they have acted.
  const auto let_it_take_effect = [] {
    std::this_thread::sleep_for(std::chrono::milliseconds(250));
  };
  first.roster.with_open([&](std::vector<nccl_state*> others) {
    std::erase_if(others, [&](const nccl_state* one) {
      return one == &first || !has_unconfirmed_work(*one) ||
             (one->failed() && !one->handle->is_owned());
    });
    if (others.empty() || !may_be_held_up(first)) return;
    std::erase_if(others, [](const nccl_state* one) { return !may_be_held_up(*one); });
    if (others.empty()) return;

    if (!first.failed()) first.health.fail("its work was stopped");
    const std::string cause =
        concat("global rank ", first.global_ranks[static_cast<std::size_t>(first.rank)],
               " stopped its work, since it may be queued behind stopped work on ",
               quote(first.settings.name), ": ", first.health.cause());
    for (nccl_state* one : others) one->health.fail(cause, interruption::abort);
    // Stopping is not enough: a kernel that need not wait for its peers never looks at NCCL's flag.
    const auto tell_other_ranks = [](const nccl_state* one) {
      if (one->links.peers() && one->links.watch())
        one->links.watch()->explain(watch_link::reason::stop);
    };
    std::for_each(others.begin(), others.end(), tell_other_ranks);
    tell_other_ranks(&first);
    let_it_take_effect();
    for (const nccl_state* one : others) {
      if (one->handle->is_owned() && one->can_stop_now()) one->handle->begin_stop();
    }
    let_it_take_effect();
  });
} catch (const std::exception&) {  // stopping matters more
}

/// Begins to stop a communicator's work, after the work that is queued behind it.
inline void begin_stop(nccl_state& state) noexcept {
  stop_work_behind(state);
  state.handle->begin_stop();
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
