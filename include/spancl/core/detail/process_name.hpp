#pragma once

#include <spancl/core/detail/text.hpp>

#include <unistd.h>

#include <array>
#include <string>

namespace SPANCL_NAMESPACE::detail {

inline std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

/// Where a person finds a process.
struct process_name {
  std::string host;
  int pid = 0;

  static process_name own() { return {host_name(), ::getpid()}; }

  [[nodiscard]] std::string text() const { return concat("process ", pid, " on ", quote(host)); }

  static void fields(auto& self, auto visit) { visit(self.host, self.pid); }
};

inline std::string name_rivals(const process_name& one, const process_name& other) {
  return concat(": ", one.text(), " and ", other.text());
}

}  // namespace SPANCL_NAMESPACE::detail
