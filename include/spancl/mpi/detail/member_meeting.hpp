#pragma once

#include <spancl/core/detail/leak.hpp>
#include <spancl/core/detail/token.hpp>
#include <spancl/groups/detail/group_plan.hpp>
#include <spancl/mpi/detail/standoff_probes.hpp>
#include <spancl/mpi/detail/state.hpp>

#include <mpi.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail::host {

/// Lets the members of `plan` go on together or not at all, however many attempts have timed out
/// before and left their messages behind.
///
/// The first member invites the others with a random token. One that sends it back then waits for
/// the decision, which is `go` if all have done so in time. Its errors leave the parent usable,
/// and the caller adds the name of the call.
class member_meeting {
 public:
  member_meeting(const host_state& parent, const group_plan& plan, int tag)
      : parent_(parent), plan_(plan), tag_(tag), limit_(parent.deadline_for(plan.origin)) {}

  void attend() { parent_.rank == plan_.members.front() ? lead() : follow(); }

  /// Collective over the communicator that the members have gone on to make.
  void end(MPI_Comm made) {
    const int code = probes_.settle(made, limit_.timeout());
    if (code == timed_out) time_out(plan_.members, " to finish making it");
    check_mpi("MPI_Ibarrier", code);
  }

 private:
  static constexpr std::string_view cancel = "cancel";
  static constexpr std::string_view go = "go";

  void lead() {
    const std::vector<int> followers(plan_.members.begin() + 1, plan_.members.end());
    const std::string invitation = random_token();
    for (const int follower : followers) send(follower, invitation);
    std::vector<int> absent;
    for (const int follower : followers) {
      std::optional<std::string> answer = receive(follower, limit_);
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
    std::optional<std::string> word = receive(leader, limit_);
    while (word && word != go) {
      if (word != cancel) send(leader, *word);
      word = receive(leader, word != cancel ? deadline(for_decision) : limit_);
    }
    if (word) return;
    time_out({leader}, plan_.members.size() > 2 ? ", which may be waiting for another member" : "");
  }

  /// It does not wait, since MPI may need the other rank for that.
  void send(int rank, std::string_view word) const {
    auto kept = std::make_unique<std::string>(word);
    MPI_Request request = MPI_REQUEST_NULL;
    check_mpi("MPI_Isend", MPI_Isend(kept->data(), static_cast<int>(kept->size()), MPI_BYTE, rank,
                                     tag_, parent_.handle, &request));
    if (finish_request(request, {}) != timed_out) return;
    MPI_Request_free(&request);
    leak(std::move(kept));
  }

  [[nodiscard]] std::optional<std::string> receive(int rank, const deadline& limit) {
    std::optional<std::string> word;
    const auto has_come = [&] {
      word = try_receive(parent_.handle, rank, tag_);
      if (!word) probes_.look(rank);
      return word.has_value();
    };
    limit.wait([&](auto slice) { return poll_until(slice, has_come, spinning_for({})); });
    return word;
  }

  [[noreturn]] void time_out(const std::vector<int>& absent, const char* remark) const {
    throw timeout_error(concat("timed out after ", limit_.timeout(), " waiting for ",
                               name_ranks(absent), remark, "; the group is ", quote(plan_.name),
                               " of {", join(plan_.members), "}"));
  }

  const host_state& parent_;
  const group_plan& plan_;
  int tag_;
  deadline limit_;
  standoff_probes probes_{parent_.handle, parent_.rank, plan_};
};

}  // namespace SPANCL_NAMESPACE::detail::host
