// Entry points that create communicators.
#include "nccl/group.hpp"
#include "runtime/process.hpp"

#include <sys/resource.h>

#include <algorithm>

namespace sim {
namespace {

constexpr std::uint64_t id_magic = 0x6d6973206c63636e;

// What an ncclUniqueId holds. Ranks meet in the process that made it, which must still be alive.
struct meeting {
  std::uint64_t magic = id_magic;
  process_id root = 0;
  std::uint64_t scope = 0;
  std::uint64_t other_ids = 0;  // a hash of the rest that were given with this one

  [[nodiscard]] mailbox box(topic about, int rank) const {
    return {scope, rank, 0, static_cast<std::uint64_t>(about)};
  }
};

struct application {
  member who;
  int rank;
  int size;
  std::uint64_t other_ids;
};

template <class T>
std::string encode(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

member describe(const communicator& comm, int color = 0, int key = 0) {
  static const std::uint64_t host =
      std::hash<std::string>()(nccl_variable("NCCL_HOSTID").value_or(""));
  return {this_process(), host, unique_number(), physical_gpu(comm.device), nccl_version(),
          color,          key};
}

// Like NCCL's root, this serves one meeting, and walks away from ranks that contradict each other.
// Returns whether it is over.
bool admit(const meeting& place, std::map<int, application>& arrived) {
  while (has_mail(place.box(topic::join, 0))) {
    const auto next = load<application>(take(place.box(topic::join, 0)).data.data());
    const application& first = arrived.empty() ? next : arrived.begin()->second;
    const bool agrees = first.size == next.size && first.other_ids == next.other_ids;
    if (!agrees || !arrived.emplace(next.rank, next).second) {
      debug_note("initialisation will hang, because a rank is repeated or the sizes or ids differ");
      return true;
    }
    if (std::ssize(arrived) < next.size) continue;
    std::string roster;
    for (const auto& [rank, each] : arrived) roster += encode(each.who);
    for (const auto& [rank, each] : arrived) {
      post(each.who.process, place.box(topic::roster, rank), {0, roster});
    }
    return true;
  }
  return false;
}

meeting host_meeting() {
  rlimit files{};  // a root needs a socket for each rank
  if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  const meeting place{.root = this_process(), .scope = unique_number()};
  const auto serve = [place, arrived = std::map<int, application>()]() mutable {
    return admit(place, arrived);
  };
  poll({submit({serve}, {})});
  return place;
}

void check_members(const communicator& comm) {
  const bool may_share =
      nccl_version() >= 23003 && nccl_parameter("NCCL_MULTI_RANK_GPU_ENABLE").value_or(0) == 1;
  std::set<std::pair<std::uint64_t, int>> gpus;
  for (const member& each : comm.members) {
    if (each.version != nccl_version() && nccl_version() >= 22304) {
      fail(ncclInvalidUsage, "the ranks have different NCCL versions");
    }
    if (!gpus.emplace(each.host, each.gpu).second && !may_share) {
      fail(ncclInvalidUsage,
           "Duplicate GPU detected: two ranks use GPU " + std::to_string(each.gpu));
    }
  }
}

// Ends when every member has got this far.
void establish(const communicator_ptr& comm, std::vector<member> members) {
  communicator draft = *comm;
  draft.id = members.front().proposed_id;
  draft.size = static_cast<int>(members.size());
  draft.members = std::move(members);
  require_network(draft.config);
  swap_with(draft, all_ranks(draft), topic::greeting);
  check_members(draft);
  forbid_while_capturing();  // NCCL sets the device up in the capture mode of the job's thread
  comm->id = draft.id;
  comm->size = draft.size;
  comm->members = std::move(draft.members);
  local_ranks()[comm->id].push_back(comm);
}

void attend(const communicator_ptr& comm, const meeting& place) {
  if (place.magic != id_magic) fail(ncclSystemError, "the id did not come from ncclGetUniqueId");
  post(place.root, place.box(topic::join, 0),
       {0, encode(application{describe(*comm), comm->rank, comm->size, place.other_ids})});
  const mailbox box = place.box(topic::roster, comm->rank);
  wait_for_peers(*comm, [&] { return gone(place.root) || has_mail(box); });
  if (!has_mail(box)) fail(ncclSystemError, "the process that made the unique id has ended");
  const std::string roster = take(box).data;
  std::vector<member> members;
  for (std::size_t at = 0; at < roster.size(); at += sizeof(member)) {
    members.push_back(load<member>(&roster[at]));
  }
  establish(comm, std::move(members));
}

// Writes the handle at once, and queues the rest.
communicator_ptr begin_init(ncclComm_t* handle, int size, const meeting& place, int rank,
                            int device, const ncclConfig_t* config) {
  require_argument(handle, "ncclCommInitRank", "newcomm");
  *handle = nullptr;
  if (size < 1 || rank < 0 || rank >= size) {
    fail(ncclInvalidArgument,
         "invalid rank " + std::to_string(rank) + " of " + std::to_string(size));
  }
  auto comm = std::make_shared<communicator>();
  comm->rank = rank;
  comm->size = size;
  comm->device = device;
  contexts().insert(device);
  comm->config = read_config(config);
  add_job(comm, [comm, place] { attend(comm, place); });
  *handle = publish(comm);
  return comm;
}

ncclResult_t init_with_config(ncclComm_t* handle, int size, const meeting& place, int rank,
                              const ncclConfig_t* config) {
  const state_lock lock;
  int device = 0;
  const ncclResult_t found = attempt([&] { device = current_device(); });
  if (found != ncclSuccess) {
    if (nccl_version() >= 22300) open_group();  // NCCL returns here without closing its own
    return found;
  }
  communicator_ptr comm;
  return in_group_with_state(comm,
                             [&] { comm = begin_init(handle, size, place, rank, device, config); });
}

// Split and shrink: `ranks` of the parent compare colours, with no root.
void begin_child(const communicator_ptr& parent, ncclComm_t* handle, const ncclConfig_t* config,
                 bool shares, const member& me, const std::vector<int>& ranks, topic about,
                 std::uint64_t detail) {
  *handle = nullptr;
  communicator_ptr child;
  if (me.color != NCCL_SPLIT_NOCOLOR) {
    child = std::make_shared<communicator>();
    child->device = parent->device;
    shares = shares && !parent->revoked;
    // If the config is refused, NCCL frees the child's stop flag, to which the parent still points.
    parent->has_freed_child_flag = !shares;
    child->config = config == nullptr ? parent->config : read_config(config);
    parent->has_freed_child_flag = false;
    if (shares) {
      child->kernels = parent->kernels;
      child->sharers = parent->sharers;
    }
  }
  add_job(parent, [=] {
    const ncclResult_t result = attempt([&] {
      const node_ptr outstanding = parent->kernels->last;
      wait_for_peers(*parent, [&] { return query({outstanding}); });
      std::vector<member> members;
      for (const message& each : swap_with(*parent, ranks, about, {0, encode(me)}, detail)) {
        const auto other = load<member>(each.data.data());
        if (other.color != me.color) continue;
        // By key, and among equal keys by rank in the parent.
        members.insert(std::ranges::upper_bound(members, other.key, {}, &member::key), other);
      }
      if (!child) return;
      child->rank = static_cast<int>(
          std::ranges::find(members, me.proposed_id, &member::proposed_id) - members.begin());
      child->stop = parent->stop;  // until it exists, stopping the parent stops the child
      establish(child, std::move(members));
    });
    if (child && child->kernels != parent->kernels) child->stop = std::make_shared<stop_flag>();
    if (child) *handle = publish(child);  // even if it failed
    if (result != ncclSuccess) fail(result);
  });
}

}  // namespace

extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return nccl_call([&] {
    require_argument(id, "ncclGetUniqueId", "out");
    *id = {};
    encode(host_meeting()).copy(&id->internal[0], sizeof id->internal);
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int size, ncclUniqueId id, int rank) {
  const state_lock lock;
  communicator_ptr comm;
  const ncclResult_t result = in_group([&] {
    comm =
        begin_init(handle, size, load<meeting>(&id.internal[0]), rank, current_device(), nullptr);
  });
  if (result != ncclSuccess) return result;
  // Outside a group this call blocks even if the environment asks for non-blocking communicators.
  wait_until([&] { return comm->launch_threads == 0; });
  return comm->state;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return init_with_config(handle, size, load<meeting>(&id.internal[0]), rank, config);
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t* handle, int size, int rank, int id_count,
                                      ncclUniqueId* ids, ncclConfig_t* config) {
  introduced_in(22304, __func__);
  if (id_count < 1 || id_count > size) return ncclInvalidArgument;
  // All meet at the first id's root, but only if they have the same ids in the same order.
  auto place = load<meeting>(&ids->internal[0]);
  for (int i = 1; i < id_count; ++i) {
    const auto other = load<meeting>(&ids[i].internal[0]);
    place.other_ids = mix(place.other_ids, other.scope);
    if (other.magic != id_magic) place.magic = other.magic;
  }
  return init_with_config(handle, size, place, rank, config);
}

ncclResult_t ncclCommInitAll(ncclComm_t* handles, int count, const int* devices) {
  const state_lock lock;
  communicator_ptr comm;
  return in_group_with_state(comm, [&] {
    current_device();
    require_argument(handles, "ncclCommInitAll", "comms");
    if (count < 0) fail(ncclInvalidArgument, "invalid device count " + std::to_string(count));
    require(devices != nullptr || count <= device_count(), cudaErrorInvalidDevice);
    for (int rank = 0; devices != nullptr && rank < count; ++rank) {
      if (devices[rank] >= 0 && devices[rank] < device_count()) continue;
      fail(ncclInvalidArgument, "invalid device " + std::to_string(devices[rank]));
    }
    const meeting place = host_meeting();
    for (int rank = 0; rank < count; ++rank) {
      const int device = devices != nullptr ? devices[rank] : rank;
      comm = begin_init(&handles[rank], count, place, rank, device, nullptr);
    }
  });
}

ncclResult_t ncclCommSplit(ncclComm_t parent_handle, int color, int key, ncclComm_t* handle,
                           ncclConfig_t* config) {
  const state_lock lock;
  return in_group([&] {
    current_device();
    const communicator_ptr parent = find_communicator(parent_handle, "ncclCommSplit");
    require_argument(handle, "ncclCommSplit", "newcomm");
    require_ready(*parent);
    begin_child(parent, handle, config, parent->config.split_share, describe(*parent, color, key),
                all_ranks(*parent), topic::split, parent->splits);
    ++parent->splits;
  });
}

ncclResult_t ncclCommShrink(ncclComm_t parent_handle, int* excluded, int count, ncclComm_t* handle,
                            ncclConfig_t* config, int flags) {
  introduced_in(22703, __func__);
  if (parent_handle == nullptr) die("ncclCommShrink was called on a null communicator");
  const state_lock lock;
  return in_group([&] {
    const communicator_ptr parent = find_communicator(parent_handle, "ncclCommShrink");
    const bool aborts = (flags & 1) != 0;  // NCCL_SHRINK_ABORT
    if (aborts) {
      parent->stop->raise();
      finish({parent->kernels->last});
      parent->stop->raised = false;
    }
    require_argument(handle, "ncclCommShrink", "newcomm");
    require_argument(excluded, "ncclCommShrink", "excludeRanksList");
    if (count < 1) fail(ncclInvalidArgument);
    std::sort(excluded, excluded + count);
    if (std::binary_search(excluded, excluded + count, parent->rank)) fail(ncclInvalidArgument);
    require_ready(*parent);
    std::vector<int> survivors = all_ranks(*parent);
    std::uint64_t list = 0;
    for (int i = 0; i < count; ++i) {
      if (std::erase(survivors, excluded[i]) == 0) {
        die("ncclCommShrink was given the repeated or unknown rank " + std::to_string(excluded[i]));
      }
      list = mix(list, static_cast<std::uint64_t>(excluded[i]));
    }
    begin_child(parent, handle, config, parent->config.shrink_share && !aborts, describe(*parent),
                survivors, topic::shrink, list);
  });
}

}  // extern "C"
}  // namespace sim
