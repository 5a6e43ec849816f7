#pragma once

// The host backend and every collective. Needs MPI 3.1, but neither CUDA nor NCCL.

#include <spancl/core/detail/requirements.hpp>

#ifdef SPANCL_DETAIL_REQUIREMENTS_MET

#include <spancl/collectives/all.hpp>
#include <spancl/groups/all.hpp>
#include <spancl/mpi/communicator.hpp>
#include <spancl/version.hpp>

#endif
