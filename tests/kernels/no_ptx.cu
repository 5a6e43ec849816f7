// Compiled to machine code alone.

namespace conformance {

__global__ void do_nothing() {}

void launch_without_ptx() { do_nothing<<<1, 1>>>(); }

}  // namespace conformance
