#pragma once

#include <spancl/core/detail/descriptor.hpp>
#include <spancl/core/detail/output.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>

namespace SPANCL_NAMESPACE::detail {

/// One rank's file. Each event is one unbuffered write that also closes the array, so the file is
/// whole however the process ends.
class trace_file {
 public:
  trace_file(const std::string& folder, int global_rank) {
    // An earlier run's file, or another communicator's, is kept.
    for (int earlier = 0; !file_; ++earlier) {
      path_ =
          concat(folder, "/rank-", global_rank, earlier != 0 ? concat(".", earlier) : "", ".json");
      file_ = descriptor(
          [&] { return ::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666); });
      if (!file_ && errno != EEXIST) {
        give_up();
        return;
      }
    }
  }

  void add(std::string_view event) {
    if (!file_) return;
    const std::string text = concat(end_ == 0 ? "[\n" : ",\n", event, closing);
    errno = ENOSPC;  // which a short write does not set
    if (write_quietly(file_.get(), text, end_) == std::ssize(text)) {
      end_ += std::ssize(text) - std::ssize(closing);
    } else {
      give_up();
    }
  }

 private:
  static constexpr std::string_view closing = "\n]\n";

  /// A trace is not worth the job.
  void give_up() {
    const std::string cause = std::generic_category().message(errno);
    print_report(concat("the trace stops, because ", path_, " cannot be written: ", cause));
    if (end_ != 0 && ::ftruncate(file_.get(), end_) == 0) write_quietly(file_.get(), closing, end_);
    file_ = {};
  }

  std::string path_;
  descriptor file_;
  off_t end_ = 0;  // where the closing bracket's line starts
};

}  // namespace SPANCL_NAMESPACE::detail
