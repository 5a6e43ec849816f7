#include "matrices.hpp"

#include <Eigen/Core>
#include <catch2/catch_test_macros.hpp>
#include <unsupported/Eigen/CXX11/Tensor>

#include <vector>

namespace fixture {
namespace {

using spancl::detail::fault;
using by_columns = Eigen::Map<Eigen::MatrixXi>;
using by_rows = Eigen::Map<Eigen::Matrix<int, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>;

template <class In, class Out = In>
constexpr fault verdict = spancl::detail::call_fault<communicator, In, Out, spancl::sum_t>();

static_assert(verdict<Eigen::Map<Eigen::MatrixXf>> == fault::none);
static_assert(verdict<Eigen::Ref<Eigen::MatrixXf>> == fault::none);
static_assert(verdict<Eigen::Map<const Eigen::MatrixXf>> == fault::read_only);
static_assert(verdict<Eigen::Map<Eigen::VectorXf, 0, Eigen::InnerStride<2>>> == fault::strided);
static_assert(verdict<by_rows, by_columns> == fault::orders_differ);
static_assert(verdict<Eigen::Transpose<by_columns>, by_columns> == fault::orders_differ);
static_assert(verdict<by_rows, Eigen::Map<Eigen::VectorXi>> == fault::none);
static_assert(verdict<Eigen::TensorMap<Eigen::Tensor<int, 3>>, by_columns> == fault::none);
static_assert(verdict<Eigen::TensorMap<Eigen::Tensor<int, 3>>, by_rows> == fault::orders_differ);
static_assert(verdict<Eigen::Tensor<int, 3>> == fault::temporary_owner);
static_assert(verdict<Eigen::MatrixXf&> == fault::host_memory);
static_assert(verdict<decltype(Eigen::MatrixXf() + Eigen::MatrixXf())> == fault::not_a_buffer);
static_assert(spancl::detail::operand_rules<Eigen::Matrix3f>::check(spancl::memory_space::host,
                                                                    false) ==
              fault::temporary_owner);
static_assert(spancl::detail::element_fault<Eigen::VectorXf>() == fault::holds_addresses);

}  // namespace

TEST_CASE_METHOD(matrices, "an Eigen map, or a block of one, is a buffer if it is contiguous") {
  by_columns matrix(a.data(), 4, 4);
  CHECK_REFUSED(comm, all_reduce(comm, matrix.row(0), spancl::sum), "input: ", not_contiguous);
  CHECK_REFUSED(comm, all_reduce(comm, matrix.topRows(2), spancl::sum), "input: ", not_contiguous);
  CHECK_REFUSED(comm, all_reduce(comm, matrix.diagonal(), spancl::sum), "input: ", not_contiguous);

  spancl::all_reduce(comm, matrix, by_columns(b.data(), 4, 4), spancl::sum);
  CHECK(b.to_host(comm) == sums(16));
  spancl::all_reduce(comm, matrix.leftCols(3), spancl::sum);
  spancl::all_reduce(comm, matrix.col(3), spancl::sum);
  CHECK(a.to_host(comm) == sums(16));
}

TEST_CASE("Eigen's vectors of a fixed size are elements") {
  const auto mine = static_cast<float>(world().rank());
  auto points = upload<Eigen::Vector3f>({{mine + 1, 2, 3}});
  spancl::broadcast(world(), points, 0);
  CHECK(points.to_host(world())[0] == Eigen::Vector3f(1, 2, 3));
  spancl::all_reduce(world(), points, spancl::sum);
  CHECK(points.to_host(world())[0] == Eigen::Vector3f(1, 2, 3) * world().size());
}

}  // namespace fixture
