#pragma once

// What a collective must produce, worked out on one rank from every rank's input. A buffer is a
// list of blocks, and a block a list of lanes. It takes only names from the library.

#include "number_format.hpp"

#include <spancl/core/call.hpp>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace reference {

using spancl::collective;
using sizes = std::vector<std::size_t>;
using values = std::vector<double>;

enum class op { none, sum, prod, minimum, maximum, avg, premul_sum, logical_and, logical_or };

/// One call by all ranks. `send` stands for a ring on which every rank sends `root` places onwards.
struct problem {
  collective kind{};
  number_format format{};
  std::size_t lanes = 1;
  op operation = op::none;
  std::size_t ranks = 1;
  std::size_t root = 0;
  std::vector<sizes> counts;  // [from][to]; a count for each rank is row 0
  std::size_t slices = 1;     // the product of the extents before the dimension
  std::uint64_t seed = 0;

  /// The collective of equal counts that this one generalises.
  [[nodiscard]] collective family() const {
    switch (kind) {
      case collective::all_gather_v:
      case collective::all_gather_along: return collective::all_gather;
      case collective::reduce_scatter_v:
      case collective::reduce_scatter_along: return collective::reduce_scatter;
      case collective::gather_v: return collective::gather;
      case collective::scatter_v: return collective::scatter;
      case collective::all_to_all_v: return collective::all_to_all;
      default: return kind;
    }
  }

  [[nodiscard]] bool is_along() const {
    return kind == collective::all_gather_along || kind == collective::reduce_scatter_along;
  }

  [[nodiscard]] bool takes_layout() const { return kind != family() && !is_along(); }

  [[nodiscard]] bool reduces() const {
    return kind == collective::all_reduce || kind == collective::reduce ||
           family() == collective::reduce_scatter;
  }

  [[nodiscard]] bool reads_input(std::size_t rank) const {
    return rank == root || (kind != collective::broadcast && family() != collective::scatter);
  }

  [[nodiscard]] bool writes_output(std::size_t rank) const {
    return rank == root || (kind != collective::reduce && family() != collective::gather);
  }

  [[nodiscard]] std::size_t sender_to(std::size_t rank) const {
    return (rank + ranks - root) % ranks;
  }

  [[nodiscard]] sizes input_counts(std::size_t rank) const {
    switch (family()) {
      case collective::all_to_all: return counts[rank];
      case collective::reduce_scatter:
      case collective::scatter: return is_along() ? sizes(slices * ranks, counts[0][0]) : counts[0];
      default: return sizes(slices, counts[0][rank]);
    }
  }

  [[nodiscard]] sizes output_counts(std::size_t rank) const {
    switch (family()) {
      case collective::all_to_all: {
        sizes column;
        for (const sizes& row : counts) column.push_back(row[rank]);
        return column;
      }
      case collective::all_gather:
      case collective::gather: return is_along() ? sizes(slices * ranks, counts[0][0]) : counts[0];
      case collective::send: return {counts[0][sender_to(rank)]};
      default: return sizes(slices, counts[0][rank]);
    }
  }

  /// A rank's factor in `premul_sum`. The factors of n ranks add up to n + 1 at most.
  static double factor(std::size_t rank) { return rank % 2 == 1 ? 1 : rank % 4 == 0 ? 2 : 0; }

  [[nodiscard]] values input(std::size_t rank, std::size_t block) const {
    values drawn(input_counts(rank)[block] * lanes);
    std::uint64_t state = (((seed * 1021) + rank) * 1021) + block;
    for (double& value : drawn) value = draw(rank, next_random(state));
    return drawn;
  }

  [[nodiscard]] values output(std::size_t rank, std::size_t block) const {
    switch (family()) {
      case collective::broadcast: return input(root, 0);
      case collective::all_gather:
      case collective::gather: return input(block % ranks, block / ranks);
      case collective::scatter: return input(root, rank);
      case collective::all_to_all: return input(block, rank);
      case collective::send: return input(sender_to(rank), 0);
      case collective::reduce_scatter: return reduction((block * ranks) + rank);
      default: return reduction(0);
    }
  }

  /// Results are exact in any order of summation, except where 1 / ranks has to be rounded.
  [[nodiscard]] double tolerance() const {
    const bool rounds = operation == op::avg && format.is_floating() && (ranks & (ranks - 1)) != 0;
    return rounds
               ? std::ldexp(largest() * static_cast<double>(ranks + 1), -format.fraction_bits - 1)
               : 0;
  }

 private:
  // SplitMix64.
  static std::uint64_t next_random(std::uint64_t& state) {
    std::uint64_t bits = state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31U);
  }

  /// The bound on inputs that keeps every partial sum exact, on up to 8 ranks.
  [[nodiscard]] double largest() const {
    const bool adds = operation == op::sum || operation == op::avg || operation == op::premul_sum;
    if (!adds) return format.exact_up_to;
    return std::max(1.0, std::floor(format.exact_up_to / static_cast<double>(ranks + 1)));
  }

  [[nodiscard]] double draw(std::size_t rank, std::uint64_t random) const {
    const double sign = format.is_signed && random >> 63U != 0 ? -1 : 1;
    // The product of all ranks' magnitudes is 3 * 2^5 at most, which every type holds.
    if (operation == op::prod) {
      return sign * (random % 2 == 0 || rank > 5 ? 1 : rank == 0 ? 3 : 2);
    }
    const bool compares = operation == op::minimum || operation == op::maximum;
    if (compares && format.is_floating() && random % 3 == 0) return std::nan("");
    return sign * static_cast<double>((random >> 8U) % (static_cast<std::uint64_t>(largest()) + 1));
  }

  [[nodiscard]] double combine(double left, double right) const {
    switch (operation) {
      case op::prod: return left * right;
      case op::minimum: return std::fmin(left, right);  // which ignores NaN, as NCCL does
      case op::maximum: return std::fmax(left, right);
      case op::logical_and: return left != 0 && right != 0 ? 1 : 0;
      case op::logical_or: return left != 0 || right != 0 ? 1 : 0;
      default: return left + right;
    }
  }

  [[nodiscard]] values reduction(std::size_t block) const {
    values total;
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      const values part = input(rank, block);
      total.resize(part.size());
      const double scale = operation == op::premul_sum ? factor(rank) : 1;
      for (std::size_t i = 0; i < part.size(); ++i) {
        total[i] = rank == 0 ? scale * part[i] : combine(total[i], scale * part[i]);
      }
    }
    if (operation != op::avg) return total;
    for (double& value : total) {
      if (!format.is_floating()) value -= std::fmod(value, ranks);  // towards zero
      value /= static_cast<double>(ranks);
    }
    return total;
  }
};

}  // namespace reference
