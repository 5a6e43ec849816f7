// Measures how start-up grows with the number of ranks: each client connects to a TCP store on
// loopback and takes part in one rendezvous that carries 128 bytes, as NCCL's id would. The clients
// are threads, each with its own connection. NCCL's own initialisation is not included.
//
//   startup [CLIENTS...]      (100 and 1000 by default)

#include <spancl/bootstrap/tcp_store.hpp>
#include <spancl/detail/peers/rendezvous.hpp>

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <iomanip>
#include <iostream>
#include <latch>
#include <numeric>
#include <span>
#include <string>
#include <vector>

namespace {

using namespace std::chrono_literals;
using milliseconds = std::chrono::duration<double, std::milli>;

class counting_store final : public spancl::store {
 public:
  counting_store(spancl::store& inner, std::atomic<int>& calls) : inner_(&inner), calls_(&calls) {}

  void set(std::string_view key, std::string_view value) override { count().set(key, value); }
  std::optional<std::string> get(std::string_view key, std::chrono::milliseconds wait) override {
    return count().get(key, wait);
  }
  std::int64_t add(std::string_view key, std::int64_t n) override { return count().add(key, n); }
  void erase(std::string_view key) override { count().erase(key); }

 private:
  spancl::store& count() {
    ++*calls_;
    return *inner_;
  }

  spancl::store* inner_;
  std::atomic<int>* calls_;
};

struct sample {
  double wall_ms;
  double cpu_ms;
  int store_calls;
};

sample start_job(int clients) {
  std::vector<int> ranks(static_cast<std::size_t>(clients));
  std::iota(ranks.begin(), ranks.end(), 0);
  const std::string id(128, 'i');
  const auto server = spancl::tcp_store::serve("127.0.0.1", 0, "benchmark");
  std::atomic<int> calls = 0;
  std::promise<void> signal;
  const std::shared_future<void> start = signal.get_future().share();
  std::latch ready(clients);

  const auto run_rank = [&](int rank) {
    ready.count_down();
    start.wait();
    auto own =
        rank == 0 ? server : spancl::tcp_store::join("127.0.0.1", server->port(), "benchmark", 60s);
    counting_store counted(*own, calls);
    const auto result = spancl::detail::rendezvous(
        counted, {"world", ranks, rank, ""}, [&] { return std::string(id); },
        spancl::detail::deadline(60s));
    if (result.payload != id) throw spancl::error("a rank got the wrong id");
    return own;
  };
  std::vector<std::future<std::shared_ptr<spancl::tcp_store>>> running;
  running.reserve(ranks.size());
  for (const int rank : ranks) running.push_back(std::async(std::launch::async, run_rank, rank));
  ready.wait();

  const auto wall = std::chrono::steady_clock::now();
  const std::clock_t cpu = std::clock();
  signal.set_value();
  for (const auto& rank : running) rank.wait();
  const sample result{milliseconds(std::chrono::steady_clock::now() - wall).count(),
                      1000.0 * static_cast<double>(std::clock() - cpu) / CLOCKS_PER_SEC, calls};
  for (auto& rank : running) rank.get();
  return result;
}

void report(int clients) {
  std::vector<sample> samples(9);
  for (sample& each : samples) each = start_job(clients);
  const auto median = [&](auto sample::* field) {
    std::ranges::sort(samples, {}, field);
    return samples[samples.size() / 2].*field;
  };
  std::cout << std::fixed << std::setprecision(1) << std::setw(7) << clients << std::setw(10)
            << median(&sample::wall_ms) << std::setw(10) << median(&sample::cpu_ms) << std::setw(16)
            << 1000 * median(&sample::wall_ms) / clients << std::setw(14)
            << 1.0 * median(&sample::store_calls) / clients << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  // Both ends of every connection are in this process.
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);

  std::vector<int> sizes;
  for (const char* text : std::span(argv, static_cast<std::size_t>(argc)).subspan(1)) {
    sizes.push_back(std::max(std::stoi(text), 1));
  }
  if (sizes.empty()) sizes = {100, 1000};
  std::cout << "clients   wall ms    CPU ms  wall us/client  calls/client   (medians of 9)\n";
  for (const int clients : sizes) report(clients);
} catch (const std::exception& failure) {
  std::cerr << "startup: " << failure.what() << '\n';
  return 1;
}
