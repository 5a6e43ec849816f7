// `any_span` in every collective, and the refusals that a `std::span` gets from the compiler.

#include "fixture.hpp"

#include <catch2/catch_test_macros.hpp>

#include <complex>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <utility>
#include <vector>

namespace fixture {
namespace {

using spancl::any_span;
using spancl::dtype;

template <class Buffer>
any_span untyped(Buffer& data) {
  return any_span(std::span(data.data(), data.size()));
}

/// Rank r holds `100 * r + i`. The output starts as -1.
struct untyped_buffers {
  const communicator& comm = world();
  const int rank = comm.rank();
  const int n = comm.size();
  const int last = n - 1;
  buffer<int> source = upload(sequence<int>(64, 100 * rank));
  buffer<int> target = upload(repeated<int>(64, -1));

  any_span in(int count, int first = 0) const { return any_span(slice(source, first, count)); }
  any_span out(int count, int first = 0) { return any_span(slice(target, first, count)); }

  /// The start of the output, which is then reset.
  std::vector<int> take(int count) {
    std::vector<int> all = download(target);
    target = upload(repeated<int>(64, -1));
    all.resize(static_cast<std::size_t>(count));
    return all;
  }

  [[nodiscard]] std::vector<int> sums(int count, int first = 0) const {
    return sequence<int>(count, (50 * n * last) + (n * first), n);
  }
};

template <class T, class Op>
std::vector<T> reduced(const std::vector<T>& mine, const Op& op) {
  auto data = upload(mine);
  spancl::all_reduce(world(), untyped(data), op);
  return download(data);
}

}  // namespace

TEST_CASE_METHOD(untyped_buffers, "any_span serves the collectives of equal counts") {
  const std::vector<int> firsts = sequence<int>(n, 0, 100);
  const std::vector<int> none = repeated<int>(n, -1);
  spancl::all_reduce(comm, in(3), out(3), spancl::sum);
  CHECK(take(3) == sums(3));
  spancl::reduce(comm, in(n), rank == last ? out(n) : any_span(), spancl::sum, last);
  CHECK(take(n) == (rank == last ? sums(n) : none));
  spancl::broadcast(comm, rank == last ? in(2) : any_span(), out(2), last);
  CHECK(take(2) == sequence<int>(2, 100 * last));
  spancl::all_gather(comm, in(1), out(n));
  CHECK(take(n) == firsts);
  spancl::gather(comm, in(1), out(n), last);
  CHECK(take(n) == (rank == last ? firsts : none));
  spancl::scatter(comm, in(n), out(1), last);
  CHECK(take(1) == std::vector{(100 * last) + rank});
  spancl::reduce_scatter(comm, in(n), out(1), spancl::sum);
  CHECK(take(1) == sums(1, rank));
  spancl::all_to_all(comm, in(n), out(n));
  CHECK(take(n) == sequence<int>(n, rank, 100));
  spancl::grouped(comm, [&] {
    spancl::send(comm, in(2), (rank + 1) % n);
    spancl::recv(comm, out(2), (rank + last) % n);
  });
  CHECK(take(2) == sequence<int>(2, 100 * ((rank + last) % n)));

  std::vector<int> side_by_side = firsts;
  for (const int first : firsts) side_by_side.push_back(first + 1);
  spancl::all_gather_along(comm, in(2), out(2 * n), out(2 * n, 32), {{2, 1}, 1});
  CHECK(take(2 * n) == side_by_side);
  spancl::reduce_scatter_along(comm, in(2 * n), out(2), out(2 * n, 32), {{2, n}, 1}, spancl::sum);
  CHECK(take(2) == std::vector{sums(1, rank)[0], sums(1, n + rank)[0]});
}

TEST_CASE_METHOD(untyped_buffers, "any_span serves the collectives of unequal counts") {
  // Rank r has r elements.
  const spancl::layout blocks(sequence<int>(n, 0));
  const int total = n * last / 2;
  const int offset = rank * (rank - 1) / 2;
  std::vector<int> all;
  std::vector<int> transposed;
  std::vector<any_span> ins;
  for (int peer = 0; peer < n; ++peer) {
    for (const int value : sequence<int>(peer, 100 * peer)) all.push_back(value);
    for (const int value : sequence<int>(rank, (100 * peer) + offset)) transposed.push_back(value);
    ins.push_back(in(peer, peer * (peer - 1) / 2));
  }
  const auto outs = [&](const spancl::layout& cuts) {
    std::vector<any_span> parts;
    parts.reserve(ins.size());
    for (int peer = 0; peer < n; ++peer) {
      parts.push_back(out(64).subspan(cuts.offset(peer), cuts.count(peer)));
    }
    return parts;
  };

  spancl::all_gather_v(comm, in(rank), out(total), blocks);
  CHECK(take(total) == all);
  spancl::all_gather_v(comm, in(rank), outs(blocks));
  CHECK(take(total) == all);
  spancl::gather_v(comm, in(rank), out(total), blocks, 0);
  CHECK(take(total) == (rank == 0 ? all : repeated<int>(total, -1)));
  spancl::gather_v(comm, in(rank), outs(blocks), 0);
  CHECK(take(total) == (rank == 0 ? all : repeated<int>(total, -1)));
  spancl::scatter_v(comm, in(total), out(rank), blocks, 0);
  CHECK(take(rank) == sequence<int>(rank, offset));
  spancl::scatter_v(comm, ins, out(rank), 0);
  CHECK(take(rank) == sequence<int>(rank, offset));
  spancl::reduce_scatter_v(comm, in(total), out(rank), blocks, spancl::sum);
  CHECK(take(rank) == sums(rank, offset));
  spancl::reduce_scatter_v(comm, ins, out(rank), spancl::sum);
  CHECK(take(rank) == sums(rank, offset));
  const spancl::layout arriving(repeated<int>(n, rank));
  spancl::all_to_all_v(comm, in(total), out(n * rank), blocks, arriving);
  CHECK(take(n * rank) == transposed);
  spancl::all_to_all_v(comm, ins, outs(arriving));
  CHECK(take(n * rank) == transposed);

  const auto [bytes, counts] = spancl::all_gather_v(comm, in(rank));
  const auto expected = std::as_bytes(std::span(all));
  CHECK(download(bytes) == std::vector(expected.begin(), expected.end()));
  CHECK(counts == blocks);
}

TEST_CASE_METHOD(untyped_buffers, "typed and untyped buffers meet in a call, and across ranks") {
  spancl::all_reduce(comm, slice(source, 0, 2), out(2), spancl::sum);
  CHECK(take(2) == sums(2));
  if (rank == 0) {
    spancl::all_reduce(comm, in(2), slice(target, 0, 2), spancl::sum);
  } else {
    spancl::all_reduce(comm, slice(source, 0, 2), slice(target, 0, 2), spancl::sum);
  }
  CHECK(take(2) == sums(2));
}

TEST_CASE_METHOD(untyped_buffers, "any_span reduces by its dtype") {
  CHECK(reduced<std::int8_t>({static_cast<std::int8_t>(-rank)}, spancl::minimum)[0] == -last);
  CHECK(reduced<std::uint64_t>({1ULL << 40}, std::plus<std::uint64_t>())[0] ==
        (1ULL << 40) * static_cast<unsigned>(n));
  CHECK(reduced<double>({0.5}, spancl::sum)[0] == 0.5 * n);
  CHECK(reduced<std::complex<float>>({{1, -2}}, spancl::sum)[0] ==
        std::complex<float>(1, -2) * static_cast<float>(n));
  CHECK(reduced<float>({3}, spancl::premul_sum(0.5))[0] == 1.5F * static_cast<float>(n));
  CHECK(reduced<std::int8_t>({3}, spancl::premul_sum(-2))[0] == -6 * n);

  auto flag = upload<std::uint8_t>({rank == last});
  spancl::all_reduce(comm, any_span(flag.data(), 1, dtype::boolean), spancl::logical_or);
  CHECK(download(flag)[0] == 1);

  // 2.0 in bfloat16, on the last rank alone; a quarter of it is 0x3f00.
  auto bits = upload<std::uint16_t>({static_cast<std::uint16_t>(rank == last ? 0x4000 : 0)});
  spancl::all_reduce(comm, any_span(bits.data(), 1, dtype::bfloat16), spancl::premul_sum(0.25));
  CHECK(download(bits)[0] == 0x3f00);
}

TEST_CASE_METHOD(untyped_buffers, "reduce works in place, and leaves other ranks' buffers alone") {
  spancl::reduce(comm, source, spancl::sum, last);
  CHECK(download(source) == (rank == last ? sums(64) : sequence<int>(64, 100 * rank)));
}

TEST_CASE_METHOD(untyped_buffers, "what would not compile is refused for an any_span") {
  using spancl::sum;
  const auto as = [&](dtype type) { return any_span(target.data(), 2, type); };
  const std::string is_const = "the output buffer's elements are const";
  CHECK_REFUSED(comm, all_reduce(comm, in(2), sum), "output: ", is_const);
  CHECK_REFUSED(comm, recv(comm, in(2), 0), "output: ", is_const);
  CHECK_REFUSED(comm, all_gather(comm, out(1), in(4).subspan(0, 1)), "output: ", is_const);
  const std::vector<any_span> constants(static_cast<std::size_t>(n), in(1));
  CHECK_REFUSED(comm, all_gather_v(comm, in(1), constants), "output 0: ", is_const);
  const spancl::dimension column({2, 1}, 1);
  CHECK_REFUSED(comm, all_gather_along(comm, in(2), out(2 * n), in(32, 2), column),
                "scratch: ", is_const);

  const std::string differ = "output: the buffers have different element types: it has ";
  CHECK_REFUSED(comm, all_reduce(comm, in(2), as(dtype::float32), sum), differ,
                "float32, but the call has int32");
  const auto typed = slice(source, 0, 2);
  CHECK_REFUSED(comm, broadcast(comm, typed, as(dtype::uint32), 0), differ,
                "uint32, but the call has int32");

  CHECK_REFUSED(comm, all_reduce(comm, as(dtype::int16), sum),
                "int16: this element type can be moved but not reduced; use an 8-, 32- or 64-bit "
                "integer or a float type");
  CHECK_REFUSED(comm, all_reduce(comm, as(dtype::boolean), sum),
                "bool: bool reduces only with logical_and or logical_or");
  CHECK_REFUSED(comm, all_reduce(comm, out(2), spancl::logical_or),
                "int32: logical_and and logical_or reduce only bool");
  CHECK_REFUSED(comm, all_reduce(comm, as(dtype::complex64), spancl::maximum),
                "complex64: complex numbers reduce only with sum or avg");
  CHECK_REFUSED(comm, all_reduce(comm, out(2), spancl::premul_sum(0.5)),
                "int32: the factor of premul_sum does not fit the element type");
  CHECK_REFUSED(comm, all_reduce(comm, out(2), std::plus<float>()),
                "int32: the op is for another element type than the buffer's");

  const any_span odd(reinterpret_cast<std::byte*>(target.data()) + 1, 2, dtype::int32);
  CHECK_REFUSED(comm, all_reduce(comm, odd, sum), "input: its address is not a multiple of 4");
#ifdef TEST_HOST_BACKEND
  const any_span elsewhere(target.data(), 2, dtype::int32, spancl::memory_space::device);
  CHECK_REFUSED(comm, all_reduce(comm, elsewhere, sum),
                "input: this container is in device memory, which the host backend cannot use; "
                "pass a host buffer");
#else
  const any_span elsewhere(target.data(), 2, dtype::int32, spancl::memory_space::host);
  CHECK_REFUSED(comm, all_reduce(comm, elsewhere, sum),
                "input: this container is in host memory, which the GPU backend cannot use; pass a "
                "device buffer");
  CHECK_REFUSED(
      comm, all_reduce(comm, as(dtype::boolean), ncclSum),
      "bool: a run-time op needs real numbers; name the op for bool and complex elements");
#endif
  CHECK(take(64) == repeated<int>(64, -1));
  check_members(comm, sequence<int>(n, 0));
}

TEST_CASE("only a writable any_span gives a writable pointer") {
  int value = 0;
  *static_cast<int*>(spancl::any_span(&value, 1, spancl::dtype::int32).mutable_data()) = 5;
  CHECK(value == 5);
  const spancl::any_span read_only(std::span<const int>(&value, 1));
  CHECK_THROWS_AS(read_only.mutable_data(), spancl::argument_error);
}

#ifndef TEST_HOST_BACKEND
template <class Other>
concept is_a_side_of_a_copy =
    requires(buffer<int>& one, Other& other) { one.copy_from(other); } ||
    requires(buffer<int>& one, Other& other) { one.copy_to(world(), other); } ||
    std::is_constructible_v<buffer<int>, Other&, spancl::allocator>;

TEST_CASE("a device_buffer converts to a span and to an any_span") {
  auto ones = upload<int>({1, 1});
  const std::span<int> typed = ones;
  const std::span<const int> constant = ones;
  const spancl::any_span writable = ones;
  const spancl::any_span read_only(std::as_const(ones));
  CHECK((typed.data() == ones.data() && constant.size() == 2));
  CHECK((read_only.is_read_only() && writable.space() == spancl::memory_space::device));
  spancl::all_reduce(world(), read_only, writable, spancl::sum);
  CHECK(download(ones) == repeated<int>(2, world().size()));

  static_assert(!std::is_convertible_v<const buffer<int>&, std::span<int>>);
  static_assert(!std::is_convertible_v<buffer<int>, std::span<const int>>);
  static_assert(!std::is_convertible_v<buffer<int>, spancl::any_span>);
  static_assert(!std::is_convertible_v<buffer<float4>&, spancl::any_span>);
  static_assert(is_a_side_of_a_copy<ints> && !is_a_side_of_a_copy<buffer<int>>);
}
#endif

}  // namespace fixture
