// Makes each form of call many times, for callgrind to count: call_cost CALLS [FORM RANKS]...
//
// `measured_calls` runs once with a function that does nothing, and then twice for each form: in
// raw NCCL, and in spancl. Each is a function of its own that the optimiser cannot see into from
// its caller, so no check is hoisted out of the loop or folded away.

#include "calls/operands.hpp"

#include <spancl/adapters/dlpack.hpp>
#include <spancl/spancl.hpp>

#include <cuda/std/mdspan>
#include <nccl.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace {

constexpr int experts = 256;
constexpr std::size_t calls_in_group = 16;

/// A layout as hand-written code holds it.
struct plain_layout {
  plain_layout() = default;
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

template <class T>
using matrix = cuda::std::mdspan<T, cuda::std::dextents<std::size_t, 2>>;

struct bucket {
  std::span<const float> in;
  std::span<float> out;
};

/// The operands, and what only some forms need.
struct arguments : operands {
  int rank = 0;
  int ranks = 0;
  int next = 0;
  int previous = 0;
  ncclDataType_t type = ncclFloat;
  ncclRedOp_t op = ncclSum;
  matrix<const float> in_matrix{};
  matrix<float> out_matrix{};
  spancl::any_span in_untyped{};
  spancl::any_span out_untyped{};
  DLTensor in_tensor{};
  DLTensor out_tensor{};
  std::vector<bucket> buckets{};
  spancl::layout blocks{};
  spancl::routing plan{};
  plain_layout sent{};
  plain_layout received{};  // by local expert, and then by sender
  std::size_t hidden = 8;
  std::optional<spancl::communicator_ref> reference{};
  std::string label = "layers.12.fc1";
};

void raw_span(const arguments& a) {
  check(ncclAllReduce(a.in.data(), a.out.data(), a.in.size(), ncclFloat, ncclSum, a.handle,
                      a.stream));
}

void spancl_span(const arguments& a) { spancl::all_reduce(a.comm, a.in, a.out, spancl::sum); }

void spancl_reference(const arguments& a) {
  spancl::all_reduce(*a.reference, a.in, a.out, spancl::sum);  // NOLINT(*-optional-access)
}

void spancl_labelled(const arguments& a) {
  spancl::all_reduce(a.comm.labelled(a.label), a.in, a.out, spancl::sum);
}

void spancl_mdspan(const arguments& a) {
  spancl::all_reduce(a.comm, a.in_matrix, a.out_matrix, spancl::sum);
}

void raw_run_time_type(const arguments& a) {
  check(ncclAllReduce(a.in.data(), a.out.data(), a.in.size(), a.type, a.op, a.handle, a.stream));
}

void spancl_any_span(const arguments& a) {
  spancl::all_reduce(a.comm, a.in_untyped, a.out_untyped, a.op);
}

void spancl_tensor(const arguments& a) {
  spancl::all_reduce(a.comm, a.in_tensor, a.out_tensor, spancl::sum);
}

template <auto... Calls>
void in_turn(const arguments& a) {
  (Calls(a), ...);
}

void raw_grouped(const arguments& a) {
  check(ncclGroupStart());
  for (const auto& [in, out] : a.buckets) {
    check(ncclAllReduce(in.data(), out.data(), in.size(), ncclFloat, ncclSum, a.handle, a.stream));
  }
  check(ncclGroupEnd());
}

void spancl_grouped(const arguments& a) {
  spancl::grouped(a.comm, [&] {
    for (const auto& [in, out] : a.buckets) spancl::all_reduce(a.comm, in, out, spancl::sum);
  });
}

void raw_send_recv(const arguments& a) {
  check(ncclGroupStart());
  check(ncclSend(a.in.data(), a.in.size(), ncclFloat, a.next, a.handle, a.stream));
  check(ncclRecv(a.out.data(), a.out.size(), ncclFloat, a.previous, a.handle, a.stream));
  check(ncclGroupEnd());
}

void spancl_send_recv(const arguments& a) {
  spancl::send_recv(a.comm, a.in, a.out, a.next, a.previous);
}

void raw_all_gather_v(const arguments& a) {
  check(ncclGroupStart());
  for (int root = 0; root < a.ranks; ++root) {
    const auto index = static_cast<std::size_t>(root);
    float* block = a.out.data() + a.sent.offsets[index];
    check(ncclBroadcast(root == a.rank ? a.in.data() : block, block, a.sent.counts[index],
                        ncclFloat, root, a.handle, a.stream));
  }
  check(ncclGroupEnd());
}

void spancl_all_gather_v(const arguments& a) {
  spancl::all_gather_v(a.comm, a.in, a.out, a.blocks);
}

void raw_dispatch(const arguments& a) {
  const int each = experts / a.ranks;
  check(ncclGroupStart());
  for (int peer = 0; peer < a.ranks; ++peer) {
    for (int local = 0; local < each; ++local) {
      const auto sent = static_cast<std::size_t>((std::int64_t{peer} * each) + local);
      const auto received = static_cast<std::size_t>((std::int64_t{local} * a.ranks) + peer);
      if (a.sent.counts[sent] != 0) {
        check(ncclSend(a.in.data() + (a.sent.offsets[sent] * a.hidden),
                       a.sent.counts[sent] * a.hidden, ncclFloat, peer, a.handle, a.stream));
      }
      if (a.received.counts[received] != 0) {
        check(ncclRecv(a.out.data() + (a.received.offsets[received] * a.hidden),
                       a.received.counts[received] * a.hidden, ncclFloat, peer, a.handle,
                       a.stream));
      }
    }
  }
  check(ncclGroupEnd());
}

void spancl_dispatch(const arguments& a) {
  spancl::dispatch(a.comm, a.in, a.out, a.plan.scaled(a.hidden));
}

using function = void (*)(const arguments&);

struct form {
  std::string_view name;
  function raw;
  function typed;
};

constexpr std::array forms{
    form{"span", raw_span, spancl_span},
    form{"reference", raw_span, spancl_reference},
    form{"labelled", raw_span, spancl_labelled},
    form{"mdspan", raw_span, spancl_mdspan},
    form{"any_span", raw_run_time_type, spancl_any_span},
    form{"tensor", raw_run_time_type, spancl_tensor},
    form{"two_files", in_turn<raw_attention, raw_feed_forward>,
         in_turn<spancl_attention, spancl_feed_forward>},
    form{"shared_library", in_turn<raw_in_shared_library>, in_turn<spancl_in_shared_library>},
    form{"grouped", raw_grouped, spancl_grouped},
    form{"send_recv", raw_send_recv, spancl_send_recv},
    form{"all_gather_v", raw_all_gather_v, spancl_all_gather_v},
    form{"dispatch", raw_dispatch, spancl_dispatch},
};

const form& form_named(std::string_view name) {
  for (const form& each : forms) {
    if (each.name == name) return each;
  }
  throw std::invalid_argument("no form of call is named " + std::string(name));
}

/// The arguments of one form on rank 0, and the memory that they point to.
class call_site {
 public:
  call_site(std::string_view form, int ranks)
      : ranks_(ranks), given_{{{}, {}, handle(), nullptr, spancl::borrow(handle(), nullptr)}} {
    given_.reference = given_.comm;
    given_.ranks = ranks;
    given_.next = 1;
    given_.previous = ranks - 1;
    if (form == "dispatch") {
      route();
    } else if (form == "all_gather_v") {
      cut_into_blocks();
    } else {
      view_in_every_way();
    }
  }

  call_site(const call_site&) = delete;
  call_site& operator=(const call_site&) = delete;

  [[nodiscard]] const arguments& given() const { return given_; }

 private:
  static constexpr std::size_t rows = 16;
  static constexpr std::size_t columns = 64;

  ncclComm_t handle() { return reinterpret_cast<ncclComm_t>(&ranks_); }

  void allocate(std::size_t in, std::size_t out) {
    in_.resize(in);
    out_.resize(out);
    given_.in = in_;
    given_.out = out_;
  }

  void route() {
    given_.plan = spancl::routing(uneven_counts(ranks_ * experts), ranks_, 0);
    given_.sent = plain_layout(given_.plan.sent());
    given_.received = plain_layout(given_.plan.received_by_sender());
    allocate(given_.plan.sent().total() * given_.hidden,
             given_.plan.received().total() * given_.hidden);
  }

  void cut_into_blocks() {
    given_.blocks = spancl::layout(uneven_counts(ranks_));
    given_.sent = plain_layout(given_.blocks);
    allocate(given_.blocks.count(0), given_.blocks.total());
  }

  DLTensor tensor_at(float* data) {
    return {data, {kDLCUDA, 0}, 2, {kDLFloat, 32, 1}, shape_.data(), strides_.data(), 0};
  }

  void view_in_every_way() {
    allocate(rows * columns, rows * columns);
    given_.in_matrix = matrix<const float>(given_.in.data(), rows, columns);
    given_.out_matrix = matrix<float>(given_.out.data(), rows, columns);
    given_.in_untyped = spancl::any_span(given_.in);
    given_.out_untyped = spancl::any_span(given_.out);
    given_.in_tensor = tensor_at(in_.data());
    given_.out_tensor = tensor_at(out_.data());

    // An allocator gives a group's buffers in no order, so neither do these ascend.
    constexpr std::size_t count = rows * columns / calls_in_group;
    for (std::size_t call = 0; call < calls_in_group; ++call) {
      const std::size_t first = (call * 7 % calls_in_group) * count;
      given_.buckets.push_back({given_.in.subspan(first, count), given_.out.subspan(first, count)});
    }
  }

  int ranks_;  // what null_nccl.cpp finds behind a handle
  std::vector<float> in_;
  std::vector<float> out_;
  std::array<std::int64_t, 2> shape_{rows, columns};
  std::array<std::int64_t, 2> strides_{columns, 1};
  arguments given_;
};

void nothing(const arguments& /*unused*/) {}

}  // namespace

/// Callgrind counts inside this function, and finds it by its unmangled name.
extern "C" void measured_calls(function call, const arguments& given, int calls) {
  for (; calls > 0; --calls) call(given);
}

int main(int argc, char** argv) {
  if (argc < 2 || argc % 2 != 0) {
    throw std::invalid_argument("usage: call_cost CALLS [FORM RANKS]...");
  }
  const int calls = std::stoi(argv[1]);
  const auto measure = [calls](function call, const call_site& site) {
    // A first call also pays for the dynamic linker, and for memory that later ones reuse.
    call(site.given());
    const volatile auto never_inlined = measured_calls;
    never_inlined(call, site.given(), calls);
  };

  measure(nothing, call_site("span", 2));
  for (int word = 2; word < argc; word += 2) {
    const form& chosen = form_named(argv[word]);
    const call_site site(chosen.name, std::stoi(argv[word + 1]));
    measure(chosen.raw, site);
    measure(chosen.typed, site);
  }
}
