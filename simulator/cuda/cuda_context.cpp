// Entry points for a context's flags and limits, and for peer access.
#include "cuda/device.hpp"

namespace sim {
namespace {

void set_flags(int device, unsigned flags) {
  const unsigned schedule = flags & cudaDeviceScheduleMask;
  require((flags & ~unsigned{cudaDeviceMask}) == 0 && (schedule & (schedule - 1)) == 0);
  settings_of(device).flags = flags;
}

std::size_t& limit_of(cudaLimit which) {
  auto& limits = settings_of(current_device()).limits;
  require(limits.contains(which), cudaErrorUnsupportedLimit);
  return limits.at(which);
}

void require_peers(int device, int peer) {
  require_device(device);
  require_device(peer);
  require(device != peer, cudaErrorInvalidDevice);
}

}  // namespace

extern "C" {

cudaError_t cudaSetDeviceFlags(unsigned flags) {
  return cuda_call([&] { set_flags(current_device(), flags); });
}

cudaError_t cudaGetDeviceFlags(unsigned* flags) {
  return cuda_query([&] {
    require(flags != nullptr);
    *flags = settings_of(current_device()).flags | cudaDeviceMapHost;
  });
}

cudaError_t cudaInitDevice(int device, unsigned device_flags, unsigned flags) {
  return cuda_query([&] {
    require_device(device);
    if ((flags & cudaInitDeviceFlagsAreValid) != 0) set_flags(device, device_flags);
    contexts().insert(device);
  });
}

cudaError_t cudaDeviceSetLimit(cudaLimit which, std::size_t value) {
  return cuda_call([&] { limit_of(which) = value; });
}

cudaError_t cudaDeviceGetLimit(std::size_t* value, cudaLimit which) {
  return cuda_call([&] {
    require(value != nullptr);
    *value = limit_of(which);
  });
}

cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache preference) {
  return cuda_call([&] {
    require(preference <= cudaFuncCachePreferEqual);
    settings_of(current_device()).cache = preference;
  });
}

cudaError_t cudaDeviceGetCacheConfig(cudaFuncCache* preference) {
  return cuda_call([&] {
    require(preference != nullptr);
    *preference = settings_of(current_device()).cache;
  });
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return cuda_query([&] {
    require(can != nullptr);
    require_device(device);
    require_device(peer);
    *can = device != peer ? 1 : 0;
  });
}

cudaError_t cudaDeviceGetP2PAttribute(int* value, cudaDeviceP2PAttr which, int device, int peer) {
  return cuda_query([&] {
    require(value != nullptr && which >= cudaDevP2PAttrPerformanceRank);
    require_peers(device, peer);
    const bool has_it =
        which == cudaDevP2PAttrAccessSupported || which == cudaDevP2PAttrNativeAtomicSupported;
    *value = has_it ? 1 : 0;
  });
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  return cuda_call([&] {
    require(flags == 0);
    require_peers(current_device(), peer);
    contexts().insert(peer);
    require(settings_of(current_device()).peers.insert(peer).second,
            cudaErrorPeerAccessAlreadyEnabled);
  });
}

cudaError_t cudaDeviceDisablePeerAccess(int peer) {
  return cuda_call([&] {
    require_device(peer);
    require(settings_of(current_device()).peers.erase(peer) == 1, cudaErrorPeerAccessNotEnabled);
  });
}

}  // extern "C"
}  // namespace sim
