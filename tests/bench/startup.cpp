// Measures what the steps of a large job cost in the store: see support/replayed_job.hpp. NCCL's
// own initialisation is not included. The time covers the replay of the other ranks too.
//
//   startup [RANKS...]      (1024, 16384 and 100000 by default)

#include "../support/replayed_job.hpp"

#include <algorithm>
#include <chrono>
#include <functional>
#include <iomanip>
#include <iostream>
#include <span>
#include <string>
#include <vector>

namespace {

void report(int ranks) {
  replay::job job(ranks);
  const auto step = [&](const char* name, const std::function<replay::cost()>& run) {
    const auto start = std::chrono::steady_clock::now();
    const replay::cost cost = run();
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    std::cout << std::setw(7) << ranks << "  " << std::left << std::setw(22) << name << std::right
              << std::setw(11) << cost.round_trips << std::setw(16)
              << cost.peak_bytes / static_cast<std::size_t>(ranks) << std::setw(9) << std::fixed
              << std::setprecision(0) << time.count() << '\n';
  };
  step("start-up", [&] { return job.start_up(); });
  step("checked all_gather_v", [&] { return job.checked_call(spancl::collective::all_gather_v); });
  step("checked all_to_all_v", [&] { return job.checked_call(spancl::collective::all_to_all_v); });
  step("inquiry", [&] { return job.inquire(0); });
  step("close", [&] { return job.close(0); });
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<int> sizes;
  for (const char* text : std::span(argv, static_cast<std::size_t>(argc)).subspan(1)) {
    sizes.push_back(std::max(std::stoi(text), 2));
  }
  if (sizes.empty()) sizes = {1024, 16384, 100000};
  std::cout << "  ranks  step                  round trips  bytes per rank       ms\n";
  for (const int ranks : sizes) report(ranks);
} catch (const std::exception& failure) {
  std::cerr << "startup: " << failure.what() << '\n';
  return 1;
}
