#pragma once

// What Slurm's variables say beyond a rank and a size.

#include <spancl/bootstrap/detail/variables.hpp>

#include <unistd.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Removes and returns what comes before the first `separator`, which is dropped.
inline std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view part = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(part.size() + 1, text.size()));
  return part;
}

/// "03", "04" and "7" for "03-04,7". Nothing if it is malformed.
inline std::vector<std::string> slurm_numbers(std::string_view ranges) {
  constexpr int most_in_range = 1 << 20;
  std::vector<std::string> numbers;
  while (!ranges.empty()) {
    std::string_view range = take_until(ranges, ',');
    const std::string_view lowest = take_until(range, '-');
    const auto first = parse_integer<unsigned>(lowest);
    const auto last = range.empty() ? first : parse_integer<unsigned>(range);
    if (!first || !last || *last - *first > most_in_range) return {};
    for (unsigned step = 0; step <= *last - *first; ++step) {
      std::string& number = numbers.emplace_back(concat(*first + step));
      number.insert(0, lowest.size() - std::min(lowest.size(), number.size()), '0');
    }
  }
  return numbers;
}

/// "gpu03", "gpu04" and "cpu1" for "gpu[03-04],cpu1". Nothing if it is malformed.
inline std::vector<std::string> slurm_hosts(std::string_view list) {
  std::vector<std::string> hosts;
  std::vector<std::string> names{""};  // of the entry that is being read
  while (!list.empty()) {
    const std::string_view text = list.substr(0, list.find_first_of("[,"));
    list.remove_prefix(text.size());
    for (std::string& name : names) name += text;
    if (list.starts_with('[')) {
      if (list.find(']') == std::string_view::npos) return {};
      const std::vector<std::string> numbers = slurm_numbers(take_until(list, ']').substr(1));
      if (numbers.empty()) return {};
      for (const std::string& name : std::exchange(names, {})) {
        for (const std::string& number : numbers) names.push_back(name + number);
      }
    }
    if (list.empty() || list.starts_with(',')) {
      take_until(list, ',');
      for (std::string& name : std::exchange(names, {""})) hosts.push_back(std::move(name));
    }
  }
  return hosts;
}

inline std::string first_slurm_host(std::string_view list) {
  const std::vector<std::string> hosts = slurm_hosts(list);
  return hosts.empty() ? "" : hosts.front();
}

/// Whether srun started this process. A batch script and salloc's shell also have SLURM_PROCID and
/// SLURM_NTASKS, but they are one process, with no step id or with one that is too large for an
/// int.
inline bool in_slurm_step() {
  if (!is_set("SLURM_PROCID")) return false;
  if (is_set("SLURM_STEP_ID")) {
    return parse_integer<int>(read_variable("SLURM_STEP_ID")).value_or(-1) >= 0;
  }
  return !is_set("SLURMD_NODENAME") && read_variable("ENVIRONMENT") != "BATCH";
}

/// Whether this program was typed into the shell of `srun --pty`, which only task 0 has. Such a
/// shell gives each command a process group of its own. A task, or a script that is one, does not.
inline bool in_slurm_terminal() {
  const auto task = parse_integer<pid_t>(read_variable("SLURM_TASK_PID"));
  return in_slurm_step() && is_set("SLURM_PTY_PORT") && read_variable("SLURM_PROCID") == "0" &&
         task != ::getpid() && task != ::getpgrp();
}

/// The node of task 0. Nothing if this task can see that the step's node list does not tell.
inline std::string slurm_host_of_rank_0() {
  const std::vector<std::string> hosts =
      slurm_hosts(read_variable(first_set({"SLURM_STEP_NODELIST", "SLURM_NODELIST"})));
  if (hosts.empty()) return "";
  // A heterogeneous step numbers its tasks by component, whatever the order of its list.
  std::string host = first_slurm_host(read_variable("SLURM_JOB_NODELIST_HET_GROUP_0"));
  if (std::find(hosts.begin(), hosts.end(), host) == hosts.end()) host = hosts.front();

  std::string_view tasks_here = read_variable(first_set({"SLURM_GTIDS", "SLURM_PROCID"}));
  const bool is_with_rank_0 = take_until(tasks_here, ',') == "0";
  const bool can_tell = is_set("SLURMD_NODENAME") && (is_with_rank_0 || is_set("SLURM_GTIDS"));
  return can_tell && is_with_rank_0 != (read_variable("SLURMD_NODENAME") == host) ? "" : host;
}

}  // namespace SPANCL_NAMESPACE::detail
