// An NCCL that has only the functions which every supported release has, and none that works. It
// claims the version FAKE_NCCL_VERSION.

#include <cstdlib>

// NOLINTBEGIN(readability-identifier-naming): NCCL's names
extern "C" {

int ncclGetVersion(int* version) {
  const char* claimed = std::getenv("FAKE_NCCL_VERSION");
  *version = claimed != nullptr ? std::atoi(claimed) : 0;
  return 0;
}

#ifndef WITH_NOTHING_ELSE
#define FAKE(name) \
  void nccl##name() { std::abort(); }
// clang-format off
FAKE(AllReduce) FAKE(Reduce) FAKE(ReduceScatter) FAKE(Broadcast) FAKE(AllGather) FAKE(Send) FAKE(Recv)
FAKE(GroupStart) FAKE(GroupEnd) FAKE(RedOpCreatePreMulSum) FAKE(RedOpDestroy) FAKE(GetUniqueId)
FAKE(CommInitRankConfig) FAKE(CommSplit) FAKE(CommFinalize) FAKE(CommDestroy) FAKE(CommAbort)
FAKE(CommCount) FAKE(CommUserRank) FAKE(CommCuDevice) FAKE(CommGetAsyncError) FAKE(GetErrorString)
FAKE(GetLastError) FAKE(CommRegister) FAKE(CommDeregister) FAKE(MemAlloc) FAKE(MemFree)
// clang-format on
#endif
}
// NOLINTEND(readability-identifier-naming)
