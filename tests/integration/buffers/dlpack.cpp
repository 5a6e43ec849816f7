#include "matrices.hpp"

#include <spancl/adapters/dlpack.hpp>

#include <catch2/catch_test_macros.hpp>

#include <array>
#include <cstdint>

namespace fixture {
namespace {

struct dlpack_matrix : matrices {
  std::array<std::int64_t, 2> shape{4, 4};
  std::array<std::int64_t, 2> strides{4, 1};
  DLTensor tensor{a.data(),     {kDLCUDA, comm.device()}, 2, {kDLInt, 32, 1},
                  shape.data(), strides.data(),           0};

  void check_refused(const std::string& cause) const {
    CHECK_REFUSED(comm, all_reduce(comm, tensor, spancl::sum), "input: ", cause);
  }
};

spancl::dtype type_for(std::uint8_t code, std::uint8_t bits) {
  DLTensor tensor{};
  tensor.dtype = {code, bits, 1};
  return spancl::buffer_traits<DLTensor>::type(tensor);
}

}  // namespace

TEST_CASE_METHOD(dlpack_matrix, "a compact DLTensor is a buffer") {
  spancl::all_reduce(comm, DLManagedTensor{tensor, nullptr, nullptr}, b, spancl::sum);
  CHECK(b.to_host(comm) == sums(16));

  // The last two rows, as vectors of two lanes.
  shape = {2, 2};
  tensor.strides = nullptr;
  tensor.dtype.lanes = 2;
  tensor.byte_offset = 8 * sizeof(int);
  spancl::all_reduce(comm, tensor, spancl::sum);
  spancl::all_reduce(comm, a.subspan(0, 8), spancl::sum);
  CHECK(a.to_host(comm) == sums(16));
}

TEST_CASE_METHOD(dlpack_matrix, "a DLTensor's strides, device, type and shape are checked") {
  const DLTensor good = tensor;
  strides = {1, 4};
  check_refused(not_contiguous);
  strides = {4, 1};
  ++tensor.device.device_id;
  check_refused(text("it is on device ", comm.device() + 1, ", but the communicator is on device ",
                     comm.device()));
  tensor.device.device_type = kDLCPU;
  check_refused(
      "this container is in host memory, which the GPU backend cannot use; pass a device buffer");
  tensor.device.device_type = kDLROCM;
  check_refused("this DLTensor is in neither host nor CUDA memory");
  tensor = good;
  tensor.dtype.bits = 4;
  check_refused("this DLTensor's element type is not supported");
  tensor = good;
  tensor.data = nullptr;
  check_refused("this DLTensor's data is null");
  tensor.shape = nullptr;
  check_refused("this DLTensor has no shape");
  tensor = good;
  shape[0] = -1;
  check_refused("this DLTensor has an extent that is negative or too large");
  CHECK(a.to_host(comm) == sequence<int>(16, 1));
}

TEST_CASE("DLPack's type codes give dtypes") {
  using spancl::dtype;
  CHECK(type_for(kDLUInt, 8) == dtype::uint8);
  CHECK(type_for(kDLFloat, 16) == dtype::float16);
  CHECK(type_for(kDLBfloat, 16) == dtype::bfloat16);
  CHECK(type_for(kDLComplex, 64) == dtype::complex64);
#if DLPACK_MAJOR_VERSION * 100 + DLPACK_MINOR_VERSION >= 101
  CHECK(type_for(kDLBool, 8) == dtype::boolean);
  CHECK(type_for(kDLFloat8_e4m3fn, 8) == dtype::float8_e4m3);
  CHECK(type_for(kDLFloat8_e5m2, 8) == dtype::float8_e5m2);
  CHECK(type_for(kDLFloat8_e4m3fnuz, 8) == dtype::byte);
  CHECK(type_for(kDLFloat8_e8m0fnu, 8) == dtype::byte);
#endif
}

TEST_CASE_METHOD(dlpack_matrix, "a versioned tensor that is read-only is no output") {
#ifdef DLPACK_FLAG_BITMASK_READ_ONLY
  DLManagedTensorVersioned constant{
      {1, 0}, nullptr, nullptr, DLPACK_FLAG_BITMASK_READ_ONLY, tensor};
  CHECK_REFUSED(comm, all_reduce(comm, constant, spancl::sum),
                "output: the output buffer's elements are const");
  spancl::all_reduce(comm, constant, b, spancl::sum);
  CHECK(b.to_host(comm) == sums(16));
  constant.version.major = 2;
  CHECK_REFUSED(comm, all_reduce(comm, constant, b, spancl::sum),
                "input: this tensor is from another major version of DLPack");
#else
  SKIP("this dlpack.h is older than 1.0");
#endif
}

}  // namespace fixture
