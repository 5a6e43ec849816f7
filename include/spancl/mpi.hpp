#pragma once

// The host backend and every collective. Needs MPI 3.1, but neither CUDA nor NCCL.

#if __cplusplus < 202002L
#error "spancl needs C++20: compile this file with -std=c++20"
#else

#include <spancl/collectives/all.hpp>
#include <spancl/groups/all.hpp>
#include <spancl/mpi/communicator.hpp>
#include <spancl/version.hpp>

#endif
