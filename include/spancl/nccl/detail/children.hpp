#pragma once

// Making a communicator from another: `split`, `new_group` and `shrink`.

#include <spancl/groups/detail/group_plan.hpp>
#include <spancl/nccl/detail/create.hpp>

#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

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
    from->api.check(function, derive(from->get(), made->destination(), made->config()));
    from->wait_until_ready(function);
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

inline agreed_ids rendezvous_in_store(const nccl_state& parent, const group_plan& plan,
                                      const deadline& limit) {
  return agree_on_ids(parent.api(), parent.links.peers()->shared_store(),
                      group_request(parent, plan), 1, limit);
}

/// The parent's handle plays no part in this.
inline void initialise_anew(const nccl_state& parent, const std::shared_ptr<nccl_state>& child,
                            const agreed_ids& agreed, const deadline& limit) {
  link_group(parent, *child, agreed.token);
  initialise({child}, parent.links.peers()->shared_store(), agreed, limit);
}

inline void make_new_group(const nccl_state& parent, const std::shared_ptr<nccl_state>& child,
                           const group_plan& plan) {
  if (!parent.links.peers()) {
    throw argument_error(parent.message(
        plan.origin, "the members need a store to meet in; give one to connect, borrow or adopt"));
  }
  with_context(parent.message(plan.origin, quote(plan.name) + ": "), [&] {
    const deadline limit = parent.new_deadline();
    initialise_anew(parent, child, rendezvous_in_store(parent, plan, limit), limit);
  });
}

/// `obstacle` is why the survivors cannot meet in a store instead.
inline void shrink_natively(nccl_state& parent, nccl_state& child, const group_plan& plan,
                            const std::string& obstacle) {
  const auto refusal = [&](std::string_view cause) {
    return backend_error(parent.message(
        plan.origin, concat("the survivors cannot meet: ", obstacle, "; and ", cause)));
  };
  // Before NCCL could revoke, stopping a communicator freed its handle.
  const nccl_api& api = parent.api();
  if (api.shrink == nullptr || (parent.handle->is_owned() && api.revoke == nullptr)) {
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
                        const group_plan& plan) {
  // An owned one has been stopped. A borrowed one's kernel would block the stream for the child.
  parent.handle->begin_stop();
  parent.handle->await_stop(parent.stop_deadline());
  std::string obstacle = "there is no store";
  const auto through_store = [&] {
    const deadline limit = parent.new_deadline();
    agreed_ids agreed{};
    try {
      // A stopped server shows at once in a question that does not wait.
      if (child->size > 1)
        parent.links.peers()->shared_store().get(parent.links.peers()->key(), {});
      agreed = rendezvous_in_store(parent, plan, limit);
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

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
