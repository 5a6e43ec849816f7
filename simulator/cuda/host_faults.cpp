#include "cuda/host_faults.hpp"

#include "cuda/memory.hpp"

#include <unistd.h>

#include <array>
#include <charconv>
#include <csignal>
#include <string_view>
#include <utility>

namespace sim {
namespace {

struct sigaction displaced_handler{};

// One write and no allocation, as the faulting thread may hold any lock.
void say_touched(const void* address, std::string_view what) {
  constexpr std::string_view start = "spancl simulator: the host read or wrote 0x";
  std::array<char, 256> line{};
  char* end = line.data() + start.copy(line.data(), start.size());
  end = std::to_chars(end, end + 16, reinterpret_cast<std::uintptr_t>(address), 16).ptr;
  end += what.copy(end, what.size());
  [[maybe_unused]] const auto written =
      write(STDERR_FILENO, line.data(), static_cast<std::size_t>(end - line.data()));
}

// It steps aside, so that the instruction faults again under the handler that it displaced. Should
// that one pass the fault back, the default action follows.
void on_host_fault(int signal, siginfo_t* fault, void* /*context*/) {
  const bool was_sent = fault->si_code <= 0;
  if (!was_sent && is_device_address(fault->si_addr)) {
    say_touched(fault->si_addr,
                ", which is device memory. Copy it with cudaMemcpy, or allocate it with "
                "cudaMallocManaged or cudaMallocHost.\n");
  } else if (!was_sent && is_reserved_address(fault->si_addr)) {
    say_touched(fault->si_addr, ", which is freed or unallocated pinned or managed memory.\n");
  }
  const struct sigaction next = std::exchange(displaced_handler, {});
  sigaction(signal, &next, nullptr);
  if (was_sent) (void)raise(signal);
}

}  // namespace

void explain_host_faults() {
  struct sigaction current{};
  sigaction(SIGSEGV, nullptr, &current);
  if (current.sa_sigaction == on_host_fault) return;
  displaced_handler = current;
  struct sigaction mine{};
  mine.sa_sigaction = on_host_fault;
  mine.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGSEGV, &mine, nullptr);
}

}  // namespace sim
