#include "races/ranges.hpp"

#include <algorithm>
#include <map>

namespace sim {
namespace {

constexpr std::size_t fewest_worth_masks = 16;
constexpr std::size_t longest_in_mask = 256;

class page_collector {
 public:
  void add(std::uintptr_t begin, std::uintptr_t end, use how) {
    const std::uintptr_t index = begin / page_mask::span;
    if (mask_ == nullptr || last_->begin / page_mask::span != index || last_->how != how) {
      last_ = &pages_.try_emplace({how, index}, used_bytes{begin, end, how}).first->second;
      if (!last_->only) last_->only = std::make_shared<page_mask>();
      mask_ = last_->only.get();
    }
    if (begin < last_->begin) last_->begin = begin;
    if (end > last_->end) last_->end = end;
    mask_->insert(begin, end);
  }

  void list(std::vector<used_bytes>& into) const {
    for (const auto& [key, each] : pages_) into.push_back(each);
  }

 private:
  std::map<std::pair<use, std::uintptr_t>, used_bytes> pages_;
  used_bytes* last_ = nullptr;
  page_mask* mask_ = nullptr;
};

std::vector<used_bytes> joined(std::vector<used_bytes> whole) {
  std::ranges::sort(whole, {},
                    [](const used_bytes& each) { return std::pair(each.how, each.begin); });
  std::vector<used_bytes> fewer;
  for (const used_bytes& next : whole) {
    if (fewer.empty() || fewer.back().how != next.how || fewer.back().end < next.begin) {
      fewer.push_back(next);
    } else {
      fewer.back().end = std::max(fewer.back().end, next.end);
    }
  }
  return fewer;
}

}  // namespace

void page_mask::insert(std::uintptr_t begin, std::uintptr_t end) {
  while (begin < end) {
    const std::size_t first = begin % word_bits;
    const std::size_t count = end - begin < word_bits - first ? end - begin : word_bits - first;
    words_[begin % span / word_bits] |= (UINT64_MAX >> (word_bits - count)) << first;
    begin += count;
  }
}

void page_mask::intersect(const page_mask& other) {
  for (std::size_t i = 0; i < span / word_bits; ++i) words_[i] &= other.words_[i];
}

void page_mask::subtract(const page_mask& other) {
  for (std::size_t i = 0; i < span / word_bits; ++i) words_[i] &= ~other.words_[i];
}

bool page_mask::contains(std::uintptr_t address) const {
  return ((words_[address % span / word_bits] >> (address % word_bits)) & 1U) != 0;
}

bool page_mask::empty() const {
  std::uint64_t any = 0;
  for (const std::uint64_t word : words_) any |= word;
  return any == 0;
}

std::vector<used_bytes> packed(const std::vector<byte_range>& ranges) {
  std::vector<used_bytes> whole;
  page_collector pages;
  const bool are_many = ranges.size() >= fewest_worth_masks;
  const allocation* block = nullptr;
  for (const auto& [address, size, how] : ranges) {
    if (size == 0) continue;
    if (block == nullptr || !block->holds(address, size)) {
      block = find_allocation(address);
      if (block != nullptr ? !block->holds(address, size) : !is_reserved_address(address)) continue;
    }
    const auto begin = reinterpret_cast<std::uintptr_t>(address);
    if (are_many && size <= longest_in_mask &&
        (begin % page_mask::span) + size <= page_mask::span) {
      pages.add(begin, begin + size, how);
    } else {
      whole.push_back({begin, begin + size, how});
    }
  }
  whole = joined(std::move(whole));
  pages.list(whole);
  return whole;
}

}  // namespace sim
