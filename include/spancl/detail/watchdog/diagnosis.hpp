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
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// What is known of a job's processes at one moment.
struct job_status {
  job_status(int count, int ranks_in_each)
      : processes(static_cast<std::size_t>(count)), ranks_per_process(ranks_in_each) {}

  std::optional<process_status>& of(int process) {
    return processes[static_cast<std::size_t>(process)];
  }

  [[nodiscard]] bool has_answered(int global_rank) const {
    return processes[static_cast<std::size_t>(global_rank / ranks_per_process)].has_value();
  }

  std::vector<std::optional<process_status>> processes;  // nothing for one that did not answer
  int ranks_per_process;
  std::string obstacle;                // why the others could not be asked, if they could not
  bool is_obstacle_new = false;        // it may then be the cause of the hang
  bool is_compared = true;             // or else ranks that differ are reported only if they hang
  std::vector<std::string> disagreed;  // the keys that earlier findings have listed as that
};

/// Works out from all ranks' reports whether they disagree or hang, and because of whom. It states
/// only what it has compared.
class diagnosis {
 public:
  explicit diagnosis(const job_status& job)
      : job_(job),
        held_on_(job.processes.size() * static_cast<std::size_t>(job.ranks_per_process)) {
    for (const auto& status : job.processes) {
      if (!status) continue;
      for (const report& told : *status)
        groups_.try_emplace(told.key, told).first->second.add(told);
    }
    for (auto& [key, group] : groups_) {
      group.compare([&](int rank) { return job.obstacle.empty() && !job.has_answered(rank); });
      for (const report* told : group.answered) {
        if (waits(group, *told) && (told->is_due() || is_deserted(group, *told)))
          judge(group, *told);
      }
    }
    std::vector<std::string> mismatches;
    for (const auto& [key, group] : groups_) {
      const bool is_included = is_part_of_hang(group);
      if (is_included) {
        include(group);
      } else if (group.differs() &&
                 group.any([](const report& told) { return told.has_waited_long(); })) {
        found_.uneven.push_back(key);
      }
      if (is_half_closed(group)) found_.half_closed.push_back(key);
      if (const report* failed = group.failed_rank(); failed && group.any(is_usable))
        found_.failed.push_back(failed->with_calls(1));
      const bool is_compared = job.is_compared && !is_among(job.disagreed, key);
      const std::string mismatch = is_compared ? group.mismatch() : "";
      if (!mismatch.empty()) note_mismatch(group);
      if (!mismatch.empty() && !is_included) mismatches.push_back(mismatch);
      if (!mismatch.empty() || (is_included && group.differs()) ||
          (is_compared && group.needs_histories())) {
        unclear_.push_back(&group);
      }
    }
    if (!included_.empty()) mismatches.push_back(describe_hang());
    if (!mismatches.empty()) found_.text = shortened(mismatches);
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
      for (const group_progress* group : unclear_) {
        for (const report* told : group->answered) {
          if (!is_needed || group->is_witness(*told)) choose(group->global_of(told->rank));
        }
      }
    }
    return {chosen.begin(), chosen.end()};
  }

  /// The first few global ranks that are late or held up, and wait for nobody.
  [[nodiscard]] std::vector<int> suspects() const {
    std::set<int> ranks;
    for (const group_progress* group : included_) {
      for (const group_progress::delay& late : group->delays()) {
        if (ranks.size() < 4 && spread_.empty() && blame_of(*group, late) != victim)
          ranks.insert(group->global_of(late.rank));
      }
      for (const report* told : group->answered) {
        if (ranks.size() < 4 && told->is_held_up && !group->differs() && included_.size() == 1)
          ranks.insert(group->global_of(told->rank));
      }
    }
    return {ranks.begin(), ranks.end()};
  }

  /// The keys of the communicators whose histories the witnesses are to give.
  [[nodiscard]] std::vector<std::string> subjects() const {
    const std::vector<int> asked = witnesses();
    std::vector<std::string> keys;
    for (const group_progress* group : unclear_) {
      if (group->any([&](const report& told) {
            return std::binary_search(asked.begin(), asked.end(),
                                      group->global_of(told.rank) / job_.ranks_per_process);
          }))
        keys.push_back(group->key);
    }
    return keys;
  }

 private:
  using reason = watch_link::reason;

  static constexpr auto is_open = [](const report& told) { return !told.is_closed; };
  static constexpr auto is_usable = [](const report& told) {
    return !told.is_closed && told.failure.empty();
  };

  /// A rank that answers with no report has dropped it, after an earlier finding.
  [[nodiscard]] bool is_half_closed(const group_progress& group) const {
    if (!group.any([](const report& told) { return told.is_closed; })) return false;
    for (const int rank : group.global_ranks) {
      if (!job_.has_answered(rank)) return true;
    }
    return group.any(is_open);
  }

  void note_mismatch(const group_progress& group) {
    found_.disagreed.push_back(group.key);
    if (group.any([](const report& told) { return told.is_giving_up(); }))
      found_.is_being_thrown = true;
    if (!group.any(is_open)) found_.has_no_taker = true;
  }

  /// It need not then be given the whole timeout.
  [[nodiscard]] bool is_deserted(const group_progress& group, const report& told) const {
    return job_.is_compared && group.is_deserted(told);
  }

  [[nodiscard]] bool waits(const group_progress& group, const report& told) const {
    const bool is_unexplained =
        !told.stuck_in.empty() || (job_.is_obstacle_new && told.may_be_waiting);
    return told.is_giving_up() || (group.differs() ? group.holds_up(told) : is_unexplained);
  }

  /// Adds an overdue wait to the verdict.
  void judge(const group_progress& group, const report& waiter) {
    // A rank that is behind but still making calls is only slow.
    bool is_only_slow = !waiter.is_giving_up() && group.disagreement().empty() && group.differs();
    // Silence alone may be a pause, until it has lasted for a second timeout.
    bool is_certain = waiter.is_giving_up() || !waiter.stuck_in.empty() || waiter.is_reported ||
                      !group.disagreement().empty();
    bool is_new = !waiter.is_reported;
    for (const group_progress::delay& late : group.delays()) {
      const report* told = late.told;
      if (told == nullptr || told->is_closed || told->still_ms >= waiter.limit_ms / 4 * 3)
        is_only_slow = false;
      if (told == nullptr) continue;
      if (told->failure.empty() || told->reached() < group.furthest) is_certain = true;
      if (!told->is_reported && !told->is_closed) is_new = true;  // it has moved since
    }
    if (is_only_slow) return;
    shortest_limit_ = std::min(shortest_limit_.value_or(waiter.limit_ms), waiter.limit_ms);
    if (waiter.giving_up == reason::error) return;
    found_.is_hang = true;
    found_.is_certain = found_.is_certain || is_certain;
    found_.is_new = found_.is_new || is_new;
  }

  [[nodiscard]] bool is_part_of_hang(const group_progress& group) const {
    return shortest_limit_ && group.any([&](const report& told) {
      return waits(group, told) &&
             (told.is_part_of_hang(*shortest_limit_) || is_deserted(group, told));
    });
  }

  void include(const group_progress& group) {
    included_.push_back(&group);
    found_.explained.push_back(group.key);
    for (const report* waiter : group.answered) {
      if (!waits(group, *waiter)) continue;
      const group_progress*& held =
          held_on_[static_cast<std::size_t>(group.global_of(waiter->rank))];
      if (group.differs() && held == nullptr) held = &group;
      if (found_.note_spreading_failure(*waiter)) spread_ = waiter->failure;
    }
    if (spread_.empty() &&
        group.any([&](const report& told) { return is_deserted(group, told); })) {
      found_.failing.push_back(group.key);
      found_.failing_as = interruption::desertion;
    }
  }

  /// Where a rank of `group` is kept waiting, or null.
  [[nodiscard]] const group_progress* held_on(const group_progress& group, int rank) const {
    return held_on_[static_cast<std::size_t>(group.global_of(rank))];
  }

  /// How likely a late rank is to be the cause of a hang, the likeliest first.
  enum blame : std::uint8_t { gone, had_error, only_late, victim };

  [[nodiscard]] blame blame_of(const group_progress& group,
                               const group_progress::delay& late) const {
    if (held_on(group, late.rank) != nullptr || !group.disagreement().empty()) return victim;
    if (late.told == nullptr) return gone;
    if (late.told->has_given_up) return victim;
    if (late.told->has_had_error) return had_error;  // which a rank that has gone can cause
    return late.told->is_closed || !late.told->failure.empty() ? gone : only_late;
  }

  /// The causes come first: ranks that differ, then those that are late and wait for nobody.
  [[nodiscard]] std::string describe_hang() const {
    if (!spread_.empty()) return spread_;
    std::vector<std::string> causes;
    std::vector<std::string> effects;
    for (const group_progress* group : included_) {
      if (!group->disagreement().empty()) causes.push_back(group->disagreement());
    }
    for (const blame level : {gone, had_error, only_late, victim}) {
      for (const group_progress* group : included_) {
        tally late;
        for (const group_progress::delay& one : group->delays()) {
          if (blame_of(*group, one) != level) continue;
          const group_progress* held = held_on(*group, one.rank);
          late.add(one.rank, held == nullptr
                                 ? one.text
                                 : concat(one.text, "; it is itself waiting on ", held->name));
        }
        append(level == victim ? effects : causes, late.lines(group->global_ranks));
      }
    }
    const bool is_explained = !causes.empty() || !effects.empty();
    if (causes.empty() && is_explained)
      causes.emplace_back("every rank that is late is itself waiting:");
    if (job_.is_obstacle_new && !is_explained) causes.push_back(job_.obstacle);
    append(causes, effects);
    for (const group_progress* group : included_) {
      if (group->differs() && !group->parting().empty()) causes.push_back(group->parting());
    }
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
      if (told->is_held_up && waits(group, *told)) waiting.add(told->rank, describe_wait(*told));
    }
    for (const report* told : group.answered) {
      if (told->is_held_up) continue;
      if (waits(group, *told)) {
        waiting.add(told->rank, describe_wait(*told));
      } else if (!is_explained && (told->is_closed || !told->failure.empty())) {
        waiting.add(told->rank, told->is_closed ? "closed the communicator"
                                                : concat("had failed (", told->failure, ")"));
      }
    }
    std::vector<std::string> lines = waiting.lines(group.global_ranks);
    if (is_explained) return lines;
    if (group.have_all_answered() && group.global_ranks.size() > 1 && group.furthest != 0) {
      lines.push_back(concat(
          "all ranks have made calls 1 to ", group.furthest,
          " there alike, and every send has its receive; the order of transfers was not compared"));
    }
    append(lines, describe_other_calls(group));
    return lines;
  }

  [[nodiscard]] std::vector<std::string> describe_other_calls(const group_progress& stuck) const {
    const std::set<int> members(stuck.global_ranks.begin(), stuck.global_ranks.end());
    std::vector<std::string> lines;
    for (const auto& [key, group] : groups_) {
      if (is_part_of_hang(group)) continue;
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
    for (const std::string& line : more) lines.push_back(line);
  }

  const job_status& job_;
  std::map<std::string, group_progress> groups_;
  std::vector<const group_progress*> included_;
  std::vector<const group_progress*> unclear_;  // whose histories are wanted
  std::vector<const group_progress*> held_on_;  // by global rank
  std::optional<std::int64_t> shortest_limit_;  // of the overdue waits
  std::string spread_;                          // a failure that other ranks get too
  finding found_;
};

}  // namespace SPANCL_NAMESPACE::detail
