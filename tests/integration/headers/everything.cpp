// The program that the compatibility check gives to each compiler. It uses every part of the
// library, the opt-in ones too, because a template is only checked when it is instantiated.

#include <spancl/adapters/dlpack.hpp>
#include <spancl/bootstrap/mpi.hpp>
#include <spancl/mpi.hpp>
#include <spancl/policies/config_static.hpp>
#include <spancl/policies/yaml.hpp>
#include <spancl/spancl.hpp>

#include <array>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <span>
#include <vector>

#ifdef EXPECTED_CUDA  // The machine's own headers must not shadow the ones under test.
static_assert(CUDART_VERSION == EXPECTED_CUDA);
#endif
#ifdef EXPECTED_NCCL_MINOR
static_assert(NCCL_MINOR == EXPECTED_NCCL_MINOR);
#endif

namespace {

template <class Buffer, class Comm>
void communicate(const Comm& comm) {
  const auto ranks = static_cast<std::size_t>(comm.size());
  Buffer one(1);
  Buffer all(ranks);
  Buffer more(ranks);
  Buffer scratch(ranks);

  spancl::all_reduce(comm, one, spancl::sum);
  spancl::reduce(comm, all, more, spancl::maximum, 0);
  spancl::broadcast(comm, one, 0);
  spancl::gather(comm, one, all, 0);
  spancl::scatter(comm, all, one, 0);
  spancl::all_gather(comm, one, all);
  spancl::reduce_scatter(comm, all, one, spancl::premul_sum(0.5F));
  spancl::all_to_all(comm, all, more);
  spancl::all_gather_along(comm, one, all, more, spancl::dimension({1, 1}, 1));
  spancl::all_to_all_along(comm, all, more, scratch, spancl::dimension({1, comm.size()}, 1), 0);
  spancl::send_recv(comm, all, more, comm.rank(), comm.rank());
  spancl::grouped(comm, [&] {
    spancl::send(comm, all, comm.rank());
    spancl::recv(comm, more, comm.rank());
  });

  const spancl::layout blocks = spancl::exchange_layout(comm, one.size());
  spancl::gather_v(comm, one, all, blocks, 0);
  spancl::scatter_v(comm, all, one, blocks, 0);
  spancl::reduce_scatter_v(comm, all, one, blocks, spancl::sum);
  spancl::all_to_all_v(comm, all, more, blocks, spancl::exchange_layout(comm, blocks));
  std::printf("%zu\n", spancl::all_gather_v(comm, one).data.size());
  const spancl::layout shards = spancl::layout::even(all.size(), comm.size());
  spancl::all_gather_v(comm, shards.block(all, comm.rank()), all, shards);

  const spancl::routing plan = spancl::exchange_routing(comm, std::vector<int>(ranks, 1));
  spancl::dispatch(comm, all, more, plan);
  spancl::combine(comm, more, all, plan);

  if constexpr (spancl::detail::has_local_work<spancl::detail::backend_t<Comm>>) {
    const std::array list{spancl::any_span(std::span(one.data(), 1))};
    spancl::all_reduce(comm, spancl::fused(list), spancl::in_rank_order(spancl::avg));
    spancl::all_reduce(comm, list[0], spancl::sent_as<spancl::bfloat16_bits>(spancl::sum));
    spancl::all_gather_v(comm, shards.block(all, comm.rank()), all, spancl::fused(shards));
    spancl::dispatch(comm, all, more, spancl::fused(plan));
  }

  spancl::all_reduce(comm, spancl::any_span(std::span(one.data(), 1)), spancl::sum);
  spancl::barrier(spancl::split(comm, spancl::mesh({{"dp", comm.size()}}), "dp"));
  spancl::communicator_cache cache(comm);
  std::printf("%d\n", spancl::all_reduce_value(cache.get({comm.rank()}), 1, spancl::sum));
  comm.synchronize();
}

void use_the_gpu() {
  const auto comm =
      spancl::connect(MPI_COMM_WORLD, {}, spancl::owned_stream(), spancl::load_config("a.yaml"));
  communicate<spancl::device_buffer<float>>(comm);

  spancl::device_buffer<__half> values(8, spancl::allocator::nccl);
  const spancl::registration registered = spancl::register_buffer(comm, values);
  const auto average = [&] { spancl::all_reduce(comm, values, spancl::avg); };
  spancl::warm_up(comm, {16});
  spancl::capture(comm, average).launch();
  spancl::overlap(comm, nullptr, average).join();
  spancl::suspend(comm);
  spancl::resume(comm);

  DLTensor tensor{};
  using few_blocks = spancl::static_config<spancl::setting<&spancl::config::max_ctas, 8>>;
  spancl::broadcast(spancl::connect({}, spancl::fixed_stream(), few_blocks()), tensor, 0);
  spancl::barrier(spancl::connect_all({0, 1}));
  spancl::barrier(spancl::connect_local({0, 1}));
}

}  // namespace

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  use_the_gpu();
  communicate<std::vector<float>>(spancl::mpi::borrow(MPI_COMM_WORLD));
  MPI_Finalize();
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
