// mdspans, Kokkos's views, CUDA's vector types, and a type that only `buffer_traits` describes.

#include "matrices.hpp"

#include <catch2/catch_test_macros.hpp>
#include <cuda/std/mdspan>

#include <array>
#include <cstddef>
#include <vector>

// As much of Kokkos as the library looks at. Kokkos's own packages are too old or absent.
namespace Kokkos {

struct HostSpace {};
struct CudaSpace {};
struct CudaUVMSpace {};
struct LayoutLeft {};
struct LayoutRight {};

template <class Layout, class Space = CudaSpace>
struct View {
  using array_layout = Layout;
  using memory_space = Space;
  static constexpr std::integral_constant<std::size_t, 2> rank{};

  int* data() const { return first; }
  std::size_t size() const { return extents[0] * extents[1]; }
  std::size_t extent(std::size_t axis) const { return extents.at(axis); }
  std::size_t stride(std::size_t axis) const { return strides.at(axis); }
  bool span_is_contiguous() const { return false; }
  int use_count() const { return references; }

  int* first;
  std::array<std::size_t, 2> extents;
  std::array<std::size_t, 2> strides;
  int references = 2;
};

}  // namespace Kokkos

namespace {

struct engine_tensor {
  void* address;
  long elements;
  int gpu;
};

}  // namespace

template <>
struct spancl::buffer_traits<engine_tensor> {
  static constexpr memory_space space = memory_space::device;
  static void* data(const engine_tensor& tensor) { return tensor.address; }
  static long size(const engine_tensor& tensor) { return tensor.elements; }
  static dtype type(const engine_tensor& /*tensor*/) { return dtype::int32; }
  static int device(const engine_tensor& tensor) { return tensor.gpu; }
};

namespace fixture {
namespace {

namespace stdx = cuda::std;
using two_extents = stdx::dextents<int, 2>;

template <class Layout>
using md_matrix = stdx::mdspan<int, two_extents, Layout>;

auto with_strides(int* first, two_extents extents, int row_stride, int column_stride) {
  const stdx::array strides{row_stride, column_stride};
  return md_matrix<stdx::layout_stride>(first, {extents, strides});
}

static_assert(
    !spancl::buffer_for<Kokkos::View<Kokkos::LayoutLeft, Kokkos::HostSpace>, communicator>);
static_assert(
    spancl::buffer_for<Kokkos::View<Kokkos::LayoutLeft, Kokkos::CudaUVMSpace>, communicator>);
static_assert(spancl::detail::is_settled_by_types<md_matrix<stdx::layout_right>,
                                                  md_matrix<stdx::layout_left>>);

}  // namespace

TEST_CASE_METHOD(matrices, "a contiguous mdspan is a buffer") {
  spancl::all_reduce(comm, stdx::mdspan(a.data(), 4, 4), b, spancl::sum);
  CHECK(b.to_host(comm) == sums(16));
  spancl::all_reduce(comm, md_matrix<stdx::layout_left>(a.data(), 2, 8), spancl::sum);
  CHECK(a.to_host(comm) == sums(16));
}

TEST_CASE_METHOD(matrices, "an mdspan with strides is judged by them") {
  const auto column = with_strides(a.data(), two_extents(4, 1), 4, 1);
  const auto padded = with_strides(a.data(), two_extents(2, 2), 4, 1);
  const auto transposed = with_strides(a.data(), two_extents(4, 4), 1, 4);
  CHECK_REFUSED(comm, broadcast(comm, column, b.subspan(0, 4), 0), "input: ", not_contiguous);
  CHECK_REFUSED(comm, all_reduce(comm, b.subspan(0, 4), padded, spancl::sum),
                "output: ", not_contiguous);
  CHECK_REFUSED(comm, all_reduce(comm, transposed, b, spancl::sum), "input: ", not_contiguous);

  spancl::all_reduce(comm, with_strides(a.data(), two_extents(0, 3), 7, 2), spancl::sum);
  spancl::all_reduce(comm, with_strides(a.data(), two_extents(1, 16), 99, 1), b, spancl::sum);
  CHECK(b.to_host(comm) == sums(16));
}

TEST_CASE_METHOD(matrices, "a Kokkos view is judged by its strides and its references") {
  using left = Kokkos::View<Kokkos::LayoutLeft>;
  const left padded{a.data(), {2, 4}, {1, 4}};
  CHECK_REFUSED(comm, all_reduce(comm, padded, spancl::sum), "input: ", not_contiguous);
  const auto last_reference = [&] { return left{a.data(), {4, 4}, {1, 4}, 1}; };
  CHECK_REFUSED(
      comm, all_reduce(comm, last_reference(), spancl::sum),
      "input: this temporary owns its memory and would free it while the call is still using it");

  spancl::all_reduce(comm, left{a.data(), {4, 4}, {1, 4}}, b, spancl::sum);
  CHECK(b.to_host(comm) == sums(16));
}

TEST_CASE_METHOD(matrices, "buffer_traits makes a buffer of a type that has no members") {
  const engine_tensor stray{a.data(), 16, comm.device() + 1};
  CHECK_REFUSED(comm, all_reduce(comm, stray, spancl::sum), "input: it is on device ", stray.gpu,
                ", but the communicator is on device ", comm.device());
  spancl::all_reduce(comm, engine_tensor{a.data(), 16, comm.device()}, spancl::sum);
  CHECK(a.to_host(comm) == sums(16));
}

TEST_CASE("CUDA's vector types reduce lane by lane") {
  const auto mine = static_cast<float>(world().rank());
  auto pairs = upload<double2>({{1, -2}});
  auto quads = upload<float4>({{mine, -mine, 3, 4}});
  spancl::all_reduce(world(), pairs, spancl::sum);
  spancl::all_reduce(world(), quads, spancl::maximum);
  const double2 total = pairs.to_host(world())[0];
  const float4 most = quads.to_host(world())[0];
  CHECK(std::array{total.x, total.y} == std::array{1.0 * world().size(), -2.0 * world().size()});
  CHECK(std::array{most.x, most.y, most.z, most.w} ==
        std::array{static_cast<float>(world().size() - 1), 0.0F, 3.0F, 4.0F});
}

}  // namespace fixture
