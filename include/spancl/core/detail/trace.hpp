#pragma once

// What `SPANCL_TRACE` writes: a file for each rank in the JSON trace format of Chrome and Perfetto.

#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>
#include <spancl/core/observer.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// The bytes of the UTF-8 character that starts `text`, or 0 if there is none.
inline std::size_t utf8_length(std::string_view text) {
  const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(text[at]); };
  const unsigned first = byte(0);
  if (first < 0x80) return 1;
  const std::size_t length = first < 0xe0 ? 2 : (first < 0xf0 ? 3 : 4);
  if (first < 0xc2 || length > text.size()) return 0;
  unsigned code = first & (0xffU >> length);
  for (std::size_t at = 1; at < length; ++at) {
    if ((byte(at) & 0xc0U) != 0x80) return 0;
    code = code << 6U | (byte(at) & 0x3fU);
  }
  const bool is_overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  const bool is_surrogate = code >= 0xd800 && code < 0xe000;
  return is_overlong || is_surrogate || code > 0x10ffff ? 0 : length;
}

inline std::string json_string(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string json = "\"";
  while (!text.empty()) {
    const auto first = static_cast<unsigned char>(text.front());
    const std::size_t length = utf8_length(text);
    if (length == 0) {
      json += "\\ufffd";
    } else if (first < 0x20 || first == '"' || first == '\\') {
      json += concat("\\u00", digits.substr(first / 16U, 1), digits.substr(first % 16U, 1));
    } else {
      json += text.substr(0, length);
    }
    text.remove_prefix(length != 0 ? length : 1);
  }
  return json + '"';
}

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

/// Writes each call's beginning and end apart, so that a call which never returns is in the trace.
class trace_observer final : public call_observer {
 public:
  /// `next` is the user's own observer, or null. Throws `config_error` if the folder is unusable.
  trace_observer(std::string_view folder, std::shared_ptr<call_observer> next)
      : folder_(folder), next_(std::move(next)) {
    for (std::size_t end = 0; end != std::string::npos;) {
      end = folder_.find('/', end + 1);
      ::mkdir(folder_.substr(0, end).c_str(), 0777);
    }
    if (::access(concat(folder_, "/.").c_str(), W_OK | X_OK) != 0) {
      throw config_error(concat(
          "SPANCL_TRACE is ", quote(folder),
          ", which is no folder that can be written: ", std::generic_category().message(errno)));
    }
  }

  void begin(const call_info& call) noexcept override {
    write(call, true);
    if (next_) next_->begin(call);
  }

  void end(const call_info& call) noexcept override {
    if (next_) next_->end(call);
    write(call, false);
  }

 private:
  void write(const call_info& call, bool is_beginning) noexcept try {
    // The wall clock, so that the files of several machines line up.
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    std::string event = concat(R"({"ph":")", is_beginning ? "B" : "E", R"(","ts":)",
                               std::chrono::duration_cast<std::chrono::microseconds>(now).count(),
                               R"(,"pid":)", call.global_rank, R"(,"tid":)", ::syscall(SYS_gettid),
                               R"(,"cat":"spancl","name":)", json_string(call.kind));
    if (is_beginning) {
      event += concat(R"(,"args":{"group":)", json_string(call.group), R"(,"rank":)", call.rank,
                      R"(,"number":)", call.number, R"(,"bytes":)", call.bytes, R"(,"where":)",
                      json_string(concat(call.where)), "}");
    }
    const std::lock_guard lock(mutex_);
    files_.try_emplace(call.global_rank, folder_, call.global_rank).first->second.add(event + "}");
  } catch (const std::exception&) {  // out of memory: the event is lost
  }

  const std::string folder_;
  const std::shared_ptr<call_observer> next_;
  std::mutex mutex_;
  std::map<int, trace_file> files_;  // one process may have several ranks
};

}  // namespace SPANCL_NAMESPACE::detail
