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
  spancl::routing plan;
  const std::size_t* received;  // by local expert, and then by sender; `counts` are those sent
  const std::size_t* received_offsets;
  std::size_t hidden;
};

constexpr int experts = 256;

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

void measured_raw_dispatch(const arguments& a) {
  const int each = experts / a.ranks;
  check(ncclGroupStart());
  for (int peer = 0; peer < a.ranks; ++peer) {
    for (int local = 0; local < each; ++local) {
      const int sent = (peer * each) + local;
      const int received = (local * a.ranks) + peer;
      if (a.counts[sent] != 0) {
        check(ncclSend(a.in.data() + (a.offsets[sent] * a.hidden), a.counts[sent] * a.hidden,
                       ncclFloat, peer, a.handle, a.stream));
      }
      if (a.received[received] != 0) {
        check(ncclRecv(a.out.data() + (a.received_offsets[received] * a.hidden),
                       a.received[received] * a.hidden, ncclFloat, peer, a.handle, a.stream));
      }
    }
  }
  check(ncclGroupEnd());
}

void measured_spancl_dispatch(const arguments& a) {
  spancl::dispatch(a.comm, a.in, a.out, a.plan.scaled(a.hidden));
}

/// A layout as hand-written code holds it.
struct plain_layout {
  explicit plain_layout(const spancl::layout& blocks) {
    for (int block = 0; block < blocks.size(); ++block) {
      counts.push_back(blocks.count(block));
      offsets.push_back(blocks.offset(block));
    }
  }

  std::vector<std::size_t> counts;
  std::vector<std::size_t> offsets;
};

std::vector<int> uneven_counts(int entries) {
  std::vector<int> counts(static_cast<std::size_t>(entries));
  int entry = 0;
  for (int& count : counts) count = 16 + (entry++ % 5);
  return counts;
}

using measured = void (*)(const arguments&);

measured function_named(std::string_view kind) {
  if (kind == "raw_all_reduce") return measured_raw_all_reduce;
  if (kind == "spancl_all_reduce") return measured_spancl_all_reduce;
  if (kind == "raw_all_gather_v") return measured_raw_all_gather_v;
  if (kind == "spancl_all_gather_v") return measured_spancl_all_gather_v;
  if (kind == "raw_dispatch") return measured_raw_dispatch;
  if (kind == "spancl_dispatch") return measured_spancl_dispatch;
  throw std::invalid_argument("unknown kind of call");
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) throw std::invalid_argument("usage: call_cost KIND RANKS CALLS");
  const std::string_view kind = argv[1];
  int ranks = std::stoi(argv[2]);

  const bool is_dispatch = kind.ends_with("dispatch");
  const std::size_t hidden = 8;
  const auto plan =
      is_dispatch ? spancl::routing(uneven_counts(ranks * experts), ranks, 0) : spancl::routing();
  const spancl::layout blocks = is_dispatch ? plan.sent() : spancl::layout(uneven_counts(ranks));
  const plain_layout sent(blocks);
  const plain_layout received(plan.received_by_sender());
  const std::vector<float> in(is_dispatch ? blocks.total() * hidden : blocks.count(0));
  std::vector<float> out(is_dispatch                    ? plan.received().total() * hidden
                         : kind.ends_with("all_reduce") ? in.size()
                                                        : blocks.total());
  const auto handle = reinterpret_cast<ncclComm_t>(&ranks);
  const arguments given{in,
                        out,
                        handle,
                        nullptr,
                        0,
                        ranks,
                        sent.counts.data(),
                        sent.offsets.data(),
                        spancl::borrow(handle, nullptr),
                        blocks,
                        plan,
                        received.counts.data(),
                        received.offsets.data(),
                        hidden};

  const volatile measured call = function_named(kind);
  for (int left = std::stoi(argv[3]); left > 0; --left) call(given);
}
