#pragma once

// One thread that drives several ranks must make NCCL's calls for all of them in one group.

#include <spancl/nccl/detail/state.hpp>

#include <memory>
#include <span>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

using handle_list = std::vector<std::shared_ptr<nccl_handle>>;

inline handle_list handles_of(std::span<nccl_state* const> states) {
  handle_list all;
  all.reserve(states.size());
  for (const nccl_state* state : states) all.push_back(state->handle);
  return all;
}

/// Calls `action` on each with its device current, in one NCCL group if there are several. It then
/// waits for those that `action` has not freed.
inline void for_each_in_nccl_group(const char* function, const handle_list& all,
                                   function_ref<ncclResult_t(nccl_handle&)> action) {
  const nccl_api& api = all.front()->api;
  const bool is_group = all.size() > 1;
  if (is_group) api.check("ncclGroupStart", api.group_start());
  ncclResult_t failure = ncclSuccess;
  for (const auto& one : all) {
    const ncclResult_t result =
        cudaSetDevice(one->device) == cudaSuccess ? action(*one) : ncclUnhandledCudaError;
    if (failure == ncclSuccess && result != ncclInProgress) failure = result;
  }
  const ncclResult_t ended = is_group ? api.group_end() : ncclSuccess;
  api.check(function, failure != ncclSuccess ? failure : ended);
  for (const auto& one : all) {
    if (one->get() != nullptr) one->wait_until_ready(function);
  }
}

inline void abort_handles(const handle_list& all) noexcept {
  try {
    for_each_in_nccl_group("ncclCommAbort", all,
                           [](nccl_handle& one) { return one.free_with(one.api.abort); });
  } catch (...) {  // nothing else is left to try
  }
  for (const auto& one : all) one->free_the_rest();
}

inline void resume_handles(const handle_list& all) noexcept {
  try {
    for_each_in_nccl_group("ncclCommResume", all,
                           [](nccl_handle& one) { return one.api.resume(one.get()); });
  } catch (...) {  // they can be freed all the same, though not wholly
  }
}

/// Waits for graphs, but not for other ranks. Where finalizing would wait for those of the host, a
/// thread that frees several of them one by one would wait for itself, so it is left to destroying.
inline void finalize_handles(const handle_list& all) {
  const nccl_api& api = all.front()->api;
  if (api.version >= since::finalize_barrier) return;
  try {
    for_each_in_nccl_group("ncclCommFinalize", all,
                           [&](nccl_handle& one) { return api.finalize(one.get()); });
  } catch (...) {
    abort_handles(all);
    throw;
  }
}

inline void destroy_handles(const handle_list& all) {
  for (const auto& one : all) one->api.check("ncclCommDestroy", one->free_with(one->api.destroy));
  for (const auto& one : all) one->free_the_rest();
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
