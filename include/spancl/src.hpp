#pragma once

// The library's cold code. A program that defines SPANCL_SEPARATE_COMPILATION in every file
// includes this in exactly one, and its other files then compile several times faster.

#ifndef SPANCL_SEPARATE_COMPILATION
#error "<spancl/src.hpp> needs SPANCL_SEPARATE_COMPILATION, defined in every file of the program"
#else

#include <spancl/bootstrap/detail/broadcast.ipp>
#include <spancl/bootstrap/detail/directory_store.ipp>
#include <spancl/bootstrap/detail/entries.ipp>
#include <spancl/bootstrap/detail/memory_store.ipp>
#include <spancl/bootstrap/detail/tcp/store.ipp>
#include <spancl/collectives/detail/packed/messages.ipp>
#include <spancl/collectives/detail/packed/schedule.ipp>
#include <spancl/detail/batch/admission.ipp>
#include <spancl/groups/detail/linking.ipp>
#include <spancl/mpi/detail/comparing.ipp>
#include <spancl/nccl/detail/device_memory.ipp>
#include <spancl/nccl/detail/entries.ipp>

#endif
