#pragma once

// Watches what a program asks of NCCL, the CUDA runtime and operator new. spy.cpp defines those
// functions in the executable and passes each call on, so it works with the real libraries too.

#include <nccl.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace spy {

/// A call that has returned, with those of its arguments that tests ask about.
struct call {
  std::string_view function{};
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  const void* address = nullptr;
  std::size_t count = 0;
  int peer = -1;  // or root
  ncclDataType_t type = ncclNumTypes;
  ncclRedOp_t op = ncclMaxRedOp;
  std::optional<ncclConfig_t> config{};  // its strings are the caller's, as they are for NCCL
  const void* source = nullptr;          // of a broadcast or a reduce
};

/// Records every thread's calls from now on. There is one at a time.
class recording {
 public:
  recording();
  recording(const recording&) = delete;
  recording& operator=(const recording&) = delete;
  ~recording();

  /// The calls so far to the functions whose names start with `prefix`.
  [[nodiscard]] std::vector<call> calls(std::string_view prefix = "") const;

  /// The names of those calls, with a space between each two.
  [[nodiscard]] std::string names(std::string_view prefix = "") const;
};

/// How often this thread has called operator new, other than from within a call that is watched.
std::size_t allocations();

template <class Body>
std::size_t allocations_of(const Body& body) {
  const std::size_t before = allocations();
  body();
  return allocations() - before;
}

}  // namespace spy
