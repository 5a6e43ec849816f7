#pragma once

#include <spancl/mpi.hpp>

#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <fstream>
#include <string>

namespace host_test {

/// MPI_COMM_WORLD. MPI starts on first use, and ends with the program unless a test has ended it.
inline MPI_Comm world() {
  static const int is_started = [] {
    int is_initialized = 0;
    MPI_Initialized(&is_initialized);
    if (is_initialized == 0) MPI_Init(nullptr, nullptr);
    return std::atexit([] {
      int is_finalized = 0;
      MPI_Finalized(&is_finalized);
      if (is_finalized == 0) MPI_Finalize();
    });
  }();
  static_cast<void>(is_started);
  return MPI_COMM_WORLD;
}

inline spancl::mpi::communicator borrow_world() {
  return spancl::mpi::borrow(world(), {.timeout = std::chrono::seconds(60)});
}

inline spancl::detail::host::host_state& state_of(const spancl::mpi::communicator& comm) {
  return spancl::detail::access::backend_of(comm, {}, {}).state();
}

/// Its window is open.
inline spancl::mpi::communicator borrow_sharing_world() {
  auto comm = borrow_world();
  spancl::barrier(comm);
  MPI_Barrier(world());
  return comm;
}

/// How many communicators of this process have shared memory.
inline int shared_mappings() {
  std::ifstream maps("/proc/self/maps");
  int count = 0;
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/dev/shm/spancl-") != std::string::npos) ++count;
  }
  return count;
}

template <class Integer>
std::size_t to_size(Integer value) {
  return static_cast<std::size_t>(value);
}

}  // namespace host_test
