// One of two files whose calls alternate.

#include "calls/operands.hpp"

void raw_attention(const operands& a) {
  check(ncclAllReduce(a.in.data(), a.out.data(), a.in.size(), ncclFloat, ncclSum, a.handle,
                      a.stream));
}

void spancl_attention(const operands& a) { spancl::all_reduce(a.comm, a.in, a.out, spancl::sum); }
