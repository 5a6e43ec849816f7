#pragma once

// The collectives and `communicator_ref`, without the code that starts a job or tears it down. It
// is for the files of a program that only communicate, and compiles much faster than spancl.hpp.

#include <spancl/core/detail/requirements.hpp>

#ifdef SPANCL_DETAIL_REQUIREMENTS_MET

#include <spancl/collectives/all.hpp>
#include <spancl/nccl/communicator_ref.hpp>
#include <spancl/nccl/device_buffer.hpp>
#include <spancl/nccl/types.hpp>
#include <spancl/version.hpp>

#endif
