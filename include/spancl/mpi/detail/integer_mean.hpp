#pragma once

// The exact mean of integers, whose sum need not fit their type. Each value is added as 64-bit
// words that hold 32 of its bits, which leaves room for the carries of any number of ranks.

#include <spancl/core/element.hpp>
#include <spancl/mpi/detail/arithmetic.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail::host {

template <class Integer>
class wide_sum {
 public:
  /// Adds the integer at `bytes`.
  void add(const std::byte* bytes) {
    Integer value;
    std::memcpy(&value, bytes, sizeof value);
    if constexpr (is_split) {
      words_[0] += static_cast<std::int64_t>(value & low_bits);
      words_[1] += static_cast<std::int64_t>(value >> 32U);
    } else {
      words_[0] += value;
    }
  }

  /// Rounds towards zero.
  void write_mean(int count, std::byte* bytes) const {
    Integer mean;
    if constexpr (is_split) {
      __extension__ using total = __int128;
      mean = static_cast<Integer>(((total{words_[1]} * (total{low_bits} + 1)) + words_[0]) / count);
    } else {
      mean = static_cast<Integer>(words_[0] / count);
    }
    std::memcpy(bytes, &mean, sizeof mean);
  }

 private:
  static constexpr bool is_split = sizeof(Integer) == 8;
  static constexpr std::uint32_t low_bits = 0xffffffff;

  std::array<std::int64_t, is_split ? 2 : 1> words_{};
};

/// Calls `visit(sum, at, wide_at)` for each integer in `bytes` bytes. `sum` is a `wide_sum` of
/// zero, `at` is the integer's offset, and `wide_at` is that of its sum in an array of them.
template <class Visit>
void for_each_integer(scalar type, std::size_t bytes, Visit visit) {
  const auto loop = [&]<class Integer>(Integer) {
    for (std::size_t index = 0; index < bytes / sizeof(Integer); ++index) {
      visit(wide_sum<Integer>{}, index * sizeof(Integer), index * sizeof(wide_sum<Integer>));
    }
  };
  switch (type) {
    case scalar::int8: return loop(std::int8_t{});
    case scalar::int32: return loop(std::int32_t{});
    case scalar::uint32: return loop(std::uint32_t{});
    case scalar::int64: return loop(std::int64_t{});
    case scalar::uint64: return loop(std::uint64_t{});
    default: return loop(std::uint8_t{});
  }
}

/// `out` may be the data of a term.
inline void average_integers(scalar type, std::span<const term> terms, std::byte* out,
                             std::size_t bytes) {
  for_each_integer(type, bytes, [&](auto sum, std::size_t at, std::size_t /*wide_at*/) {
    for (const term& one : terms) sum.add(one.data + at);
    sum.write_mean(static_cast<int>(terms.size()), out + at);
  });
}

/// Makes a `wide_sum` of each integer, for MPI to add word by word.
inline void widen_integers(scalar type, const std::byte* in, std::byte* sums, std::size_t bytes) {
  for_each_integer(type, bytes, [&](auto sum, std::size_t at, std::size_t wide_at) {
    sum.add(in + at);
    std::memcpy(sums + wide_at, &sum, sizeof sum);
  });
}

inline void divide_sums(scalar type, const std::byte* sums, int count, std::byte* out,
                        std::size_t bytes) {
  for_each_integer(type, bytes, [&](auto sum, std::size_t at, std::size_t wide_at) {
    std::memcpy(static_cast<void*>(&sum), sums + wide_at, sizeof sum);
    sum.write_mean(count, out + at);
  });
}

}  // namespace SPANCL_NAMESPACE::detail::host
