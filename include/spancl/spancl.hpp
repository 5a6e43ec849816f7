#pragma once

// Everything that needs only NCCL and the CUDA runtime.

#include <spancl/core/detail/requirements.hpp>

#ifdef SPANCL_DETAIL_REQUIREMENTS_MET

// First, since the compiler prints this header's chain of includes before every refused call.
#include <spancl/core/detail/faults.hpp>

// The rest.
#include <spancl/bootstrap/connect.hpp>
#include <spancl/bootstrap/directory_store.hpp>
#include <spancl/bootstrap/memory_store.hpp>
#include <spancl/bootstrap/tcp_store.hpp>
#include <spancl/collectives/all.hpp>
#include <spancl/groups/all.hpp>
#include <spancl/nccl/borrow.hpp>
#include <spancl/nccl/communicator.hpp>
#include <spancl/nccl/communicator_set.hpp>
#include <spancl/nccl/device_buffer.hpp>
#include <spancl/nccl/graph.hpp>
#include <spancl/nccl/load.hpp>
#include <spancl/nccl/overlap.hpp>
#include <spancl/nccl/registration.hpp>
#include <spancl/nccl/suspend.hpp>
#include <spancl/nccl/types.hpp>
#include <spancl/nccl/warm_up.hpp>
#include <spancl/policies/config.hpp>
#include <spancl/policies/config_overrides.hpp>
#include <spancl/policies/stream.hpp>
#include <spancl/version.hpp>

#endif
