#pragma once

#include <spancl/core/detail/error_context.hpp>
#include <spancl/detail/watchdog/listener.hpp>
#include <spancl/detail/watchdog/store_link.hpp>
#include <spancl/detail/watchdog/thread.hpp>
#include <spancl/groups/detail/linking.hpp>
#include <spancl/groups/detail/meeting.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

void watch_without_store(communicator_state& state, const communicator_state* parent) {
  if (state.links.watch()) return;
  if (parent != nullptr && parent->links.watch()) {
    parent->links.watch()->add(state, random_token());
    return;
  }
  const auto process = std::make_shared<process_monitor>(state.settings, state.size);
  const char* obstacle = state.size > 1 ? "without a store, the other ranks cannot be asked" : "";
  start_watchdog(state, "world", process, [&own = *process, obstacle](const auto& is_needed) {
    own.conclude(is_needed, [&] { return diagnose_own_calls(own.status(), obstacle); });
  });
}

void link_to_job(communicator_state& state, const std::shared_ptr<store>& shared,
                 const std::string& token, int ranks_per_process) {
  const std::string key = "spancl/" + token;
  const job_place place{key, state.rank / ranks_per_process, state.size / ranks_per_process,
                        ranks_per_process};
  const auto process = std::make_shared<process_monitor>(state.settings, place.processes);
  const auto peers = std::make_shared<listener>(shared, place, process, state.settings.timeout);
  start_watchdog(state, key + "/world", process,
                 [peers](const auto& is_needed) { peers->ask(is_needed); });
  peers->start();  // only now does it have a communicator to report
  store_link::attach(state, shared, key + "/world");
}

void meet_as_job(communicator_state& state, const std::shared_ptr<store>& shared,
                 const std::string& topic, const call& c) {
  with_context(state.message(c, ""), [&] {
    if (!shared) throw argument_error("the store is null");
    const rendezvous_request request{topic, state.global_ranks, state.rank,
                                     job_terms(state.settings)};
    link_to_job(state, shared,
                rendezvous(*shared, request, no_payload, state.new_deadline()).token);
  });
}

void meet_as_group(const communicator_state& parent, communicator_state& child,
                   const group_plan& plan) {
  with_context(parent.message(plan.origin, ""), [&] {
    const rendezvous_result agreed =
        rendezvous(parent.links.peers()->shared_store(), group_request(parent, plan), no_payload,
                   parent.new_deadline());
    link_group(parent, child, agreed.token);
  });
}

std::vector<int> ranks_of_color(const communicator_state& state, const call& c, int color,
                                const std::vector<std::int64_t>& choices) {
  constexpr int no_group = -1;  // `no_color`
  const auto color_of = [](std::int64_t choice) { return choice >> 32; };
  std::vector<int> members;
  int rank = 0;
  for (const std::int64_t choice : choices) {
    if (color_of(choice) < no_group) {
      throw argument_error(
          state.message(c, concat("rank ", rank, " gave the colour ", color_of(choice),
                                  ", but a colour is no_color or not negative")));
    }
    if (color != no_group && color_of(choice) == color) members.push_back(rank);
    ++rank;
  }
  std::sort(members.begin(), members.end(), [&](int left, int right) {
    return std::pair(choices[static_cast<std::size_t>(left)], left) <
           std::pair(choices[static_cast<std::size_t>(right)], right);
  });
  return members;
}

}  // namespace SPANCL_NAMESPACE::detail
