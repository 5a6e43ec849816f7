// Stands in for the interpreter in a build that could not have it.
#include "ptx/ptx.hpp"

namespace sim::ptx {

kernel_finder load(const void* /*fat_binary*/, const variable_placer& /*place*/) {
  throw fault(
      "cannot run: this simulator was built without zstd and LZ4, so it runs no kernels. Install "
      "libzstd-dev and liblz4-dev, and build it again");
}

}  // namespace sim::ptx
