// Whole patterns through spancl, beside the plain NCCL code for each, in one process:
//
//   ./dev launch -n RANKS patterns
//
// Every result is compared with the plain code's. On the simulator the sizes are tiny, and no times
// are printed. patterns_torch.py times what torch.distributed has of these.

#include "sweep_cases.hpp"

#include <spancl/spancl.hpp>

#include <cuda_bf16.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

namespace {

using bench::check;
using floats = spancl::device_buffer<float>;
using spans = std::vector<std::span<float>>;
using action = std::function<void()>;

/// Small integers, whose sums are exact in any order and in bfloat16.
__global__ void fill(float* values, std::size_t count, int rank) {
  const std::size_t at = (std::size_t{blockIdx.x} * blockDim.x) + threadIdx.x;
  if (at < count) values[at] = static_cast<float>((at + rank) % 3);
}

/// Neighbouring parts of `memory`, each `rows` times one of the sizes.
spans cut(floats& memory, const std::vector<std::size_t>& sizes, std::size_t rows = 1) {
  spans parts(sizes.size());
  for (std::size_t part = 0, at = 0; part < sizes.size(); at += rows * sizes[part++]) {
    parts[part] = memory.subspan(at, rows * sizes[part]);
  }
  return parts;
}

class patterns {
 public:
  patterns(spancl::communicator_ref comm, bool is_timed) : comm_(comm), is_timed_(is_timed) {
    fill<<<(in_.size() + 255) / 256, 256, 0, stream_>>>(in_.data(), in_.size(), comm.rank());
  }

  void gradients() {
    const auto sizes = mixed_sizes(1000, 8192);
    const spans ins = cut(in_, sizes), outs = cut(out_, sizes);
    compare(
        "1,000 small gradients",
        [&] {
          in_group(ins.size(), [&](std::size_t i) {
            return ncclAllReduce(ins[i].data(), outs[i].data(), sizes[i], ncclFloat, ncclSum, raw_,
                                 stream_);
          });
        },
        [&] { spancl::all_reduce(comm_, spancl::fused(ins), spancl::fused(outs), spancl::sum); });
  }

  void sharded_layer() {
    const auto sizes = mixed_sizes(75, 200000 / ranks_);
    const spans shards = cut(in_, sizes), wholes = cut(out_, sizes, ranks_);
    compare(
        "a layer's gather, 75 parameters",
        [&] {
          in_group(sizes.size(), [&](std::size_t i) {
            return ncclAllGather(shards[i].data(), wholes[i].data(), sizes[i], ncclFloat, raw_,
                                 stream_);
          });
        },
        [&] { spancl::all_gather(comm_, spancl::fused(shards), spancl::fused(wholes)); });
    const spans grads = cut(in_, sizes, ranks_), own = cut(out_, sizes);
    compare(
        "its reduce-scatter",
        [&] {
          in_group(sizes.size(), [&](std::size_t i) {
            return ncclReduceScatter(grads[i].data(), own[i].data(), sizes[i], ncclFloat, ncclSum,
                                     raw_, stream_);
          });
        },
        [&] {
          spancl::reduce_scatter(comm_, spancl::fused(grads), spancl::fused(own), spancl::sum);
        });
  }

  void experts() {
    const std::size_t each = std::max<std::size_t>(256 / ranks_, 1);
    const std::size_t block = scaled(8192);
    const spancl::routing plan(std::vector(ranks_ * ranks_ * each, block), comm_.size(),
                               comm_.rank());
    const auto tokens = in_.subspan(0, plan.sent().total());
    const auto arrived = out_.subspan(0, plan.received().total());
    // The plain call is one raw transfer for each expert and peer, cut where NCCL would deadlock.
    compare(
        "dispatch to 256 experts", [&] { spancl::dispatch(comm_, tokens, arrived, plan); },
        [&] { spancl::dispatch(comm_, tokens, arrived, spancl::fused(plan)); });
  }

  void uneven() {
    const auto rows = spancl::layout::even(scaled(4000000) + 1, comm_.size());
    const auto mine = in_.subspan(0, rows.count(comm_.rank()));
    const auto for_roots = [&](auto call) {
      in_group(ranks_, [&](std::size_t r) {
        const int root = static_cast<int>(r);
        return call(rows.offset(root), rows.count(root), root);
      });
    };
    compare(
        "an uneven gather",
        [&] {
          for_roots([&](std::size_t at, std::size_t count, int root) {
            return ncclBroadcast(mine.data(), out_.data() + at, count, ncclFloat, root, raw_,
                                 stream_);
          });
        },
        [&] {
          spancl::all_gather_v(comm_, mine, out_.subspan(0, rows.total()), spancl::fused(rows));
        });
    compare(
        "an uneven reduce-scatter",
        [&] {
          for_roots([&](std::size_t at, std::size_t count, int root) {
            return ncclReduce(in_.data() + at, out_.data(), count, ncclFloat, ncclSum, root, raw_,
                              stream_);
          });
        },
        [&] {
          spancl::reduce_scatter_v(comm_, in_.subspan(0, rows.total()),
                                   out_.subspan(0, mine.size()), spancl::fused(rows), spancl::sum);
        });
  }

  void large_sums() {
    const auto sum_on = [&](ncclComm_t handle) {
      return [&, handle] {
        check(ncclAllReduce(in_.data(), out_.data(), in_.size(), ncclFloat, ncclSum, handle,
                            stream_));
      };
    };
    compare("float gradients, as bfloat16", sum_on(raw_), [&] {
      spancl::all_reduce(comm_, in_, out_, spancl::sent_as<__nv_bfloat16>(spancl::sum));
    });
    const auto in_order = [&] {
      spancl::all_reduce(comm_, in_, out_, spancl::in_rank_order(spancl::sum));
    };
    compare("in rank order, against any order", sum_on(raw_), in_order);

    // What programs set to make NCCL's own sums independent of the size.
    setenv("NCCL_ALGO", "Tree", 1);
    setenv("NCCL_PROTO", "Simple", 1);
    const auto tree =
        spancl::connect({.name = "tree"}, spancl::owned_stream{},
                        spancl::config_table{{"tree", {.min_ctas = 1, .max_ctas = 1}}});
    compare("in rank order, against one tree", sum_on(tree.native_handle()), in_order);
  }

  void kernels() {
    namespace detail = spancl::detail;
    const auto backend = detail::backend_of(comm_, {}, {});
    using work = detail::local_work<std::remove_const_t<decltype(backend)>>;
    const auto* const from = reinterpret_cast<const std::byte*>(in_.data());
    auto* const to = reinterpret_cast<std::byte*>(out_.data());
    const std::size_t bytes = in_.size() * sizeof(float);
    const double copying =
        seconds([&] { check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_)); }).total;
    const auto report = [&](const char* title, double moved, const action& kernel) {
      const double share =
          (moved / seconds(kernel).total) / (2.0 * static_cast<double>(bytes) / copying);
      if (prints())
        std::printf("%-36s %3.0f%% of a copy's bandwidth; the goal is 80%%\n", title, 100 * share);
    };
    for (const auto& [title, skew] :
         {std::pair("copying 64 aligned segments", 0), std::pair("  off by 4 bytes", 4),
          std::pair("  off by 1 byte", 1)}) {
      std::vector<detail::strided_copy> segments(64);
      const std::size_t each = bytes / segments.size();
      for (std::size_t at = 0; at < segments.size(); ++at)
        segments[at] = {from + (at * each) + skew, 0, to + (at * each), 0, each - skew, 1};
      report(title, 2.0 * static_cast<double>(bytes),
             [&] { work::copy<std::byte, std::byte>(backend, {}, segments); });
    }
    const detail::fold_job job{
        from, bytes / 8, 8, to, in_.size() / 8, spancl::dtype::float32, detail::op_code::sum, true};
    report("folding 8 rows", 1.125 * static_cast<double>(bytes),
           [&] { work::fold_numbers<float, void>(backend, {}, job); });
  }

  [[nodiscard]] bool prints() const { return is_timed_ && comm_.rank() == 0; }

  int wrong = 0;

 private:
  struct timing {
    double host;
    double total;
  };

  [[nodiscard]] std::size_t scaled(std::size_t count) const {
    return is_timed_ ? count : (count / 2048) + 1;
  }

  /// From 1 to `most`, and mostly far below it.
  [[nodiscard]] std::vector<std::size_t> mixed_sizes(std::size_t count, std::size_t most) const {
    std::vector<std::size_t> sizes(count);
    for (std::size_t at = 0; at < count; ++at)
      sizes[at] = 1 + ((at * 7919 % scaled(most)) >> (at % 5));
    return sizes;
  }

  static void in_group(std::size_t count, const std::function<ncclResult_t(std::size_t)>& call) {
    check(ncclGroupStart());
    for (std::size_t at = 0; at < count; ++at) check(call(at));
    check(ncclGroupEnd());
  }

  /// The medians for one run of `body`, until it has returned and until the slowest rank's has
  /// ended.
  timing seconds(const action& body) const {
    using clock = std::chrono::steady_clock;
    std::vector<double> host(is_timed_ ? 7 : 1), total(host.size());
    for (std::size_t turn = 0; turn < host.size(); ++turn) {
      spancl::barrier(comm_);
      const auto start = clock::now();
      body();
      host[turn] = std::chrono::duration<double>(clock::now() - start).count();
      check(cudaStreamSynchronize(stream_));
      total[turn] = spancl::all_reduce_value(
          comm_, std::chrono::duration<double>(clock::now() - start).count(), spancl::maximum);
    }
    std::ranges::sort(host);
    std::ranges::sort(total);
    return {host[host.size() / 2], total[total.size() / 2]};
  }

  void compare(const char* title, const action& plain, const action& ours) {
    const auto result_of = [&](const action& body) {
      check(cudaMemsetAsync(out_.data(), 0xff, out_.size() * sizeof(float), stream_));
      body();
      return out_.to_host(comm_);
    };
    const auto expected = result_of(plain), got = result_of(ours);
    wrong += std::memcmp(expected.data(), got.data(), got.size() * sizeof(float)) != 0 ? 1 : 0;
    if (!is_timed_) return;
    const timing before = seconds(plain), after = seconds(ours);
    if (!prints()) return;
    std::printf("%-36s %9.0f %9.0f %8.2f %11.0f %11.0f\n", title, 1e6 * before.total,
                1e6 * after.total, before.total / after.total, 1e6 * before.host, 1e6 * after.host);
  }

  spancl::communicator_ref comm_;
  bool is_timed_;
  ncclComm_t raw_ = comm_.native_handle();
  cudaStream_t stream_ = comm_.stream();
  std::size_t ranks_ = static_cast<std::size_t>(comm_.size());
  // More than a GPU's cache holds.
  floats in_{is_timed_ ? std::size_t{32} << 20U : 16384};
  floats out_{in_.size()};
};

}  // namespace

int main() try {
  // These would change what the rows stand for, and the raw calls need a blocking communicator.
  for (const char* name : {"SPANCL_CHECK", "SPANCL_TRACE", "SPANCL_WATCH", "NCCL_COMM_BLOCKING"})
    unsetenv(name);
  const auto comm = spancl::connect({}, spancl::owned_stream{});
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, comm.device()));
  patterns all(comm, !std::string_view(properties.name).starts_with("Simulated"));
  if (all.prints()) {
    const char* mode = std::getenv("SPANCL_TEST_MODE");
    std::printf("# %d ranks, %s\n", comm.size(), properties.name);
    if (comm.size() > 1 && mode != nullptr && std::string_view(mode) == "shared-gpu") {
      std::puts(
          "# the ranks share a GPU and talk over sockets, so only the host's times mean anything");
    }
    std::printf("%-36s %9s %9s %8s %11s %11s\n", "# microseconds", "plain", "spancl", "speed-up",
                "plain, host", "spancl, host");
  }
  if (comm.size() > 1) {  // for one rank NCCL only copies
    all.gradients();
    all.sharded_layer();
    all.experts();
    all.uneven();
    all.large_sums();
  }
  all.kernels();
  const int wrong = spancl::all_reduce_value(comm, all.wrong, spancl::sum);
  if (comm.rank() == 0)
    std::printf("# wrong results: %d%s\n", wrong,
                all.prints() ? "" : "; on the simulator nothing is timed");
  return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return EXIT_FAILURE;
}
