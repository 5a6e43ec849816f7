#pragma once

// What call_cost.cpp shares with the calls that must be made from other files.

#include <spancl/spancl.hpp>

#include <nccl.h>

#include <span>
#include <stdexcept>

/// What every caller has at hand, in the form that each style wants it.
struct operands {
  std::span<const float> in;
  std::span<float> out;
  ncclComm_t handle;
  cudaStream_t stream;
  spancl::communicator<> comm;
};

[[noreturn, gnu::cold, gnu::noinline]] inline void fail(ncclResult_t result) {
  throw std::runtime_error(ncclGetErrorString(result));
}

inline void check(ncclResult_t result) {
  if (result != ncclSuccess) fail(result);
}

// Each of these is one all_reduce. The layers are in model/, whose paths are as long as a real
// project's, because the library may look at the path of a call's file.
void raw_attention(const operands& a);
void spancl_attention(const operands& a);
void raw_feed_forward(const operands& a);
void spancl_feed_forward(const operands& a);
void raw_in_shared_library(const operands& a);
void spancl_in_shared_library(const operands& a);
