#include "cuda/pool.hpp"

#include "cuda/device.hpp"
#include "runtime/process.hpp"

#include <span>

namespace sim {
namespace {

struct pool_registry {
  handle_table<cudaMemPool_t, memory_pool> all;
  std::map<int, pool_ptr> defaults;
  std::map<int, pool_ptr> chosen;
};

pool_ptr new_pool(int device) {
  require_device(device);
  auto added = std::make_shared<memory_pool>(memory_pool{.device = device});
  added->handle = immortal<pool_registry>().all.add(added);
  return added;
}

pool_ptr default_pool(int device) {
  pool_ptr& found = immortal<pool_registry>().defaults[device];
  if (!found) found = new_pool(device);
  return found;
}

int device_at(const cudaMemLocation& location) {
  if (location.type > cudaMemLocationTypeDevice) die("pools are simulated on devices only");
  require(location.type == cudaMemLocationTypeDevice);
  require_device(location.id);
  return location.id;
}

std::uint64_t& size_attribute(memory_pool& pool, cudaMemPoolAttr which) {
  switch (which) {
    case cudaMemPoolAttrReleaseThreshold: return pool.release_threshold;
    case cudaMemPoolAttrReservedMemCurrent:
    case cudaMemPoolAttrUsedMemCurrent: return pool.used;
    case cudaMemPoolAttrReservedMemHigh: return pool.most_reserved;
    case cudaMemPoolAttrUsedMemHigh: return pool.most_used;
    default: throw cuda_failure{cudaErrorInvalidValue};
  }
}

cudaError_t give_pool(cudaMemPool_t* handle, pool_ptr (*find)(int), int device) {
  return cuda_call([&] {
    require(handle != nullptr);
    *handle = find(device)->handle;
  });
}

}  // namespace

pool_ptr find_pool(cudaMemPool_t handle) {
  require(handle != nullptr);
  return immortal<pool_registry>().all.at(handle, "memory pool");
}

pool_ptr current_pool(int device) {
  const pool_ptr chosen = immortal<pool_registry>().chosen[device];
  return chosen ? chosen : default_pool(device);
}

extern "C" {

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* handle, int device) {
  return give_pool(handle, default_pool, device);
}

cudaError_t cudaDeviceGetMemPool(cudaMemPool_t* handle, int device) {
  return give_pool(handle, current_pool, device);
}

cudaError_t cudaDeviceSetMemPool(int device, cudaMemPool_t handle) {
  return cuda_call([&] {
    require_device(device);
    require(find_pool(handle)->device == device);
    immortal<pool_registry>().chosen[device] = find_pool(handle);
  });
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* handle, const cudaMemPoolProps* properties) {
  return cuda_call([&] {
    require(handle != nullptr && properties != nullptr &&
            properties->allocType == cudaMemAllocationTypePinned);
    require(properties->handleTypes == cudaMemHandleTypeNone, cudaErrorNotSupported);
    const pool_ptr added = new_pool(device_at(properties->location));
#if CUDART_VERSION >= 12020
    if (properties->maxSize != 0) added->capacity = properties->maxSize;
#endif
    *handle = added->handle;
  });
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t handle) {
  return cuda_call([&] {
    auto& pools = immortal<pool_registry>();
    const pool_ptr pool = find_pool(handle);
    require(pool != default_pool(pool->device));
    if (pools.chosen[pool->device] == pool) pools.chosen.erase(pool->device);
    pools.all.erase(handle);
  });
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t handle, std::size_t /*bytes_to_keep*/) {
  return cuda_call([&] { find_pool(handle); });
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t handle, cudaMemPoolAttr which, void* value) {
  return cuda_call([&] {
    require(value != nullptr);
    memory_pool& pool = *find_pool(handle);
    if (pool.reuse.contains(which)) {
      *static_cast<int*>(value) = pool.reuse.at(which);
    } else {
      *static_cast<std::uint64_t*>(value) = size_attribute(pool, which);
    }
  });
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t handle, cudaMemPoolAttr which, void* value) {
  return cuda_call([&] {
    require(value != nullptr);
    memory_pool& pool = *find_pool(handle);
    if (pool.reuse.contains(which)) {
      pool.reuse.at(which) = *static_cast<const int*>(value);
      return;
    }
    std::uint64_t& attribute = size_attribute(pool, which);
    const std::uint64_t given = *static_cast<const std::uint64_t*>(value);
    // A high watermark can only be reset, to what is in use.
    const bool is_threshold = which == cudaMemPoolAttrReleaseThreshold;
    require(is_threshold || (&attribute != &pool.used && given == 0));
    attribute = is_threshold ? given : pool.used;
  });
}

cudaError_t cudaMemPoolSetAccess(cudaMemPool_t handle, const cudaMemAccessDesc* list,
                                 std::size_t count) {
  return cuda_call([&] {
    require(list != nullptr || count == 0);
    memory_pool& pool = *find_pool(handle);
    std::set<int> peers = pool.peers;
    for (const cudaMemAccessDesc& each : std::span(list, count)) {
      const int device = device_at(each.location);
      if (each.flags == cudaMemAccessFlagsProtReadWrite) {
        peers.insert(device);
      } else {
        require(each.flags == cudaMemAccessFlagsProtNone && device != pool.device);
        peers.erase(device);
      }
    }
    pool.peers = std::move(peers);
  });
}

cudaError_t cudaMemPoolGetAccess(cudaMemAccessFlags* flags, cudaMemPool_t handle,
                                 cudaMemLocation* location) {
  return cuda_call([&] {
    require(flags != nullptr && location != nullptr);
    const memory_pool& pool = *find_pool(handle);
    const int device = device_at(*location);
    *flags = device == pool.device || pool.peers.contains(device) ? cudaMemAccessFlagsProtReadWrite
                                                                  : cudaMemAccessFlagsProtNone;
  });
}

}  // extern "C"
}  // namespace sim
