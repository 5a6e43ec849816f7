// The device code that the program has registered. As in CUDA, a device loads it on first use.
#pragma once

#include "ptx/ptx.hpp"

#include <string>

namespace sim {

/// A kernel on one device.
struct loaded_kernel : ptx::kernel {
  std::string name;  // "kernel " and its demangled name
  std::size_t most_dynamic_shared = 0;
};

/// A `__device__`, `__constant__` or `__managed__` variable on one device.
struct device_variable {
  char* address = nullptr;
  std::size_t size = 0;
};

/// Each is known by the address that stands for it on the host.
void register_binary(const void* fat_binary);
void unregister_binary(const void* fat_binary);
void register_name(const void* fat_binary, const void* on_host, const char* name);
void register_managed(const void* fat_binary, void** on_host, const char* name);

/// Points the host's `__managed__` variables at their memory.
void place_managed_variables(const void* fat_binary);

/// On the current device. A kernel that cannot be loaded ends the process.
std::shared_ptr<loaded_kernel> find_kernel(const void* on_host);
device_variable find_variable(const void* on_host);

/// For a reset, which frees the variables.
void unload_modules(int device);

}  // namespace sim
