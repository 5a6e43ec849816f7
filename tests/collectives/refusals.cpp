// A wrong call names its cause, changes nothing and leaves the communicator usable.

#include "fixture.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cstdint>
#include <span>
#include <stdexcept>
#include <vector>

namespace fixture {
namespace {

using Catch::Matchers::ContainsSubstring;
using spancl::sum;
using spans = std::vector<std::span<int>>;

/// Memory to make wrong calls on. `a` and `b` give buffers that are far apart.
struct wrong_calls {
  const communicator& comm = world();
  const int rank = comm.rank();
  const int n = comm.size();
  const std::vector<int> before = sequence<int>(400, 1000 * rank);
  buffer<int> memory = upload(before);

  // Two elements for each rank, and a layout for a communicator of another size.
  const spancl::layout twos{spancl::layout(repeated<int>(n, 2))};
  const spancl::layout too_long{spancl::layout(repeated<int>(n + 1, 2))};

  std::span<int> a(int count, int first = 0) { return slice(memory, first, count); }
  std::span<int> b(int count, int first = 0) { return slice(memory, 200 + first, count); }

  /// Buffers of two elements in `b`.
  spans list(int buffers, int first = 0, int step = 2) {
    spans all;
    for (const int start : sequence<int>(buffers, first, step)) all.push_back(b(2, start));
    return all;
  }

  /// Calls that would change the memory. The collective is in place, because on one rank NCCL runs
  /// it at once.
  void queue_work(const communicator& on) {
    spancl::all_reduce(on, a(2), sum);
    spancl::send(on, a(2, 2), (rank + 1) % n);
    spancl::recv(on, b(2), (rank + n - 1) % n);
  }

  void check_unharmed() const {
    CHECK(download(memory) == before);
    CHECK_FALSE(comm.failed());
    check_members(comm, sequence<int>(n, 0));
  }
};

struct body_error : std::runtime_error {
  body_error() : std::runtime_error("from the body") {}
};

}  // namespace

TEST_CASE_METHOD(wrong_calls, "a wrong size is refused") {
  const std::string per_rank =
      text(" has 99 elements, but 2 for each of ", n, " ranks make ", 2 * n);
  CHECK_REFUSED(comm, all_reduce(comm, a(4), b(3), sum),
                "output has 3 elements, but the input has 4");
  CHECK_REFUSED(comm, all_reduce(comm, a(4), b(0), sum),
                "output has 0 elements, but the input has 4");
  CHECK_REFUSED(comm, reduce(comm, a(4), b(5), sum, 0),
                "output has 5 elements, but the input has 4");
  CHECK_REFUSED(comm, broadcast(comm, a(4), b(5), 0), "input has 4 elements, but the output has 5");
  CHECK_REFUSED(comm, all_gather(comm, a(2), b(99)), "output", per_rank);
  CHECK_REFUSED(comm, gather(comm, a(2), b(99), 0), "output", per_rank);
  CHECK_REFUSED(comm, reduce_scatter(comm, a(99), b(2), sum), "input", per_rank);
  CHECK_REFUSED(comm, scatter(comm, a(99), b(2), 0), "input", per_rank);
  CHECK_REFUSED(comm, all_to_all(comm, a(n), b(99)), "output has 99 elements, but the input has ",
                n);
  if (n > 1) {
    CHECK_REFUSED(comm, all_to_all(comm, a(97), b(97)),
                  "input has 97 elements, which do not divide evenly among ", n, " ranks");
  }
  check_unharmed();
}

TEST_CASE_METHOD(wrong_calls, "a buffer that does not fit its layout is refused") {
  const std::string part = " has 3 elements, but the layout gives this rank 2";
  const std::string whole = text(" has 99 elements, but the layout's total is ", 2 * n);
  CHECK_REFUSED(comm, all_gather_v(comm, a(3), b(2 * n), twos), "input", part);
  CHECK_REFUSED(comm, all_gather_v(comm, a(2), b(99), twos), "output", whole);
  CHECK_REFUSED(comm, gather_v(comm, a(3), b(2 * n), twos, 0), "input", part);
  CHECK_REFUSED(comm, gather_v(comm, a(2), b(99), twos, 0), "output", whole);
  CHECK_REFUSED(comm, reduce_scatter_v(comm, a(2 * n), b(3), twos, sum), "output", part);
  CHECK_REFUSED(comm, reduce_scatter_v(comm, a(99), b(2), twos, sum), "input", whole);
  CHECK_REFUSED(comm, scatter_v(comm, a(2 * n), b(3), twos, 0), "output", part);
  CHECK_REFUSED(comm, scatter_v(comm, a(99), b(2), twos, 0), "input", whole);
  CHECK_REFUSED(comm, all_to_all_v(comm, a(99), b(2 * n), twos, twos), "input", whole);
  CHECK_REFUSED(comm, all_to_all_v(comm, a(2 * n), b(99), twos, twos), "output", whole);
  CHECK_REFUSED(comm, all_to_all_v(comm, a(2 * n), b(4 * n), twos, twos.scaled(2)),
                "this rank sends itself 2 elements, but expects 4");

  const std::string entries = text(" has ", n + 1, " entries, but there are ", n, " ranks");
  CHECK_REFUSED(comm, all_gather_v(comm, a(2), b(2 * n), too_long), "the layout", entries);
  CHECK_REFUSED(comm, reduce_scatter_v(comm, a(0), b(0), spancl::layout(), sum),
                "the layout has 0 entries, but there are ", n, " ranks");
  CHECK_REFUSED(comm, all_to_all_v(comm, a(2), b(2), too_long, twos), "the input layout", entries);
  CHECK_REFUSED(comm, all_to_all_v(comm, a(2), b(2), twos, too_long), "the output layout", entries);
  check_unharmed();
}

TEST_CASE_METHOD(wrong_calls, "a root or peer that does not exist is refused") {
  for (const int wrong : {-1, n}) {
    const std::string cause = text(" is ", wrong, ", but the ranks are 0 to ", n - 1);
    CHECK_REFUSED(comm, broadcast(comm, a(2), wrong), "root", cause);
    CHECK_REFUSED(comm, reduce(comm, a(2), b(2), sum, wrong), "root", cause);
    CHECK_REFUSED(comm, gather(comm, a(2), b(2 * n), wrong), "root", cause);
    CHECK_REFUSED(comm, scatter(comm, a(2 * n), b(2), wrong), "root", cause);
    CHECK_REFUSED(comm, gather_v(comm, a(2), b(2 * n), twos, wrong), "root", cause);
    CHECK_REFUSED(comm, scatter_v(comm, a(2 * n), b(2), twos, wrong), "root", cause);
    CHECK_REFUSED(comm, send(comm, a(2), wrong), "peer", cause);
    CHECK_REFUSED(comm, recv(comm, a(2), wrong), "peer", cause);
  }
  const std::string self = ", this rank itself; that needs both ends in grouped()";
  CHECK_REFUSED(comm, send(comm, a(2), rank), "peer is ", rank, self);
  CHECK_REFUSED(comm, recv(comm, a(2), rank), "peer is ", rank, self);
  check_unharmed();
}

TEST_CASE_METHOD(wrong_calls, "an overlap that is not the in-place form is refused") {
  const std::string input = "input and output overlap: the input starts ";
  const std::string output = "input and output overlap: the output starts ";
  const std::string must = ", but in place it must start at byte ";
  CHECK_REFUSED(comm, all_reduce(comm, a(4, 3), a(4), sum), input, "12 bytes into the output", must,
                0);
  CHECK_REFUSED(comm, all_reduce(comm, a(4), a(4, 3), sum), input, "-12 bytes into the output",
                must, 0);

  const std::string misplaced_input = text(input, "4 bytes into the output", must, 8 * rank);
  const std::string misplaced_output = text(output, "4 bytes into the input", must, 8 * rank);
  CHECK_REFUSED(comm, all_gather(comm, a(2, 1), a(2 * n)), misplaced_input);
  CHECK_REFUSED(comm, all_gather_v(comm, a(2, 1), a(2 * n), twos), misplaced_input);
  CHECK_REFUSED(comm, reduce_scatter(comm, a(2 * n), a(2, 1), sum), misplaced_output);
  CHECK_REFUSED(comm, reduce_scatter_v(comm, a(2 * n), a(2, 1), twos, sum), misplaced_output);

  const std::string never = "input and output overlap, and this call cannot run in place";
  CHECK_REFUSED(comm, all_to_all(comm, a(n), a(n)), never);
  CHECK_REFUSED(comm, all_to_all_v(comm, a(2 * n), a(2 * n, 1), twos, twos), never);
  check_unharmed();

  // Buffers that only touch do not overlap.
  spancl::all_reduce(comm, a(1), a(1, 1), spancl::minimum);
  CHECK(download(memory)[1] == 0);
}

TEST_CASE_METHOD(wrong_calls, "the root's own buffers are checked", "[unchecked]") {
  if (comm.options().checked) SKIP("every rank names itself, which checked mode reports first");
  CHECK_REFUSED(comm, broadcast(comm, a(0), b(2), rank),
                "input has 0 elements, but the output has 2");
  CHECK_REFUSED(comm, reduce(comm, a(2), b(0), sum, rank),
                "output has 0 elements, but the input has 2");
  CHECK_REFUSED(comm, gather_v(comm, a(2), b(0), twos, rank),
                "output has 0 elements, but the layout's total is ", 2 * n);

  const std::string input =
      "input and output overlap: the input starts 4 bytes into the output, but in place it must "
      "start at byte ";
  const std::string output =
      "input and output overlap: the output starts 4 bytes into the input, but in place it must "
      "start at byte ";
  CHECK_REFUSED(comm, broadcast(comm, a(2), a(2, 1), rank), output, 0);
  CHECK_REFUSED(comm, reduce(comm, a(2, 1), a(2), sum, rank), input, 0);
  CHECK_REFUSED(comm, gather(comm, a(2, 1), a(2 * n), rank), input, 8 * rank);
  CHECK_REFUSED(comm, gather_v(comm, a(2, 1), a(2 * n), twos, rank), input, 8 * rank);
  CHECK_REFUSED(comm, scatter(comm, a(2 * n), a(2, 1), rank), output, 8 * rank);
  CHECK_REFUSED(comm, scatter_v(comm, a(2 * n), a(2, 1), twos, rank), output, 8 * rank);

  const std::string own_size = " has 3 elements, but this rank's buffer in the range has 2";
  CHECK_REFUSED(comm, gather_v(comm, a(3), list(n), rank), "input", own_size);
  CHECK_REFUSED(comm, scatter_v(comm, list(n), a(3), rank), "output", own_size);
  check_unharmed();
}

TEST_CASE_METHOD(wrong_calls, "a wrong range of buffers is refused") {
  const std::string entries = text(" has ", n + 1, " entries, but there are ", n, " ranks");
  CHECK_REFUSED(comm, all_gather_v(comm, a(2), list(n + 1)), "the range of outputs", entries);
  CHECK_REFUSED(comm, reduce_scatter_v(comm, list(n + 1), a(2), sum), "the range of inputs",
                entries);
  CHECK_REFUSED(comm, all_to_all_v(comm, list(n), list(n + 1, 50)), "the range of outputs",
                entries);

  const std::string own_size = " has 3 elements, but this rank's buffer in the range has 2";
  CHECK_REFUSED(comm, all_gather_v(comm, a(3), list(n)), "input", own_size);
  CHECK_REFUSED(comm, reduce_scatter_v(comm, list(n), a(3), sum), "output", own_size);

  CHECK_REFUSED(comm, all_gather_v(comm, b(2, 1), list(n)), "output 0 and input overlap");
  CHECK_REFUSED(comm, reduce_scatter_v(comm, list(n), b(2, 1), sum), "output and input 0 overlap");
  CHECK_REFUSED(comm, all_to_all_v(comm, list(n), list(n, 1)), "output 0 and input 0 overlap");
  if (n > 1) {
    CHECK_REFUSED(comm, all_gather_v(comm, a(2), list(n, 0, 1)), "output 0 and output 1 overlap");
  }
  check_unharmed();

  // Inputs may overlap each other.
  spancl::reduce_scatter_v(comm, list(n, 0, 1), a(2), spancl::minimum);
  CHECK(download(memory)[0] == 200 + rank);
}

TEST_CASE_METHOD(wrong_calls, "a wrong shape or scratch buffer is refused") {
  const spancl::dimension columns({2, 3}, 1);
  const spancl::dimension all_columns({2, 3 * n}, 1);
  const int whole = 6 * n;
  const std::string never = " overlap, and this call cannot run in place";
  CHECK_REFUSED(comm, all_gather_along(comm, a(5), b(whole), a(whole, 99), columns),
                "input has 5 elements, but the shape has 6");
  CHECK_REFUSED(comm, all_gather_along(comm, a(6), b(99), a(99, 99), columns),
                "output has 99 elements, but 6 for each of ", n, " ranks make ", whole);
  CHECK_REFUSED(comm, all_gather_along(comm, a(6), b(whole), a(5, 99), columns),
                "scratch has 5 elements, but needs ", whole);
  CHECK_REFUSED(comm, all_gather_along(comm, b(6), b(whole), a(whole), columns), "input and output",
                never);
  CHECK_REFUSED(comm, reduce_scatter_along(comm, a(whole), b(6), a(whole), all_columns, sum),
                "scratch and the larger buffer", never);
  CHECK_REFUSED(comm, reduce_scatter_along(comm, a(whole), b(6), b(whole), all_columns, sum),
                "scratch and the smaller buffer", never);
  if (n > 1) {
    const spancl::dimension indivisible({n, 11}, 1);
    CHECK_REFUSED(comm, reduce_scatter_along(comm, a(11 * n), b(11), a(99, 99), indivisible, sum),
                  "the dimension's extent is 11, which does not divide evenly among ", n, " ranks");
  }
  check_unharmed();
}

TEST_CASE_METHOD(wrong_calls, "one rank's negative count is refused on all ranks") {
  CHECK_REFUSED(comm, exchange_layout(comm, rank == n - 1 ? -7 : 1), "rank ", n - 1,
                " has the negative count -7");
  check_unharmed();
}

TEST_CASE_METHOD(wrong_calls, "what cannot be grouped is refused there, and the group goes on") {
  const std::string cause =
      "cannot be called inside grouped(), whose work is launched only when it ends";
  auto ones = upload<int>({1});
  spancl::grouped(comm, [&] {
    spancl::all_reduce(comm, ones, sum);
    CHECK_REFUSED(comm, barrier(comm), cause);
    CHECK_REFUSED(comm, exchange_layout(comm, 1), cause);
    CHECK_REFUSED(comm, all_reduce_value(comm, 1, sum), cause);
    CHECK_REFUSED(comm, all_gather_v(comm, a(1)), cause);
    CHECK_REFUSED(comm, split(comm, 0, 0), cause);
    CHECK_REFUSED(comm, new_group(comm, {rank}), cause);
    CHECK_REFUSED(comm, all_reduce(comm, a(1), b(2), sum),
                  "output has 2 elements, but the input has 1");
    CHECK_THAT(refusal_of([&] { comm.synchronize(); }), ContainsSubstring(cause));
  });
  CHECK(download(ones)[0] == n);
  check_unharmed();
}

TEST_CASE_METHOD(wrong_calls, "an exception drops the group and fails those that had work in it") {
  const communicator doomed = spare_world("doomed");
  CHECK_THROWS_AS(spancl::grouped(comm,
                                  [&] {
                                    queue_work(doomed);
                                    throw body_error();
                                  }),
                  body_error);
  CHECK(doomed.failed());
  CHECK_THROWS_WITH(spancl::all_reduce(doomed, a(2), sum),
                    ContainsSubstring("a group that held its work was dropped"));
  check_unharmed();
}

TEST_CASE_METHOD(wrong_calls, "an exception from an inner group drops the outer, even if caught") {
  const communicator doomed = spare_world("doomed");
  const auto inner = [&] {
    queue_work(doomed);
    throw body_error();
  };
  const auto outer = [&] { CHECK_THROWS_AS(spancl::grouped(doomed, inner), body_error); };
  CHECK_THROWS_WITH(spancl::grouped(doomed, outer), ContainsSubstring("nothing was launched"));
  CHECK(doomed.failed());
  check_unharmed();
}

TEST_CASE_METHOD(wrong_calls, "an exception from a group that holds no work costs nothing") {
  CHECK_THROWS_AS(spancl::grouped(comm, [&] { spancl::all_reduce(comm, a(1), b(2), sum); }),
                  spancl::argument_error);
  check_unharmed();
}

TEST_CASE_METHOD(wrong_calls, "sends to oneself must match their receives one by one") {
  const communicator doomed = spare_world("doomed");
  const auto crossed = [&] {
    spancl::send(doomed, slice(memory, 0, 2), rank);
    spancl::send(doomed, slice(memory, 10, 1), rank);
    spancl::recv(doomed, slice(memory, 20, 1), rank);
    spancl::recv(doomed, slice(memory, 30, 2), rank);
  };
  CHECK_THAT(refusal_of([&] { spancl::grouped(doomed, crossed); }),
             ContainsSubstring("sends itself 8 bytes, but receives 4"));
  check_unharmed();
}

TEST_CASE_METHOD(wrong_calls, "a send to oneself that was refused does not count") {
  const auto from = upload<int>({5});
  auto to = upload<int>({0});
  // Checked mode refuses the null buffer, which the other modes would take at its word.
  const std::span<const int> wrong(static_cast<const int*>(nullptr), 3);
  const communicator alone = spancl::new_group(comm, {rank});
  CHECK_THROWS_AS(spancl::send(alone, from, 0), spancl::argument_error);
  spancl::grouped(alone, [&] {
    if (alone.options().checked)
      CHECK_THROWS_AS(spancl::send(alone, wrong, 0), spancl::argument_error);
    spancl::send(alone, from, 0);
    spancl::recv(alone, to, 0);
  });
  CHECK(download(to) == std::vector{5});
}

TEST_CASE_METHOD(wrong_calls, "an empty communicator is refused") {
  const communicator empty;
  CHECK(refusal_of([&] { spancl::all_reduce(empty, a(2), sum); }) ==
        text("all_reduce at refusals.cpp:", __LINE__ - 1,
             ": the communicator is empty (never set, moved from or closed)"));
}

#ifndef TEST_HOST_BACKEND
TEST_CASE_METHOD(wrong_calls, "a run-time op that is none, or a null factor, is refused") {
  const std::string cause = "the op is not sum, prod, min, max or avg, or its factor is null";
  CHECK_REFUSED(comm, all_reduce(comm, a(2), ncclNumOps), cause);
  CHECK_REFUSED(
      comm, all_reduce(comm, a(2), spancl::premul_sum(spancl::device_scalar<int>(nullptr))), cause);
  check_unharmed();
}

TEST_CASE_METHOD(wrong_calls, "a reduction of FP8 that NCCL cannot do is refused") {
  const communicator alone = spancl::new_group(comm, {rank});
  const std::span bytes(reinterpret_cast<__nv_fp8_e4m3*>(memory.data()), 4);
  CHECK_REFUSED(alone, all_reduce(alone, bytes, spancl::premul_sum(2)),
                nccl_version() < NCCL_VERSION(2, 24, 0)
                    ? "reducing FP8 needs NCCL 2.24 or later, in both header and library"
                    : "NCCL cannot scale FP8 on a communicator of one rank");
  check_members(alone, {rank});
  check_unharmed();
}
#endif

}  // namespace fixture
