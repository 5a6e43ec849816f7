#include "ptx/global_memory.hpp"

#include <algorithm>

namespace sim::ptx {

void byte_set::add_page(std::size_t index) {
  pages_.resize(std::max(pages_.size(), index + 1));
  pages_[index] = std::make_unique<page>();
}

void byte_set::list(word origin, access how, std::vector<touched_range>& into) const {
  const std::size_t others = into.size();
  for (std::size_t index = 0; index < pages_.size(); ++index) {
    if (!pages_[index]) continue;
    word start = origin + (index * page_span);
    for (word bits : *pages_[index]) {
      while (bits != 0) {
        const auto first = static_cast<word>(std::countr_zero(bits));
        const auto size = static_cast<word>(std::countr_one(bits >> first));
        if (into.size() > others && into.back().address + into.back().size == start + first) {
          into.back().size += size;
        } else {
          into.push_back({start + first, size, how});
        }
        bits &= ~low_bits(first + size);
      }
      start += 64;
    }
  }
}

global_memory::reached& global_memory::reach(word address, std::size_t size) {
  reached& below = std::prev(regions_.upper_bound(address))->second;
  if (below.holds(address, size)) return below;
  const region found = find_(address, size);
  reached& added = regions_[found.address];
  static_cast<region&>(added) = found;
  return added;
}

std::vector<touched_range> global_memory::touched() const {
  std::vector<touched_range> all;
  for (const auto& [address, each] : regions_) {
    for (const access how : {access::read, access::write, access::atomic}) {
      each.touched[static_cast<std::size_t>(how)].list(each.origin(), how, all);
    }
  }
  return all;
}

}  // namespace sim::ptx
