#pragma once

#include <spancl/core/detail/macros.hpp>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {

/// The value on the first line of `path` that starts with "VARIABLE=", if any.
inline std::optional<std::string> nccl_conf_value(const std::string& path, const char* variable) {
  std::FILE* const file = std::fopen(path.c_str(), "re");
  if (file == nullptr) return std::nullopt;
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> closer(file, &std::fclose);
  const std::string prefix = std::string(variable) + '=';
  std::array<char, 4096> buffer{};  // NCCL's own line length
  while (std::fgets(buffer.data(), static_cast<int>(buffer.size()), file) != nullptr) {
    const std::string_view line = buffer.data();
    if (!line.starts_with(prefix)) continue;
    return std::string(line.substr(0, line.find_first_of("\r\n")).substr(prefix.size()));
  }
  return std::nullopt;
}

inline std::string user_nccl_conf() {
  const char* const chosen = std::getenv("NCCL_CONF_FILE");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  const char* const home = std::getenv("HOME");
  return home != nullptr ? std::string(home) + "/.nccl.conf" : std::string();
}

struct nccl_variable {
  std::string value;   // empty if it is not set
  std::string source;  // "environment", or a file's path
};

/// Looks where NCCL does: the environment, the user's file, the system's.
inline nccl_variable find_nccl_variable(const char* variable) {
  nccl_variable found{"", "environment"};
  const char* const exported = std::getenv(variable);
  if (exported != nullptr) found.value = exported;
  for (const std::string& path : {user_nccl_conf(), std::string("/etc/nccl.conf")}) {
    const auto value = nccl_conf_value(path, variable);
    if (!value) continue;
    // NCCL copies its files into the environment, so an equal value there came from the file.
    if (exported == nullptr || *value == exported) {
      found.value = *value;
      found.source = path;
    }
    break;
  }
  return found;
}

}  // namespace SPANCL_NAMESPACE::detail
