#include "cuda/host_faults.hpp"

#include "cuda/memory.hpp"
#include "runtime/signals.hpp"

#include <unistd.h>

#include <array>
#include <charconv>
#include <string_view>

namespace sim {
namespace {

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

void explain_fault(const siginfo_t& fault) {
  if (fault.si_code <= 0 || !is_reserved_address(fault.si_addr)) return;
  say_touched(fault.si_addr, is_device_address(fault.si_addr)
                                 ? ", which is device memory. Copy it with cudaMemcpy, or allocate "
                                   "it with cudaMallocManaged or cudaMallocHost.\n"
                                 : ", which is freed or unallocated pinned or managed memory.\n");
}

}  // namespace

void explain_host_faults() { hook_fatal_signal(SIGSEGV, explain_fault); }

}  // namespace sim
