// Every collective, element type and op against the reference: in turn, and at random.

#include "trial_batch.hpp"

#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_test_macros.hpp>

#include <array>
#include <cstddef>
#include <random>
#include <vector>

namespace trials {
namespace {

using fixture::world;
using spancl::strategy;

/// `send` covers `recv` too.
constexpr std::array all_kinds{collective::all_reduce,
                               collective::reduce,
                               collective::broadcast,
                               collective::all_gather,
                               collective::reduce_scatter,
                               collective::gather,
                               collective::scatter,
                               collective::all_to_all,
                               collective::all_gather_v,
                               collective::reduce_scatter_v,
                               collective::gather_v,
                               collective::scatter_v,
                               collective::all_to_all_v,
                               collective::all_gather_along,
                               collective::reduce_scatter_along,
                               collective::send};

constexpr std::array all_strategies{strategy::automatic, strategy::broadcasts, strategy::send_recv};

/// The bounds of each count that is drawn.
struct count_range {
  std::size_t least;
  std::size_t most;
};

/// Makes the same choices on every rank. `--rng-seed` changes them.
class chooser {
 public:
  explicit chooser(const communicator& comm)
      : ranks_(static_cast<std::size_t>(comm.size())), random_(Catch::getSeed()) {}

  std::size_t below(std::size_t limit) { return random_() % limit; }
  bool one_in(std::size_t odds) { return below(odds) == 0; }

  template <class Items>
  const auto& one_of(const Items& items) {
    return items[below(items.size())];
  }

  /// A trial with a random root, counts and data. Where counts may differ, one in four is zero
  /// unless the range has one value.
  trial draw(collective kind, const element_type& type, op operation, count_range range) {
    trial t;
    t.kind = kind;
    t.type = &type;
    t.format = type.format;
    t.lanes = type.size / type.format.bytes;
    t.operation = operation;
    t.ranks = ranks_;
    t.root = below(ranks_);
    t.slices = t.is_along() ? 1 + below(3) : 1;
    t.seed = random_();
    t.omits_unused = one_in(2);
    const auto count = [&] { return range.least + below(range.most - range.least + 1); };
    t.counts.assign(ranks_, reference::sizes(ranks_, count()));
    if (range.least == range.most || (!t.takes_layout() && kind != collective::send)) return t;
    for (reference::sizes& row : t.counts) {
      for (std::size_t& each : row) each = one_in(4) ? 0 : count();
    }
    return t;
  }

 private:
  std::size_t ranks_;
  std::mt19937_64 random_;
};

bool reduces(collective kind) { return reference::problem{.kind = kind, .counts = {}}.reduces(); }

bool can_run_in_place(const trial& t) {
  return !t.is_along() && t.kind != collective::send && t.family() != collective::all_to_all;
}

/// Adds `t` in every way in which its call can be written.
void add_every_form(batch& trials, trial t) {
  for (const strategy route : all_strategies) {
    if (route != strategy::automatic && t.kind != collective::all_gather_v) continue;
    for (const bool uses_ranges : {false, true}) {
      if (uses_ranges && !(t.takes_layout() && t.type->has_ranges)) continue;
      for (const bool is_in_place : {false, true}) {
        if (is_in_place && !can_run_in_place(t)) continue;
        t.route = route;
        t.uses_ranges = uses_ranges;
        t.is_in_place = is_in_place;
        trials.add(t);
      }
    }
  }
}

/// Every collective on one type, with each of `ops` where it takes one.
void try_every_collective(chooser& choose, const element_type& type, const std::vector<op>& ops,
                          count_range range) {
  batch trials(world());
  for (const collective kind : all_kinds) {
    for (const op operation : reduces(kind) ? ops : std::vector{op::none}) {
      add_every_form(trials, choose.draw(kind, type, operation, range));
    }
  }
  trials.run();
}

void try_random_sequences(const communicator& comm, int sequences) {
  const std::vector<element_type> types = element_types(comm);
  chooser choose(comm);
  for (int sequence = 0; sequence < sequences; ++sequence) {
    CAPTURE(sequence);
    const bool as_one_group = choose.one_in(3);
    batch trials(comm);
    for (int calls = 0; calls < 8;) {
      const collective kind = choose.one_of(all_kinds);
      const element_type& type = choose.one_of(types);
      if (reduces(kind) && type.ops.empty()) continue;
      const op operation = reduces(kind) ? choose.one_of(type.ops) : op::none;
      const std::size_t most = choose.one_of(std::array<std::size_t, 5>{0, 1, 3, 17, 130});
      trial t = choose.draw(kind, type, operation, {choose.one_in(5) ? most : 0, most});
      t.is_in_place = can_run_in_place(t) && choose.one_in(2);
      t.uses_ranges = t.takes_layout() && type.has_ranges && choose.one_in(2);
      if (kind == collective::all_gather_v) t.route = choose.one_of(all_strategies);
      trials.add(t);
      ++calls;
    }
    trials.run(as_one_group);
  }
}

}  // namespace

TEST_CASE("every collective, type and op agrees with the reference, in place and out of place") {
  chooser choose(world());
  for (const element_type& type : element_types(world())) {
    try_every_collective(choose, type, type.ops, {3, 9});
  }
}

TEST_CASE("every collective takes equal counts, and no elements at all") {
  chooser choose(world());
  for (const element_type& type : element_types(world())) {
    if (!type.has_ranges) continue;
    try_every_collective(choose, type, {op::sum}, {5, 5});
    try_every_collective(choose, type, {op::sum, op::premul_sum}, {0, 0});
  }
}

TEST_CASE("every collective takes buffers too large for one small message") {
  chooser choose(world());
  const element_type type = number<double>("double", reference::float64);
  batch trials(world());
  for (const collective kind : all_kinds) {
    trial t = choose.draw(kind, type, reduces(kind) ? op::sum : op::none, {8200, 8300});
    t.slices = t.is_along() ? 2 : 1;
    trials.add(t);
  }
  trials.run();
}

TEST_CASE("random sequences of collectives agree with the reference", "[many]") {
  try_random_sequences(world(), 20);
}

TEST_CASE("random sequences agree with the reference on a reordered part of the world", "[many]") {
  const auto part = spancl::split(world(), world().rank() % 3 == 1 ? 1 : 0, -world().rank());
  try_random_sequences(part.value(), 5);
}

}  // namespace trials
