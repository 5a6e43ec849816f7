// Fused lists, layouts and routings give what the plain calls are documented to.

#include "packing_fixture.hpp"
#include "support/matrix_view.hpp"

#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <array>
#include <cmath>
#include <cstdint>
#include <functional>

namespace fixture {
namespace {

/// A list's contents on each rank, with `rows` times the usual sizes.
template <class T>
struct list_job {
  explicit list_job(std::mt19937& random) : sizes(static_cast<std::size_t>(below(random, 12))) {
    for (int& size : sizes)
      size = std::array{0, 1 + below(random, 9), below(random, 100), below(random, 900)}.at(
          random() % 4);
  }

  /// `value(part, index)` for each element.
  template <class Value>
  std::vector<std::vector<T>> make(int rows, const Value& value) const {
    std::vector<std::vector<T>> parts(sizes.size());
    for (std::size_t part = 0; part < sizes.size(); ++part) {
      for (int at = 0; at < rows * sizes[part]; ++at)
        parts[part].push_back(static_cast<T>(value(part, at)));
    }
    return parts;
  }

  static int given(int rank, std::size_t part, int at) {
    return ((7 * rank) + static_cast<int>(part) + (at % 23)) % 29;
  }
  static int summed(std::size_t part, int at) {
    int sum = 0;
    for (int rank = 0; rank < world().size(); ++rank) sum += given(rank, part, at);
    return sum;
  }

  auto of_rank(int rank, int rows = 1) const {
    return make(rows, [&](std::size_t part, int at) { return given(rank, part, at); });
  }
  auto blank(int rows = 1) const {
    return make(rows, [](std::size_t, int) { return 99; });
  }
  auto sums() const { return make(1, summed); }
  auto gathered() const {
    return make(world().size(), [&](std::size_t part, int at) {
      return given(at / sizes[part], part, at % sizes[part]);
    });
  }
  auto own_sums() const {
    return make(1, [&](std::size_t part, int at) {
      return summed(part, (world().rank() * sizes[part]) + at);
    });
  }

  std::vector<std::span<T>> own_rows(const scattered<T>& wholes) const {
    std::vector<std::span<T>> rows;
    rows.reserve(sizes.size());
    for (std::size_t part = 0; part < sizes.size(); ++part) {
      rows.push_back(slice(wholes.spans[part], world().rank() * sizes[part], sizes[part]));
    }
    return rows;
  }

  ints sizes;
};

spancl::layout random_layout(std::mt19937& random) {
  ints counts(static_cast<std::size_t>(world().size()), 4 * below(random, 30));
  if (random() % 4 != 0) {
    for (int& count : counts) count = random() % 4 == 0 ? 0 : below(random, 400);
  }
  return spancl::layout(counts);
}

}  // namespace

TEMPLATE_TEST_CASE("fused lists of seeded sizes, at any alignment", "[many]", std::uint8_t, float,
                   std::int64_t) {
  const communicator& comm = world();
  const int rank = comm.rank();
  for_seeded_trials(4, [&](std::mt19937& random) {
    const list_job<TestType> job(random);
    const int root = below(random, comm.size());
    CAPTURE(job.sizes, root);
    const scattered<TestType> mine(job.of_rank(rank));
    const scattered<TestType> all_mine(job.of_rank(rank, comm.size()));
    const scattered<TestType> sums(job.blank()), copies(job.blank()), shards(job.blank());
    const scattered<TestType> wholes(job.blank(comm.size()));
    const auto make_calls = [&] {
      spancl::all_reduce(comm, spancl::fused(mine.spans), spancl::fused(sums.spans), spancl::sum);
      spancl::broadcast(comm, spancl::fused(mine.spans), spancl::fused(copies.spans), root);
      spancl::all_gather(comm, spancl::fused(mine.spans), spancl::fused(wholes.spans));
      spancl::reduce_scatter(comm, spancl::fused(all_mine.spans), spancl::fused(shards.spans),
                             spancl::sum);
    };
    random() % 2 == 0 ? make_calls() : spancl::grouped(comm, make_calls);
    CHECK(mine.holds(job.of_rank(rank)));
    CHECK(sums.holds(job.sums()));
    CHECK(copies.holds(job.of_rank(root)));
    CHECK(wholes.holds(job.gathered()));
    CHECK(shards.holds(job.own_sums()));

    // In place. A reduce-scatter and a gather make an all-reduce.
    spancl::reduce_scatter(comm, spancl::fused(all_mine.spans),
                           spancl::fused(job.own_rows(all_mine)), spancl::sum);
    spancl::all_gather(comm, spancl::fused(job.own_rows(all_mine)), spancl::fused(all_mine.spans));
    CHECK(all_mine.holds(job.make(comm.size(), job.summed)));
    const scattered<TestType> again(job.of_rank(rank));
    spancl::all_reduce(comm, spancl::fused(mine.spans), spancl::sum);
    spancl::broadcast(comm, spancl::fused(again.spans), root);
    CHECK(mine.holds(job.sums()));
    CHECK(again.holds(job.of_rank(root)));
  });
}

TEST_CASE("a fused list may mix types, and hold buffers that are empty or large") {
  const communicator& comm = world();
  const int n = comm.size();
  auto small = upload(repeated<float>(3, 2 * comm.rank()));
  auto large = upload(repeated<int>(1'100'000, comm.rank() + 1));
  auto wide = upload(repeated<double>(5, 1));
  auto last = upload(repeated<float>(2, 1));
  const auto any = [](auto& values) {
    return spancl::any_span(std::span(values.data(), values.size()));
  };
  const std::array list{spancl::any_span(), any(small),         any(large),
                        any(wide),          spancl::any_span(), any(last)};
  spancl::all_reduce(comm, spancl::fused(list), spancl::premul_sum(2));
  CHECK(download(small) == repeated<float>(3, 2 * n * (n - 1)));
  CHECK((download(large) == repeated<int>(1'100'000, n * (n + 1))));
  CHECK(download(wide) == repeated<double>(5, 2 * n));
  CHECK(download(last) == repeated<float>(2, 2 * n));
}

TEST_CASE("a fused list may own its buffers, and have 100,000") {
  const communicator& comm = world();
  std::vector<buffer<int>> owners;
  for (const int size : {1, 2}) owners.push_back(upload(repeated<int>(size, 1)));
  spancl::all_reduce(comm, spancl::fused(owners), spancl::sum);
  CHECK(download(owners[1]) == repeated<int>(2, comm.size()));
  if (comm.size() != 2) return;

  // Most are empty, since each of the others costs a simulated GPU a block of threads.
  auto memory = upload(repeated<int>(200'000, 1));
  std::vector<std::span<int>> many(100'000);
  ints expected = repeated<int>(200'000, 1);
  for (std::size_t at = 0; at < many.size(); at += 50) {
    many[at] = std::span(memory.data() + (2 * at), 1);
    expected[2 * at] = 2;
  }
  spancl::all_reduce(comm, spancl::fused(many), spancl::sum);
  CHECK((download(memory) == expected));
}

TEST_CASE("fused layouts of seeded counts", "[many]") {
  const communicator& comm = world();
  for_seeded_trials(6, [&](std::mt19937& random) {
    const spancl::layout rows = random_layout(random);
    const auto total = static_cast<int>(rows.total());
    const auto first = static_cast<int>(rows.offset(comm.rank()));
    const auto count = static_cast<int>(rows.count(comm.rank()));
    const scattered<int> data(
        {sequence<int>(count, first), repeated<int>(total, -1), repeated<int>(count, -1)});
    const auto [mine, all, sums] = std::tuple(data.spans[0], data.spans[1], data.spans[2]);
    spancl::all_gather_v(comm, mine, all, spancl::fused(rows));
    spancl::reduce_scatter_v(comm, all, sums, spancl::fused(rows), spancl::sum);
    const int n = comm.size();
    CHECK(data.holds({sequence<int>(count, first), sequence<int>(total, 0),
                      sequence<int>(count, n * first, n)}));

    const auto own = slice(all, first, count);
    spancl::reduce_scatter_v(comm, all, own, spancl::fused(rows), spancl::sum);
    spancl::grouped(comm,
                    [&] { spancl::all_gather_v(comm, own, all, spancl::fused(rows.scaled(1))); });
    CHECK(data.holds({sequence<int>(count, first), sequence<int>(total, 0, n),
                      sequence<int>(count, n * first, n)}));
  });
}

TEST_CASE("a fused dispatch sorts by expert and sender, and a fused combine undoes it", "[many]") {
  const communicator& comm = world();
  const int n = comm.size();
  for_seeded_trials(3, [&](std::mt19937& random) {
    const int each = 1 + below(random, 40);
    ints counts(static_cast<std::size_t>(n * n * each));
    for (int& count : counts) count = std::max(0, below(random, 9) - 3);
    const auto append_rows = [&](std::vector<std::int16_t>& to, int sender, int expert) {
      const int entry = (sender * n * each) + expert;
      for (int at = 0; at < 3 * counts.at(static_cast<std::size_t>(entry)); ++at) {
        to.push_back(static_cast<std::int16_t>((16 * entry) + at));
      }
    };
    std::vector<std::int16_t> sent, arrived;
    for (int expert = 0; expert < n * each; ++expert) append_rows(sent, comm.rank(), expert);
    for (int at = 0; at < n * each; ++at)
      append_rows(arrived, at % n, (comm.rank() * each) + (at / n));

    const spancl::routing plan(counts, n, comm.rank());
    const scattered<std::int16_t> data(
        {sent, std::vector<std::int16_t>(arrived.size()), std::vector<std::int16_t>(sent.size())});
    spancl::dispatch(comm, data.spans[0], data.spans[1], spancl::fused(plan.scaled(3)));
    spancl::grouped(comm, [&] {
      spancl::combine(comm, data.spans[1], data.spans[2], spancl::fused(plan.scaled(3)));
    });
    CHECK(data.holds({sent, arrived, sent}));
  });
}

TEST_CASE("a fused call refuses what the plain calls would, and buffers that overlap") {
  const communicator& comm = world();
  auto memory = upload(repeated<int>(100, 1));
  const auto at = [&](int first, int count) { return slice(memory, first, count); };
  const std::array ins{at(0, 2), at(2, 3), at(5, 1)};
  const auto refusal = [&](const auto& outs) {
    return refusal_of(
        [&] { spancl::all_reduce(comm, spancl::fused(ins), spancl::fused(outs), spancl::sum); });
  };
  using Catch::Matchers::EndsWith;
  CHECK_THAT(refusal(std::array{at(10, 2)}), EndsWith("there are 3 inputs, but 1 outputs"));
  CHECK_THAT(refusal(std::array{at(10, 2), at(20, 4), at(30, 1)}),
             EndsWith("output 1 has 4 elements, but the input has 3"));
  CHECK_THAT(refusal(std::array{at(10, 2), at(20, 3), at(11, 1)}),
             EndsWith("output 0 and output 2 overlap"));
  CHECK_THAT(refusal(std::array{at(10, 2), at(20, 3), at(1, 1)}),
             EndsWith("output 2 and input 0 overlap"));
  CHECK_THAT(refusal_of([&] {
               spancl::broadcast(comm, spancl::fused(std::array{at(0, 2), at(0, 2)}), 0);
             }),
             EndsWith("output 0 and output 1 overlap"));
  const std::array mixed{spancl::any_span(at(10, 2)),
                         spancl::any_span(at(20, 3).data(), 3, spancl::dtype::float32),
                         spancl::any_span(at(30, 1))};
  CHECK_THAT(refusal(mixed), Catch::Matchers::ContainsSubstring(
                                 "output 1: the buffers have different element types"));
  CHECK(download(memory) == repeated<int>(100, 1));
}

TEST_CASE("a group refuses a call that touches a fused list") {
  const communicator comm = spare_world("touching");
  auto memory = upload(repeated<int>(10, 1));
  CHECK_THAT(refusal_of([&] {
               spancl::grouped(comm, [&] {
                 spancl::all_reduce(
                     comm, spancl::fused(std::array{slice(memory, 0, 2), slice(memory, 5, 2)}),
                     spancl::sum);
                 spancl::all_reduce(comm, slice(memory, 6, 2), spancl::sum);
               });
             }),
             Catch::Matchers::ContainsSubstring("in the same group"));
}

TEST_CASE("checked mode tells lists, forms and functors apart", "[pair]") {
  static_cast<void>(world());  // which starts MPI
  const communicator comm = another_world({.checked = true});
  const bool is_first = comm.rank() == 0;
  auto memory = upload(repeated<int>(8, 1));
  auto wider = upload(repeated<int>(6, 1));
  const std::array list{slice(memory, 0, is_first ? 3 : 5), slice(memory, 5, is_first ? 3 : 1)};
  CHECK_THROWS_WITH(
      spancl::all_reduce(comm, spancl::fused(list), spancl::sum),
      Catch::Matchers::ContainsSubstring("all_reduce of 6 int32 with sum, fused (parts "));
  const std::array views{test::matrix_view{memory.data(), 2, 2},
                         test::matrix_view{wider.data(), is_first ? 2U : 3U, is_first ? 3U : 2U}};
  CHECK_THROWS_AS(spancl::all_reduce(comm, spancl::fused(views), spancl::sum),
                  spancl::mismatch_error);
  const auto reduce_with = [&](auto first, auto other) {
    is_first ? spancl::all_reduce(comm, memory, first) : spancl::all_reduce(comm, memory, other);
  };
  CHECK_THROWS_AS(reduce_with(spancl::sum, spancl::in_rank_order(spancl::sum)),
                  spancl::mismatch_error);
  CHECK_THROWS_AS(
      reduce_with(spancl::in_rank_order(std::bit_or<>()), spancl::in_rank_order(std::bit_xor<>())),
      spancl::mismatch_error);
  CHECK(download(memory) == repeated<int>(8, 1));
}

TEST_CASE("the history and supports know fused calls") {
  const communicator comm = spare_world("fusing");
  auto numbers = upload(repeated<float>(5, 1));
  spancl::all_reduce(comm, spancl::fused(std::array{slice(numbers, 0, 2), slice(numbers, 2, 3)}),
                     spancl::sent_as<bfloat16>(spancl::sum));
  CHECK(download(numbers) == repeated<float>(5, comm.size()));
  CHECK_THAT(
      comm.history(),
      Catch::Matchers::StartsWith(
          "call 1, all_reduce of 5 float32 with sum, fused, in rank order, sent as bfloat16 ("));
  for (const char* name : {"fused", "in_rank_order", "sent_as"})
    CHECK(spancl::supports(comm, name) == spancl::support::composed);
}

TEST_CASE("a NaN in a fused list is named by its buffer and its index there") {
  static_cast<void>(world());  // which starts MPI
  spancl::options options;
  options.check_nan = true;
  const communicator comm = another_world(options);
  const double last = comm.rank() == comm.size() - 1 ? std::nan("") : 2;
  auto counts = upload<int>({0x7fc00000});  // a NaN, were it a float
  auto floats = upload<float>({1, 2, 3});
  auto doubles = upload<double>({1, last});
  const std::array list{spancl::any_span(slice(counts, 0, 1)), spancl::any_span(),
                        spancl::any_span(slice(floats, 0, 3)),
                        spancl::any_span(slice(doubles, 0, 2))};
  using Catch::Matchers::ContainsSubstring;
  CHECK_THROWS_WITH(spancl::all_reduce(comm, spancl::fused(list), spancl::maximum),
                    ContainsSubstring("input 3 has a NaN at index 1"));
  CHECK_THROWS_WITH(spancl::all_reduce(comm, doubles, spancl::in_rank_order(spancl::sum)),
                    ContainsSubstring("input has a NaN at index 1"));
  if (comm.size() > 1) CHECK_NOTHROW(spancl::broadcast(comm, spancl::fused(list), 0));
  comm.synchronize();
}

}  // namespace fixture
