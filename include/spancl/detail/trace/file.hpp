#pragma once

#include <spancl/core/detail/text.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// One rank's file. Each event is one unbuffered write that also closes the array, so the file is
/// whole however the process ends.
class trace_file {
 public:
  trace_file(const std::string& folder, int global_rank) {
    // An earlier run's file, or another communicator's, is kept.
    for (int earlier = 0; descriptor_ < 0; ++earlier) {
      path_ =
          concat(folder, "/rank-", global_rank, earlier != 0 ? concat(".", earlier) : "", ".json");
      descriptor_ = ::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
      if (descriptor_ < 0 && errno != EEXIST) {
        give_up();
        return;
      }
    }
    add(concat(R"({"ph":"M","name":"process_name","pid":)", global_rank,
               R"(,"args":{"name":"rank )", global_rank, "\"}}"));
  }

  trace_file(const trace_file&) = delete;
  trace_file& operator=(const trace_file&) = delete;

  ~trace_file() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  void add(std::string_view event) {
    if (descriptor_ < 0) return;
    const std::string text = concat(end_ == 0 ? "[\n" : ",\n", event, closing);
    errno = ENOSPC;  // which a short write does not set
    if (::pwrite(descriptor_, text.data(), text.size(), end_) == std::ssize(text)) {
      end_ += std::ssize(text) - std::ssize(closing);
    } else {
      give_up();
    }
  }

 private:
  static constexpr std::string_view closing = "\n]\n";

  /// A trace is not worth the job.
  void give_up() {
    static_cast<void>(std::fprintf(stderr,
                                   "spancl: the trace stops, because %s cannot be written: %s\n",
                                   path_.c_str(), std::generic_category().message(errno).c_str()));
    if (descriptor_ < 0) return;
    if (end_ != 0 && ::ftruncate(descriptor_, end_) == 0) {
      [[maybe_unused]] const auto written =
          ::pwrite(descriptor_, closing.data(), closing.size(), end_);
    }
    ::close(std::exchange(descriptor_, -1));
  }

  std::string path_;
  int descriptor_ = -1;
  off_t end_ = 0;  // where the closing bracket's line starts
};

}  // namespace SPANCL_NAMESPACE::detail
