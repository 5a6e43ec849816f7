#pragma once

// Runs trials back to back in one allocation, then checks their outputs and that no other byte
// has changed.

#include "trial_calls.hpp"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <vector>

namespace trials {

inline std::string describe(const trial& t) {
  std::string counts;
  for (const reference::sizes& row : t.counts) {
    counts += " |";
    for (const std::size_t count : row) counts += ' ' + std::to_string(count);
  }
  return fixture::text(std::string(to_string(t.kind)), " of ", t.type->name, ", op ",
                       static_cast<int>(t.operation), ", root ", std::to_string(t.root),
                       ", strategy ", static_cast<int>(t.route), t.is_in_place ? ", in place" : "",
                       t.uses_ranges ? ", ranges" : "", ", counts", counts);
}

class batch {
 public:
  explicit batch(const communicator& comm)
      : comm_(comm), rank_(static_cast<std::size_t>(comm.rank())) {}

  void add(const trial& t) {
    placed p{t, image_.size()};
    const bool input_is_part = t.family() != collective::reduce_scatter &&  //
                               t.family() != collective::scatter;
    const bool omits = t.omits_unused && !t.is_in_place;
    if (t.is_in_place ? !input_is_part : t.reads_input(rank_) || !omits) {
      p.ins = place(t, t.input_counts(rank_));
    }
    if (t.is_in_place ? input_is_part : t.writes_output(rank_) || !omits) {
      p.outs = place(t, t.output_counts(rank_));
    }
    if (t.is_in_place) {
      const extents& whole = input_is_part ? p.outs : p.ins;
      (input_is_part ? p.ins : p.outs) = {whole[whole.size() == 1 ? 0 : rank_]};
    }
    if (t.slices > 1) p.scratch = place(t, {t.slices * t.ranks * t.counts[0][0]});
    for (std::size_t block = 0; block < p.ins.size(); ++block) {
      std::byte* lane = image_.data() + p.ins[block].offset;
      for (const double value : t.input(rank_, block)) {
        t.format.write(value, lane);
        lane += t.format.bytes;
      }
    }
    p.end = image_.size();
    trials_.push_back(p);
  }

  void run(bool as_one_group = false) const {
    auto memory = fixture::upload(image_);
    const auto launch_all = [&] {
      for (const placed& p : trials_) launch(p, memory.data());
    };
    if (as_one_group) {
      spancl::grouped(comm_, launch_all);
    } else {
      launch_all();
    }
    comm_.synchronize();
    std::vector<std::byte> result = fixture::to_host(memory);
    for (const placed& p : trials_) {
      const std::string fault = find_fault(p, result);
      INFO((fault.empty() ? "" : describe(p.what) + ": " + fault));
      CHECK(fault.empty());
    }
  }

 private:
  struct extent {
    std::size_t offset;  // in bytes
    std::size_t count;   // in elements
  };
  using extents = std::vector<extent>;

  struct placed {
    trial what;
    std::size_t begin = 0;
    std::size_t end = 0;
    extents ins{}, outs{}, scratch{};
  };

  static constexpr std::byte filler{0x5a};

  /// Leaves a gap, after which the alignment differs from rank to rank.
  void skip(const trial& t) {
    const std::size_t skew = (t.seed + rank_) % 3 * t.type->size;
    image_.resize((((image_.size() / 16) + 2) * 16) + skew, filler);
  }

  /// The buffers of a range lie apart and in reverse order; all other blocks are packed.
  extents place(const trial& t, const reference::sizes& counts) {
    extents blocks(counts.size());
    skip(t);
    for (std::size_t step = 0; step < counts.size(); ++step) {
      const std::size_t block = t.uses_ranges ? counts.size() - 1 - step : step;
      blocks[block] = {image_.size(), counts[block]};
      image_.resize(image_.size() + (counts[block] * t.type->size), filler);
      if (t.uses_ranges) skip(t);
    }
    skip(t);
    return blocks;
  }

  /// An empty buffer is null.
  static region whole_of(const extents& blocks, std::byte* memory) {
    std::size_t total = 0;
    for (const extent& block : blocks) total += block.count;
    return {total != 0 ? memory + blocks[0].offset : nullptr, total};
  }

  static std::vector<region> each_of(const extents& blocks, std::byte* memory) {
    std::vector<region> regions;
    for (const extent& block : blocks) regions.push_back(whole_of({block}, memory));
    return regions;
  }

  void launch(const placed& p, std::byte* memory) const {
    trial t = p.what;
    const std::size_t rows = t.counts[0][0] * (t.reduces() ? t.ranks : 1);
    arguments a{.in = whole_of(p.ins, memory),
                .out = whole_of(p.outs, memory),
                .scratch = whole_of(p.scratch, memory),
                .ins = each_of(p.ins, memory),
                .outs = each_of(p.outs, memory),
                .in_blocks = spancl::layout(t.input_counts(rank_)),
                .out_blocks = spancl::layout(t.output_counts(rank_)),
                .along = spancl::dimension({t.slices, rows}, 1),
                .root = static_cast<int>(t.root),
                .factor = {}};
    t.format.write(trial::factor(rank_), a.factor.data());
    if (t.kind != collective::send) {
      t.type->call(comm_, t, a);
      return;
    }
    spancl::grouped(comm_, [&] {
      t.type->call(comm_, t, a);
      t.kind = collective::recv;
      t.type->call(comm_, t, a);
    });
  }

  /// Puts the old bytes back where the call may write, so that any other change stands out.
  void restore(const trial& t, const extent& block, std::vector<std::byte>& result) const {
    std::copy_n(image_.data() + block.offset, block.count * t.type->size,
                result.data() + block.offset);
  }

  std::string find_fault(const placed& p, std::vector<std::byte>& result) const {
    const trial& t = p.what;
    const double tolerance = t.tolerance();
    for (std::size_t block = 0; t.writes_output(rank_) && block < p.outs.size(); ++block) {
      const reference::values expected = t.output(rank_, block);
      for (std::size_t i = 0; i < expected.size(); ++i) {
        const double actual = t.format.read(&result[p.outs[block].offset + (i * t.format.bytes)]);
        if (std::fabs(actual - expected[i]) <= tolerance) continue;
        if (std::isnan(actual) && std::isnan(expected[i])) continue;
        return "lane " + std::to_string(i) + " of block " + std::to_string(block) + " is " +
               std::to_string(actual) + ", not " + std::to_string(expected[i]);
      }
      restore(t, p.outs[block], result);
    }
    for (const extent& block : p.scratch) restore(t, block, result);
    const bool is_intact =
        std::equal(image_.data() + p.begin, image_.data() + p.end, result.data() + p.begin);
    return is_intact ? "" : "memory outside the output has changed";
  }

  const communicator& comm_;
  std::size_t rank_;
  std::vector<std::byte> image_;
  std::vector<placed> trials_;
};

}  // namespace trials
