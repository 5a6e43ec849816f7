#pragma once

#include <spancl/bootstrap/detail/posix.hpp>
#include <spancl/bootstrap/directory_store.hpp>
#include <spancl/core/detail/codec.hpp>
#include <spancl/core/detail/output.hpp>

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE {
namespace detail {

/// The files of a `directory_store`: one for each key, in a folder of the job's own.
class store_folder final : public store {
 public:
  store_folder(std::string_view directory, std::string_view job_id)
      : directory_(directory), name_(concat("spancl-", ::geteuid(), "-", digest(job_id))) {
    enter_once();
  }

  ~store_folder() override {
    if (folder_) leave();
  }

  void set(std::string_view key, std::string_view value) override {
    enter_once();
    const std::string draft = "draft-" + random_token();
    try {
      write_all(open_file(draft, O_WRONLY | O_CREAT | O_EXCL), value);
      if (::renameat(folder_.get(), draft.c_str(), folder_.get(), digest(key).c_str()) < 0) {
        throw_errno("cannot write in ", path_);
      }
    } catch (const backend_error&) {
      ::unlinkat(folder_.get(), draft.c_str(), 0);
      throw;
    }
  }

  std::optional<std::string> get(std::string_view key, std::chrono::milliseconds wait) override {
    enter_once();
    const std::string name = digest(key);
    std::optional<std::string> value;
    poll_until(
        wait,
        [&] {
          // Opening the folder makes an NFS client forget that the file was absent.
          open_at(folder_.get(), ".", O_RDONLY | O_DIRECTORY);
          if (const descriptor file = open_file(name, O_RDONLY)) value = read_all(file);
          return value.has_value();
        },
        remote_backoff);
    return value;
  }

  std::int64_t add(std::string_view key, std::int64_t amount) override {
    enter_once();
    const std::string name = digest(key);
    descriptor file;
    const bool locked = poll_until(
        store_timeout,
        [&] {
          file = open_file(name, O_RDWR | O_CREAT);
          return try_lock(file, name, LOCK_EX);
        },
        remote_backoff);
    if (!locked) throw_locked();
    std::string counter = read_all(file);
    const std::int64_t sum = add_to_counter(counter, amount);
    write_all(file, counter);
    return sum;
  }

  void erase(std::string_view key) override {
    enter_once();
    if (::unlinkat(folder_.get(), digest(key).c_str(), 0) < 0 && errno != ENOENT) {
      throw_errno("cannot remove a file in ", path_);
    }
  }

 private:
  // Every user holds a shared lock on this file, which the system drops if the process is killed.
  static constexpr const char* users_file = "users";

  static descriptor open_at(int folder, const std::string& name, int flags) {
    return descriptor(
        [&] { return ::openat(folder, name.c_str(), flags | O_CLOEXEC, S_IRUSR | S_IWUSR); });
  }

  /// Empty if the file does not exist and is not to be created.
  [[nodiscard]] descriptor open_file(const std::string& name, int flags) const {
    descriptor file = open_at(folder_.get(), name, flags);
    if (!file && ((flags & O_CREAT) != 0 || (errno != ENOENT && errno != ESTALE))) {
      throw_errno("cannot open a file in ", path_);
    }
    return file;
  }

  [[nodiscard]] std::string read_all(const descriptor& file) const {
    std::string bytes;
    std::array<char, 4096> block{};
    while (true) {
      const ssize_t count = ::read(file.get(), block.data(), block.size());
      if (count == 0) return bytes;
      if (count > 0) bytes.append(block.data(), static_cast<std::size_t>(count));
      if (count < 0 && errno != EINTR) throw_errno("cannot read in ", path_);
    }
  }

  void write_all(const descriptor& file, std::string_view bytes) const {
    for (std::size_t done = 0; done < bytes.size();) {
      const std::string_view rest = bytes.substr(done);
      const ssize_t count = write_quietly(file.get(), rest, static_cast<off_t>(done));
      if (count > 0) done += static_cast<std::size_t>(count);
      if (count < 0 && errno != EINTR) throw_errno("cannot write in ", path_);
    }
  }

  /// False if another process holds the lock, or removed the file after it was opened.
  [[nodiscard]] bool try_lock(const descriptor& file, const std::string& name, int kind) const {
    if (::flock(file.get(), kind | LOCK_NB) < 0) {
      if (errno == EWOULDBLOCK || errno == EINTR) return false;
      throw_errno("cannot lock a file in ", path_);
    }
    struct stat held{};
    struct stat named{};
    return ::fstat(file.get(), &held) == 0 &&
           ::fstatat(folder_.get(), name.c_str(), &named, 0) == 0 && held.st_ino == named.st_ino;
  }

  [[noreturn]] void throw_locked() const {
    throw backend_error(
        concat("another process has kept a file in ", path_, " locked for ", store_timeout));
  }

  /// A launcher may make the store and then fork the ranks, each of which opens the folder anew.
  void enter_once() {
    if (entered_by_ == ::getpid()) return;
    const std::lock_guard lock(mutex_);
    if (entered_by_ == ::getpid()) return;
    parent_ = open_at(AT_FDCWD, directory_, O_PATH | O_DIRECTORY);
    if (!parent_) {
      const std::string cause = describe_errno(errno);
      throw config_error(concat("cannot keep a store in ", quote(directory_), ": ", cause));
    }
    // The last user of an earlier run may be removing the folder just now.
    if (!poll_until(store_timeout, [&] { return enter(); }, remote_backoff)) throw_locked();
    entered_by_ = ::getpid();
  }

  bool enter() {
    if (::mkdirat(parent_.get(), name_.c_str(), S_IRWXU) < 0 && errno != EEXIST) {
      throw_errno("cannot create ", path_);
    }
    folder_ = descriptor();  // closing it later would overwrite errno
    folder_ = open_at(parent_.get(), name_, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (!folder_ && errno == ENOENT) return false;
    struct stat status{};
    if (!folder_ || ::fstat(folder_.get(), &status) < 0) throw_errno("cannot open ", path_);
    if (status.st_uid != ::geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
      throw config_error(path_ + " is not private to this user; remove it");
    }
    membership_ = open_at(folder_.get(), users_file, O_RDWR | O_CREAT);
    if (!membership_ && errno != ENOENT) throw_errno("cannot open a file in ", path_);
    return membership_ && try_lock(membership_, users_file, LOCK_SH);
  }

  void leave() noexcept {
    membership_ = {};
    try {
      descriptor users = open_file(users_file, O_RDWR);
      if (!users || !try_lock(users, users_file, LOCK_EX)) return;
      remove_values();
      ::unlinkat(folder_.get(), users_file, 0);
      users = {};
      ::unlinkat(parent_.get(), name_.c_str(), AT_REMOVEDIR);
    } catch (...) {  // the next run removes what is left
    }
  }

  void remove_values() const {
    DIR* const listing = ::fdopendir(::fcntl(folder_.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    if (listing == nullptr) return;
    while (const dirent* entry = ::readdir(listing)) {
      const char* const name = &entry->d_name[0];
      if (std::string_view(name) != users_file) ::unlinkat(folder_.get(), name, 0);
    }
    ::closedir(listing);
  }

  const std::string directory_;
  const std::string name_;
  const std::string path_ = concat(directory_, "/", name_);
  std::mutex mutex_;
  std::atomic<pid_t> entered_by_ = 0;
  descriptor parent_;
  descriptor folder_;
  descriptor membership_;
};

}  // namespace detail

directory_store::directory_store(std::string_view directory, std::string_view job)
    : folder_(std::make_shared<detail::store_folder>(directory, job)) {}

}  // namespace SPANCL_NAMESPACE
