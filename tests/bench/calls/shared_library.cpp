// Compiled with -fPIC, where thread-local variables and the library's inline functions cost more.

#include "calls/operands.hpp"

void raw_in_shared_library(const operands& a) {
  check(ncclAllReduce(a.in.data(), a.out.data(), a.in.size(), ncclFloat, ncclSum, a.handle,
                      a.stream));
}

void spancl_in_shared_library(const operands& a) {
  spancl::all_reduce(a.comm, a.in, a.out, spancl::sum);
}
