#pragma once

#include <spancl/core/detail/error_context.hpp>
#include <spancl/core/detail/leak.hpp>
#include <spancl/core/detail/token.hpp>
#include <spancl/groups/detail/group_plan.hpp>
#include <spancl/mpi/detail/standoff_probes.hpp>
#include <spancl/mpi/detail/state.hpp>

#include <mpi.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail::host {

/// Unlike `host_state::check`, this leaves the communicator usable and any thread may call it.
inline void require_success(const host_state& state, const call& c, int code,
                            const char* function) {
  if (code == MPI_SUCCESS) return;
  throw backend_error(state.message(c, describe_failure(function, code)), class_of(code));
}

/// Lets the members of `plan` go on together or not at all, however many attempts have timed out
/// before and left their messages behind.
///
/// The first member invites the others with a random number. One that sends it back then waits for
/// the decision, which is `go` if all have done so in time.
class member_meeting {
 public:
  member_meeting(const host_state& parent, const group_plan& plan, int tag)
      : parent_(parent), plan_(plan), tag_(tag), limit_(parent.deadline_for(plan.origin)) {}

  void attend() { parent_.rank == plan_.members.front() ? lead() : follow(); }

  /// Collective over the communicator that the members have gone on to make.
  void end(MPI_Comm made) {
    const int code = probes_.settle(made, limit_.timeout());
    if (code == timed_out) time_out(plan_.members, " to finish making it");
    require_success(parent_, plan_.origin, code, "MPI_Ibarrier");
  }

 private:
  static constexpr std::uint64_t cancel = 0;
  static constexpr std::uint64_t go = 1;

  void lead() {
    const std::vector<int> followers(plan_.members.begin() + 1, plan_.members.end());
    const std::uint64_t invitation = stable_hash(random_token()) | 2U;
    for (const int follower : followers) send(follower, invitation);
    std::vector<int> absent;
    for (const int follower : followers) {
      std::optional<std::uint64_t> answer = receive(follower, limit_);
      while (answer && answer != invitation) answer = receive(follower, limit_);
      if (!answer) absent.push_back(follower);
    }
    for (const int follower : followers) send(follower, absent.empty() ? go : cancel);
    if (!absent.empty()) time_out(absent, "");
  }

  void follow() {
    const int leader = plan_.members.front();
    // The leader's deadline began before its invitation, and it may be slow to notice it.
    const auto for_decision = deadline(limit_.timeout()).remaining() + std::chrono::seconds(1);
    std::optional<std::uint64_t> word = receive(leader, limit_);
    while (word && word != go) {
      if (word != cancel) send(leader, *word);
      word = receive(leader, word != cancel ? deadline(for_decision) : limit_);
    }
    if (word) return;
    time_out({leader}, plan_.members.size() > 2 ? ", which may be waiting for another member" : "");
  }

  /// It does not wait, since MPI may need the other rank for that.
  void send(int rank, std::uint64_t word) const {
    auto kept = std::make_unique<std::uint64_t>(word);
    MPI_Request request = MPI_REQUEST_NULL;
    require_success(parent_, plan_.origin,
                    MPI_Isend(kept.get(), 1, MPI_UINT64_T, rank, tag_, parent_.handle, &request),
                    "MPI_Isend");
    if (finish_request(request, {}) != timed_out) return;
    MPI_Request_free(&request);
    leak(std::move(kept));
  }

  /// A probe, because a receive that is cancelled at its deadline may yet have taken a message.
  [[nodiscard]] std::optional<std::uint64_t> receive(int rank, const deadline& limit) {
    MPI_Message message = MPI_MESSAGE_NULL;
    const auto has_come = [&] {
      int is_found = 0;
      require_success(
          parent_, plan_.origin,
          MPI_Improbe(rank, tag_, parent_.handle, &is_found, &message, MPI_STATUS_IGNORE),
          "MPI_Improbe");
      try {
        if (is_found == 0) probes_.look(rank);
      } catch (const error&) {
        rethrow_with(parent_.message(plan_.origin, ""));
      }
      return is_found != 0;
    };
    if (!limit.wait([&](auto slice) { return poll_until(slice, has_come, spinning_for({})); }))
      return std::nullopt;
    std::uint64_t word = 0;
    require_success(parent_, plan_.origin,
                    MPI_Mrecv(&word, 1, MPI_UINT64_T, &message, MPI_STATUS_IGNORE), "MPI_Mrecv");
    return word;
  }

  [[noreturn]] void time_out(const std::vector<int>& absent, const char* remark) const {
    throw timeout_error(parent_.message(
        plan_.origin,
        concat("timed out after ", limit_.timeout(), " waiting for ", name_ranks(absent), remark,
               "; the group is ", quote(plan_.name), " of {", join(plan_.members), "}")));
  }

  const host_state& parent_;
  const group_plan& plan_;
  int tag_;
  deadline limit_;
  standoff_probes probes_{parent_.handle, parent_.rank, plan_};
};

}  // namespace SPANCL_NAMESPACE::detail::host
