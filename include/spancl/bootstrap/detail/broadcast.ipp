#pragma once

// Apart from entries.ipp, so that only a file that connects through MPI has to parse it.

#include <spancl/bootstrap/connect.hpp>
#include <spancl/bootstrap/detail/announced_store.hpp>
#include <spancl/bootstrap/detail/starting.hpp>

#include <memory>
#include <string>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

std::shared_ptr<nccl_state> connect_by_broadcast(const connect_request& request,
                                                 const broadcast_group& group) {
  return with_context(request.context(), [&] {
    const launcher_environment place = place_in(group);
    const int device = select_device(place.local_rank);
    const auto open_store = [&](const deadline& limit, std::string& listening) {
      return open_announced_store(group, place, limit, listening);
    };
    return start_job(group.rank, group.size, {device}, request.settings, request.policies,
                     open_store)
        .front();
  });
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
