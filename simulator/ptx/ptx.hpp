// The interpreter of a program's own kernels, as the rest of the simulator sees it. It knows
// nothing of streams, allocations or the simulator's lock.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace sim::ptx {

/// A kernel's mistake, or something that is not simulated. Its text follows the kernel's name.
struct fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Addresses as a kernel sees them, and where their bytes are.
struct region {
  std::uint64_t address = 0;
  std::size_t size = 0;
  char* bytes = nullptr;
};

/// The allocation that holds an access. If there is none it throws a fault: "which is ...".
using region_finder = std::function<region(std::uint64_t address, std::size_t size)>;

/// Gives a module's variable its memory. With null bytes, it already has its first value.
using variable_placer = std::function<region(std::string_view name, std::size_t size)>;

enum class access : unsigned char { read, write, atomic };

struct touched_range {
  std::uint64_t address;
  std::size_t size;
  access how;
};

struct outcome {
  std::vector<touched_range> touched;
  std::uint64_t instructions = 0;  // counted once for each thread
};

struct launch {
  std::array<unsigned, 3> grid{};
  std::array<unsigned, 3> block{};
  std::size_t dynamic_shared = 0;
  std::string arguments;
};

struct kernel {
  struct parameter {
    std::size_t offset;
    std::size_t size;
  };
  std::vector<parameter> parameters;
  std::size_t static_shared = 0;
  std::size_t local_bytes = 0;
  unsigned most_threads = 0;
  int architecture = 0;  // 90 for compute_90

  /// Runs the blocks in order on the calling thread. Several threads may call it at once.
  std::function<outcome(const launch&, const region_finder&)> run;
};

/// Finds a module's kernels by their mangled names.
using kernel_finder = std::function<kernel(std::string_view name)>;

/// Loads, for one device, what a program gave to `__cudaRegisterFatBinary`.
kernel_finder load(const void* fat_binary, const variable_placer& place);

}  // namespace sim::ptx
