#pragma once

// Apart from entries.ipp, so that only a file that connects through MPI has to parse it.

#include <spancl/bootstrap/connect.hpp>
#include <spancl/bootstrap/detail/announced_store.hpp>
#include <spancl/bootstrap/detail/starting.hpp>

#include <memory>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

std::shared_ptr<nccl_state> connect_by_broadcast(const connect_request& request,
                                                 const broadcast_group& group) {
  return with_context(request.context(), [&] {
    const launcher_environment place = place_in(group);
    const auto open_store = [&](const deadline& limit) {
      return open_announced_store(group, place, limit);
    };
    return start_job(request, place, {}, open_store).front();
  });
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
