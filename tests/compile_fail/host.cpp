#include <spancl/mpi.hpp>
#include <spancl/nccl/device_buffer.hpp>

#include <cstddef>
#include <span>
#include <vector>

/// Like Thrust's device_vector: its pointer gives a proxy, since the host cannot read an element.
struct proxied_vector {
  struct pointer {
    float* operator->() const;
    float operator*() const;
  };
  pointer data();
  std::size_t size() const;
};

void use(const spancl::mpi::communicator& comm, std::vector<float>& host,
         [[maybe_unused]] spancl::device_buffer<float>& device,
         [[maybe_unused]] std::vector<spancl::device_buffer<float>>& devices,
         [[maybe_unused]] proxied_vector& proxied, std::vector<std::span<float>>& views) {
#if defined(DEVICE_INPUT)
  // error: this container is in device memory, which the host backend cannot use
  spancl::all_reduce(comm, device, host, spancl::sum);
#elif defined(DEVICE_RANGE)
  // error: this container is in device memory, which the host backend cannot use
  spancl::all_gather_v(comm, host, devices);
#elif defined(PROXIED_OUTPUT)
  // error: this container is in device memory, which the host backend cannot use
  spancl::recv(comm, proxied, 0);
#elif defined(DEVICE_FACTOR)
  // error: the host backend cannot read a device_scalar
  spancl::all_reduce(comm, host, spancl::premul_sum(spancl::device_scalar(device.data())));
#else
  spancl::all_reduce(comm, host, spancl::premul_sum(0.5F));
  spancl::all_gather_v(comm, host, views);
  spancl::recv(comm, host, 0);
#endif
}
