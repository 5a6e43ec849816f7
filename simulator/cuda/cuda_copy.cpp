// Entry points that copy and fill memory, with CUDA's rules for when the host waits.
#include "cuda/memory.hpp"
#include "cuda/modules.hpp"
#include "cuda/stream.hpp"
#include "races/races.hpp"

#include <cstring>
#include <string>

namespace sim {
namespace {

// Larger copies from pageable memory wait for the stream instead of being staged.
constexpr std::size_t most_staged = std::size_t{64} << 10U;

enum class form : unsigned char { plain, async };

struct rectangle {
  const void* address;
  std::size_t pitch;
  std::size_t width;
  std::size_t height;

  [[nodiscard]] std::size_t extent() const { return (pitch * (height - 1)) + width; }
};

// Checks one side of a copy. Gives its allocation, or null for pageable memory.
const allocation* checked_side(const rectangle& side, bool said_device, bool said_host) {
  require(side.pitch >= side.width, cudaErrorInvalidPitchValue);
  const allocation* block = find_allocation(side.address);
  if (block == nullptr) {
    require(side.address != nullptr && !said_device && !is_device_address(side.address));
  } else {
    require(block->holds(side.address, side.extent()) && !(said_host && block->on_device()));
  }
  return block;
}

void add_rows(std::vector<byte_range>& ranges, const rectangle& side, use how) {
  if (side.pitch == side.width) {
    ranges.push_back({side.address, side.extent(), how});
    return;
  }
  for (std::size_t row = 0; row < side.height; ++row) {
    ranges.push_back(
        {static_cast<const char*>(side.address) + (row * side.pitch), side.width, how});
  }
}

// Whether the calls without a stream do so even for device memory.
bool always_waits() {
  constexpr unsigned sync_memops = 0x80;  // cudaDeviceSyncMemops, from CUDA 12.1
  return (settings_of(current_device()).flags & sync_memops) != 0;
}

bool on_host(const allocation* block) { return block == nullptr || block->from >= origin::pinned; }

const char* name_of_copy(const allocation* out, const allocation* in) {
  if (on_host(in)) return on_host(out) ? "a copy within the host" : "a copy to the device";
  return on_host(out) ? "a copy to the host" : "a copy between device buffers";
}

void copy_rows(const char* name, const rectangle& to, const rectangle& from) {
  std::vector<byte_range> ranges;
  add_rows(ranges, from, use::read);
  add_rows(ranges, to, use::write);
  record_accesses(name, ranges);
  char* const out = copy_view(to.address, to.extent(), "a copy");
  const char* const in = copy_view(from.address, from.extent(), "a copy");
  for (std::size_t row = 0; row < to.height; ++row) {
    std::memmove(out + (row * to.pitch), in + (row * from.pitch), to.width);
  }
}

void enqueue_copy(const rectangle& to, rectangle from, cudaMemcpyKind kind, cudaStream_t on,
                  form call) {
  require(kind <= cudaMemcpyDefault, cudaErrorInvalidMemcpyDirection);
  const stream_ptr target = find_stream(on);
  if (to.width == 0 || to.height == 0) return;
  const bool said = kind != cudaMemcpyDefault;
  const bool to_device = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
  const bool from_device = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
  const allocation* out = checked_side(to, to_device, said && !to_device);
  const allocation* in = checked_side(from, from_device, said && !from_device);
  if (target->capturing && call == form::plain) {
    violate(*target->capturing, cudaErrorStreamCaptureUnsupported);
  }

  const bool device_only = in != nullptr && out != nullptr && in->on_device() && out->on_device();
  const bool waits = call == form::plain ? !device_only || always_waits()
                                         : out == nullptr || (on_host(in) && on_host(out));
  const bool needs_staging = in == nullptr && !waits && !target->capturing;
  std::shared_ptr<std::string> staged;
  if (needs_staging && from.extent() <= most_staged) {
    staged = std::make_shared<std::string>(static_cast<const char*>(from.address), from.extent());
    from.address = staged->data();
  }
  work copying{[name = name_of_copy(out, in), to, from, staged] {
    copy_rows(name, to, from);
    return true;
  }};
  if (call == form::plain && device_only && in->device != out->device) {
    enqueue_across(target, std::move(copying), {target->device, in->device, out->device});
  } else {
    enqueue(target, std::move(copying));
  }
  if (waits && !target->capturing) finish({target->last});
  // CUDA does not promise this wait, so it orders nothing.
  if (needs_staging && !staged) wait_until([copied = target->last] { return poll({copied}); });
}

cudaError_t copy(const rectangle& to, const rectangle& from, cudaMemcpyKind kind, cudaStream_t on,
                 form call) {
  return cuda_call([&] { enqueue_copy(to, from, kind, on, call); });
}

rectangle line(const void* address, std::size_t size) { return {address, size, size, 1}; }

// The side of a copy that is a variable of the device code.
rectangle in_symbol(const void* symbol, std::size_t size, std::size_t offset, cudaMemcpyKind kind,
                    cudaMemcpyKind with_host) {
  const device_variable variable = find_variable(symbol);
  require(offset <= variable.size && size <= variable.size - offset);
  require(kind == with_host || kind == cudaMemcpyDeviceToDevice || kind == cudaMemcpyDefault,
          cudaErrorInvalidMemcpyDirection);
  return line(variable.address + offset, size);
}

cudaError_t to_symbol(const void* symbol, const void* from, std::size_t size, std::size_t offset,
                      cudaMemcpyKind kind, cudaStream_t on, form call) {
  return cuda_call([&] {
    const rectangle to = in_symbol(symbol, size, offset, kind, cudaMemcpyHostToDevice);
    enqueue_copy(to, line(from, size), kind, on, call);
  });
}

cudaError_t from_symbol(void* to, const void* symbol, std::size_t size, std::size_t offset,
                        cudaMemcpyKind kind, cudaStream_t on, form call) {
  return cuda_call([&] {
    const rectangle from = in_symbol(symbol, size, offset, kind, cudaMemcpyDeviceToHost);
    enqueue_copy(line(to, size), from, kind, on, call);
  });
}

cudaError_t fill(void* address, int value, std::size_t size, cudaStream_t on, form call) {
  return cuda_call([&] {
    const stream_ptr target = find_stream(on);
    if (size == 0) return;
    const bool pinned = checked_side(line(address, size), true, false)->from >= origin::pinned;
    enqueue(target, {[=] {
              record_accesses("a memset", {{address, size, use::write}});
              std::memset(copy_view(address, size, "a memset"), value, size);
              return true;
            }});
    if ((pinned || always_waits()) && call == form::plain && !target->capturing)
      finish({target->last});
  });
}

}  // namespace

extern "C" {

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t size, cudaMemcpyKind kind) {
  return copy(line(to, size), line(from, size), kind, cudaStreamLegacy, form::plain);
}

cudaError_t cudaMemcpy_ptds(void* to, const void* from, std::size_t size, cudaMemcpyKind kind) {
  return copy(line(to, size), line(from, size), kind, cudaStreamPerThread, form::plain);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t size, cudaMemcpyKind kind,
                            cudaStream_t on) {
  return copy(line(to, size), line(from, size), kind, on, form::async);
}

cudaError_t cudaMemcpyPeer(void* to, int /*to_device*/, const void* from, int /*from_device*/,
                           std::size_t size) {
  return copy(line(to, size), line(from, size), cudaMemcpyDeviceToDevice, nullptr, form::plain);
}

cudaError_t cudaMemcpyPeerAsync(void* to, int /*to_device*/, const void* from, int /*from_device*/,
                                std::size_t size, cudaStream_t on) {
  return copy(line(to, size), line(from, size), cudaMemcpyDeviceToDevice, on, form::async);
}

cudaError_t cudaMemcpy2D(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                         std::size_t width, std::size_t height, cudaMemcpyKind kind) {
  return copy({to, to_pitch, width, height}, {from, from_pitch, width, height}, kind,
              cudaStreamLegacy, form::plain);
}

cudaError_t cudaMemcpy2D_ptds(void* to, std::size_t to_pitch, const void* from,
                              std::size_t from_pitch, std::size_t width, std::size_t height,
                              cudaMemcpyKind kind) {
  return copy({to, to_pitch, width, height}, {from, from_pitch, width, height}, kind,
              cudaStreamPerThread, form::plain);
}

cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from,
                              std::size_t from_pitch, std::size_t width, std::size_t height,
                              cudaMemcpyKind kind, cudaStream_t on) {
  return copy({to, to_pitch, width, height}, {from, from_pitch, width, height}, kind, on,
              form::async);
}

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, std::size_t size,
                               std::size_t offset, cudaMemcpyKind kind) {
  return to_symbol(symbol, from, size, offset, kind, cudaStreamLegacy, form::plain);
}

cudaError_t cudaMemcpyToSymbol_ptds(const void* symbol, const void* from, std::size_t size,
                                    std::size_t offset, cudaMemcpyKind kind) {
  return to_symbol(symbol, from, size, offset, kind, cudaStreamPerThread, form::plain);
}

cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, std::size_t size,
                                    std::size_t offset, cudaMemcpyKind kind, cudaStream_t on) {
  return to_symbol(symbol, from, size, offset, kind, on, form::async);
}

cudaError_t cudaMemcpyToSymbolAsync_ptsz(const void* symbol, const void* from, std::size_t size,
                                         std::size_t offset, cudaMemcpyKind kind, cudaStream_t on) {
  return to_symbol(symbol, from, size, offset, kind, per_thread(on), form::async);
}

cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, std::size_t size, std::size_t offset,
                                 cudaMemcpyKind kind) {
  return from_symbol(to, symbol, size, offset, kind, cudaStreamLegacy, form::plain);
}

cudaError_t cudaMemcpyFromSymbol_ptds(void* to, const void* symbol, std::size_t size,
                                      std::size_t offset, cudaMemcpyKind kind) {
  return from_symbol(to, symbol, size, offset, kind, cudaStreamPerThread, form::plain);
}

cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* symbol, std::size_t size,
                                      std::size_t offset, cudaMemcpyKind kind, cudaStream_t on) {
  return from_symbol(to, symbol, size, offset, kind, on, form::async);
}

cudaError_t cudaMemcpyFromSymbolAsync_ptsz(void* to, const void* symbol, std::size_t size,
                                           std::size_t offset, cudaMemcpyKind kind,
                                           cudaStream_t on) {
  return from_symbol(to, symbol, size, offset, kind, per_thread(on), form::async);
}

cudaError_t cudaMemset(void* address, int value, std::size_t size) {
  return fill(address, value, size, cudaStreamLegacy, form::plain);
}

cudaError_t cudaMemset_ptds(void* address, int value, std::size_t size) {
  return fill(address, value, size, cudaStreamPerThread, form::plain);
}

cudaError_t cudaMemsetAsync(void* address, int value, std::size_t size, cudaStream_t on) {
  return fill(address, value, size, on, form::async);
}

}  // extern "C"
}  // namespace sim
