// Entry points that launch a program's kernels. Each runs on a thread of its own, without the lock.
#include "cuda/memory.hpp"
#include "cuda/modules.hpp"
#include "cuda/stream.hpp"
#include "races/races.hpp"
#include "runtime/process.hpp"

#include <cstdio>
#include <span>

namespace sim {
namespace {

struct launch_configuration {
  dim3 grid;
  dim3 block;
  std::size_t dynamic_shared;
  cudaStream_t on;
};

// A stack, because an argument of one `<<< >>>` may launch another kernel.
std::vector<launch_configuration>& pushed_configurations() {
  thread_local std::vector<launch_configuration> stack;
  return stack;
}

/// One execution of a launch. A graph has another at each replay.
class kernel_run {
 public:
  explicit kernel_run(int device) : device_(device) {}

  void run(const loaded_kernel& kernel, const ptx::launch& shape) {
    try {
      const auto find = [this](std::uint64_t address, std::size_t size) {
        return reach(address, size);
      };
      const ptx::outcome result = kernel.run(shape, find);
      static const bool logs = setting("SPANCL_SIM_LOG_KERNELS", 0, 0, 1) == 1;
      if (logs) {
        (void)std::fprintf(stderr, "spancl simulator: %s ran %s thread-instructions\n",
                           kernel.name.c_str(), std::to_string(result.instructions).c_str());
      }
      for (const auto& [address, size, how] : result.touched) {
        constexpr std::array uses{use::read, use::write, use::atomic};
        touched_.push_back(
            {reinterpret_cast<const void*>(address), size, uses[static_cast<std::size_t>(how)]});
      }
    } catch (const ptx::fault& why) {
      failure_ = why.what();
    }
    const state_lock lock;
    held_.clear();
    ended_ = true;
  }

  /// The step of its work.
  bool has_ended(const loaded_kernel& kernel) {
    if (!ended_) return false;
    record_accesses(kernel.name, touched_);
    if (!failure_.empty()) die(kernel.name + " " + failure_);
    return true;
  }

 private:
  ptx::region reach(std::uint64_t number, std::size_t size) {
    const auto* const address = reinterpret_cast<const void*>(number);
    const state_lock lock;
    if (const auto why = why_unreachable(address, size, device_)) {
      touched_.push_back({address, size, use::read});  // the cause may be a race with a free
      throw ptx::fault(*why);
    }
    const allocation& block = *find_allocation(address);
    held_.push_back(block.storage);
    return {reinterpret_cast<std::uintptr_t>(block.base), block.size, block.bytes};
  }

  int device_;
  std::vector<std::shared_ptr<char>> held_;  // against a free that does not wait for the kernel
  std::vector<byte_range> touched_;
  std::string failure_;
  bool ended_ = false;
};

ptx::launch checked_launch(const loaded_kernel& kernel, const launch_configuration& asked,
                           void** arguments) {
  ptx::launch shape{{asked.grid.x, asked.grid.y, asked.grid.z},
                    {asked.block.x, asked.block.y, asked.block.z},
                    asked.dynamic_shared,
                    {}};
  for (std::size_t axis = 0; axis < 3; ++axis) {
    require(
        shape.grid[axis] - 1 < largest_grid[axis] && shape.block[axis] - 1 < largest_block[axis],
        cudaErrorInvalidConfiguration);
  }
  const unsigned threads = shape.block[0] * shape.block[1] * shape.block[2];
  require(threads <= largest_block[0], cudaErrorInvalidConfiguration);
  require(threads <= kernel.most_threads && shape.dynamic_shared <= kernel.most_dynamic_shared);
  require(arguments != nullptr || kernel.parameters.empty());
  for (const auto& [offset, size] : kernel.parameters) {
    shape.arguments.resize(offset);
    shape.arguments.append(static_cast<const char*>(*arguments++), size);
  }
  return shape;
}

cudaError_t launch_kernel(const void* function, const launch_configuration& asked,
                          void** arguments) {
  return cuda_call([&] {
    const std::shared_ptr<const loaded_kernel> kernel = find_kernel(function);
    const auto shape = std::make_shared<ptx::launch>(checked_launch(*kernel, asked, arguments));
    const stream_ptr target = find_stream(asked.on);
    const int device = current_device();
    require(target->device == device, cudaErrorInvalidResourceHandle);
    enqueue(target, {[=, running = std::shared_ptr<kernel_run>()]() mutable {
              if (!running) {
                running = std::make_shared<kernel_run>(device);
                spawn([=] { running->run(*kernel, *shape); });
              }
              return running->has_ended(*kernel);
            }});
  });
}

void require_simulated(const cudaLaunchAttribute& attribute) {
  const auto& cluster = attribute.val.clusterDim;
  if (attribute.id == cudaLaunchAttributeCooperative && attribute.val.cooperative != 0) {
    die("cooperative launches are not simulated");
  }
  if (attribute.id == cudaLaunchAttributeClusterDimension &&
      cluster.x * cluster.y * cluster.z > 1) {
    die("thread block clusters are not simulated");
  }
  // The second is cudaLaunchAttributeLaunchCompletionEvent, from CUDA 12.3.
  if (attribute.id == cudaLaunchAttributeProgrammaticEvent ||
      static_cast<int>(attribute.id) == 12) {
    die("events that a launch records are not simulated");
  }
}

}  // namespace

extern "C" {

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             std::size_t dynamic_shared, cudaStream_t on) {
  return launch_kernel(function, {grid, block, dynamic_shared, on}, arguments);
}

cudaError_t cudaLaunchKernel_ptsz(const void* function, dim3 grid, dim3 block, void** arguments,
                                  std::size_t dynamic_shared, cudaStream_t on) {
  return launch_kernel(function, {grid, block, dynamic_shared, per_thread(on)}, arguments);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* asked, const void* function,
                                void** arguments) {
  if (asked == nullptr) return this_cuda_thread().last_error = cudaErrorInvalidValue;
  for (const auto& each : std::span(asked->attrs, asked->numAttrs)) require_simulated(each);
  return launch_kernel(function,
                       {asked->gridDim, asked->blockDim, asked->dynamicSmemBytes, asked->stream},
                       arguments);
}

cudaError_t cudaLaunchKernelExC_ptsz(const cudaLaunchConfig_t* asked, const void* function,
                                     void** arguments) {
  if (asked == nullptr) return cudaLaunchKernelExC(asked, function, arguments);
  cudaLaunchConfig_t own = *asked;
  own.stream = per_thread(own.stream);
  return cudaLaunchKernelExC(&own, function, arguments);
}

// What nvcc makes of `<<< >>>`. From CUDA 13 it asks for a handle, which here is the function.

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t dynamic_shared,
                                     cudaStream_t on) {
  pushed_configurations().push_back({grid, block, dynamic_shared, on});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* dynamic_shared,
                                       cudaStream_t* on) {
  auto& stack = pushed_configurations();
  if (stack.empty()) return this_cuda_thread().last_error = cudaErrorMissingConfiguration;
  *grid = stack.back().grid;
  *block = stack.back().block;
  *dynamic_shared = stack.back().dynamic_shared;
  *on = stack.back().on;
  stack.pop_back();
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** handle, const void* function) {
  *handle = function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* handle, dim3 grid, dim3 block, void** arguments,
                               std::size_t dynamic_shared, cudaStream_t on) {
  return cudaLaunchKernel(handle, grid, block, arguments, dynamic_shared, on);
}

cudaError_t __cudaLaunchKernel_ptsz(const void* handle, dim3 grid, dim3 block, void** arguments,
                                    std::size_t dynamic_shared, cudaStream_t on) {
  return cudaLaunchKernel_ptsz(handle, grid, block, arguments, dynamic_shared, on);
}

cudaError_t cudaProfilerStart() {
  return cuda_call([] {});
}

cudaError_t cudaProfilerStop() {
  return cuda_call([] {});
}

}  // extern "C"
}  // namespace sim
