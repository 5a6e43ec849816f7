// The allocations that one launch has reached, and which of their bytes it has touched.
#pragma once

#include "ptx/ptx.hpp"
#include "ptx/types.hpp"

#include <map>

namespace sim::ptx {

/// A set of offsets. Its memory follows what was added, not how far apart that lies.
class byte_set {
 public:
  /// The bytes must lie within one aligned run of 64, as those of an aligned access do.
  void add(word offset, std::size_t size) {
    const std::size_t index = offset / page_span;
    if (index >= pages_.size() || !pages_[index]) add_page(index);
    (*pages_[index])[offset % page_span / 64] |= low_bits(size) << (offset % 64);
  }

  /// Appends its runs, in order, with `origin` added to each.
  void list(word origin, access how, std::vector<touched_range>& into) const;

 private:
  static constexpr std::size_t page_span = 65536;
  using page = std::array<word, page_span / 64>;

  void add_page(std::size_t index);

  std::vector<std::unique_ptr<page>> pages_;
};

class global_memory {
 public:
  explicit global_memory(const region_finder& find) : find_(find) {}

  /// The bytes of an aligned access. With no `how`, it is left out of `touched`.
  char* locate(word address, std::size_t size, std::optional<access> how) {
    if (!last_->holds(address, size)) last_ = &reach(address, size);
    if (how) last_->touched[static_cast<std::size_t>(*how)].add(address - last_->origin(), size);
    return last_->bytes + (address - last_->address);
  }

  [[nodiscard]] std::vector<touched_range> touched() const;

 private:
  struct reached : region {
    std::array<byte_set, 3> touched;  // by `access`

    [[nodiscard]] word origin() const { return address / 64 * 64; }
    [[nodiscard]] bool holds(word start, std::size_t length) const {
      return start - address < size && length <= size - (start - address);
    }
  };

  reached& reach(word address, std::size_t size);

  const region_finder& find_;
  std::map<word, reached> regions_{};
  reached* last_ = &regions_[0];  // an empty one, so that every address has one below it
};

}  // namespace sim::ptx
