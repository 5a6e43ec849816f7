#include <spancl/mpi.hpp>
#include <spancl/spancl.hpp>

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

void use_streams(const spancl::mpi::communicator& comm, [[maybe_unused]] std::span<int> data) {
#if defined(CAPTURE_ON_HOST)
  // error: this call needs a GPU communicator
  (void)spancl::capture(comm, [] {});
#elif defined(OVERLAP_ON_HOST)
  // error: this call needs a GPU communicator
  (void)spancl::overlap(comm, nullptr, [] {});
#elif defined(WARM_UP_ON_HOST)
  // error: this call needs a GPU communicator
  spancl::warm_up(comm, {8});
#elif defined(REGISTER_ON_HOST)
  // error: this call needs a GPU communicator
  (void)spancl::register_buffer(comm, data);
#else
  static_assert(spancl::buffer_for<std::vector<int>, spancl::mpi::communicator>);
  (void)spancl::split(comm, 0, 0);
#endif
}
