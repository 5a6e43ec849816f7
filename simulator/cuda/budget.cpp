#include "cuda/budget.hpp"

#include "cuda/device.hpp"
#include "runtime/process.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace sim {
namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20U;

// Data on its way between ranks is copied at both ends, which can take twice the buffers' size.
constexpr std::size_t default_divisor = 3;

off_t mebibytes(std::size_t size) { return static_cast<off_t>((size + mebibyte - 1) / mebibyte); }

// The least of a limit in a control group and in those above it.
std::size_t group_limit(const char* mount, std::string group, const char* name) {
  std::size_t least = SIZE_MAX;
  for (;; group.erase(group.rfind('/'))) {
    for (const std::string& limit : lines_of(mount + group + name)) {
      if (limit != "max") least = std::min<std::size_t>(least, std::stoull(limit));
    }
    if (group.empty()) return least;
  }
}

// A CI job's container often has less than its machine.
std::size_t machine_memory() {
  auto least = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  for (const std::string& line : lines_of("/proc/self/cgroup")) {
    const std::size_t path = line.find('/');
    if (path == std::string::npos) continue;
    const std::string group = line.substr(path);
    if (line.starts_with("0::")) {
      least = std::min(least, group_limit("/sys/fs/cgroup", group, "/memory.max"));
    } else if (line.find(":memory:") != std::string::npos) {
      least =
          std::min(least, group_limit("/sys/fs/cgroup/memory", group, "/memory.limit_in_bytes"));
    }
  }
  return least;
}

// Each process locks one byte of an empty file for each MiB that it has, in a range of its own.
// The kernel drops a process's locks however it ends, and a stopped process holds nobody up.
class ledger {
 public:
  ledger() {
    std::string folder = variable("SPANCL_SIM_SOCKET_DIR").value_or("");
    if (folder.empty()) folder = "/dev/shm";
    const std::string path = folder + "/spancl-sim-memory-" + std::to_string(geteuid());
    file_ = checked(open(path.c_str(), O_RDONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600),
                    ("opening " + path).c_str());
  }

  [[nodiscard]] std::size_t own_bytes() const { return own_bytes_; }
  [[nodiscard]] off_t held_by_others() const { return held_between(0, ranges * range_size); }

  void hold(std::size_t bytes) {
    const off_t before = mebibytes(std::exchange(own_bytes_, bytes));
    const off_t after = mebibytes(bytes);
    if (after == before) return;
    const off_t first = own_range_ + std::min(before, after);
    auto change = request(after > before ? F_RDLCK : F_UNLCK, first, std::abs(after - before));
    checked(fcntl(file_, F_SETLK, &change), "fcntl");
  }

 private:
  static constexpr off_t ranges = off_t{1} << 36U;
  static constexpr off_t range_size = off_t{1} << 26U;

  static struct flock request(short type, off_t first, off_t length) {
    return {.l_type = type, .l_whence = SEEK_SET, .l_start = first, .l_len = length, .l_pid = 0};
  }

  // The kernel names any one lock that is in the way, so there may be more on both sides of it.
  [[nodiscard]] off_t held_between(off_t first, off_t end) const {
    if (first >= end) return 0;
    auto found = request(F_WRLCK, first, end - first);
    checked(fcntl(file_, F_GETLK, &found), "fcntl");
    if (found.l_type == F_UNLCK) return 0;
    const off_t from = std::max(first, found.l_start);
    const off_t to = found.l_len == 0 ? end : std::min(end, found.l_start + found.l_len);
    return held_between(first, from) + (to - from) + held_between(to, end);
  }

  int file_;
  off_t own_range_ = static_cast<off_t>(unique_number() % ranges) * range_size;
  std::size_t own_bytes_ = 0;
};

[[noreturn]] void refuse_memory(std::size_t size) {
  // A program that probes for the largest size would fill the log.
  static bool has_explained = false;
  if (!std::exchange(has_explained, true)) {
    (void)std::fprintf(stderr,
                       "spancl simulator: out of memory for %zu bytes: this machine's simulated "
                       "GPUs share %zu MiB (SPANCL_SIM_MEMORY_MIB)\n",
                       size, memory_budget() / mebibyte);
  }
  throw cuda_failure{cudaErrorMemoryAllocation};
}

}  // namespace

std::size_t memory_budget() {
  static const auto budget = static_cast<std::size_t>(
      setting("SPANCL_SIM_MEMORY_MIB", mebibytes(machine_memory() / default_divisor), 1, 1 << 25));
  return budget * mebibyte;
}

memory_charge::memory_charge(std::size_t size) : size_(size) {
  auto& book = immortal<ledger>();
  const std::size_t before = book.own_bytes();
  const auto fits = [&] {
    return mebibytes(before + size) + book.held_by_others() <= mebibytes(memory_budget());
  };
  if (size > memory_budget() || !fits()) refuse_memory(size);
  book.hold(before + size);
  // Another process may have seen the same room.
  if (fits()) return;
  book.hold(before);
  refuse_memory(size);
}

memory_charge::~memory_charge() {
  if (size_ == 0) return;
  auto& book = immortal<ledger>();
  book.hold(book.own_bytes() - size_);
}

}  // namespace sim
