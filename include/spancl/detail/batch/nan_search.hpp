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
inline std::optional<std::size_t> find_nan(const memory_reader& read, input values, element type) {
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
      : read_(state.reader_for(c)), call_(c) {
    for (int rank = 0; rank < (in.is_list() ? state.size : 1); ++rank) {
      // Blocks that a layout has cut from one buffer are counted as that buffer.
      const input next = in[rank];
      is_one_buffer_ = is_one_buffer_ && (next.count == 0 || end_ == nullptr || next.data == end_);
      if (next.count != 0) end_ = next.data + (next.count * c.type.size);
      blocks_.push_back(next);
    }
  }

  /// Why the call is refused, or nothing.
  std::string operator()() const {
    if (!read_) return "";
    std::size_t before = 0;
    for (std::size_t block = 0; block < blocks_.size(); ++block) {
      if (const auto index = find_nan(read_, blocks_[block], call_.type)) {
        return is_one_buffer_ ? concat("input has a NaN at index ", before + *index)
                              : concat("input block ", block, " has a NaN at index ", *index);
      }
      before += blocks_[block].count;
    }
    const input factor{static_cast<const std::byte*>(call_.op.device_factor), 1};
    const element lane{call_.type.type, 1, bytes_in(call_.type.type)};
    return factor.data != nullptr && find_nan(read_, factor, lane) ? "the factor is a NaN" : "";
  }

 private:
  memory_reader read_;
  call call_;
  std::vector<input> blocks_;
  const std::byte* end_ = nullptr;
  bool is_one_buffer_ = true;
};

}  // namespace SPANCL_NAMESPACE::detail
