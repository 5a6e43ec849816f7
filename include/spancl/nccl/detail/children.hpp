#pragma once

// Making a communicator from another: `split`, `new_group` and `shrink`.

#include <spancl/groups/detail/group_plan.hpp>
#include <spancl/nccl/detail/creation.hpp>

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// Runs `derive(parent's handle, &child's handle, config)`, a split or a shrink. `child` is null
/// on a rank that joins no group.
inline void derive_handle(
    const char* function, nccl_state& parent, nccl_state* child, const call& c,
    const std::function<ncclResult_t(ncclComm_t, ncclComm_t*, ncclConfig_t*)>& derive) {
  const auto made = child != nullptr ? child->resources : std::make_shared<nccl_resources>();
  const int ranks = child != nullptr ? child->size : 0;
  const auto create = [=, from = parent.resources] {
    // An explicit config, or the child would inherit its parent's.
    check_nccl(function,
               derive(from->handle, &made->handle, ranks != 0 ? made->settings->get() : nullptr));
    wait_until_ready(function, from->handle);
    if (ranks != 0) finish_creation(function, *made, ranks);
  };
  try {
    run_bounded(parent, c, create, [made] { abort_handles({made}); });
  } catch (const backend_error&) {
    // A call that failed still writes a handle, to be aborted after its parent has stopped.
    if (child != nullptr) {
      take_ownership(*child);
      child->mark_failed("it could not be made");
    }
    throw;
  }
  if (child != nullptr) take_ownership(*child);
  parent.confirm();
}

inline void split_natively(nccl_state& parent, nccl_state* child, const group_plan& plan) {
  parent.confirmed = parent.history.recorded() - 1;  // the split itself is still pending
  if (child != nullptr) {
    child->resources->in_process =
        parent.resources->in_process.of_child(concat("/", parent.children, ".", plan.color));
  }
  derive_handle("ncclCommSplit", parent, child, plan.origin,
                [color = child != nullptr ? plan.color : NCCL_SPLIT_NOCOLOR,
                 key = child != nullptr ? child->rank : 0](ncclComm_t from, ncclComm_t* made,
                                                           ncclConfig_t* settings) {
                  return ncclCommSplit(from, color, key, made, settings);
                });
  if (child == nullptr) return;
  if (parent.peers) parent.peers->link(*child, plan.split_key(parent));
  if (parent.shares_with_children) {
    if (!parent.shared_stop) parent.shared_stop = std::make_shared<std::atomic<bool>>();
    child->shared_stop = parent.shared_stop;
  }
}

inline agreed_ids rendezvous_in_store(const nccl_state& parent, const nccl_state& child,
                                      const group_plan& plan, const deadline& limit) {
  const std::string topic = concat(parent.peers->key(), " ", name_of(plan.origin.kind), " {",
                                   join(plan.members, plan.members.size()), "} ", plan.name);
  return agree_on_ids(parent.peers->shared_store(), {topic, plan.members, child.rank, ""}, 1,
                      limit);
}

/// The parent's handle plays no part in this.
inline void initialise_anew(const nccl_state& parent, const std::shared_ptr<nccl_state>& child,
                            const agreed_ids& agreed, const deadline& limit) {
  parent.peers->link(*child, "spancl/" + agreed.token);
  initialise({child}, parent.peers->shared_store(), agreed, limit);
}

inline void make_new_group(const nccl_state& parent, const std::shared_ptr<nccl_state>& child,
                           const group_plan& plan) {
  if (!parent.peers) {
    throw argument_error(parent.message(
        plan.origin, "the members need a store to meet in; give one to connect, borrow or adopt"));
  }
  with_context(parent.message(plan.origin, quote(plan.name) + ": "), [&] {
    const deadline limit = parent.new_deadline();
    initialise_anew(parent, child, rendezvous_in_store(parent, *child, plan, limit), limit);
  });
}

/// `obstacle` is why the survivors cannot meet in a store instead.
inline void shrink_natively(nccl_state& parent, [[maybe_unused]] nccl_state& child,
                            const group_plan& plan, const std::string& obstacle) {
  const auto refusal = [&](std::string_view cause) {
    return backend_error(parent.message(
        plan.origin, concat("the survivors cannot meet: ", obstacle, "; and ", cause)));
  };
  // Before NCCL could revoke, stopping a communicator freed its handle.
  if (!parent.has(parent.is_owned ? since::revoke : since::shrink)) {
    throw refusal("shrinking without a store needs NCCL 2.28.7, in both header and library");
  }
  await_stop(parent, stop_deadline(parent));
  if (const std::string cause = parent.stop_failure(); !cause.empty()) throw refusal(cause);
  if (parent.handle == nullptr) throw refusal("NCCL's handle was lost to a timeout");
  if (const ncclResult_t now = state_of(parent.handle); now != ncclSuccess) {
    throw refusal(
        concat("NCCL cannot shrink a handle that holds an error: ", ncclGetErrorString(now)));
  }
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
  std::vector<int> lost;
  for (int rank = 0; rank < parent.size; ++rank) {
    if (!std::binary_search(plan.members.begin(), plan.members.end(), rank)) lost.push_back(rank);
  }
  child.resources->in_process = parent.resources->in_process.of_child("/shrunk");
  derive_handle("ncclCommShrink", parent, &child, plan.origin,
                [lost](ncclComm_t from, ncclComm_t* made, ncclConfig_t* settings) {
                  std::vector<int> sorted_in_place = lost;
                  return weak_shrink(from, sorted_in_place.data(), static_cast<int>(lost.size()),
                                     made, settings, NCCL_SHRINK_ABORT);
                });
  if (parent.peers) parent.peers->link(child, parent.peers->key() + "/shrunk");
#endif
}

/// Starting afresh is the sturdier way, since it needs nothing of a parent that has failed. NCCL's
/// own is for when the store has gone with the rank that served it, which all survivors see alike.
inline void make_shrunk(nccl_state& parent, const std::shared_ptr<nccl_state>& child,
                        const group_plan& plan) {
  // An owned one has been stopped. A borrowed one's kernel would block the stream for the child.
  begin_stop(parent);
  await_stop(parent, stop_deadline(parent));
  std::string obstacle = "there is no store";
  const auto through_store = [&] {
    const deadline limit = parent.new_deadline();
    agreed_ids agreed{};
    try {
      // A stopped server shows at once in a question that does not wait.
      if (child->size > 1) parent.peers->shared_store().get(parent.peers->key(), {});
      agreed = rendezvous_in_store(parent, *child, plan, limit);
    } catch (const backend_error& failure) {
      obstacle = failure.what();
      return false;
    }
    initialise_anew(parent, child, agreed, limit);
    return true;
  };
  const bool has_met = parent.peers && with_context(parent.message(plan.origin, ""), through_store);
  if (!has_met) shrink_natively(parent, *child, plan, obstacle);
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
