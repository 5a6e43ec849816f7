#pragma once

// What `SPANCL_TRACE` writes: a file for each rank in the JSON trace format of Chrome and Perfetto.

#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>
#include <spancl/core/observer.hpp>
#include <spancl/detail/trace/file.hpp>
#include <spancl/detail/trace/json.hpp>

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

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
    const std::lock_guard lock(mutex_);
    std::string event = concat(R"({"ph":")", is_beginning ? "B" : "E", R"(","ts":)",
                               std::chrono::duration_cast<std::chrono::microseconds>(now).count(),
                               R"(,"pid":)", call.global_rank, R"(,"tid":)", ::syscall(SYS_gettid),
                               R"(,"cat":"spancl","name":)", quote(call.kind));
    if (is_beginning) {
      event += concat(R"(,"args":{"group":)", json_string_(call.group), R"(,"rank":)", call.rank,
                      R"(,"number":)", call.number, R"(,"bytes":)", call.bytes, R"(,"where":)",
                      json_string_(concat(call.where)),
                      call.label.empty() ? "" : R"(,"label":)" + json_string_(call.label), "}");
    }
    files_.try_emplace(call.global_rank, folder_, call.global_rank).first->second.add(event + "}");
  } catch (const std::exception&) {  // out of memory: the event is lost
  }

  const std::string folder_;
  const std::shared_ptr<call_observer> next_;
  std::mutex mutex_;
  json_quoter json_string_;
  std::map<int, trace_file> files_;  // one process may have several ranks
};

}  // namespace SPANCL_NAMESPACE::detail
