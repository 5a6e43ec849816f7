// An instruction, decoded once and then run over a warp's lanes.
#pragma once

#include "ptx/types.hpp"

#include <array>
#include <cstddef>
#include <vector>

namespace sim::ptx {

constexpr unsigned warp_size = 32;

/// A bit for each lane.
using mask = std::uint32_t;

/// One register of all of a warp's threads.
using row = std::array<word, warp_size>;

constexpr mask lane_bit(unsigned lane) { return mask{1} << lane; }
constexpr unsigned first_lane(mask lanes) { return static_cast<unsigned>(std::countr_zero(lanes)); }

template <class Visitor>
void for_lanes(mask lanes, const Visitor& visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(first_lane(lanes));
}

/// A generic address says in its top bits which space it is in. No host address has these set.
enum class space : unsigned char { global, shared, local, parameter, code };
constexpr unsigned space_shift = 60;
constexpr word window_of(space where) { return word{static_cast<unsigned>(where)} << space_shift; }

/// Far from static shared memory, whose size depends on the kernel that calls a function.
constexpr word dynamic_shared_start = word{1} << 23U;

/// The rows that every warp has. Those of three dimensions take three.
enum special : unsigned char {
  tid = 0,
  ntid = 3,
  ctaid = 6,
  nctaid = 9,
  laneid = 12,
  warpid,
  lanemask_eq,
  lanemask_lt,
  lanemask_le,
  lanemask_gt,
  lanemask_ge,
  dynamic_smem_size,
  nanoseconds,
  carry,
  frame_pointer,  // where the running function's local variables and parameters begin
  zero,
  sink,
  special_count
};

enum class bank : unsigned char { specials, registers, constants };

struct operand {
  bank in = bank::specials;
  unsigned index = special::zero;
  unsigned bits = 64;
  bool negated = false;                          // a predicate's `!`
  word offset = 0;                               // only addresses, `mov` and `cvta` have one
  std::optional<space> variable = std::nullopt;  // the space of the variable that it names
};

class warp;
struct instruction;
using handler = void (*)(warp&, const instruction&, mask);

/// Arithmetic on one thread's values, for the instructions that apply it in ways of their own.
using combiner = word (*)(const instruction&, word, word, word);

struct instruction {
  handler execute = nullptr;
  handler finish = nullptr;  // what `execute` leads to, such as the shuffle once its lanes have met
  std::optional<operand> guard;
  std::vector<operand> operands;           // in the text's order, with vectors flattened
  operand second{.index = special::sink};  // the q of `p|q`
  type result;                             // the first type that it names
  type source;                             // the last

  rounding mode = rounding::nearest_even;
  bool ftz = false;
  bool sat = false;
  bool relu = false;
  unsigned variant = 0;  // whatever else its handler must know
  unsigned count = 1;    // of a vector's elements
  word window = 0;       // makes its address generic
  combiner combine = nullptr;
  std::vector<std::size_t> targets;  // of a branch
  std::string_view text;
};

}  // namespace sim::ptx
