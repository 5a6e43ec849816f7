// A lookup in a library's own handle passes over a preloaded one. So dlopen answers a request for
// NCCL or the CUDA runtime with the simulator, which therefore has the rest of their functions too.
#include "runtime/process.hpp"
#include "runtime/static_runtime.hpp"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nccl.h>

#include <string_view>

// dlopen searches its caller's run path, and finds that caller by the return address. So other
// requests must be passed on by a jump, also in a build that is unoptimised or instrumented.
#ifdef __clang__
#define JUMPING [[clang::disable_sanitizer_instrumentation]]
#define JUMP [[clang::musttail]] return
#else
#define JUMPING                                                                 \
  [[gnu::optimize("O2", "optimize-sibling-calls"), gnu::no_instrument_function, \
    gnu::no_profile_instrument_function, gnu::no_sanitize("address", "thread", "undefined")]]
#define JUMP return
#endif

namespace sim {
namespace {

using opener = void* (*)(const char*, int);

opener real_dlopen() { return reinterpret_cast<opener>(dlsym(RTLD_NEXT, "dlopen")); }

std::string cudart_name() { return "libcudart.so." + std::to_string(CUDART_VERSION / 1000); }

// Another major version of the runtime has other structures.
bool is_simulated(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return name == "libnccl.so" || name.starts_with("libnccl.so.2") || name == "libcudart.so" ||
         (name.starts_with("libcudart.so.") && name.starts_with(cudart_name()));
}

void* open_simulator(const char* path, int flags) {
  // The real one is loaded too, for what links it later. A bare name may be on the caller's run
  // path alone, so only a wrong path is an error.
  const bool is_missing = real_dlopen()(path, flags) == nullptr;
  if (is_missing && std::string_view(path).find('/') != std::string_view::npos) return nullptr;
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&open_simulator), &self);
  return real_dlopen()(self.dli_fname, RTLD_LAZY);
}

[[gnu::noinline]] opener opener_for(const char* path, const void* caller) {
  if (path != nullptr && std::string_view(path) == "libcuda.so.1") notice_static_runtime(caller);
  return path != nullptr && is_simulated(path) ? open_simulator : real_dlopen();
}

// NVIDIA's own text if its library can be found, which needs no GPU.
template <class Code>
const char* text_from(const std::string& library, const char* function, Code code) {
  void* const real = real_dlopen()(library.c_str(), RTLD_LAZY);
  if (real == nullptr) return "no text: the real library is not on the search path";
  return reinterpret_cast<const char* (*)(Code)>(dlsym(real, function))(code);
}

}  // namespace

extern "C" {

// Named by a label, because the header declares it noexcept, and clang cannot jump out of that.
void* open_library(const char* path, int flags) __asm__("dlopen");
JUMPING void* open_library(const char* path, int flags) {
  JUMP opener_for(path, __builtin_return_address(0))(path, flags);
}

const char* ncclGetErrorString(ncclResult_t code) {
  return text_from("libnccl.so.2", __func__, code);
}

const char* cudaGetErrorString(cudaError_t code) {
  return text_from(cudart_name(), __func__, code);
}

const char* cudaGetErrorName(cudaError_t code) { return text_from(cudart_name(), __func__, code); }

cudaError_t cudaRuntimeGetVersion(int* version) { return cudaDriverGetVersion(version); }

}  // extern "C"
}  // namespace sim
