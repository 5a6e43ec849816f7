// Two ranks in one thread, which only the simulator can give every machine.
#pragma once

#include "plain.hpp"

namespace conformance {

// One rank's objects, on the device of the same number.
struct side : pinned_down {
  explicit side(int device) : selected(cudaSetDevice(device)) {}
  cudaError_t selected;
  stream on;
  buffer<> in{1, 1};
  buffer<> out{-1, -1};
  ncclComm_t comm = nullptr;
};

// Two connected ranks that this thread drives.
struct two_ranks {
  explicit two_ranks(int blocking = 1, bool connects_ring = true) {
    const ncclUniqueId id = new_id();
    ncclConfig_t config = config_with(blocking);
    both([&](side& each, int rank) {
      ok(cudaSetDevice(rank));
      ok(ncclCommInitRankConfig(&each.comm, 2, id, rank, &config));
    });
    both([&](side& each, int rank) {
      if (connects_ring)
        ok(ncclAllReduce(each.in, each.in, 1, ncclInt, ncclMax, each.comm, each.on));
      ok(ncclSend(nullptr, 0, ncclInt, 1 - rank, each.comm, each.on));
      ok(ncclRecv(nullptr, 0, ncclInt, 1 - rank, each.comm, each.on));
    });
    for (const side* each : {&a, &b}) ok(cudaStreamSynchronize(each->on));
    ok(cudaSetDevice(0));
  }
  ~two_ranks() {
    ncclCommAbort(a.comm);
    ncclCommAbort(b.comm);
  }

  template <class Body>
  void both(const Body& body) {
    ok(ncclGroupStart());
    body(a, 0);
    body(b, 1);
    accepted(ncclGroupEnd());
    ok(settled(a.comm));
    ok(settled(b.comm));
  }

  void sum_both() {
    both([](side& each, int) { ok(sum(each.in, each.out, each.comm, each.on)); });
  }

  side a{0};
  side b{1};
};

}  // namespace conformance
