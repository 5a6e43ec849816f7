// What programs set on a device before they start: flags, limits, pools and peer access.
#include "processes.hpp"

#include <cstdint>

using namespace conformance;

namespace {

std::uint64_t attribute_of(cudaMemPool_t pool, cudaMemPoolAttr which) {
  std::uint64_t value = 0;
  ok(cudaMemPoolGetAttribute(pool, which, &value));
  return value;
}

void fails_with(cudaError_t result, cudaError_t expected) {
  CHECK(result == expected);
  CHECK(cudaGetLastError() == expected);
}

int this_device() {
  int device = 0;
  job::get();
  ok(cudaGetDevice(&device));
  return device;
}

}  // namespace

TEST_CASE("a device keeps its flags and limits") {
  this_device();
  unsigned flags = 0;
  for (const unsigned schedule : {unsigned{cudaDeviceScheduleBlockingSync}, 0U}) {
    ok(cudaSetDeviceFlags(schedule));
    ok(cudaGetDeviceFlags(&flags));
    CHECK((flags & cudaDeviceScheduleMask) == schedule);
  }
  fails_with(cudaSetDeviceFlags(1U << 20U), cudaErrorInvalidValue);

  std::size_t limit = 0;
  ok(cudaDeviceSetLimit(cudaLimitStackSize, 4096));
  ok(cudaDeviceGetLimit(&limit, cudaLimitStackSize));
  CHECK(limit == 4096);
}

TEST_CASE("the default pool keeps its release threshold, and cannot be destroyed") {
  cudaMemPool_t pool = nullptr;
  cudaMemPool_t current = nullptr;
  ok(cudaDeviceGetDefaultMemPool(&pool, this_device()));
  ok(cudaDeviceGetMemPool(&current, this_device()));
  CHECK(pool == current);
  std::uint64_t threshold = UINT64_MAX;
  ok(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
  CHECK(attribute_of(pool, cudaMemPoolAttrReleaseThreshold) == UINT64_MAX);
  fails_with(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &threshold),
             cudaErrorInvalidValue);
  ok(cudaMemPoolTrimTo(pool, 0));
  fails_with(cudaMemPoolDestroy(pool), cudaErrorInvalidValue);
}

TEST_CASE("a pool counts what is taken from it, by name or as the device's current one") {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = this_device();
  cudaMemPool_t pool = nullptr;
  ok(cudaMemPoolCreate(&pool, &properties));
  const stream on;
  std::array<void*, 2> blocks{};
  ok(cudaMallocFromPoolAsync(blocks.data(), 4096, pool, on));
  ok(cudaDeviceSetMemPool(this_device(), pool));
  ok(cudaMallocAsync(&blocks[1], 4096, on));
  CHECK(attribute_of(pool, cudaMemPoolAttrUsedMemCurrent) == 8192);
  for (void* each : blocks) ok(cudaFreeAsync(each, on));
  ok(cudaStreamSynchronize(on));
  CHECK(attribute_of(pool, cudaMemPoolAttrUsedMemCurrent) == 0);
  CHECK(attribute_of(pool, cudaMemPoolAttrUsedMemHigh) == 8192);

  ok(cudaMemPoolDestroy(pool));
  cudaMemPool_t standard = nullptr;
  ok(cudaDeviceGetDefaultMemPool(&standard, this_device()));
  ok(cudaDeviceGetMemPool(&pool, this_device()));
  CHECK(pool == standard);
}

TEST_CASE("peer access is enabled once, and never to oneself") {
  int count = 0;
  int can = 1;
  const int device = this_device();
  ok(cudaGetDeviceCount(&count));
  ok(cudaDeviceCanAccessPeer(&can, device, device));
  CHECK(can == 0);
  const int peer = (device + 1) % count;
  ok(cudaDeviceCanAccessPeer(&can, device, peer));
  if (can == 0 && !on_simulator()) SKIP("needs two GPUs with peer access");
  ok(cudaDeviceEnablePeerAccess(peer, 0));
  fails_with(cudaDeviceEnablePeerAccess(peer, 0), cudaErrorPeerAccessAlreadyEnabled);
  ok(cudaDeviceDisablePeerAccess(peer));
  fails_with(cudaDeviceDisablePeerAccess(peer), cudaErrorPeerAccessNotEnabled);
}
