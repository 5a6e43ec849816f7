#include "nccl/library.hpp"

#include "cuda/device.hpp"
#include "runtime/process.hpp"

#include <strings.h>

#include <array>
#include <cstdio>
#include <cstdlib>

namespace sim {
namespace {

struct conf_files {
  conf_files() {
    read(variable("NCCL_CONF_FILE").value_or(variable("HOME").value_or("") + "/.nccl.conf"));
    read("/etc/nccl.conf");
  }

  void read(const std::string& path) {
    for (const std::string& line : lines_of(path)) {
      const std::size_t equals = line.find('=');
      if (equals != std::string::npos) values.emplace(line.substr(0, equals), &line[equals + 1]);
    }
  }

  std::map<std::string, std::string> values;
};

struct parameters : std::map<std::string, std::optional<long long>> {};
struct last_message : std::array<char, 1024> {};

void remember(const std::string& why) {
  auto& text = immortal<last_message>();
  (void)std::snprintf(text.data(), text.size(), "%s", why.c_str());
  debug_note(why);
}

}  // namespace

int nccl_version() {
  static const auto version =
      static_cast<int>(setting("SPANCL_SIM_NCCL_VERSION", NCCL_VERSION_CODE, 21801, 29999));
  return version;
}

void introduced_in(int version, const char* function) {
  if (nccl_version() >= version) return;
  die(std::string(function) + " does not exist in NCCL " + std::to_string(nccl_version()));
}

std::optional<std::string> nccl_variable(const std::string& name) {
  if (auto text = variable(name.c_str())) return text;
  const auto& values = immortal<conf_files>().values;
  const auto found = values.find(name);
  return found == values.end() ? std::nullopt : std::optional(found->second);
}

std::optional<long long> nccl_parameter(const std::string& name) {
  const auto [entry, is_new] = immortal<parameters>().try_emplace(name);
  if (is_new) {
    const std::string text = nccl_variable(name).value_or("");
    if (!text.empty()) entry->second = std::strtoll(text.c_str(), nullptr, 0);
  }
  return entry->second;
}

void debug_note(const std::string& text) {
  const std::string level = nccl_variable("NCCL_DEBUG").value_or("");
  for (const char* verbose : {"WARN", "INFO", "TRACE"}) {
    if (strcasecmp(level.c_str(), verbose) != 0) continue;
    (void)std::fprintf(stderr, "spancl simulator: NCCL WARN %s\n", text.c_str());
  }
}

void fail(ncclResult_t code, const std::string& why) {
  if (!why.empty()) remember(why);
  throw nccl_failure{code};
}

void require_argument(const void* pointer, const char* call, const char* name) {
  if (pointer != nullptr) return;
  fail(ncclInvalidArgument, std::string(call) + " : " + name + " argument is NULL");
}

ncclResult_t attempt(const std::function<void()>& body) {
  try {
    body();
    return ncclSuccess;
  } catch (const nccl_failure& failure) {
    return failure.code;
  } catch (const cuda_failure& failure) {
    remember("Cuda failure " + std::to_string(failure.code));
    return ncclUnhandledCudaError;
  }
}

ncclResult_t nccl_call(const std::function<void()>& body) {
  const state_lock lock;
  return attempt(body);
}

extern "C" {

ncclResult_t ncclGetVersion(int* version) {
  if (version == nullptr) return ncclInvalidArgument;
  *version = nccl_version();
  return ncclSuccess;
}

const char* ncclGetLastError(ncclComm_t /*unused*/) { return immortal<last_message>().data(); }

}  // extern "C"
}  // namespace sim
