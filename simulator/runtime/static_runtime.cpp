#include "runtime/static_runtime.hpp"

#include "runtime/process.hpp"

#include <link.h>

#include <algorithm>
#include <cstdio>
#include <span>
#include <string_view>

namespace sim {
namespace {

// Every runtime holds this text, also when its symbols are stripped.
constexpr std::string_view runtime_text =
    "CUDA driver version is insufficient for CUDA runtime version";

struct runtime_search {
  std::uintptr_t caller;
  std::optional<std::string> file = {};  // empty for the program
};

// Through the file, as AddressSanitizer forbids reading across a program's constants.
bool holds_runtime(const char* path) {
  std::FILE* const file = std::fopen(*path == '\0' ? "/proc/self/exe" : path, "re");
  if (file == nullptr) return false;
  std::string window;
  for (std::string chunk(std::size_t{1} << 20U, '\0'); window.find(runtime_text) == window.npos;) {
    const std::size_t got = std::fread(chunk.data(), 1, chunk.size(), file);
    if (got == 0) break;
    window.erase(0, window.size() - std::min(window.size(), runtime_text.size()));
    window.append(chunk, 0, got);
  }
  (void)std::fclose(file);
  return window.find(runtime_text) != window.npos;
}

int search_object(dl_phdr_info* object, std::size_t /*size*/, void* state) {
  auto& search = *static_cast<runtime_search*>(state);
  for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    const std::uintptr_t offset = search.caller - (object->dlpi_addr + segment.p_vaddr);
    if (segment.p_type == PT_LOAD && offset < segment.p_memsz) search.file = object->dlpi_name;
  }
  return search.file ? 1 : 0;
}

}  // namespace

void notice_static_runtime(const void* caller) {
  runtime_search search{reinterpret_cast<std::uintptr_t>(caller)};
  if (dl_iterate_phdr(search_object, &search) == 0) return;
  const std::string& file = *search.file;
  const std::string_view name = std::string_view(file).substr(file.rfind('/') + 1);
  if (name.starts_with("libcudart") || name.starts_with("libnccl.") ||
      !holds_runtime(file.c_str())) {
    return;
  }
  const std::string flag =
      "nvcc -cudart=shared; in CMake, set CMAKE_CUDA_RUNTIME_LIBRARY to Shared.";
  if (file.empty()) {
    die("this program is linked with CUDA's static runtime, whose calls the simulator cannot take "
        "over. Link it with " +
        flag);
  }
  (void)std::fprintf(stderr,
                     "spancl simulator: %s is not simulated, as it has a static CUDA runtime of "
                     "its own. If you build it yourself, link it with %s\n",
                     file.c_str(), flag.c_str());
}

}  // namespace sim
