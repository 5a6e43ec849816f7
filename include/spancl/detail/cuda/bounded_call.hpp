#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/thread.hpp>
#include <spancl/detail/cuda/runtime.hpp>

#include <functional>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// Makes `work` fit for a new thread: it runs on `device`, and breaks no other thread's capture.
inline std::function<void()> on_device(int device, std::function<void()> work) {
  return [device, run = std::move(work)] {
    // First, or CUDA would make a context on device 0.
    static_cast<void>(cudaSetDevice(device));
    const capture_exemption exemption;
    if (run) run();
  };
}

/// The same as the other `finishes_in_time`, with `device` current.
inline bool finishes_in_time(const deadline& limit, int device, std::function<void()> work,
                             std::function<void()> undo = {}) {
  return finishes_in_time(limit, on_device(device, std::move(work)),
                          on_device(device, std::move(undo)));
}

}  // namespace SPANCL_NAMESPACE::detail
