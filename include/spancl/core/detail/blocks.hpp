#pragma once

// Buffers with their element type erased, as backends and composed algorithms see them.
// `Byte` is `const std::byte` for what is read and `std::byte` for what is written.

#include <spancl/core/buffer.hpp>
#include <spancl/core/element.hpp>

#include <cstddef>
#include <span>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

template <class Byte>
struct block {
  Byte* data = nullptr;
  std::size_t count = 0;  // elements, not bytes
};

using input = block<const std::byte>;
using output = block<std::byte>;

template <class Byte, class Buffer>
[[SPANCL_DETAIL_INLINE]] inline block<Byte> block_of(Buffer&& buffer) {
  if constexpr (may_be_unsupported<Buffer>) {
    if (given_traits<Buffer>::unsupported(buffer) != nullptr) return {};  // it will be refused
  }
  return {reinterpret_cast<Byte*>(detail::data_of(buffer)), detail::count_of(buffer)};
}

template <class Buffer>
[[SPANCL_DETAIL_INLINE]] inline input input_of(Buffer& buffer) {
  return block_of<const std::byte>(buffer);
}

template <class Buffer>
[[SPANCL_DETAIL_INLINE]] inline output output_of(Buffer& buffer) {
  return block_of<std::byte>(buffer);
}

/// One block per rank, all of one size, end to end.
template <class Byte>
struct even_blocks {
  Byte* data;
  std::size_t count;  // of each
  std::size_t element_size;

  block<Byte> operator[](int rank) const {
    return {data + (static_cast<std::size_t>(rank) * count * element_size), count};
  }
};

/// One block per rank, placed by a `layout`.
template <class Byte>
struct packed_blocks {
  Byte* data;
  const std::size_t* offsets;  // one more than there are ranks, in units of `width` elements
  std::size_t width;           // 0 on a rank that does not use the buffer
  std::size_t element_size;

  [[nodiscard]] std::size_t offset(int rank) const { return offsets[rank] * width; }
  [[nodiscard]] std::size_t count(int rank) const {
    const std::size_t* own = offsets + rank;
    return (own[1] - own[0]) * width;
  }

  [[SPANCL_DETAIL_INLINE]] block<Byte> operator[](int rank) const {
    const std::size_t start = offsets[rank] * width;
    return {data + (start * element_size), (offsets[rank + 1] * width) - start};
  }
};

/// One block per rank, each anywhere.
template <class Byte>
struct listed_blocks {
  const block<Byte>* blocks;

  block<Byte> operator[](int rank) const { return blocks[rank]; }
};

/// One of a fused call's buffers, which may differ in type.
struct typed_block : input {
  element type;

  [[nodiscard]] std::size_t bytes() const { return count * type.size; }
};

/// A block or any of the lists above, for the checks that are off the fast path.
class operand {
 public:
  /// A side that the call does not have.
  operand() = default;

  template <class Byte>
  explicit operand(block<Byte> single) : single_{single.data, single.count} {}

  template <class Blocks>
    requires requires(const Blocks& blocks) { blocks[0]; }
  explicit operand(const Blocks& blocks)
      : source_(&blocks), at_([](const void* source, int rank) {
          const auto one = (*static_cast<const Blocks*>(source))[rank];
          return input{one.data, one.count};
        }) {}

  explicit operand(const std::vector<typed_block>& parts) : parts_(parts) {}

  /// Whether it has a block for each rank.
  [[nodiscard]] bool is_list() const { return at_ != nullptr; }

  /// A packed call's buffers. Then it has no block of any rank.
  [[nodiscard]] std::span<const typed_block> parts() const { return parts_; }

  /// Gives `visit` each of its blocks, and that block's index if it may have several.
  template <class Visit>
  void for_each(element type, int ranks, Visit visit) const {
    for (std::size_t at = 0; at < parts_.size(); ++at)
      visit(parts_[at], parts_.size() > 1 ? static_cast<int>(at) : -1);
    for (int rank = 0; parts_.empty() && rank < (is_list() ? ranks : 1); ++rank) {
      visit(typed_block{(*this)[rank], type}, is_list() ? rank : -1);
    }
  }

  input operator[](int rank) const { return is_list() ? at_(source_, rank) : single_; }

 private:
  input single_;
  std::span<const typed_block> parts_;
  const void* source_ = nullptr;
  input (*at_)(const void*, int) = nullptr;
};

}  // namespace SPANCL_NAMESPACE::detail
