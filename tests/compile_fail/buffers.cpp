// Not the whole of spancl.hpp, which would double the time of each case.
#include <spancl/collectives/all.hpp>
#include <spancl/nccl/communicator.hpp>

#include <cuda/std/mdspan>

#include <array>
#include <cstddef>
#include <list>
#include <span>
#include <string>
#include <vector>

using floats = spancl::device_buffer<float>;

/// One column of a row-major matrix.
struct column {
  float* data() const;
  std::size_t size() const;
  std::size_t stride() const;
};

struct host_view {
  float* data() const;
  std::size_t size() const;
};

template <>
struct spancl::buffer_traits<host_view> {
  static constexpr auto space = spancl::memory_space::host;
};

/// Shaped like `rmm::device_buffer`.
struct raw_memory {
  void* data();
  std::size_t size() const;
};

template <class Layout>
using matrix = cuda::std::mdspan<float, cuda::std::dextents<int, 2>, Layout>;
using by_rows = matrix<cuda::std::layout_right>;
using by_columns = matrix<cuda::std::layout_left>;

struct counted {
  counted(const counted&);
  int value;
};

struct padded {
  double weight;
  float bias;
};

template <>
struct spancl::element_traits<padded> : spancl::lanes_of<float, 3> {};

// One chain of cases, so that none of them pays for compiling the control.
void use(spancl::communicator_ref comm, floats& data, const floats& constant,
         std::vector<floats>& outs) {
#if defined(RAW_HANDLE)
  // error: the first argument must be a communicator; wrap a raw handle with borrow()
  spancl::all_reduce(comm.native_handle(), data, spancl::sum);
#elif defined(POINTER)
  // error: a buffer needs data() and size(); wrap a pointer and a count in a std::span
  spancl::send(comm, data.data(), 1);
#elif defined(STRIDED)
  // error: a strided view is not contiguous; copy it into a contiguous buffer first
  spancl::send(comm, column(), 1);
#elif defined(BLOCK_OF_TEMPORARY)
  // error: this temporary owns its memory and would free it while the call is still using it
  spancl::send(comm, spancl::layout::even(8, 2).block(floats(8), 0), 1);
#elif defined(DEVICE_COUNTS)
  // error: the counts must be a range of integers in host memory
  const spancl::routing plan(spancl::device_buffer<int>(8), 2, 0);
#elif defined(FLOAT_COUNTS)
  // error: the counts must be a range of integers on the host, or a buffer of 32- or 64-bit
  const spancl::routing plan = spancl::exchange_routing(comm, data);
#elif defined(NO_BUFFER)
  // error: this is no buffer; it needs data() and size(), a header from spancl/adapters, or a
  spancl::send(comm, padded(), 1);
#elif defined(NO_ELEMENT_TYPE)
  // error: this buffer has no element type
  raw_memory raw;
  spancl::send(comm, raw, 1);
#elif defined(ORDERS_DIFFER)
  // error: this call mixes row-major and column-major order, which would transpose the elements
  spancl::all_reduce(comm, by_rows(), by_columns(), spancl::sum);
#elif defined(COLUMN_MAJOR_ALONG)
  // error: this call mixes row-major and column-major order
  spancl::all_gather_along(comm, by_columns(), data, outs[0], {{2, 2}, 1});
#elif defined(TYPED_OUTPUT_OF_ANY_SPAN)
  // error: bool reduces only with logical_and or logical_or
  spancl::all_reduce(comm, spancl::any_span(), std::span<bool>(), spancl::sum);
#elif defined(TEMPORARY)
  // error: this temporary owns its memory and would free it while the call is still using it
  spancl::all_gather(comm, floats(4), data);
#elif defined(HOST_VECTOR)
  // error: this container is in host memory, which the GPU backend cannot use
  std::vector<float> host(4);
  spancl::all_gather_v(comm, host, data, {4, 4});
#elif defined(HOST_ARRAY)
  // error: this container is in host memory, which the GPU backend cannot use
  std::array<float, 4> host{};
  spancl::recv(comm, host, 0);
#elif defined(HOST_STRING)
  // error: this container is in host memory, which the GPU backend cannot use
  std::string host = "text";
  spancl::broadcast(comm, host, 0);
#elif defined(HOST_BY_TRAIT)
  // error: this container is in host memory, which the GPU backend cannot use
  spancl::all_gather_along(comm, constant, data, host_view(), {{2, 2}, 1});
#elif defined(CONST_OUTPUT)
  // error: the output buffer's elements are const
  spancl::all_reduce(comm, constant, spancl::sum);
#elif defined(TYPES_DIFFER)
  // error: the buffers have different element types
  spancl::all_to_all(comm, std::span<int>(), data);
#elif defined(LAYOUT_LEFT_OUT)
  // error: without a layout, this argument must be a random-access range of buffers, one per rank
  spancl::all_gather_v(comm, data, outs[0]);
#elif defined(LINKED_LIST)
  // error: without a layout, this argument must be a random-access range of buffers, one per rank
  spancl::scatter_v(comm, std::list<std::span<float>>(), data, 0);
#elif defined(RANGE_OF_TEMPORARIES)
  // error: this temporary owns its memory
  spancl::all_gather_v(comm, data, std::vector<floats>(2));
#elif defined(RANGE_OF_HOST_VECTORS)
  // error: this container is in host memory
  std::vector<std::vector<float>> host(2);
  spancl::reduce_scatter_v(comm, host, data, spancl::sum);
#elif defined(POINTER_ELEMENTS)
  // error: the elements are pointers or views, which mean nothing on another rank
  spancl::broadcast(comm, std::span<float*>(), 0);
#elif defined(COUNTS_IN_ALL_GATHER)
  // error: write spancl::layout(counts)
  spancl::all_gather_v(comm, data, data, std::vector{1, 2});
#elif defined(COUNTS_IN_REDUCE_SCATTER)
  // error: write spancl::layout(counts)
  spancl::reduce_scatter_v(comm, data, data, std::vector{1, 2}, spancl::sum);
#elif defined(COUNTS_IN_GATHER)
  // error: write spancl::layout(counts)
  spancl::gather_v(comm, data, data, std::array{1, 2}, 0);
#elif defined(COUNTS_IN_SCATTER)
  // error: write spancl::layout(counts)
  spancl::scatter_v(comm, data, data, std::vector{1, 2}, 0);
#elif defined(COUNTS_IN_ALL_TO_ALL)
  // error: write spancl::layout(counts)
  spancl::all_to_all_v(comm, data, data, spancl::layout{1, 2}, std::vector{1, 2});
#elif defined(COUNTS_IN_EXCHANGE)
  // error: write spancl::layout(counts)
  spancl::exchange_layout(comm, std::vector{1, 2});
#elif defined(LIST_FOR_BUFFER)
  // error: this is a list of buffers, where one buffer belongs
  std::vector<floats> list(2);
  spancl::all_gather(comm, data, list);
#elif defined(VIEW_ELEMENTS)
  // error: this is a list of buffers, where one buffer belongs
  spancl::broadcast(comm, std::span<std::span<float>>(), 0);
#elif defined(CONTAINER_AS_VALUE)
  // error: a host value must hold its elements itself
  static_cast<void>(spancl::broadcast_value(comm, std::string("seed"), 0));
#elif defined(NOT_COPYABLE)
  // error: the element type is not trivially copyable; if its bytes are its value, specialise
  // error: spancl::element_traits
  spancl::broadcast(comm, std::span<counted>(), 0);
#elif defined(PADDED_LANES)
  // error: the lanes in this type's element_traits do not add up to its size
  spancl::broadcast(comm, std::span<padded>(), 0);
#else
  spancl::all_reduce(comm, data, spancl::sum);
  spancl::send(comm, std::span(data.data(), 4), 1);
  spancl::all_reduce(comm, by_columns(), by_columns(), spancl::sum);
  spancl::all_gather_v(comm, constant, data, {4, 4});
  spancl::all_gather_along(comm, constant, data, std::span<float>(), {{2, 2}, 1});
  spancl::all_gather_v(comm, data, outs);
  spancl::scatter_v(comm, std::vector<std::span<float>>(2), data, 0);
  spancl::broadcast(comm, std::span<std::array<short, 3>>(), 0);
#endif
}
