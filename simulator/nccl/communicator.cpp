#include "nccl/communicator.hpp"

#include "runtime/process.hpp"

#include <algorithm>
#include <numeric>

namespace sim {
namespace {

using communicator_table = handle_table<ncclComm_t, communicator>;

}  // namespace

mailbox communicator::inbox(int from, topic about, std::uint64_t detail) const {
  return {id, rank, from, mix(static_cast<std::uint64_t>(about), detail)};
}

void communicator::tell(int to, topic about, message sent, std::uint64_t detail) const {
  post(peer(to).process, {id, to, rank, inbox(to, about, detail).topic}, std::move(sent));
}

void communicator::fall_out_of_step(const std::string& why) {
  out_of_step = true;
  debug_note("rank " + std::to_string(rank) + " will hang, because " + why);
}

// Only the network transport notices. On one host, a dead peer is merely late.
void communicator::notice_if_dead(int other, const mailbox& awaited) {
  if (!shares_host_with(other) && gone(peer(other).process) && !has_mail(awaited)) {
    network_error = ncclRemoteError;
  }
}

ncclComm_t publish(const communicator_ptr& comm) {
  return comm->handle = immortal<communicator_table>().add(comm);
}

void withdraw(const communicator& comm) { immortal<communicator_table>().erase(comm.handle); }

communicator_ptr find_communicator(ncclComm_t handle, const char* call) {
  require_argument(handle, call, "comm");
  return immortal<communicator_table>().at(handle, (std::string(call) + ": communicator").c_str());
}

std::map<std::uint64_t, std::vector<communicator_ptr>>& local_ranks() {
  return immortal<std::map<std::uint64_t, std::vector<communicator_ptr>>>();
}

void require_idle(const communicator& comm) {
  if (comm.stop->raised) return;
  if (comm.async_result() == ncclInProgress) {
    fail(ncclInvalidArgument, "the communicator's previous operation is still in progress");
  }
  if (comm.async_result() != ncclSuccess) fail(comm.async_result());
  if (!comm.last_job || std::exchange(comm.last_job->is_complete, true)) return;
  if (comm.last_job->thread.expired()) {
    die("a thread ended without completing its non-blocking call, which polling does not do");
  }
}

void require_ready(const communicator& comm) {
  require_idle(comm);
  if (comm.members.empty()) die("a communicator was used that has not been initialised");
}

void wait_for_peers(const communicator& comm, const std::function<bool()>& ready) {
  // Revoke and shrink lower the flag again, perhaps before this thread wakes.
  const std::uint64_t before = comm.stop->times_raised;
  const auto stopped = [&] { return comm.stop->raised || comm.stop->times_raised != before; };
  wait_until([&] { return stopped() || ready(); });
  if (stopped()) fail(ncclInternalError);
}

message hear(const communicator& comm, int from, topic about, std::uint64_t detail) {
  const mailbox box = comm.inbox(from, about, detail);
  wait_for_peers(comm, [&] { return has_mail(box) && flushed(comm.peer(from).process); });
  return take(box);
}

std::vector<message> swap_with(const communicator& comm, const std::vector<int>& ranks, topic about,
                               const message& mine, std::uint64_t detail) {
  for (const int other : ranks) comm.tell(other, about, mine, detail);
  std::vector<message> theirs;
  theirs.reserve(ranks.size());
  for (const int other : ranks) theirs.push_back(hear(comm, other, about, detail));
  return theirs;
}

std::vector<int> all_ranks(const communicator& comm) {
  std::vector<int> ranks(static_cast<std::size_t>(comm.size));
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

bool is_on_one_host(const communicator& comm) {
  return std::ranges::all_of(comm.members,
                             [&](const member& each) { return each.host == comm.peer(0).host; });
}

bool uses_nvls(const communicator& comm) {
  return nccl_parameter("NCCL_NVLS_ENABLE") == 1 && comm.size > 1 && is_on_one_host(comm);
}

}  // namespace sim
