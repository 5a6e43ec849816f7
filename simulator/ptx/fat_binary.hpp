// The container in which nvcc embeds a file's device code.
#pragma once

#include <string>

namespace sim::ptx {

struct embedded_ptx {
  std::string text;
  int architecture = 0;
};

/// The newest PTX that the simulated GPU could take, or else the oldest that there is.
embedded_ptx extract_ptx(const void* fat_binary);

}  // namespace sim::ptx
