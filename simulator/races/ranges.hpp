// Turns the ranges that work reports into few enough to look up one by one.
#pragma once

#include "races/races.hpp"

namespace sim {

/// Some bytes of one page. Every [begin, end) given to it must lie in that page.
class page_mask {
 public:
  static constexpr std::size_t span = 4096;

  void insert(std::uintptr_t begin, std::uintptr_t end);
  void intersect(const page_mask& other);
  void subtract(const page_mask& other);
  [[nodiscard]] bool contains(std::uintptr_t address) const;
  [[nodiscard]] bool empty() const;

 private:
  // A kernel can leave millions of ranges, and std::array is slow in an unoptimised build.
  static constexpr std::size_t word_bits = 64;
  std::uint64_t words_[span / word_bits] = {};
};

/// All of [begin, end), or `only` some of it.
struct used_bytes {
  std::uintptr_t begin;
  std::uintptr_t end;
  use how;
  std::shared_ptr<page_mask> only = nullptr;
};

/// Joins ranges that meet, and packs the short ones of a strided access into a mask for each page.
/// It leaves out pageable memory, which can change its meaning unseen, and overruns, which have a
/// report of their own.
std::vector<used_bytes> packed(const std::vector<byte_range>& ranges);

}  // namespace sim
