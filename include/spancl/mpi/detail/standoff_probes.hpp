#pragma once

// Finds a standoff without a store. A rank that has waited for a while sends a probe to the one
// that it waits for, which passes it on if it waits too, so that it may come back.

#include <spancl/core/detail/codec.hpp>
#include <spancl/core/detail/leak.hpp>
#include <spancl/detail/compare/waiter.hpp>
#include <spancl/groups/detail/group_plan.hpp>
#include <spancl/mpi/detail/runtime.hpp>

#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail::host {

/// For one rank's wait in one meeting among the ranks of `parent`.
class standoff_probes {
 public:
  standoff_probes(MPI_Comm parent, int rank, const group_plan& plan)
      : parent_(parent),
        is_on_(!plan.may_overlap),
        own_(waiter::of(rank, plan.topic(), plan.describe())) {}

  standoff_probes(const standoff_probes&) = delete;
  standoff_probes& operator=(const standoff_probes&) = delete;

  ~standoff_probes() {
    if (have_all_arrived()) return;
    for (sent_probe& one : sent_) MPI_Request_free(&one.request);
    leak(std::move(sent_));
  }

  /// Is called again and again while this rank waits for `awaited`. Throws `mismatch_error`.
  void look(int awaited) {
    if (!is_on_) return;
    if (next_probe_.expired()) {
      next_probe_ = deadline(period);
      pass_on({}, awaited);
    }
    std::optional<probe> found = receive();
    if (!found) return;
    const auto own = std::ranges::find(found->path, own_.rank, &waiter::rank);
    if (own == found->path.end()) return pass_on(std::move(*found), awaited);
    if (own->attempt != own_.attempt) return;  // it is left from an earlier meeting
    if (found->finding.empty()) {
      if (!is_standoff(std::span(own, found->path.end()))) return;
      found->finding = describe_standoff(found->path);
      for (const waiter& one : found->path) {
        if (one.rank != own_.rank) send(*found, one.rank);
      }
    }
    tell_waiters(*found);
    throw mismatch_error(found->finding);
  }

  /// After a meeting that has succeeded, takes in all of its probes, which could otherwise match in
  /// whatever reuses the parent's context. Collective over `members`. Returns as `finish_request`.
  [[nodiscard]] int settle(MPI_Comm members, std::chrono::milliseconds limit) {
    const auto discard = [this] { return static_cast<void>(receive()), false; };
    if (!poll_until(limit, [&] { return discard() || have_all_arrived(); }, spinning_for({})))
      return timed_out;
    MPI_Request request = MPI_REQUEST_NULL;
    const int code = MPI_Ibarrier(members, &request);
    return code != MPI_SUCCESS ? code : finish_request(request, limit, discard);
  }

 private:
  static constexpr std::chrono::milliseconds period{100};
  static constexpr std::size_t most_in_flight = 16;

  struct probe {
    std::vector<waiter> path;  // each waits for the next
    std::string finding;       // if set, it is for those ranks

    static void fields(auto& self, auto visit) { visit(self.path, self.finding); }
  };

  struct sent_probe {
    std::string bytes;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  void pass_on(probe next, int awaited) {
    next.path.push_back(own_);
    if (have_all_arrived() || sent_.size() < most_in_flight) send(next, awaited);
  }

  /// Stays a moment to answer the ranks that wait for this one. One that is on the path already and
  /// is trying again finds its old attempt first, and so takes no notice.
  void tell_waiters(const probe& known) {
    const auto answer = [&] {
      const std::optional<probe> asked = receive();
      if (!asked || !asked->finding.empty()) return false;
      probe told = known;
      told.path.push_back(asked->path.back());
      send(told, told.path.back().rank);
      return false;
    };
    poll_until(5 * period, answer, spinning_for({}));
  }

  /// Synchronous, so that the sender learns when it has been taken in.
  void send(const probe& what, int rank) {
    sent_probe& one = sent_.emplace_back(sent_probe{encode(what)});
    check_mpi("MPI_Issend", MPI_Issend(one.bytes.data(), static_cast<int>(one.bytes.size()),
                                       MPI_BYTE, rank, standoff_tag, parent_, &one.request));
  }

  bool have_all_arrived() {
    sent_.remove_if([](sent_probe& one) { return finish_request(one.request, {}) != timed_out; });
    return sent_.empty();
  }

  [[nodiscard]] std::optional<probe> receive() const {
    const std::optional<std::string> bytes = try_receive(parent_, MPI_ANY_SOURCE, standoff_tag);
    return bytes ? std::optional(decode<probe>(*bytes)) : std::nullopt;
  }

  MPI_Comm parent_;
  bool is_on_;
  waiter own_;
  deadline next_probe_{10 * period};  // longer than `tell_waiters` stays
  std::list<sent_probe> sent_;
};

}  // namespace SPANCL_NAMESPACE::detail::host
