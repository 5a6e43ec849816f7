#pragma once

// What the portable tests need to know about the host backend.

#include <spancl/mpi.hpp>

#include <vector>

namespace fixture {

using communicator = spancl::mpi::communicator;
using half = spancl::float16_bits;
using bfloat16 = spancl::bfloat16_bits;

template <class T>
using buffer = std::vector<T>;

template <class T>
std::vector<T> to_host(const buffer<T>& data) {
  return data;
}

inline communicator another_world(const spancl::options& options) {
  auto comm = spancl::mpi::borrow(MPI_COMM_WORLD, options);
  // Both ways of moving data get their runs.
  if (comm.size() == 4 || comm.size() == 7)
    spancl::detail::access::backend_of(comm, {}, {}).state().window.do_without();
  return comm;
}

inline communicator start(const spancl::options& options) {
  MPI_Init(nullptr, nullptr);
  return another_world(options);
}

inline void finish() { MPI_Finalize(); }

inline std::vector<spancl::collective> native_collectives() {
  using enum spancl::collective;
  return {all_reduce,   reduce,     broadcast,    all_gather,       reduce_scatter, gather,
          scatter,      all_to_all, all_gather_v, reduce_scatter_v, gather_v,       scatter_v,
          all_to_all_v, send,       recv,         barrier};
}

}  // namespace fixture
