#pragma once

#include <spancl/core/detail/error_context.hpp>
#include <spancl/detail/watchdog/listener.hpp>
#include <spancl/detail/watchdog/store_link.hpp>
#include <spancl/detail/watchdog/thread.hpp>
#include <spancl/groups/detail/linking.hpp>
#include <spancl/groups/detail/meeting.hpp>
#include <spancl/groups/detail/split_choices.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

void watch_without_store(communicator_state& state, const communicator_state* parent) {
  if (state.links.watch()) return;
  if (parent != nullptr && parent->links.watch()) {
    parent->links.watch()->add(state, random_token());
    return;
  }
  const auto process =
      std::make_shared<process_monitor>(state.settings, state.size, /*has_store=*/false);
  const char* obstacle = state.size > 1 ? "without a store, the other ranks cannot be asked" : "";
  start_watchdog(state, "world", process, [&own = *process, obstacle](const auto& is_needed) {
    own.conclude(is_needed, [&] { return diagnose_own_calls(own.status(), obstacle); });
  });
}

void link_to_job(communicator_state& state, const std::shared_ptr<store>& shared,
                 const std::string& token, int ranks_per_process) {
  const std::string key = "spancl/" + token;
  if (state.links.trace()) state.links.trace()->name_job(token);
  const job_place place{shared, key, state.rank / ranks_per_process, state.size / ranks_per_process,
                        ranks_per_process};
  const auto process = std::make_shared<process_monitor>(state.settings, place.processes);
  const auto peers = std::make_shared<listener>(place, process, state.settings.timeout);
  start_watchdog(state, key + "/world", process,
                 [peers](const auto& is_needed) { peers->ask(is_needed); });
  peers->start();  // only now does it have a communicator to report
  store_link::attach(state, place, key + "/world");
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
        rendezvous(parent.links.peers()->shared_store(), group_request(parent, plan, {}),
                   no_payload, parent.deadline_for(plan.origin));
    link_group(parent, child, agreed.token);
  });
}

std::vector<int> ranks_of_color(const communicator_state& state, const group_plan& plan,
                                const term_list& terms, pair_gatherer gather) {
  constexpr int no_group = -1;  // `no_color`
  const split_choice own{plan.color, plan.key, hash_of(plan.division),
                         plan.failure.empty() ? hash_of(terms) : split_choice::has_failed};
  const std::vector<split_choice> choices = gather_as(gather, own);
  const auto choice_of = [&](int rank) { return choices[static_cast<std::size_t>(rank)]; };
  std::vector<int> ranks = membership::whole_job(0, state.size).global_ranks;
  for (const int rank : ranks) {
    if (choice_of(rank).division == own.division) continue;
    throw mismatch_error(
        state.message(plan.origin, compare_terms(gather_terms(gather, plan.division, ranks))));
  }
  if (!plan.refusal.empty()) throw argument_error(plan.refusal);

  std::sort(ranks.begin(), ranks.end(), [&](int left, int right) {
    return std::tuple(choice_of(left).color, choice_of(left).key, left) <
           std::tuple(choice_of(right).color, choice_of(right).key, right);
  });
  if (const int lowest = choice_of(ranks.front()).color; lowest < no_group) {
    throw argument_error(
        state.message(plan.origin, concat("rank ", ranks.front(), " gave the colour ", lowest,
                                          ", but a colour is no_color or not negative")));
  }
  const auto members_of = [&](int color) {
    std::vector<int> members = ranks;
    std::erase_if(members, [&](int rank) { return choice_of(rank).color != color; });
    return members;
  };
  for (std::size_t i = 1; i < ranks.size(); ++i) {
    const split_choice one = choice_of(ranks[i - 1]);
    const split_choice next = choice_of(ranks[i]);
    if (one.color != next.color || one.terms == next.terms) continue;
    const std::vector<rank_terms> all = gather_terms(
        gather, plan.failure.empty() ? terms : term_list{plan.failure}, members_of(one.color));
    for (const auto& [rank, words] : all) {
      if (choice_of(rank).terms != split_choice::has_failed) continue;
      throw mismatch_error(state.message(
          plan.origin, concat("rank ", rank, " did not get its config: ", join(words))));
    }
    throw mismatch_error(state.message(plan.origin, compare_terms(all)));
  }
  return plan.color == no_group ? std::vector<int>() : members_of(plan.color);
}

void compare_job_terms(const communicator_state& state, const call& c, bool has_store,
                       function_ref<std::string_view(std::string_view)> gather) {
  term_list own = job_terms(state.settings);
  own.emplace_back(has_store ? "a store" : "no store");
  const std::string_view texts = gather(encode(own));
  const std::size_t each = texts.size() / state.global_ranks.size();
  std::vector<rank_terms> all;
  for (std::size_t at = 0; at < texts.size(); at += each)
    all.push_back({static_cast<int>(all.size()), decode<term_list>(texts.substr(at, each))});
  if (const std::string cause = compare_terms(all); !cause.empty())
    throw mismatch_error(state.message(c, cause));
}

}  // namespace SPANCL_NAMESPACE::detail
