#pragma once

// Making a communicator from another: `split`, `new_group` and `shrink`.

#include <spancl/groups/detail/linking.hpp>
#include <spancl/nccl/detail/create.hpp>

#include <algorithm>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// A child's config, and the name that the policy has it under.
struct child_config {
  std::string name;
  config settings = {};
};

/// Throws `config_error` if NCCL would not take it.
inline child_config find_config(const nccl_state& parent, const group_plan& plan) {
  const any_policies& policies = *parent.root_policies();
  child_config found{plan.origin.kind == operation::shrink ? parent.config_name() : plan.name};
  found.settings = policies.config_for(found.name);

  // Megatron's files say "dp_cp" though its mesh has "cp" first, so no one order would do.
  const auto try_spelling = [&](const std::string& name) {
    if (found.settings != config{} || name == plan.name || name.size() != plan.name.size()) return;
    for (const std::string& axis : plan.axes) {
      if (concat("_", name, "_").find(concat("_", axis, "_")) == std::string::npos) return;
    }
    found = {name, policies.config_for(name)};
  };
  if (plan.axes.size() > 1) {
    std::string in_order;
    for (const std::string& axis : plan.axes) in_order += concat(in_order.empty() ? "" : "_", axis);
    try_spelling(in_order);
    for (const config_table::entry& row : policies.config_rows()) try_spelling(row.group);
  }
  const native_config checked(found.settings, found.name, parent.api().version);
  return found;
}

inline std::shared_ptr<nccl_state> prepare_child(
    const nccl_state& parent, const group_plan& plan, const child_config& found,
    const std::shared_ptr<const any_policies>& policies) {
  auto child = prepare_state(plan.membership_in(parent), plan.options_from(parent), parent.device,
                             found.settings, policies, &parent);
  child->set_config_name(found.name);
  return child;
}

/// Runs `derive(parent's handle, &child's handle, config)`, a split or a shrink. `child` is null
/// on a rank that joins no group.
inline void derive_handle(
    const char* function, nccl_state& parent, nccl_state* child, const call& c,
    const std::function<ncclResult_t(ncclComm_t, ncclComm_t*, ncclConfig_t*)>& derive) {
  const auto made =
      child != nullptr ? child->handle : std::make_shared<nccl_handle>(parent.api(), parent.device);
  const int ranks = child != nullptr ? child->size : 0;
  const auto create = [=, from = parent.handle] {
    // An explicit config, or the child would inherit its parent's.
    from->wait_until_ready(function, derive(from->get(), made->destination(), made->config()));
    if (ranks != 0) finish_creation(function, *made, ranks);
  };
  try {
    run_bounded(parent, c, create, [made] { abort_handles({made}); });
  } catch (const backend_error&) {
    // A call that failed still writes a handle, to be aborted after its parent has stopped.
    if (child != nullptr) {
      child->own_handle();
      child->health.fail("it could not be made");
    }
    throw;
  }
  if (child != nullptr) child->own_handle();
  parent.confirm();
}

inline void split_natively(nccl_state& parent, nccl_state* child, const group_plan& plan) {
  parent.confirm(1);  // the split itself is still pending
  if (child != nullptr) {
    child->handle->in_process = siblings::of_child(
        parent.handle->in_process, concat("/", parent.links.splits(), ".", plan.color));
  }
  derive_handle(
      "ncclCommSplit", parent, child, plan.origin,
      [split = parent.api().split, color = child != nullptr ? plan.color : NCCL_SPLIT_NOCOLOR,
       key = child != nullptr ? child->rank : 0](ncclComm_t from, ncclComm_t* made,
                                                 ncclConfig_t* settings) {
        return split(from, color, key, made, settings);
      });
  if (child == nullptr) return;
  if (parent.links.peers()) parent.links.peers()->link(*child, plan.split_key(parent));
  parent.handle->sharing.pass_on_to(child->handle->sharing);
}

/// Null on a rank that joins no group.
inline std::shared_ptr<nccl_state> make_split(const nccl_backend& b, group_plan plan,
                                              const std::shared_ptr<const any_policies>& policies) {
  nccl_state& parent = b.state();
  const std::string context = parent.message(plan.origin, "");
  child_config found;
  try {
    if (plan.color >= 0) found = find_config(parent, plan);
  } catch (const std::exception& failure) {
    // The other ranks are waiting. If the whole colour has failed, the other colours go on.
    try {
      plan.failure = concat("it threw ", quote(failure.what()));
      choose_members(b, plan, {});
      split_natively(parent, nullptr, plan);
    } catch (const mismatch_error&) {  // this rank knows the cause
    }
    rethrow_with(context);
  }
  choose_members(b, plan, plan.color >= 0 ? config_terms(found.settings) : term_list());
  std::shared_ptr<nccl_state> child;
  if (!plan.members.empty())
    child = with_context(context, [&] { return prepare_child(parent, plan, found, policies); });
  split_natively(parent, child.get(), plan);
  return child;
}

inline rendezvous_result rendezvous_in_store(const nccl_state& parent, const group_plan& plan,
                                             const term_list& terms, const deadline& limit) {
  return agree_on_ids(parent.api(), parent.links.peers()->shared_store(),
                      group_request(parent, plan, terms), 1, limit);
}

/// The parent's handle plays no part in this.
inline void initialise_anew(const nccl_state& parent, const std::shared_ptr<nccl_state>& child,
                            const rendezvous_result& agreed, const deadline& limit) {
  link_group(parent, *child, agreed.token);
  try {
    initialise({child}, parent.links.peers()->shared_store(), agreed, limit);
  } catch (const timeout_error&) {
    // The other members learn the cause from the child's last report.
    if (limit.is_cut_short()) child->health.fail(parent.health.cause(), interruption::abort);
    throw;
  }
}

inline void make_new_group(const nccl_state& parent, const std::shared_ptr<nccl_state>& child,
                           const group_plan& plan, const term_list& terms) {
  if (!parent.links.peers()) {
    throw argument_error(parent.message(
        plan.origin, "the members need a store to meet in; give one to connect, borrow or adopt"));
  }
  with_context(parent.message(plan.origin, quote(plan.name) + ": "), [&] {
    const deadline limit = parent.interruptible_deadline();
    initialise_anew(parent, child, rendezvous_in_store(parent, plan, terms, limit), limit);
  });
}

/// `obstacle` is why the survivors cannot meet in a store instead.
inline void shrink_natively(nccl_state& parent, nccl_state& child, const group_plan& plan,
                            const std::string& obstacle) {
  const auto refusal = [&](std::string_view cause) {
    return backend_error(parent.message(
        plan.origin, concat("the survivors cannot meet: ", obstacle, "; and ", cause)));
  };
  const nccl_api& api = parent.api();
  if (!parent.handle->can_shrink()) {
    throw refusal("shrinking without a store needs NCCL 2.28.7, in both header and library");
  }
  if (const std::string cause = parent.stop_failure(); !cause.empty()) throw refusal(cause);
  if (parent.handle->usable() == nullptr) throw refusal("NCCL's handle was lost to a timeout");
  if (const ncclResult_t now = parent.handle->poll(); now != ncclSuccess) {
    throw refusal(
        concat("NCCL cannot shrink a handle that holds an error: ", api.error_string(now)));
  }
  std::vector<int> lost;
  for (int rank = 0; rank < parent.size; ++rank) {
    if (!std::binary_search(plan.members.begin(), plan.members.end(), rank)) lost.push_back(rank);
  }
  child.handle->in_process = siblings::of_child(parent.handle->in_process, "/shrunk");
  derive_handle(
      "ncclCommShrink", parent, &child, plan.origin,
      [shrink = api.shrink, lost](ncclComm_t from, ncclComm_t* made, ncclConfig_t* settings) {
        constexpr int abort_first = 1;  // NCCL_SHRINK_ABORT
        std::vector<int> sorted_in_place = lost;
        return shrink(from, sorted_in_place.data(), static_cast<int>(lost.size()), made, settings,
                      abort_first);
      });
  if (parent.links.peers())
    parent.links.peers()->link(child, parent.links.peers()->key() + "/shrunk");
}

/// Starting afresh is the sturdier way, since it needs nothing of a parent that has failed. NCCL's
/// own is for when the store has gone with the rank that served it, which all survivors see alike.
inline void make_shrunk(nccl_state& parent, const std::shared_ptr<nccl_state>& child,
                        const group_plan& plan, const term_list& terms) {
  // An owned one has been stopped. A borrowed one's kernel would block the stream for the child.
  begin_stop(parent);
  parent.handle->await_stop(parent.stop_deadline());
  std::string obstacle = "there is no store";
  const auto through_store = [&] {
    const deadline limit = parent.new_deadline();
    rendezvous_result agreed{};
    try {
      // A stopped server shows at once in a question that does not wait.
      if (child->size > 1)
        parent.links.peers()->shared_store().get(parent.links.peers()->key(), {});
      agreed = rendezvous_in_store(parent, plan, terms, limit);
    } catch (const backend_error& failure) {
      obstacle = failure.what();
      return false;
    }
    initialise_anew(parent, child, agreed, limit);
    return true;
  };
  const bool has_met =
      parent.links.peers() && with_context(parent.message(plan.origin, ""), through_store);
  if (!has_met) shrink_natively(parent, *child, plan, obstacle);
}

/// For `new_group` and `shrink`.
inline std::shared_ptr<nccl_state> make_among_members(
    nccl_state& parent, const group_plan& plan,
    const std::shared_ptr<const any_policies>& policies) {
  child_config found;
  auto child = with_context(parent.message(plan.origin, ""), [&] {
    found = find_config(parent, plan);
    return prepare_child(parent, plan, found, policies);
  });
  if (plan.origin.kind == operation::shrink) {
    make_shrunk(parent, child, plan, config_terms(found.settings));
  } else {
    make_new_group(parent, child, plan, config_terms(found.settings));
  }
  return child;
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
