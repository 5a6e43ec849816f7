#pragma once

#include <spancl/detail/watchdog/own_diagnosis.hpp>
#include <spancl/detail/watchdog/progress.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// What is known of a job's processes at one moment.
struct job_status {
  job_status(int count, int ranks_in_each)
      : processes(static_cast<std::size_t>(count)), ranks_per_process(ranks_in_each) {}

  std::optional<process_status>& of(int process) {
    return processes[static_cast<std::size_t>(process)];
  }

  std::vector<std::optional<process_status>> processes;  // nothing for one that did not answer
  int ranks_per_process;
  std::string obstacle;          // why the others could not be asked, if they could not
  bool is_obstacle_new = false;  // it may then be the cause of the hang
};

/// Works out from all ranks' reports whether the job hangs, and because of whom. It states only
/// what it has compared.
class diagnosis {
 public:
  explicit diagnosis(const job_status& job) : job_(job) {
    for (const auto& status : job.processes) {
      if (!status) continue;
      for (const report& told : *status) {
        auto& by_rank = groups_.try_emplace(told.key, told).first->second.by_rank;
        if (std::cmp_less(told.rank, by_rank.size()))
          by_rank[static_cast<std::size_t>(told.rank)] = &told;
      }
    }
    for (auto& [key, group] : groups_) compare(group);
    for (const auto& [key, group] : groups_) {
      const auto is_long = [&](const report* one) {
        return one->is_part_of_hang(*shortest_limit_);
      };
      if (shortest_limit_ && std::any_of(group.waiters.begin(), group.waiters.end(), is_long)) {
        include(group);
      } else if (differs(group)) {
        found_.uneven.push_back(key);
      }
    }
    if (!included_.empty()) found_.text = describe_hang();
  }

  [[nodiscard]] const finding& result() const { return found_; }

  /// A few processes whose whole histories would name the calls at fault. The others' would mostly
  /// repeat them, and are too long to fetch from a large job.
  [[nodiscard]] std::vector<int> witnesses() const {
    constexpr std::size_t most = 64;
    std::set<int> chosen;
    const auto choose = [&](int global_rank) {
      if (chosen.size() < most) chosen.insert(global_rank / job_.ranks_per_process);
    };
    for (const bool is_needed : {true, false}) {
      for (const group_progress* group : included_) {
        if (!differs(*group)) continue;
        for (const report* told : group->answered) {
          const int global = group->global_of(told->rank);
          if (!is_needed || group->witnesses.contains(global)) choose(global);
        }
      }
    }
    return {chosen.begin(), chosen.end()};
  }

 private:
  using reason = watch_link::reason;

  static bool differs(const group_progress& group) {
    return !group.disagreement.empty() || !group.delays.empty();
  }

  void compare(group_progress& group) {
    group.compare([&](int global_rank) {
      const auto process = static_cast<std::size_t>(global_rank / job_.ranks_per_process);
      return job_.obstacle.empty() && !job_.processes[process];
    });
    for (const report* told : group.answered) {
      const bool is_unexplained =
          !told->stuck_in.empty() || (job_.is_obstacle_new && told->may_be_waiting);
      if (told->is_giving_up() || (is_unexplained && !differs(group))) group.waiters.insert(told);
    }
    for (const report* waiter : group.waiters) {
      if (!waiter->is_due()) continue;
      // A rank that is behind but still making calls is only slow.
      const auto is_stalled = [&](const group_progress::delay& late) {
        return late.told == nullptr || late.told->is_closed ||
               late.told->still_ms >= waiter->limit_ms / 4 * 3;
      };
      if (!waiter->is_giving_up() && group.disagreement.empty() && !group.delays.empty() &&
          std::none_of(group.delays.begin(), group.delays.end(), is_stalled)) {
        continue;
      }
      shortest_limit_ = std::min(shortest_limit_.value_or(waiter->limit_ms), waiter->limit_ms);
      if (waiter->giving_up == reason::error) continue;
      found_.is_hang = true;
      found_.is_certain = found_.is_certain || is_proven(group, *waiter);
      found_.is_new = found_.is_new || !waiter->is_reported || has_moved(group);
    }
  }

  /// Silence alone may be a pause, until it has lasted for a second timeout.
  static bool is_proven(const group_progress& group, const report& waiter) {
    const auto is_behind = [&](const group_progress::delay& late) {
      return late.told != nullptr &&
             (late.told->failure.empty() || late.told->reached() < group.furthest);
    };
    return waiter.is_giving_up() || !waiter.stuck_in.empty() || waiter.is_reported ||
           !group.disagreement.empty() ||
           std::any_of(group.delays.begin(), group.delays.end(), is_behind);
  }

  static bool has_moved(const group_progress& group) {
    return std::any_of(group.delays.begin(), group.delays.end(), [](const auto& late) {
      return late.told != nullptr && !late.told->is_reported && !late.told->is_closed;
    });
  }

  void include(const group_progress& group) {
    included_.push_back(&group);
    found_.explained.push_back(group.key);
    for (const report* waiter : group.waiters) {
      if (differs(group)) held_on_.emplace(group.global_of(waiter->rank), &group);
      if (waiter->giving_up == reason::mismatch) {
        found_.mismatched.push_back(group.key);
        mismatch_ = waiter->failure;
      }
    }
  }

  /// How likely a late rank is to be the cause of a hang, the likeliest first.
  enum blame : std::uint8_t { gone, had_error, only_late, victim };

  [[nodiscard]] blame blame_of(const group_progress& group,
                               const group_progress::delay& late) const {
    if (held_on_.contains(group.global_of(late.rank)) || !group.disagreement.empty()) return victim;
    if (late.told == nullptr) return gone;
    if (late.told->has_given_up) return victim;
    if (late.told->has_had_error) return had_error;  // which a rank that has gone can cause
    return late.told->is_closed || !late.told->failure.empty() ? gone : only_late;
  }

  /// The causes come first: ranks that differ, then those that are late and wait for nobody.
  [[nodiscard]] std::string describe_hang() const {
    if (!mismatch_.empty()) return mismatch_;
    std::vector<std::string> causes;
    std::vector<std::string> effects;
    for (const group_progress* group : included_) {
      if (!group->disagreement.empty()) causes.push_back(group->disagreement);
    }
    for (const blame level : {gone, had_error, only_late, victim}) {
      for (const group_progress* group : included_) {
        tally late;
        for (const group_progress::delay& one : group->delays) {
          if (blame_of(*group, one) != level) continue;
          const auto held = held_on_.find(group->global_of(one.rank));
          late.add(one.rank, held == held_on_.end() ? one.text
                                                    : concat(one.text, "; it is itself waiting on ",
                                                             quote(held->second->name)));
        }
        append(level == victim ? effects : causes, late.lines(group->global_ranks));
      }
    }
    const bool is_explained = !causes.empty() || !effects.empty();
    if (causes.empty() && is_explained)
      causes.emplace_back("every rank that is late is itself waiting:");
    if (job_.is_obstacle_new && !is_explained) causes.push_back(job_.obstacle);
    append(causes, effects);
    for (const group_progress* group : included_)
      append(causes, describe_waiters(*group, is_explained));
    if (!job_.obstacle.empty() && !job_.is_obstacle_new && !is_explained)
      causes.push_back(job_.obstacle);
    return shortened(causes);
  }

  [[nodiscard]] std::vector<std::string> describe_waiters(const group_progress& group,
                                                          bool is_explained) const {
    tally waiting;
    for (const report* told : group.answered) {
      if (group.waiters.contains(told)) {
        waiting.add(told->rank, describe_wait(*told));
      } else if (!is_explained && (told->is_closed || !told->failure.empty())) {
        waiting.add(told->rank, told->is_closed ? "closed the communicator"
                                                : "had failed (" + told->failure + ")");
      }
    }
    std::vector<std::string> lines = waiting.lines(group.global_ranks);
    if (is_explained) return lines;
    if (group.answered.size() == group.by_rank.size() && group.by_rank.size() > 1 &&
        group.furthest != 0) {
      lines.push_back(concat(
          "all ranks have made calls 1 to ", group.furthest,
          " there with the same kinds, counts, types, ops and roots, ",
          "and every send has its receive; layouts and the order of transfers were not compared"));
    }
    append(lines, describe_other_calls(group));
    return lines;
  }

  [[nodiscard]] std::vector<std::string> describe_other_calls(const group_progress& stuck) const {
    const std::set<int> members(stuck.global_ranks.begin(), stuck.global_ranks.end());
    std::vector<std::string> lines;
    for (const auto& [key, group] : groups_) {
      if (std::find(included_.begin(), included_.end(), &group) != included_.end()) continue;
      tally open;
      for (const report* told : group.answered) {
        if (!told->may_be_waiting || told->calls.empty() ||
            !members.contains(group.global_of(told->rank)))
          continue;
        open.add(told->rank, describe_other_call(*told));
      }
      append(lines, open.lines(group.global_ranks));
    }
    if (&stuck == included_.back() && (!lines.empty() || included_.size() > 1))
      lines.push_back(concat(different_orders));
    return lines;
  }

  static void append(std::vector<std::string>& lines, const std::vector<std::string>& more) {
    lines.insert(lines.end(), more.begin(), more.end());
  }

  const job_status& job_;
  std::map<std::string, group_progress> groups_;
  std::vector<const group_progress*> included_;
  std::map<int, const group_progress*> held_on_;  // by global rank
  std::optional<std::int64_t> shortest_limit_;    // of the overdue waits
  std::string mismatch_;
  finding found_;
};

}  // namespace SPANCL_NAMESPACE::detail
