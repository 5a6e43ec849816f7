// Reductions in rank order give the bits of a plain loop over the ranks, however a buffer is cut.

#include "number_format.hpp"
#include "packing_fixture.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>

namespace fixture {
namespace {

/// Makes every call that takes `op`, on a seeded size. `given(rank, index)` is an input, and
/// `expected(index)` a result.
template <class Op, class Given, class Expected, class ExpectedShard>
void check_every_call(const Op& op, const Given& given, const Expected& expected,
                      const ExpectedShard& expected_shard) {
  using element = decltype(given(0, 0));
  const communicator& comm = world();
  const int rank = comm.rank();
  const auto table = [](int first, int count, const auto& value) {
    std::vector<element> values;
    values.reserve(static_cast<std::size_t>(count));
    for (int at = first; at < first + count; ++at) values.push_back(value(at));
    return values;
  };
  for_seeded_trials(3, [&](std::mt19937& random) {
    const int each =
        std::array{below(random, 5), 16 * below(random, 20), below(random, 300)}.at(random() % 3);
    const int total = each * comm.size();
    const int root = below(random, comm.size());
    const int cut = below(random, total + 1);
    ints counts(static_cast<std::size_t>(comm.size()));
    counts.front() = cut;
    counts.back() += total - cut;
    const spancl::layout rows(counts);
    CAPTURE(each, root, cut);

    const auto input = table(0, total, [&](int at) { return given(rank, at); });
    const auto shard = table(rank * each, each, expected_shard);
    const auto row = table(static_cast<int>(rows.offset(rank)), own(comm, counts), expected_shard);
    const auto blank = [&](const auto& like) { return std::vector(like.size(), given(0, 0)); };
    const scattered<element> data({input, blank(input), blank(shard), blank(row), input, input},
                                  given(0, 1));
    const auto& at = data.spans;
    auto aligned = upload(input);
    const auto make_calls = [&] {
      spancl::all_reduce(comm, at[0], at[1], op);
      spancl::reduce_scatter(comm, at[0], at[2], op);
      spancl::reduce_scatter_v(comm, at[0], at[3], rows, op);
      spancl::all_reduce(
          comm, spancl::fused(std::array{slice(at[4], cut, total - cut), slice(at[4], 0, cut)}),
          op);
      spancl::reduce(comm, at[5], op, root);
      spancl::all_reduce(comm, aligned, op);
    };
    random() % 2 == 0 ? make_calls() : spancl::grouped(comm, make_calls);
    const auto result = table(0, total, expected);
    CHECK(data.holds({input, result, shard, row, result,
                      rank == root ? table(0, total, expected_shard) : input}));
    CHECK((download(aligned) == result));
  });
}

/// The left fold of the ranks' inputs.
template <class Given, class Step>
auto folded(const Given& given, const Step& step) {
  return [=](int at) {
    auto total = given(0, at);
    for (int rank = 1; rank < world().size(); ++rank)
      total = static_cast<decltype(total)>(step(total, given(rank, at)));
    return total;
  };
}

template <class Op, class Given, class Step>
void check_fold(const Op& op, const Given& given, const Step& step) {
  check_every_call(spancl::in_rank_order(op), given, folded(given, step), folded(given, step));
}

std::uint32_t scrambled(int rank, int at) {
  const std::uint32_t bits = static_cast<std::uint32_t>((8 * at) + rank + 1) * 2654435761U;
  return (bits ^ (bits >> 15U)) * 2246822519U;
}

/// Their magnitudes differ so much that any other order gives other bits.
float awkward(int rank, int at) {
  const std::uint32_t bits = scrambled(rank, at);
  return std::ldexp(static_cast<float>(static_cast<std::int32_t>(bits)),
                    static_cast<int>(bits % 13) - 37);
}

/// To the nearest number of the format, ties to even.
float rounded_to(const reference::number_format& format, float value) {
  const int exponent_bits = (8 * static_cast<int>(format.bytes)) - 1 - format.fraction_bits;
  const int place =
      std::max(std::ilogb(value), 2 - (1 << (exponent_bits - 1))) - format.fraction_bits;
  return std::ldexp(std::nearbyint(std::ldexp(value, -place)), place);
}

/// A product of these depends on its order. Its 12 bytes do not divide the kernel's 16.
struct affine {
  bool operator==(const affine&) const = default;

  unsigned scale;
  unsigned shift;
  unsigned terms;
};

struct compose {
  unsigned bonus;

  ON_BOTH affine operator()(const affine& first, const affine& then) const {
    return {first.scale * then.scale, (first.shift * then.scale) + then.shift + bonus,
            first.terms + then.terms};
  }
};

}  // namespace

TEST_CASE("a sum of floats in rank order has the same bits in every call and at every size",
          "[many]") {
  check_fold(spancl::sum, awkward, std::plus());
}

TEST_CASE("other ops in rank order, on doubles, 16-bit integers and bool") {
  check_fold(
      spancl::prod, [](int rank, int at) { return double{awkward(rank, at)} / 3; },
      std::multiplies());
  const auto shorts = [](int rank, int at) {
    return static_cast<std::int16_t>(scrambled(rank, at) >> 9U);
  };
  check_fold(spancl::sum, shorts, std::plus());
  check_fold(spancl::minimum, shorts, [](auto a, auto b) { return std::min(a, b); });

  auto flags = upload<std::uint8_t>({1, 0, world().rank() == 0});
  spancl::all_reduce(world(), std::span(reinterpret_cast<bool*>(flags.data()), 3),
                     spancl::in_rank_order(spancl::logical_and));
  CHECK(download(flags) == std::vector<std::uint8_t>{1, 0, world().size() == 1});
}

TEST_CASE("functors in rank order, which need not commute", "[many]") {
  check_fold(
      std::bit_xor<>(),
      [](int rank, int at) { return static_cast<std::uint8_t>(scrambled(rank, at) >> 9U); },
      std::bit_xor());
  check_fold(
      compose{5},
      [](int rank, int at) { return affine{scrambled(rank, at), scrambled(at, rank), 1}; },
      compose{5});
}

TEST_CASE("sent_as rounds each input once, and an all-reduce's result once more", "[many]") {
  const auto check_wire = [](const auto& op, const reference::number_format& wire) {
    const auto sum =
        folded([&](int rank, int at) { return rounded_to(wire, awkward(rank, at)); }, std::plus());
    check_every_call(op, awkward, [&](int at) { return rounded_to(wire, sum(at)); }, sum);
  };
  check_wire(spancl::sent_as<bfloat16>(spancl::sum), reference::bfloat16);
  check_wire(spancl::sent_as<half>(spancl::sum), reference::float16);
}

TEST_CASE("sent_as keeps every NaN a NaN, and takes a mean") {
  const communicator& comm = world();
  const auto of_bits = [](std::uint32_t bits) { return std::bit_cast<float>(bits); };
  auto values = upload<float>({of_bits(0x7fffffff), of_bits(0x7f800001), of_bits(0xffffffff),
                               2.0F * static_cast<float>(comm.rank())});
  spancl::all_reduce(comm, values, spancl::sent_as<bfloat16>(spancl::avg));
  const std::vector<float> got = download(values);
  CHECK((std::isnan(got[0]) && std::isnan(got[1]) && std::isnan(got[2])));
  CHECK(got[3] == static_cast<float>(comm.size() - 1));
}

TEST_CASE("small floats are accumulated in float and rounded once, whatever their type") {
  using enum spancl::dtype;
  const communicator& comm = world();
  for (const auto& [type, format] :
       {std::pair(float16, reference::float16), std::pair(bfloat16, reference::bfloat16),
        std::pair(float8_e4m3, reference::float8_e4m3),
        std::pair(float8_e5m2, reference::float8_e5m2)}) {
    const auto given = [&, as = format](int rank, int at) {
      return rounded_to(as, 0.25F + (static_cast<float>(scrambled(rank, at) >> 20U) / 512));
    };
    const auto check_op = [&, as = format, of = type](auto op, const auto& expected) {
      constexpr int count = 83;
      std::vector<std::byte> bytes(count * as.bytes);
      const auto place = [&](int at) { return &bytes[static_cast<std::size_t>(at) * as.bytes]; };
      for (int at = 0; at < count; ++at) as.write(given(comm.rank(), at), place(at));
      auto memory = upload(bytes);
      spancl::all_reduce(comm, spancl::any_span(memory.data(), count, of),
                         spancl::in_rank_order(op));
      bytes = download(memory);
      int wrong = 0;
      for (int at = 0; at < count; ++at)
        wrong += as.read(place(at)) != rounded_to(as, expected(at)) ? 1 : 0;
      INFO(to_string(of));
      CHECK(wrong == 0);
    };
    const auto sum = folded(given, std::plus());
    check_op(spancl::sum, sum);
    check_op(spancl::avg, [&](int at) { return sum(at) / static_cast<float>(comm.size()); });
    check_op(spancl::maximum, folded(given, [](float a, float b) { return std::max(a, b); }));
  }
}

TEST_CASE("in rank order the mean of integers is exact, and minimum ignores NaN") {
  const communicator& comm = world();
  constexpr auto most = std::numeric_limits<std::int64_t>::max();
  auto wide = upload<std::int64_t>({most, -most, comm.rank() == 0 ? -(comm.size() + 1) : 0});
  auto narrow = upload<std::int8_t>({127, -128});
  auto shorts = upload<std::uint16_t>({65535});
  const auto any = [](auto& values) {
    return spancl::any_span(std::span(values.data(), values.size()));
  };
  spancl::all_reduce(comm, spancl::fused(std::array{any(wide), any(narrow), any(shorts)}),
                     spancl::in_rank_order(spancl::avg));
  CHECK(download(wide) == std::vector<std::int64_t>{most, -most, comm.size() == 1 ? -2 : -1});
  CHECK(download(narrow) == std::vector<std::int8_t>{127, -128});
  CHECK(download(shorts) == std::vector<std::uint16_t>{65535});

  const bool is_last = comm.rank() == comm.size() - 1;
  auto floats = upload<float>({is_last ? 3.0F : NAN, is_last ? -0.0F : 0.0F, 1e-40F});
  spancl::all_reduce(comm, floats, spancl::in_rank_order(spancl::minimum));
  CHECK(download(floats) == std::vector<float>{3, 0, 1e-40F});
  CHECK(std::signbit(download(floats)[1]));

  auto infinity = upload<std::uint8_t>({0x7c});
  spancl::all_reduce(comm, spancl::any_span(infinity.data(), 1, spancl::dtype::float8_e5m2),
                     spancl::in_rank_order(spancl::maximum));
  CHECK(download(infinity)[0] == 0x7c);
}

TEST_CASE("a type that is known only at run time must fit the op") {
  const communicator& comm = world();
  auto memory = upload<int>({1, 2});
  const spancl::any_span as_ints(memory.data(), 2, spancl::dtype::int32);
  const spancl::any_span as_bytes(memory.data(), 8, spancl::dtype::byte);
  CHECK_REFUSED(comm, all_reduce(comm, as_ints, spancl::sent_as<half>(spancl::sum)),
                "int32: sent_as needs buffers of float");
  CHECK_THAT(
      refusal_of([&] { spancl::all_reduce(comm, as_bytes, spancl::in_rank_order(spancl::sum)); }),
      Catch::Matchers::ContainsSubstring("can be moved but not reduced"));
}

}  // namespace fixture
