// What fused calls and those in rank order ask of NCCL and CUDA: how many operations, of how many
// bytes, with how much scratch, and in a graph.

#include "collectives/packing_fixture.hpp"
#include "support/spy.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cuda/std/functional>

#include <algorithm>
#include <array>
#include <cstdlib>

namespace fixture {
namespace {

std::size_t bytes_in(const std::vector<spy::call>& calls) {
  std::size_t bytes = 0;
  for (const spy::call& each : calls) {
    bytes += each.count * (each.type == ncclFloat32 || each.type == ncclInt32 ? 4
                           : each.type == ncclBfloat16                        ? 2
                                                                              : 1);
  }
  return bytes;
}

bool are_aligned(const std::vector<spy::call>& calls) {
  return std::ranges::all_of(calls, [](const spy::call& each) {
    return reinterpret_cast<std::uintptr_t>(each.address) % 16 == 0 && bytes_in({each}) % 16 == 0;
  });
}

/// Neighbouring parts of `memory`, each `rows` times 1, 2, ... 7, 1, ... elements.
template <class Buffer>
auto parts_of(Buffer& memory, int count, int rows = 1) {
  std::vector<decltype(slice(memory, 0, 0))> parts(static_cast<std::size_t>(count));
  int at = 0;
  for (int part = 0; part < count; ++part) {
    parts[part] = slice(memory, at, rows * (1 + (part % 7)));
    at += rows * (1 + (part % 7));
  }
  return parts;
}

/// The NCCL calls that move data.
std::string operations(const spy::recording& seen) {
  std::string names;
  for (const spy::call& each : seen.calls("nccl")) {
    if (each.count != 0) names += text(names.empty() ? "" : " ", std::string(each.function));
  }
  return names;
}

}  // namespace

TEST_CASE("1,000 small gradients are one collective for each type, and a large one goes as it is") {
  const communicator& comm = world();
  auto floats = upload(repeated<float>(4000, 1));
  auto numbers = upload(repeated<int>(4000, 1));
  buffer<float> large(std::size_t{2} << 20U);
  std::vector<spancl::any_span> list;
  const auto of_floats = parts_of(floats, 500);
  const auto of_ints = parts_of(numbers, 500);
  for (std::size_t at = 0; at < 500; ++at)
    list.insert(list.end(), {spancl::any_span(of_floats[at]), spancl::any_span(of_ints[at])});
  list.emplace_back(slice(large, 0, 2 << 20));
  const spy::recording seen;
  spancl::all_reduce(comm, spancl::fused(list), spancl::maximum);
  comm.synchronize();
  CHECK(operations(seen) == "ncclAllReduce ncclAllReduce ncclAllReduce");
  CHECK(bytes_in(seen.calls("ncclAllReduce")) == 4 * (large.size() + (2 * 1994)));
  CHECK(seen.calls("ncclAllReduce").front().address == large.data());
}

TEST_CASE(
    "a layer's gather and reduce-scatter, and an uneven one, are each one aligned collective") {
  const communicator& comm = world();
  const int n = comm.size();
  auto shards = upload(repeated<float>(300, 1));
  auto wholes = upload(repeated<float>(300 * n, 1));
  const spancl::layout rows(sequence<int>(n, 101, 2));
  const auto all = slice(wholes, 1, static_cast<int>(rows.total()));
  const auto mine = slice(shards, 1, static_cast<int>(rows.count(comm.rank())));
  const spy::recording seen;
  spancl::all_gather(comm, spancl::fused(parts_of(shards, 75)),
                     spancl::fused(parts_of(wholes, 75, n)));
  spancl::reduce_scatter(comm, spancl::fused(parts_of(wholes, 75, n)),
                         spancl::fused(parts_of(shards, 75)), spancl::sum);
  spancl::all_gather_v(comm, mine, all, spancl::fused(rows));
  spancl::reduce_scatter_v(comm, all, mine, spancl::fused(rows), spancl::sum);
  comm.synchronize();
  CHECK(operations(seen) == "ncclAllGather ncclReduceScatter ncclAllGather ncclReduceScatter");
  CHECK(are_aligned(seen.calls("ncclAllGather")));
  CHECK(are_aligned(seen.calls("ncclReduceScatter")));
}

TEST_CASE("32 experts on each rank take one send and one receive for each peer") {
  const communicator& comm = world();
  const int n = comm.size();
  const spancl::routing plan(repeated<int>(32 * n * n, 3), n, comm.rank());
  buffer<float> tokens(plan.sent().total());
  buffer<float> arrived(plan.received().total());
  const spy::recording seen;
  spancl::dispatch(comm, tokens, arrived, spancl::fused(plan));
  comm.synchronize();
  CHECK(std::ssize(seen.calls("ncclSend")) == n);
  CHECK(std::ssize(seen.calls("ncclRecv")) == n);
  CHECK(bytes_in(seen.calls("ncclSend")) == 4 * tokens.size());
}

TEST_CASE("a sum in rank order moves a ring's bytes, and sent_as half of them") {
  const communicator& comm = world();
  const auto n = static_cast<std::size_t>(comm.size());
  buffer<float> values(n << 18U);
  const auto check_bytes = [&](const auto& op, std::size_t each) {
    const spy::recording seen;
    spancl::all_reduce(comm, values, op);
    comm.synchronize();
    // A share to each rank, this one included, and then its own share from each.
    CHECK(seen.calls("ncclSend").size() == n);
    CHECK(bytes_in(seen.calls("ncclSend")) == each * values.size());
    CHECK(bytes_in(seen.calls("ncclAllGather")) == each * values.size() / n);
    CHECK(bytes_in(seen.calls("ncclAllReduce")) == 0);
  };
  check_bytes(spancl::in_rank_order(spancl::sum), 4);
  check_bytes(spancl::sent_as<bfloat16>(spancl::sum), 2);

  const spy::recording seen;
  spancl::all_reduce(comm, slice(values, 0, 1000), spancl::in_rank_order(spancl::sum));
  comm.synchronize();
  CHECK(operations(seen) == "ncclAllGather");
}

TEST_CASE("scratch is that of one wave, and is given back") {
  static_cast<void>(world());
  const communicator comm = spare_world("scratch");
  auto& state = spancl::detail::backend_of(comm, {}, {}).state();
  state.packing.wave = 4096;
  auto values = upload(repeated<float>(40000, 1));
  spancl::all_reduce(comm, spancl::fused(parts_of(values, 1000, 10)),
                     spancl::in_rank_order(spancl::sum));
  spancl::all_reduce(comm, values, spancl::sent_as<half>(spancl::sum));
  comm.synchronize();
  std::uint64_t most = 0;
  std::uint64_t now = 1;
  REQUIRE(cudaMemPoolGetAttribute(state.scratch_pool.get(), cudaMemPoolAttrUsedMemHigh, &most) ==
          cudaSuccess);
  REQUIRE(cudaMemPoolGetAttribute(state.scratch_pool.get(), cudaMemPoolAttrUsedMemCurrent, &now) ==
          cudaSuccess);
  CHECK(most <= (static_cast<std::size_t>(comm.size()) + 2) * 4096);
  CHECK(now == 0);
}

TEST_CASE("a graph replays packed calls on new values") {
  static_cast<void>(world());
  const auto comm = spancl::connect({.name = "graph"}, spancl::owned_stream{});
  const int n = comm.size();
  buffer<int> sums(28);
  buffer<unsigned> flags(70001);
  buffer<int> tokens(2 * n), arrived(2 * n);
  const spancl::routing plan(repeated<int>(2 * n * n, 1), n, comm.rank());
  const spancl::graph step = spancl::capture(comm, [&] {
    spancl::all_reduce(comm, spancl::fused(parts_of(sums, 7)), spancl::sum);
    spancl::grouped(comm, [&] {
      spancl::all_reduce(comm, flags, spancl::in_rank_order(cuda::std::bit_or<>{}));
      spancl::dispatch(comm, tokens, arrived, spancl::fused(plan));
    });
  });
  for (int turn = 1; turn < 4; ++turn) {
    sums.copy_from(comm, sequence<int>(28, turn));
    flags.copy_from(comm, repeated<unsigned>(70001, 1 << (turn + comm.rank())));
    tokens.copy_from(comm, repeated<int>(2 * n, turn + comm.rank()));
    step.launch();
    CHECK(sums.to_host(comm) == sequence<int>(28, n * turn, n));
    CHECK((flags.to_host(comm) == repeated<unsigned>(70001, ((1 << n) - 1) << turn)));
    const ints got = arrived.to_host(comm);
    CHECK(ints(got.begin() + n, got.end()) == sequence<int>(n, turn));
  }
}

TEST_CASE("a lambda for the device alone can be the op") {
  const communicator& comm = world();
  auto digits = upload<int>({comm.rank() + 1});
  const int base = 10;
  spancl::all_reduce(
      comm, digits, spancl::in_rank_order([=] __device__(int a, int b) { return (base * a) + b; }));
  CHECK(std::to_string(download(digits)[0]) == std::string("12345678", comm.size()));
}

TEST_CASE("one thread drives two ranks, and an old NCCL can reach their scratch") {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices < 2) SKIP("needs two GPUs");
  auto gpus = spancl::connect_local({0, 1});
  std::vector<buffer<int>> values;
  for (const int device : {0, 1}) {
    cudaSetDevice(device);
    values.push_back(upload(sequence<int>(6, device)));
  }
  cudaSetDevice(world().device());
  spancl::grouped(gpus[0], [&] {
    for (const int rank : {0, 1})
      spancl::all_reduce(gpus[rank], spancl::fused(parts_of(values[rank], 3)), spancl::sum);
  });
  for (const int rank : {0, 1}) CHECK(values[rank].to_host(gpus[rank]) == sequence<int>(6, 1, 2));

  cudaMemLocation peer{cudaMemLocationTypeDevice, 1};
  cudaMemAccessFlags access{};
  int can_reach = 0;
  cudaDeviceCanAccessPeer(&can_reach, 1, 0);
  cudaMemPoolGetAccess(
      &access, spancl::detail::backend_of(gpus[0], {}, {}).state().scratch_pool.get(), &peer);
  CHECK((access == cudaMemAccessFlagsProtReadWrite) == (can_reach != 0 && nccl_version() < 22300));
}

TEST_CASE("a call that ends in local work is refused in the program's own NCCL group") {
  const int n = world().size();
  auto data = upload(repeated<int>(8, 1));
  buffer<int> all(8 * n), scratch(8 * n);
  const std::array halves{slice(data, 0, 4), slice(data, 4, 4)};
  const auto check = [&](const auto& make) {
    for (const bool is_in_grouped : {false, true}) {
      const auto child = spancl::split(world(), 0, 0).value();
      const auto call = [&] {
        is_in_grouped ? spancl::grouped(child, [&] { make(child); }) : make(child);
      };
      call();  // the same line is right outside the group
      child.synchronize();
      CHECK(ncclGroupEnd() == ncclInvalidUsage);  // a warning of the program's own changes nothing
      ncclGroupStart();
      ncclGroupStart();
      CHECK_THAT(refusal_of(call), Catch::Matchers::ContainsSubstring("your own ncclGroupStart"));
      CHECK(child.failed());
      CHECK(ncclGroupEnd() == ncclInvalidUsage);
    }
  };
  check([&](const auto& on) { spancl::all_reduce(on, spancl::fused(halves), spancl::maximum); });
  check([&](const auto& on) {
    spancl::all_reduce(on, data, spancl::in_rank_order(spancl::maximum));
  });
  check([&](const auto& on) { spancl::all_gather_along(on, data, all, scratch, {{4, 2}, 1}); });
  CHECK(download(data) == repeated<int>(8, 1));
}

TEST_CASE("where NCCL may print warnings, each line looks for such a group only once") {
  if (nccl_version() < 22200) SKIP("before NCCL 2.22 the question is another call");
  if (world().options().checked) SKIP("checked mode always looks");
  const auto child = spancl::split(world(), 0, 0).value();
  auto data = upload(repeated<int>(8, 1));
  const bool was_set = std::getenv("NCCL_DEBUG") != nullptr;
  setenv("NCCL_DEBUG", "NONE", 0);
  const spy::recording seen;
  for (int turn = 0; turn < 3; ++turn)
    spancl::all_reduce(child, data, spancl::in_rank_order(spancl::maximum));
  if (!was_set) unsetenv("NCCL_DEBUG");
  child.synchronize();
  CHECK(seen.calls("ncclGroupSimulateEnd").size() == 1);
}

TEST_CASE("under nvcc a call along a dimension copies by one kernel") {
  const communicator& comm = world();
  const int n = comm.size();
  const auto mine = upload(sequence<int>(15, 100 * comm.rank()));
  buffer<int> all(15 * n), scratch(15 * n);
  const spy::recording seen;
  spancl::all_gather_along(comm, mine, all, scratch, {{5, 3}, 1});
  CHECK(seen.calls("cudaMemcpy").empty());
  ints expected(all.size());
  for (int at = 0; at < 15 * n; ++at)
    expected[at] = (100 * (at / 3 % n)) + (3 * (at / (3 * n))) + (at % 3);
  CHECK(download(all) == expected);
}

}  // namespace fixture
