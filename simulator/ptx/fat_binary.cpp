#include "ptx/fat_binary.hpp"

#include "ptx/ptx.hpp"

#include <lz4.h>
#include <zstd.h>

#include <algorithm>
#include <cstring>

namespace sim::ptx {
namespace {

// NVIDIA does not document these. They are what nvcc 12 and 13 write.
struct wrapper {
  std::uint32_t magic;
  std::uint32_t version;  // 2 after device linking
  const char* container;
};

struct container_header {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_size;
  std::uint64_t entries_size;
};

struct entry_header {
  std::uint16_t kind;
  std::uint16_t version;
  std::uint32_t header_size;
  std::uint64_t payload_size;
  std::uint32_t compressed_size;
  std::array<std::uint32_t, 2> unused;
  std::uint32_t architecture;
  std::uint64_t name;
  std::uint64_t flags;
  std::uint64_t reserved;
  std::uint64_t unpacked_size;
};

constexpr std::uint32_t container_magic = 0xba55ed50;
constexpr std::uint16_t ptx_kind = 1;
constexpr std::uint64_t lz4_flag = 0x2000;
constexpr std::uint64_t zstd_flag = 0x8000;
constexpr int simulated_architecture = 90;

template <class Header>
Header header_at(const void* bytes) {
  Header header;
  std::memcpy(&header, bytes, sizeof header);
  return header;
}

int distance_from_simulated(const char* entry) {
  const auto architecture = static_cast<int>(header_at<entry_header>(entry).architecture);
  return architecture <= simulated_architecture ? simulated_architecture - architecture
                                                : architecture;
}

std::string unpacked(const entry_header& entry, const char* payload) {
  if ((entry.flags & (lz4_flag | zstd_flag)) == 0) return {payload, entry.payload_size};
  std::string text(entry.unpacked_size, '\0');
  const std::size_t size =
      (entry.flags & zstd_flag) != 0
          ? ZSTD_decompress(text.data(), text.size(), payload, entry.compressed_size)
          : static_cast<std::size_t>(LZ4_decompress_safe(payload, text.data(),
                                                         static_cast<int>(entry.compressed_size),
                                                         static_cast<int>(text.size())));
  if (size != text.size()) throw fault("cannot run: its PTX cannot be decompressed");
  return text;
}

}  // namespace

embedded_ptx extract_ptx(const void* fat_binary) {
  const auto outer = header_at<wrapper>(fat_binary);
  const auto container = header_at<container_header>(outer.container);
  if (container.magic != container_magic) {
    throw fault("cannot run: its device code is not in the format of nvcc 12 or 13");
  }
  std::vector<const char*> candidates;
  const char* next = outer.container + container.header_size;
  for (const char* const end = next + container.entries_size; next < end;) {
    const auto entry = header_at<entry_header>(next);
    if (entry.kind == ptx_kind) candidates.push_back(next);
    next += entry.header_size + entry.payload_size;
  }
  if (candidates.empty()) {
    throw fault(outer.version == 2
                    ? "has no PTX, as it was linked with -rdc=true. Build it with -rdc=false"
                    : "has no PTX. Give nvcc -gencode arch=compute_80,code=compute_80 as well");
  }
  const char* const chosen = std::ranges::min(candidates, {}, distance_from_simulated);
  const auto entry = header_at<entry_header>(chosen);
  std::string text = unpacked(entry, chosen + entry.header_size);
  text.resize(std::strlen(text.c_str()));  // it is padded with zeros
  return {std::move(text), static_cast<int>(entry.architecture)};
}

}  // namespace sim::ptx
