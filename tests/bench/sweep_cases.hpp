#pragma once

// What the sweep runs: each collective in raw NCCL and in spancl, with its expected result.

#include <spancl/spancl.hpp>

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace bench {

using floats = spancl::device_buffer<float>;
using style = std::function<void(const floats& in, floats& out)>;

inline void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

inline void check(ncclResult_t result) {
  if (result != ncclSuccess) throw std::runtime_error(ncclGetErrorString(result));
}

struct sweep_case {
  std::size_t count;  // of the larger buffer, as in nccl-tests
  double bus_factor;
  floats in;
  floats out;
  std::vector<float> expected;
  style raw;
  style typed;

  [[nodiscard]] std::size_t count_wrong() const {
    const std::vector<float> found = out.to_host();
    std::size_t wrong = 0;
    for (std::size_t i = 0; i < found.size(); ++i) wrong += found[i] != expected[i] ? 1U : 0U;
    return wrong;
  }
};

struct case_maker {
  std::string name;
  std::function<sweep_case(std::size_t count)> make;
};

/// Elements `first` onwards of one rank's input. Small integers, so that sums are exact.
inline std::vector<float> input_of(int rank, std::size_t count, std::size_t first = 0) {
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; ++i) {
    values[i] = static_cast<float>(((first + i) % 251) + static_cast<std::size_t>(rank));
  }
  return values;
}

inline std::vector<float> sum_of_inputs(int ranks, std::size_t count, std::size_t first) {
  std::vector<float> total(count);
  for (int rank = 0; rank < ranks; ++rank) {
    const std::vector<float> part = input_of(rank, count, first);
    std::transform(total.begin(), total.end(), part.begin(), total.begin(), std::plus<>());
  }
  return total;
}

inline double share_of_others(spancl::communicator_ref comm) {
  return (comm.size() - 1.0) / comm.size();
}

inline sweep_case all_reduce_case(spancl::communicator_ref comm, std::size_t count) {
  return {
      count,
      2 * share_of_others(comm),
      floats(input_of(comm.rank(), count)),
      floats(count),
      sum_of_inputs(comm.size(), count, 0),
      [handle = comm.native_handle(), stream = comm.stream()](const floats& in, floats& out) {
        check(ncclAllReduce(in.data(), out.data(), in.size(), ncclFloat, ncclSum, handle, stream));
      },
      [comm](const floats& in, floats& out) { spancl::all_reduce(comm, in, out, spancl::sum); }};
}

inline sweep_case reduce_scatter_case(spancl::communicator_ref comm, std::size_t count) {
  const std::size_t each = count / static_cast<std::size_t>(comm.size());
  const std::size_t total = each * static_cast<std::size_t>(comm.size());
  return {total,
          share_of_others(comm),
          floats(input_of(comm.rank(), total)),
          floats(each),
          sum_of_inputs(comm.size(), each, each * static_cast<std::size_t>(comm.rank())),
          [handle = comm.native_handle(), stream = comm.stream()](const floats& in, floats& out) {
            check(ncclReduceScatter(in.data(), out.data(), out.size(), ncclFloat, ncclSum, handle,
                                    stream));
          },
          [comm](const floats& in, floats& out) {
            spancl::reduce_scatter(comm, in, out, spancl::sum);
          }};
}

/// What one would write by hand for each strategy.
inline style raw_all_gather_v(spancl::communicator_ref comm, const std::vector<std::size_t>& counts,
                              spancl::strategy route) {
  const bool is_native = route == spancl::strategy::automatic &&
                         std::equal(counts.begin() + 1, counts.end(), counts.begin());
  return [=, rank = comm.rank(), handle = comm.native_handle(), stream = comm.stream()](
             const floats& in, floats& out) {
    if (is_native) {
      check(ncclAllGather(in.data(), out.data(), in.size(), ncclFloat, handle, stream));
      return;
    }
    check(ncclGroupStart());
    float* block = out.data();
    int peer = 0;
    for (const std::size_t count : counts) {
      if (route == spancl::strategy::send_recv) {
        if (!in.empty()) check(ncclSend(in.data(), in.size(), ncclFloat, peer, handle, stream));
        if (count != 0) check(ncclRecv(block, count, ncclFloat, peer, handle, stream));
      } else if (count != 0) {
        check(ncclBroadcast(peer == rank ? in.data() : block, block, count, ncclFloat, peer, handle,
                            stream));
      }
      block += count;
      ++peer;
    }
    check(ncclGroupEnd());
  };
}

/// Shares about `count` elements out by weight, in multiples of 16 bytes, NCCL's fast alignment.
inline sweep_case all_gather_v_case(spancl::communicator_ref comm, std::size_t count,
                                    std::size_t (*weight)(int rank), spancl::strategy route) {
  std::size_t all_weights = 0;
  for (int rank = 0; rank < comm.size(); ++rank) all_weights += weight(rank);
  std::vector<std::size_t> counts;
  std::vector<float> expected;
  for (int rank = 0; rank < comm.size(); ++rank) {
    counts.push_back(weight(rank) * std::max<std::size_t>(4, count / all_weights / 4 * 4));
    const std::vector<float> block = input_of(rank, counts.back());
    expected.insert(expected.end(), block.begin(), block.end());
  }
  const spancl::layout blocks(counts);
  return {
      blocks.total(),
      share_of_others(comm),
      floats(input_of(comm.rank(), blocks.count(comm.rank()))),
      floats(blocks.total()),
      std::move(expected),
      raw_all_gather_v(comm, counts, route),
      [=](const floats& in, floats& out) { spancl::all_gather_v(comm, in, out, blocks, route); }};
}

/// Four experts on each rank. The blocks are 0 to 3 units long, and `count` is about one rank's.
inline sweep_case expert_case(spancl::communicator_ref comm, std::size_t count, bool is_dispatch) {
  constexpr int each = 4;
  const int n = comm.size();
  const int rank = comm.rank();
  const std::size_t unit =
      std::max<std::size_t>(4, count / static_cast<std::size_t>(6 * n) / 4 * 4);
  const auto size_of = [=](int sender, int expert) {
    return unit * static_cast<std::size_t>((sender + expert) % each);
  };
  // Where a block starts among its sender's tokens, and among the rows of its expert's rank.
  const auto home_of = [=](int sender, int expert) {
    std::size_t start = 0;
    for (int earlier = 0; earlier < expert; ++earlier) start += size_of(sender, earlier);
    return start;
  };
  const auto arrival_of = [=](int sender, int expert) {
    std::size_t start = 0;
    for (int block = 0; block < (expert % each * n) + sender; ++block) {
      start += size_of(block % n, (expert / each * each) + (block / n));
    }
    return start;
  };

  struct block {
    int peer;
    std::size_t start;
    std::size_t count;
  };
  std::vector<block> sent;
  std::vector<block> received;
  std::vector<std::size_t> counts;
  std::vector<float> expected(6 * unit * static_cast<std::size_t>(n));
  for (int expert = 0; expert < n * each; ++expert) {
    const int peer = expert / each;
    const int own = (rank * each) + (expert % each);
    const block home{peer, home_of(rank, expert), size_of(rank, expert)};
    const block away{peer, arrival_of(peer, own), size_of(peer, own)};
    counts.push_back(home.count);
    sent.push_back(is_dispatch ? home : away);
    const block& to = received.emplace_back(is_dispatch ? away : home);
    const std::vector<float> values =
        input_of(peer, to.count, is_dispatch ? home_of(peer, own) : arrival_of(rank, expert));
    std::copy(values.begin(), values.end(), expected.data() + to.start);
  }
  const spancl::routing plan = spancl::exchange_routing(comm, counts);
  const std::size_t total = expected.size();
  return {
      total,
      share_of_others(comm),
      floats(input_of(rank, total)),
      floats(total),
      std::move(expected),
      [=, handle = comm.native_handle(), stream = comm.stream()](const floats& in, floats& out) {
        check(ncclGroupStart());
        for (const auto& [peer, start, size] : sent) {
          if (size == 0) continue;
          check(ncclSend(in.data() + start, size, ncclFloat, peer, handle, stream));
        }
        for (const auto& [peer, start, size] : received) {
          if (size == 0) continue;
          check(ncclRecv(out.data() + start, size, ncclFloat, peer, handle, stream));
        }
        check(ncclGroupEnd());
      },
      [=](const floats& in, floats& out) {
        is_dispatch ? spancl::dispatch(comm, in, out, plan) : spancl::combine(comm, in, out, plan);
      }};
}

inline std::vector<case_maker> all_cases(spancl::communicator_ref comm) {
  std::vector<case_maker> makers{
      {"all_reduce, sum", [comm](std::size_t count) { return all_reduce_case(comm, count); }},
      {"reduce_scatter, sum",
       [comm](std::size_t count) { return reduce_scatter_case(comm, count); }},
      {"dispatch, 4 experts a rank",
       [comm](std::size_t count) { return expert_case(comm, count, true); }},
      {"combine, 4 experts a rank",
       [comm](std::size_t count) { return expert_case(comm, count, false); }}};
  const std::vector<std::pair<std::string, std::size_t (*)(int)>> shapes{
      {"even counts", [](int /*rank*/) -> std::size_t { return 1; }},
      {"skewed counts (rank 0 has 8 shares)",
       [](int rank) -> std::size_t { return rank == 0 ? 8 : 1; }},
      {"sparse counts (every fourth rank)",
       [](int rank) -> std::size_t { return rank % 4 == 0 ? 1 : 0; }}};
  const std::vector<std::pair<std::string, spancl::strategy>> routes{
      {"automatic", spancl::strategy::automatic},
      {"broadcasts", spancl::strategy::broadcasts},
      {"send_recv", spancl::strategy::send_recv}};
  for (const auto& shape : shapes) {
    for (const auto& route : routes) {
      makers.push_back(
          {"all_gather_v, " + shape.first + ", " + route.first, [=](std::size_t count) {
             return all_gather_v_case(comm, count, shape.second, route.second);
           }});
    }
  }
  return makers;
}

}  // namespace bench
