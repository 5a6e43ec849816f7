// Makes one kind of call many times, for callgrind to count: call_cost KIND RANKS CALLS
//
// Each kind is a function of its own that the optimiser cannot see into from its caller, so no
// check is hoisted out of the loop or folded away.

#include <spancl/spancl.hpp>

#include <nccl.h>

#include <cstddef>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace {

[[noreturn, gnu::cold, gnu::noinline]] void fail(ncclResult_t result) {
  throw std::runtime_error(ncclGetErrorString(result));
}

void check(ncclResult_t result) {
  if (result != ncclSuccess) fail(result);
}

/// What the caller has at hand, in the form that each style wants it.
struct arguments {
  std::span<const float> in;
  std::span<float> out;
  ncclComm_t handle;
  cudaStream_t stream;
  int rank;
  int ranks;
  const std::size_t* counts;
  const std::size_t* offsets;
  spancl::communicator<> comm;
  spancl::layout blocks;
};

void measured_raw_all_reduce(const arguments& a) {
  check(ncclAllReduce(a.in.data(), a.out.data(), a.in.size(), ncclFloat, ncclSum, a.handle,
                      a.stream));
}

void measured_spancl_all_reduce(const arguments& a) {
  spancl::all_reduce(a.comm, a.in, a.out, spancl::sum);
}

void measured_raw_all_gather_v(const arguments& a) {
  check(ncclGroupStart());
  for (int root = 0; root < a.ranks; ++root) {
    float* block = a.out.data() + a.offsets[root];
    check(ncclBroadcast(root == a.rank ? a.in.data() : block, block, a.counts[root], ncclFloat,
                        root, a.handle, a.stream));
  }
  check(ncclGroupEnd());
}

void measured_spancl_all_gather_v(const arguments& a) {
  spancl::all_gather_v(a.comm, a.in, a.out, a.blocks);
}

using measured = void (*)(const arguments&);

measured function_named(std::string_view kind) {
  if (kind == "raw_all_reduce") return measured_raw_all_reduce;
  if (kind == "spancl_all_reduce") return measured_spancl_all_reduce;
  if (kind == "raw_all_gather_v") return measured_raw_all_gather_v;
  if (kind == "spancl_all_gather_v") return measured_spancl_all_gather_v;
  throw std::invalid_argument("unknown kind of call");
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) throw std::invalid_argument("usage: call_cost KIND RANKS CALLS");
  const std::string_view kind = argv[1];
  int ranks = std::stoi(argv[2]);

  std::vector<std::size_t> counts;
  std::vector<std::size_t> offsets;
  std::size_t total = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    offsets.push_back(total);
    counts.push_back(16 + static_cast<std::size_t>(rank % 5));
    total += counts.back();
  }
  const std::vector<float> in(counts.front());
  std::vector<float> out(kind.ends_with("all_reduce") ? in.size() : total);
  const auto handle = reinterpret_cast<ncclComm_t>(&ranks);
  const arguments given{in,
                        out,
                        handle,
                        nullptr,
                        0,
                        ranks,
                        counts.data(),
                        offsets.data(),
                        spancl::borrow(handle, nullptr),
                        spancl::layout(counts)};

  const volatile measured call = function_named(kind);
  for (int left = std::stoi(argv[3]); left > 0; --left) call(given);
}
