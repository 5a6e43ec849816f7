#pragma once

// Every form that enqueues, with the result that it must give.

#include "rig.hpp"

#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace rig {

/// One call's buffers, whole and cut into a piece for each rank.
struct operands {
  operands(const spancl::layout& sent, const spancl::layout& received)
      : in_blocks(sent),
        out_blocks(received),
        in(sent.total()),
        out(received.total()),
        scratch(sent.total() + received.total()) {
    for (int r = 0; r < sent.size(); ++r) ins.push_back(in.subspan(sent.offset(r), sent.count(r)));
    for (int r = 0; r < received.size(); ++r) {
      outs.push_back(out.subspan(received.offset(r), received.count(r)));
    }
  }

  spancl::layout in_blocks;
  spancl::layout out_blocks;
  buffer in;
  buffer out;
  buffer scratch;
  std::vector<std::span<int>> ins;
  std::vector<std::span<int>> outs;
};

/// `count` elements from `first` of the input of `rank`, or of the sum of all inputs.
struct piece {
  static constexpr int summed = -1;

  int rank;
  int first;
  int count;
  int factor = 1;
};

struct form {
  std::string name;
  ints in_counts;
  ints out_counts;
  std::vector<piece> result;
  std::function<void(operands&)> enqueue;

  [[nodiscard]] operands allocate() const {
    return {spancl::layout(in_counts), spancl::layout(out_counts)};
  }

  /// The output starts as the negated input, which is what the in-place forms work on.
  static void fill(operands& data, int rank, int step) {
    data.in.copy_from(values({{rank, 0, static_cast<int>(data.in.size())}}, 0, step));
    data.out.copy_from(values({{rank, 0, static_cast<int>(data.out.size()), -1}}, 0, step));
  }

  static ints values(const std::vector<piece>& pieces, int ranks, int step) {
    ints all;
    for (const auto& [rank, first, count, factor] : pieces) {
      for (int i = first; i < first + count; ++i) {
        const auto input_of = [&](int r) { return (1000 * step) + (100 * r) + i + 1; };
        int total = 0;
        for (int r = 0; r < ranks; ++r) total += input_of(r);
        all.push_back(factor * (rank == piece::summed ? total : input_of(rank)));
      }
    }
    return all;
  }
};

/// The last rank is the root, and with uneven counts rank 1 holds nothing.
inline std::vector<form> every_form(spancl::communicator_ref comm) {
  using namespace spancl;
  constexpr int summed = piece::summed;
  const int n = comm.size();
  const int me = comm.rank();
  const int root = n - 1;
  const int next = (me + 1) % n;
  const int previous = (me + n - 1) % n;
  const auto count_of = [](int r) { return r == 1 ? 0 : r + 2; };
  const auto per_rank = [&](auto make) {
    std::vector<decltype(make(0))> all;
    all.reserve(static_cast<std::size_t>(n));
    for (int r = 0; r < n; ++r) all.push_back(make(r));
    return all;
  };
  const auto at_root = [&](auto all) { return me == root ? all : decltype(all)(); };

  const ints uneven = per_rank(count_of);
  const layout blocks(uneven);
  const int mine = count_of(me);
  const auto offset = static_cast<int>(blocks.offset(me));
  const ints from_each = per_rank([&](int) { return mine; });
  const auto gathered = per_rank([](int r) { return piece{r, 0, 2}; });
  const auto gathered_v = per_rank([&](int r) { return piece{r, 0, count_of(r)}; });
  const auto swapped = per_rank([&](int r) { return piece{r, 2 * me, 2}; });
  const auto swapped_v = per_rank([&](int r) { return piece{r, offset, mine}; });
  std::vector<piece> columns = per_rank([](int r) { return piece{r, 0, 1}; });
  for (int r = 0; r < n; ++r) columns.push_back({r, 1, 1});
  const dimension of_column({2, 1}, 1);
  const dimension of_matrix({2, n}, 1);
  // Two experts on each rank. Every rank has one row for each, of two elements.
  const routing plan(ints(static_cast<std::size_t>(2 * n * n), 1), n, me);
  std::vector<piece> by_expert = per_rank([&](int r) { return piece{r, 4 * me, 2}; });
  std::vector<piece> returned;
  std::vector<piece> transposed = per_rank([&](int r) { return piece{r, me, 1}; });
  for (int r = 0; r < n; ++r) {
    by_expert.push_back({r, (4 * me) + 2, 2});
    returned.insert(returned.end(), {{r, 2 * me, 2}, {r, 2 * (n + me), 2}});
    transposed.push_back({r, n + me, 1});
  }

  // clang-format off
  return {
      {"all_reduce", {3}, {3}, {{summed, 0, 3}}, [=](operands& o) { all_reduce(comm, o.in, o.out, sum); }},
      {"all_reduce in place", {}, {3}, {{summed, 0, 3, -1}}, [=](operands& o) { all_reduce(comm, o.out, sum); }},
      {"premul_sum", {3}, {3}, {{summed, 0, 3, 2}}, [=](operands& o) { all_reduce(comm, o.in, o.out, premul_sum(2)); }},
      {"reduce", {3}, at_root(ints{3}), at_root(std::vector<piece>{{summed, 0, 3}}), [=](operands& o) { reduce(comm, o.in, o.out, sum, root); }},
      {"broadcast", {3}, {3}, {{root, 0, 3}}, [=](operands& o) { broadcast(comm, o.in, o.out, root); }},
      {"broadcast in place", {}, {3}, {{root, 0, 3, -1}}, [=](operands& o) { broadcast(comm, o.out, root); }},
      {"all_gather", {2}, {2 * n}, gathered, [=](operands& o) { all_gather(comm, o.in, o.out); }},
      {"reduce_scatter", {2 * n}, {2}, {{summed, 2 * me, 2}}, [=](operands& o) { reduce_scatter(comm, o.in, o.out, sum); }},
      {"gather", {2}, at_root(ints{2 * n}), at_root(gathered), [=](operands& o) { gather(comm, o.in, o.out, root); }},
      {"scatter", at_root(ints{2 * n}), {2}, {{root, 2 * me, 2}}, [=](operands& o) { scatter(comm, o.in, o.out, root); }},
      {"all_to_all", {2 * n}, {2 * n}, swapped, [=](operands& o) { all_to_all(comm, o.in, o.out); }},
      {"grouped send and recv", {2}, {2}, {{previous, 0, 2}}, [=](operands& o) { grouped(comm, [&] { send(comm, o.in, next); recv(comm, o.out, previous); }); }},
      {"all_gather_v", {mine}, uneven, gathered_v, [=](operands& o) { all_gather_v(comm, o.in, o.out, blocks.scaled(1)); }},
      {"all_gather_v by send and recv", {mine}, uneven, gathered_v, [=](operands& o) { all_gather_v(comm, o.in, o.out, blocks, strategy::send_recv); }},
      {"all_gather_v into buffers", {mine}, uneven, gathered_v, [=](operands& o) { all_gather_v(comm, o.in, o.outs); }},
      {"reduce_scatter_v", uneven, {mine}, {{summed, offset, mine}}, [=](operands& o) { reduce_scatter_v(comm, o.in, o.out, blocks, sum); }},
      {"reduce_scatter_v from buffers", uneven, {mine}, {{summed, offset, mine}}, [=](operands& o) { reduce_scatter_v(comm, o.ins, o.out, sum); }},
      {"gather_v", {mine}, at_root(uneven), at_root(gathered_v), [=](operands& o) { gather_v(comm, o.in, o.out, blocks, root); }},
      {"gather_v into buffers", {mine}, at_root(uneven), at_root(gathered_v), [=](operands& o) { gather_v(comm, o.in, o.outs, root); }},
      {"scatter_v", at_root(uneven), {mine}, {{root, offset, mine}}, [=](operands& o) { scatter_v(comm, o.in, o.out, blocks, root); }},
      {"scatter_v from buffers", at_root(uneven), {mine}, {{root, offset, mine}}, [=](operands& o) { scatter_v(comm, o.ins, o.out, root); }},
      {"all_to_all_v", uneven, from_each, swapped_v, [=](operands& o) { all_to_all_v(comm, o.in, o.out, o.in_blocks, o.out_blocks); }},
      {"all_to_all_v between buffers", uneven, from_each, swapped_v, [=](operands& o) { all_to_all_v(comm, o.ins, o.outs); }},
      {"all_gather_along", {2}, {2 * n}, columns, [=](operands& o) { all_gather_along(comm, o.in, o.out, o.scratch, of_column); }},
      {"reduce_scatter_along", {2 * n}, {2}, {{summed, me, 1}, {summed, n + me, 1}}, [=](operands& o) { reduce_scatter_along(comm, o.in, o.out, o.scratch, of_matrix, sum); }},
      {"all_to_all_along", {2 * n}, {2 * n}, transposed, [=](operands& o) { all_to_all_along(comm, o.in, o.out, o.scratch, of_matrix, 1); }},
      {"all_to_all_along with no copy", {2 * n}, {2 * n}, swapped, [=](operands& o) { all_to_all_along(comm, o.in, o.out, std::span<int>(), {{n, 2}, 0}, 1); }},
      {"dispatch", {4 * n}, {4 * n}, by_expert, [=](operands& o) { dispatch(comm, o.in, o.out, plan.scaled(2)); }},
      {"combine", {4 * n}, {4 * n}, returned, [=](operands& o) { combine(comm, o.in, o.out, plan.scaled(2)); }},
      {"send_recv", {2}, {2}, {{previous, 0, 2}}, [=](operands& o) { send_recv(comm, o.in, o.out, next, previous); }},
  };
  // clang-format on
}

}  // namespace rig
