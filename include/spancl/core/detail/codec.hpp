#pragma once

// The one encoding of what goes through a store or a socket. Numbers are little-endian, in their
// type's size. A text or a list follows its length, of eight bytes. A struct lists its members:
//
//   static void fields(auto& self, auto visit) { visit(self.first, self.second); }

#include <spancl/core/error.hpp>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail {

template <class T>
concept encoded_as_number = std::is_integral_v<T> || std::is_enum_v<T>;

template <class T>
concept encoded_by_fields = !requires(T& value) { value.begin(); };

template <class T>
void encode_to(std::string& bytes, const T& value) {
  if constexpr (encoded_as_number<T>) {
    for (std::size_t i = 0; i < sizeof(T); ++i) {
      bytes += static_cast<char>(static_cast<std::uint64_t>(value) >> (8 * i));
    }
  } else if constexpr (encoded_by_fields<T>) {
    T::fields(value, [&](const auto&... field) { (encode_to(bytes, field), ...); });
  } else {
    encode_to(bytes, std::uint64_t{value.size()});
    for (const auto& item : value) encode_to(bytes, item);
  }
}

template <class... Values>
std::string encode(const Values&... values) {
  std::string bytes;
  (encode_to(bytes, values), ...);
  return bytes;
}

/// Takes `value` off the front of `bytes`. Throws `backend_error` if they end too soon.
template <class T>
void decode_from(std::string_view& bytes, T& value) {
  if constexpr (encoded_as_number<T>) {
    if (bytes.size() < sizeof(T)) throw backend_error("the store holds a damaged entry");
    std::uint64_t bits = 0;
    for (std::size_t i = 0; i < sizeof(T); ++i) {
      bits |= std::uint64_t{static_cast<unsigned char>(bytes[i])} << (8 * i);
    }
    value = static_cast<T>(bits);
    bytes.remove_prefix(sizeof(T));
  } else if constexpr (encoded_by_fields<T>) {
    T::fields(value, [&](auto&... field) { (decode_from(bytes, field), ...); });
  } else {
    std::uint64_t count = 0;
    for (decode_from(bytes, count); count > 0; --count) {
      value.push_back({});
      decode_from(bytes, value.back());
    }
  }
}

template <class T>
T decode(std::string_view bytes) {
  T value{};
  decode_from(bytes, value);
  return value;
}

inline constexpr std::size_t counter_size = sizeof(std::uint64_t);

/// Adds to the counter kept in `bytes`, wrapping on overflow, and returns its new value.
inline std::int64_t add_to_counter(std::string& bytes, std::int64_t amount) {
  bytes.resize(counter_size);
  const std::uint64_t sum = decode<std::uint64_t>(bytes) + static_cast<std::uint64_t>(amount);
  bytes = encode(sum);
  return static_cast<std::int64_t>(sum);
}

}  // namespace SPANCL_NAMESPACE::detail
