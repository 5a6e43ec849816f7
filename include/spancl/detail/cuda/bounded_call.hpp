#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/thread.hpp>
#include <spancl/detail/cuda/runtime.hpp>

#include <functional>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// The same as the other `finishes_in_time`, with `device` current.
inline bool finishes_in_time(const deadline& limit, int device, std::function<void()> work,
                             std::function<void()> undo = {}) {
  const auto on_device = [device](std::function<void()> task) {
    return [device, run = std::move(task)] {
      const capture_exemption exemption;
      check_cuda("cudaSetDevice", cudaSetDevice(device));
      if (run) run();
    };
  };
  return finishes_in_time(limit, on_device(std::move(work)), on_device(std::move(undo)));
}

}  // namespace SPANCL_NAMESPACE::detail
