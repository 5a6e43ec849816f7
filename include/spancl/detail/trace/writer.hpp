#pragma once

// What `SPANCL_TRACE` writes: a file for each rank in the JSON trace format of Chrome and Perfetto,
// with one event on each line. spancl-report reads every version of it.

#include <spancl/core/detail/process_name.hpp>
#include <spancl/core/detail/token.hpp>
#include <spancl/core/error.hpp>
#include <spancl/core/options.hpp>
#include <spancl/detail/trace/file.hpp>
#include <spancl/detail/trace/json.hpp>
#include <spancl/detail/trace/link.hpp>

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
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Throws `config_error` if the folder is unusable.
inline void make_trace_folder(std::string_view folder) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = folder.find('/', end + 1);
    ::mkdir(std::string(folder.substr(0, end)).c_str(), 0777);
  }
  if (::access(concat(folder, "/.").c_str(), W_OK | X_OK) != 0) {
    throw config_error(concat(
        "SPANCL_TRACE is ", quote(folder),
        ", which is no folder that can be written: ", std::generic_category().message(errno)));
  }
}

/// What the communicators of one rank of a job share.
struct rank_trace {
  rank_trace(std::string_view its_folder, int rank, int ranks)
      : folder(its_folder), global_rank(rank), job_size(ranks) {}

  const std::string folder;
  const int global_rank;
  const int job_size;
  std::mutex mutex;
  std::string job;  // empty without a store
  json_quoter json_string;
  std::optional<trace_file> file;
  std::map<std::string, int> namesakes;  // how many groups have had this name and these members
  int last_track = 1 << 22;              // above any thread's id
};

/// Writes each call's beginning and end apart, so that a call which never returns is in the trace.
/// Launches have a track for each communicator.
class trace_writer final : public trace_link {
 public:
  trace_writer(std::shared_ptr<rank_trace> of_rank, const options& settings,
               const std::vector<int>& members, int rank, bool is_on_gpu)
      : shared(std::move(of_rank)) {
    const std::lock_guard lock(shared->mutex);
    track_ = ++shared->last_track;
    // Members make their common groups in the same order.
    const std::string group =
        to_hex(stable_hash(concat(quote(settings.name), join(members, members.size()))));
    introduction_ =
        concat(R"("name":"thread_name","args":{"name":)", shared->json_string(settings.name),
               R"(,"id":")", group, "-", ++shared->namesakes[group], R"(","rank":)", rank,
               R"(,"size":)", members.size(), R"(,"backend":)", quote(is_on_gpu ? "nccl" : "mpi"),
               settings.checked ? R"(,"checked":true})" : "}");
  }

  void name_job(std::string_view token) override {
    const std::lock_guard lock(shared->mutex);
    shared->job = to_hex(stable_hash(token));
  }

  void begin(const call_info& call, const traced_call& more) noexcept override {
    write("B", trace_clock::now(), ::syscall(SYS_gettid), [&] {
      json_quoter& json_string = shared->json_string;
      return concat(R"("cat":"spancl","name":)", quote(call.kind), R"(,"args":{"group":)",
                    json_string(call.group), R"(,"rank":)", call.rank, R"(,"number":)", call.number,
                    R"(,"bytes":)", call.bytes, R"(,"where":)", json_string(concat(call.where)),
                    call.label.empty() ? "" : R"(,"label":)" + json_string(call.label),
                    more.peer < 0 ? "" : concat(R"(,"peer":)", more.peer),
                    more.is_grouped ? R"(,"grouped":true)" : "", R"(,"track":)", track_,
                    R"(,"index":)", more.index, "}");
    });
  }

  void end(const call_info& call) noexcept override {
    write("E", trace_clock::now(), ::syscall(SYS_gettid),
          [&] { return concat(R"("name":)", quote(call.kind)); });
  }

  void add(const traced_launch& launch) noexcept override {
    write("X", launch.start, track_, [&] {
      return concat(R"("dur":)", microseconds(launch.end - launch.start),
                    R"(,"name":"launch","args":{"first":)", launch.first_call, R"(,"last":)",
                    launch.last_call, "}");
    });
  }

  const std::shared_ptr<rank_trace> shared;

 private:
  static std::string microseconds(std::chrono::nanoseconds time) {
    const auto count = time.count() > 0 ? time.count() : 0;
    return concat(count / 1000, ".", concat(1000 + (count % 1000)).substr(1));
  }

  void write(const char* phase, trace_clock::time_point time, long track,
             function_ref<std::string()> rest) noexcept try {
    const std::lock_guard lock(shared->mutex);
    const auto add_event = [&](const char* its_phase, long its_track, const std::string& fields) {
      shared->file->add(concat(R"({"ph":")", its_phase, R"(","ts":)",
                               microseconds(time.time_since_epoch()), R"(,"pid":)",
                               shared->global_rank, R"(,"tid":)", its_track, ",", fields, "}"));
    };
    if (!shared->file) {
      shared->file.emplace(shared->folder, shared->global_rank);
      add_event("M", 0,
                concat(R"("name":"process_name","args":{"name":"rank )", shared->global_rank,
                       R"(","version":2,"job":")", shared->job, R"(","size":)", shared->job_size,
                       R"(,"host":)", shared->json_string(host_name()), "}"));
    }
    if (!introduction_.empty()) add_event("M", track_, std::exchange(introduction_, {}));
    add_event(phase, track, rest());
  } catch (const std::exception&) {  // out of memory: the event is lost
  }

  int track_ = 0;
  std::string introduction_;  // until its first call
};

}  // namespace SPANCL_NAMESPACE::detail
