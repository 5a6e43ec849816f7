// What all NCCL entry points share: the version, the variables and the way they fail.
#pragma once

#include <nccl.h>

#include <functional>
#include <optional>
#include <string>

namespace sim {

/// The version that the simulator reports and behaves like, as ncclGetVersion gives it.
int nccl_version();

/// Ends the process, as an unresolved symbol would, if `function` is newer than that version.
void introduced_in(int version, const char* function);

/// An NCCL variable, from the environment or an nccl.conf file.
std::optional<std::string> nccl_variable(const std::string& name);

/// A numeric NCCL variable. Like NCCL, this reads each once per process.
std::optional<long long> nccl_parameter(const std::string& name);

/// Prints `text` if NCCL_DEBUG asks for warnings.
void debug_note(const std::string& text);

/// Thrown inside the simulator, and returned as a code at its edge.
struct nccl_failure {
  ncclResult_t code;
};

/// Throws `code`, and leaves `why`, unless empty, for ncclGetLastError.
[[noreturn]] void fail(ncclResult_t code, const std::string& why = "");

void require_argument(const void* pointer, const char* call, const char* name);

/// Runs `body`, and turns an NCCL or CUDA failure into a code.
ncclResult_t attempt(const std::function<void()>& body);

/// Runs the body of an entry point under the lock.
ncclResult_t nccl_call(const std::function<void()>& body);

}  // namespace sim
