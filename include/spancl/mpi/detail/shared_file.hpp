#pragma once

#include <spancl/core/detail/descriptor.hpp>
#include <spancl/core/detail/text.hpp>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE::detail::host {

/// A mapping of a file in /dev/shm, which has one part for each rank.
///
/// MPI's own shared windows will not do. They reserve no space, so a full /dev/shm gives a hang or
/// SIGBUS, and freeing one waits for every rank, with no deadline.
class shared_file {
 public:
  shared_file() = default;
  shared_file(const shared_file&) = delete;
  shared_file& operator=(const shared_file&) = delete;

  ~shared_file() {
    if (data_ != nullptr) ::munmap(data_, bytes_);
  }

  /// Makes an empty file, unless `bytes` more would leave too little for MPI and NCCL, whose
  /// segments take their space only as they are used.
  static bool create(std::string_view token, std::size_t bytes, std::size_t ranks) {
    constexpr std::size_t spare_for_each_rank = std::size_t{16} << 20U;
    struct statvfs space{};
    if (::statvfs(folder, &space) != 0) return false;
    const std::size_t spare =
        std::min<std::size_t>(space.f_blocks * space.f_frsize / 2, ranks * spare_for_each_rank);
    return space.f_bavail * space.f_frsize >= bytes + spare && open(token, O_CREAT | O_EXCL);
  }

  /// The memory lasts for as long as some process maps it.
  static void remove(std::string_view token) { ::unlink(path_of(token).c_str()); }

  /// Maps the whole file, and reserves part `rank` of it, which then lies near this rank's core.
  /// The other parts may be touched once their ranks have reserved them.
  bool map(std::string_view token, std::size_t part_bytes, std::size_t rank, std::size_t ranks) {
    const descriptor file = open(token, 0);
    rlimit longest{};  // to exceed it raises a signal
    if (!file || ::getrlimit(RLIMIT_FSIZE, &longest) != 0 ||
        longest.rlim_cur < part_bytes * ranks) {
      return false;
    }
    int code = EINTR;
    while (code == EINTR) {
      code = ::posix_fallocate(file.get(), static_cast<off_t>(rank * part_bytes),
                               static_cast<off_t>(part_bytes));
    }
    if (code != 0) return false;
    void* const data =
        ::mmap(nullptr, part_bytes * ranks, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (data == MAP_FAILED) return false;
    data_ = data;
    bytes_ = part_bytes * ranks;
    return true;
  }

  [[nodiscard]] void* data() const { return data_; }

 private:
  static constexpr const char* folder = "/dev/shm";

  static std::string path_of(std::string_view token) { return concat(folder, "/spancl-", token); }

  static descriptor open(std::string_view token, int flags) {
    const std::string path = path_of(token);
    return descriptor(
        [&] { return ::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | flags, 0600); });
  }

  void* data_ = nullptr;
  std::size_t bytes_ = 0;
};

}  // namespace SPANCL_NAMESPACE::detail::host
