#pragma once

// Looking for a NaN in a call's input, for `options::check_nan`.

#include <spancl/detail/state/communicator_state.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Goes by the bits, so that it also works under -ffast-math. A magnitude above `largest` is a NaN.
template <class Bits>
std::size_t count_before_nan(const std::byte* data, std::size_t count, Bits largest) {
  for (std::size_t at = 0; at < count; ++at) {
    Bits bits = 0;
    std::memcpy(&bits, data + (at * sizeof bits), sizeof bits);
    if ((bits & (static_cast<Bits>(-1) >> 1U)) > largest) return at;
  }
  return count;
}

inline std::size_t count_before_nan(const std::byte* data, std::size_t count, scalar type) {
  switch (type) {
    case scalar::float64: return count_before_nan(data, count, std::uint64_t{0x7ff} << 52U);
    case scalar::float32: return count_before_nan(data, count, std::uint32_t{0x7f800000});
    case scalar::float16: return count_before_nan(data, count, std::uint16_t{0x7c00});
    case scalar::bfloat16: return count_before_nan(data, count, std::uint16_t{0x7f80});
    case scalar::float8_e5m2: return count_before_nan(data, count, std::uint8_t{0x7c});
    default: return count_before_nan(data, count, std::uint8_t{0x7e});  // e4m3 has no infinity
  }
}

/// The index of the first element of `values` that has a NaN in a lane.
inline std::optional<std::size_t> find_nan(const memory_reader& read, const typed_block& values) {
  const element type = values.type;
  if (!is_number(type.type) || is_integer(type.type)) return std::nullopt;
  const std::size_t lane = bytes_in(type.type);
  const std::size_t lanes = values.count * type.lanes;
  const std::size_t most = (std::size_t{1} << 22U) / lane;
  std::vector<std::byte> room(std::min(lanes, most) * lane);
  for (std::size_t first = 0; first < lanes; first += most) {
    const std::size_t count = std::min(most, lanes - first);
    read(values.data + (first * lane), room.data(), count * lane);
    const std::size_t before = count_before_nan(room.data(), count, type.type);
    if (before != count) return (first + before) / type.lanes;
  }
  return std::nullopt;
}

/// The search of one call's input. It may outlive the call's arguments, as in a batch.
class nan_search {
 public:
  nan_search(communicator_state& state, const call& c, const operand& in)
      : read_(state.reader_for(c)), is_list_(in.is_list()) {
    // Blocks that a layout has cut from one buffer are counted as that buffer.
    bool is_one_buffer = in.is_list();
    std::size_t total = 0;
    in.for_each(c.type, state.size, [&](const typed_block& one, int index) {
      if (one.count == 0) return;
      if (!parts_.empty() && one.data != end_of(parts_.back().values)) is_one_buffer = false;
      parts_.push_back({one, index});
      total += one.count;
    });
    if (is_one_buffer && total != 0) parts_ = {{{{parts_.front().values.data, total}, c.type}, -1}};
    if (c.op.device_factor == nullptr || parts_.empty()) return;
    const scalar lane = parts_.front().values.type.type;
    factor_ = {{static_cast<const std::byte*>(c.op.device_factor), 1}, {lane, 1, bytes_in(lane)}};
  }

  /// Why the call is refused, or nothing.
  std::string operator()() const {
    if (!read_) return "";
    for (const auto& [values, index] : parts_) {
      if (const auto at = find_nan(read_, values)) {
        return concat(buffer_name("input", index).text(is_list_), " has a NaN at index ", *at);
      }
    }
    return find_nan(read_, factor_) ? "the factor is a NaN" : "";
  }

 private:
  struct part {
    typed_block values;
    int index;  // in its list, or negative
  };

  static const std::byte* end_of(const typed_block& one) { return one.data + one.bytes(); }

  memory_reader read_;
  bool is_list_;
  std::vector<part> parts_;
  typed_block factor_{};
};

}  // namespace SPANCL_NAMESPACE::detail
