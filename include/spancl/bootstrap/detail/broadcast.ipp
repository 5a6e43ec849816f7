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
    job_start job(request, place, place.local_rank);
    return job.meet_in(open_announced_store(group, place, job.limit())).front();
  });
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
