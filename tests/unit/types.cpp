// Which buffers, elements and ops the library takes, and what NCCL calls them. The wording of each
// refusal is checked in compile_fail/.

#include <spancl/collectives/detail/type_rules.hpp>
#include <spancl/core/any_span.hpp>
#include <spancl/nccl/device_buffer.hpp>
#include <spancl/nccl/types.hpp>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cuda/std/span>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <thrust/complex.h>
#include <thrust/device_vector.h>
#include <thrust/host_vector.h>
#include <thrust/universal_vector.h>

#include <array>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace {

struct plain_view {
  [[nodiscard]] float* data() const { return nullptr; }
  [[nodiscard]] std::size_t size() const { return 0; }
};

/// Shaped like `rmm::device_uvector`.
struct rmm_vector : plain_view {
  ~rmm_vector();
  void* memory_resource() const;
  cudaStream_t stream() const;
};

struct strided_view : plain_view {
  std::size_t stride(int dimension) const;
};

/// A vector whose allocator gives managed memory.
struct managed_vector : std::vector<float> {};

/// A view that keeps its memory alive, and whose strides are always dense.
struct tensor_handle : strided_view {
  ~tensor_handle();
};

/// Owns its elements, and steps over some, without showing either.
struct inline_storage : plain_view {};
struct every_other : plain_view {};

struct own_half {
  std::uint16_t bits;
};

struct vec3 {
  float x, y, z;
};

struct triangle {
  vec3 a, b, c;
};

struct stokes {
  std::complex<float> x, y;
};

}  // namespace

template <>
struct spancl::buffer_traits<managed_vector> {
  static constexpr memory_space space = memory_space::unknown;
};
template <>
struct spancl::buffer_traits<tensor_handle> {
  static constexpr bool is_owner = false;
  static constexpr bool is_contiguous = true;
};
template <>
struct spancl::buffer_traits<inline_storage> {
  static constexpr bool is_owner = true;
};
template <>
struct spancl::buffer_traits<every_other> {
  static constexpr bool is_contiguous = false;
};

template <>
struct spancl::element_traits<own_half> : lanes_of<float16_bits> {};
template <>
struct spancl::element_traits<vec3> : lanes_of<float, 3> {};
template <>
struct spancl::element_traits<triangle> : lanes_of<vec3, 3> {};
template <>
struct spancl::element_traits<stokes> : lanes_of<std::complex<float>, 2> {};

namespace {

using spancl::memory_space;
using spancl::nccl_lanes_v;
using spancl::nccl_op_v;
using spancl::nccl_type_v;
using spancl::detail::fault;

/// The verdicts on an output argument of type `Argument`, on the GPU and on the host backend.
template <class Argument>
constexpr bool judged(fault on_gpu, fault on_host) {
  using rules = spancl::detail::operand_rules<Argument>;
  return rules::check(memory_space::device, true) == on_gpu &&
         rules::check(memory_space::host, true) == on_host;
}

template <class Argument>
constexpr bool judged(fault on_both) {
  return judged<Argument>(on_both, on_both);
}

// Views are taken at their word, even as temporaries.
static_assert(judged<std::span<float>>(fault::none));
static_assert(judged<const std::span<float, 4>&>(fault::none));
static_assert(judged<cuda::std::span<float>>(fault::none));
static_assert(judged<plain_view>(fault::none));
static_assert(judged<cuda::std::span<const float>>(fault::read_only));
static_assert(judged<std::string_view>(fault::read_only));
static_assert(judged<strided_view&>(fault::strided));

// Containers belong to one backend, and must outlive the call.
static_assert(judged<spancl::device_buffer<float>&>(fault::none, fault::device_memory));
static_assert(judged<thrust::device_vector<float>&>(fault::none, fault::device_memory));
static_assert(judged<const thrust::device_vector<float>&>(fault::read_only, fault::device_memory));
static_assert(judged<thrust::device_vector<float>>(fault::temporary_owner, fault::device_memory));
static_assert(judged<rmm_vector&>(fault::none, fault::device_memory));
static_assert(judged<rmm_vector>(fault::temporary_owner, fault::device_memory));
static_assert(judged<thrust::universal_vector<float>&>(fault::none));
static_assert(judged<thrust::host_vector<float>&>(fault::host_memory, fault::none));
static_assert(judged<std::vector<float>&>(fault::host_memory, fault::none));
static_assert(judged<std::vector<float>>(fault::host_memory, fault::temporary_owner));
static_assert(judged<std::array<float, 2>>(fault::host_memory, fault::temporary_owner));
static_assert(judged<std::vector<bool>&>(fault::not_a_buffer));

// buffer_traits overrides each conclusion, either way.
static_assert(judged<managed_vector&>(fault::none));
static_assert(judged<tensor_handle>(fault::none));
static_assert(judged<inline_storage>(fault::temporary_owner));
static_assert(judged<every_other>(fault::strided));

/// Shaped like `rmm::device_buffer`.
struct raw_memory {
  void* data();
  std::size_t size() const;
};

static_assert(judged<raw_memory&>(fault::no_element_type));
static_assert(judged<float*&>(fault::bare_pointer));
static_assert(judged<spancl::any_span>(fault::none));

// Elements.
static_assert(judged<std::span<__half2>>(fault::none));
static_assert(judged<std::span<__nv_bfloat162>>(fault::none));
static_assert(judged<std::span<thrust::complex<float>>>(fault::none));
static_assert(judged<std::span<std::byte>>(fault::none));
static_assert(judged<std::span<float[3]>>(fault::none));
static_assert(judged<std::span<float* [3]>>(fault::holds_addresses));
static_assert(judged<std::span<std::array<float*, 3>>>(fault::holds_addresses));
static_assert(judged<std::span<std::string_view>>(fault::holds_addresses));
static_assert(judged<std::span<thrust::device_ptr<float>>>(fault::holds_addresses));

template <class T, class Op>
constexpr fault on_gpu = spancl::detail::op_fault<T, Op>(memory_space::device);

static_assert(on_gpu<__half2, spancl::premul_sum<double>> == fault::none);
static_assert(on_gpu<own_half, spancl::premul_sum<own_half>> == fault::none);
static_assert(on_gpu<own_half, spancl::premul_sum<double>> == fault::none);
static_assert(on_gpu<thrust::complex<double>, spancl::maximum_t> == fault::complex_op);
static_assert(on_gpu<stokes, spancl::prod_t> == fault::complex_op);
static_assert(on_gpu<std::byte, spancl::sum_t> == fault::not_a_number);
static_assert(on_gpu<long double, spancl::sum_t> == fault::not_a_number);
static_assert(spancl::detail::op_fault<float, spancl::premul_sum<spancl::device_scalar<float>>>(
                  memory_space::host) == fault::device_factor);

template <class T>
constexpr bool maps_to(ncclDataType_t type, std::size_t lanes = 1) {
  return nccl_type_v<T> == type && nccl_lanes_v<T> == lanes;
}

static_assert(maps_to<signed char>(ncclInt8) && maps_to<unsigned char>(ncclUint8));
static_assert(maps_to<char>(std::is_signed_v<char> ? ncclInt8 : ncclUint8));
static_assert(maps_to<int>(ncclInt32) && maps_to<unsigned>(ncclUint32));
static_assert(maps_to<long>(ncclInt64) && maps_to<long long>(ncclInt64));
static_assert(maps_to<unsigned long>(ncclUint64) && maps_to<unsigned long long>(ncclUint64));
static_assert(maps_to<const float>(ncclFloat32) && maps_to<double>(ncclFloat64));
static_assert(maps_to<__half>(ncclFloat16) && maps_to<__nv_bfloat16>(ncclBfloat16));
static_assert(maps_to<__half2>(ncclFloat16, 2) && maps_to<__nv_bfloat162>(ncclBfloat16, 2));
static_assert(maps_to<own_half>(ncclFloat16) && maps_to<spancl::bfloat16_bits>(ncclBfloat16));
static_assert(maps_to<float2>(ncclFloat32, 2) && maps_to<double3>(ncclFloat64, 3));
static_assert(maps_to<uchar4>(ncclUint8, 4) && maps_to<longlong2>(ncclInt64, 2));
static_assert(on_gpu<short2, spancl::sum_t> == fault::not_a_number);
static_assert(on_gpu<dim3, spancl::sum_t> == fault::not_a_number);
static_assert(maps_to<bool>(ncclUint8));
static_assert(maps_to<std::complex<double>>(ncclFloat64, 2));
static_assert(maps_to<thrust::complex<float>>(ncclFloat32, 2));
static_assert(maps_to<vec3>(ncclFloat32, 3) && maps_to<triangle>(ncclFloat32, 9));
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 24, 0)
static_assert(maps_to<__nv_fp8_e4m3>(ncclFloat8e4m3) && maps_to<__nv_fp8_e5m2>(ncclFloat8e5m2));
#endif

static_assert(nccl_op_v<decltype(spancl::sum)> == ncclSum && nccl_op_v<std::plus<>> == ncclSum);
static_assert(nccl_op_v<spancl::prod_t> == ncclProd && nccl_op_v<std::multiplies<int>> == ncclProd);
static_assert(nccl_op_v<spancl::minimum_t> == ncclMin && nccl_op_v<spancl::maximum_t> == ncclMax);
static_assert(nccl_op_v<spancl::avg_t> == ncclAvg);
static_assert(nccl_op_v<spancl::logical_and_t> == ncclMin);
static_assert(nccl_op_v<spancl::logical_or_t> == ncclMax);

}  // namespace

TEST_CASE("visit is the inverse of nccl_type_v, for each of NCCL's types", "[types]") {
  const auto round_trip = []<class T>(std::type_identity<T>) { return nccl_type_v<T>; };
  for (int code = 0; code < ncclNumTypes; ++code) {
    const auto type = static_cast<ncclDataType_t>(code);
    CHECK(spancl::visit(type, round_trip) == type);
  }
}

TEST_CASE("visit refuses a value that is no type", "[types]") {
  using Catch::Matchers::EndsWith;
  using Catch::Matchers::StartsWith;
  CHECK_THROWS_MATCHES(spancl::visit(ncclNumTypes, [](auto) { FAIL("the visitor was called"); }),
                       spancl::argument_error,
                       Catch::Matchers::MessageMatches(
                           StartsWith("visit at types.cpp:") &&
                           EndsWith(std::to_string(ncclNumTypes) + " is no NCCL data type")));
}
