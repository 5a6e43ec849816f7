// How NCCL cuts one communicator's share of a group into kernels.
#pragma once

#include "nccl/kernel.hpp"

namespace sim {

/// The operations of each kernel, in the order of their launches. Most groups take one.
std::vector<std::vector<operation>> plan_kernels(const communicator& comm,
                                                 std::vector<operation> operations);

}  // namespace sim
