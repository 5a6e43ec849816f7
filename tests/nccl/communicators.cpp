// Who owns a handle, which config reaches NCCL, and memory.

#include "rig.hpp"

#ifdef TEST_HAS_YAML
#include <spancl/policies/yaml.hpp>
#endif

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <stdexcept>
#include <string_view>
#include <type_traits>
#include <utility>

using namespace rig;

namespace {

constexpr int unset = NCCL_CONFIG_UNDEF_INT;

/// What NCCL was given for each communicator that was made during `seen`.
std::vector<ncclConfig_t> configs_in(const spy::recording& seen) {
  std::vector<ncclConfig_t> configs;
  for (const spy::call& call : seen.calls()) {
    if (call.config) configs.push_back(*call.config);
  }
  return configs;
}

ints ctas_of(const ncclConfig_t& config) { return {config.minCTAs, config.maxCTAs}; }

/// Knows one group, and has no list of them.
struct only_tp_dp {
  [[nodiscard]] spancl::config for_group(std::string_view name) const {
    if (name == "unknown") throw std::out_of_range("no such group");
    return name == "tp_dp" ? spancl::config{.max_ctas = 5} : spancl::config{};
  }
};

struct by_name_length {
  [[nodiscard]] spancl::config for_group(std::string_view name) const {
    return {.max_ctas = name == "broken" ? 0 : static_cast<int>(name.size())};
  }
};

}  // namespace

TEST_CASE("each group gets its own row of a table, and an unlisted one NCCL's defaults") {
  const spancl::config_table table{
      {"world", {.min_ctas = 2, .max_ctas = 8, .cga_cluster_size = 1, .net_name = "Socket"}},
      {"tp", {.max_ctas = 4, .blocking = false}},
      {"embd", {.max_ctas = 3, .split_share = false}},
      {"p2p", {.max_ctas = 1}}};
  const spy::recording seen;
  const auto world = spancl::connect(patient(), spancl::owned_stream{}, table);
  const auto tp = spancl::split(world, spancl::mesh({{"tp", world.size()}}), "tp");
  const auto unlisted = spancl::split(tp, 0, 0, "unlisted").value();
  const auto embd = spancl::new_group(unlisted, world.global_ranks(), "embd");
  spancl::communicator_cache cache(world);
  const int peer = world.rank() ^ 1;
  if (peer < world.size()) CHECK(head_count(cache.pair_with(peer)) == 2);

  const std::vector<ncclConfig_t> given = configs_in(seen);
  REQUIRE(given.size() == (peer < world.size() ? 5 : 4));
  CHECK(ctas_of(given[0]) == ints{2, 8});
  CHECK(given[0].cgaClusterSize == 1);
  CHECK(std::string(given[0].netName) == "Socket");
  CHECK(ctas_of(given[1]) == ints{unset, 4});
  CHECK(given[1].blocking == 0);
  CHECK(given[1].netName == nullptr);
  CHECK(ctas_of(given[2]) == ints{unset, unset});
  CHECK(given[2].blocking == unset);
  CHECK(ctas_of(given[3]) == ints{unset, 3});
  CHECK(given[3].splitShare == 0);
  if (given.size() == 5) CHECK(ctas_of(given[4]) == ints{unset, 1});
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
  CHECK(std::string(given[2].commName) == "unlisted");  // NCCL does not copy it
#endif
  CHECK(head_count(embd) == world.size());
}

TEST_CASE("a static policy and a user's own reach NCCL, and a bad answer makes no group") {
  using spancl::config;
  using spancl::setting;
  const spy::recording seen;
  const auto constant = spancl::connect(
      patient(), spancl::fixed_stream{},
      spancl::static_config<setting<&config::min_ctas, 2>, setting<&config::max_ctas, 6>>{});
  const auto same = spancl::split(constant, 0, 0, "any");
  const auto own = spancl::connect(patient(), spancl::fixed_stream{}, by_name_length{});
  CHECK_FAILS(spancl::split(own, 0, 0, "broken"), config_error, "max_ctas is 0");
  const auto child = spancl::split(own, 0, 0, "dp");

  std::vector<ints> given;
  for (const ncclConfig_t& each : configs_in(seen)) given.push_back(ctas_of(each));
  CHECK(given == std::vector<ints>{{2, 6}, {2, 6}, {unset, 5}, {unset, 2}});
}

TEST_CASE_METHOD(job, "the config of a mesh's group is found with its axes in any order") {
  const spancl::config_table table{{"tp_dp", {.max_ctas = 1}},
                                   {"dp_cp", {.max_ctas = 2}},
                                   {"dp_tp_cp", {.max_ctas = 3}},
                                   {"cp_tp_dp", {.max_ctas = 4}},
                                   {"tp_pp", {.max_ctas = 6}}};
  const spancl::mesh grid({{"tp", 1}, {"cp", 1}, {"dp", size}});
  const auto world = spancl::connect(patient(), spancl::owned_stream{}, table);
  const auto max_ctas = [&](const auto& parent, const char* axes, const char* name = "") {
    const spy::recording seen;
    CHECK(spancl::split(parent, grid, axes, name).size() >= 1);
    return configs_in(seen).at(0).maxCTAs;
  };
  CHECK(max_ctas(world, "dp-tp") == 1);
  CHECK(max_ctas(world, "cp-dp") == 2);
  CHECK(max_ctas(world, "cp-tp-dp") == 4);  // its own spelling comes first
  CHECK(max_ctas(world, "tp-cp") == unset);
  CHECK(max_ctas(world, "dp-tp", "dp_tp") == unset);  // a name that is given is only a name
  CHECK(table.unused_groups() == std::vector<std::string>{"dp_tp_cp", "tp_pp"});
  CHECK(max_ctas(spancl::connect(patient(), spancl::owned_stream{}, only_tp_dp{}), "dp-tp") == 5);

  const auto all = spancl::split(world, grid, "dp-tp");
  spancl::barrier(world);
  if (rank != 0 && size > 1) {
    const spy::recording seen;
    CHECK(spancl::shrink(all, {0}).name() == "dp_tp");
    CHECK(configs_in(seen).at(0).maxCTAs == 1);
  } else {
    all.abort();
  }
}

TEST_CASE_METHOD(job, "members whose configs differ all hear both values, however they meet") {
  if (size < 2) SKIP("needs 2 ranks");
  const auto connect = [&](const char* group, const spancl::config& of_rank_0,
                           const spancl::config& of_others) {
    return spancl::connect(patient(), spancl::owned_stream{},
                           spancl::config_table{{group, rank == 0 ? of_rank_0 : of_others}});
  };
  const std::string both =
      "min_ctas (NCCL_MIN_CTAS) = 2 for rank 0; min_ctas (NCCL_MIN_CTAS) = 4 for rank";
  CHECK_FAILS(connect("world", {.min_ctas = 2}, {.min_ctas = 4}), mismatch_error, both);
  if (variable("NCCL_NET").empty()) {
    CHECK_FAILS(connect("world", {.net_name = "IB"}, {}), mismatch_error,
                "net_name (NCCL_NET) = ib for rank 0; the default for rank");
  }

  const auto world = connect("dp", {.min_ctas = 2}, {.min_ctas = 4});
  spancl::communicator_cache cache(world);
  CHECK_FAILS(spancl::split(world, 0, 0, "dp"), mismatch_error, both);
  CHECK_FAILS(spancl::new_group(world, everyone(), "dp"), mismatch_error, both);
  CHECK_FAILS(cache.get("dp", everyone()), mismatch_error, both);
  const auto apart = spancl::split(world, rank == 0 ? 0 : 1, 0, "dp").value();
  CHECK(head_count(apart) == (rank == 0 ? 1 : size - 1));

  // The variable beats max_ctas on all ranks, and the other differences are none or local.
  const bool is_overridden = !variable("NCCL_MAX_CTAS").empty();
  const auto alike = connect("world",
                             {.min_ctas = 1,
                              .max_ctas = is_overridden ? 2 : 4,
                              .cga_cluster_size = 1,
                              .net_name = "SOCKET",
                              .is_high_priority_stream = true,
                              .blocking = false,
                              .split_share = false},
                             {.max_ctas = 4, .net_name = "Socket"});
  CHECK(head_count(alike) == size);
}

TEST_CASE_METHOD(job, "a member of a split that has no config is named to the others") {
  if (size < 2) SKIP("needs 2 ranks");
  const auto world = spancl::connect(patient(), spancl::owned_stream{}, only_tp_dp{});
  if (rank == 0) {
    CHECK_THROWS_AS(spancl::split(world, 0, 0, "unknown"), std::out_of_range);
  } else {
    CHECK_FAILS(spancl::split(world, 0, 0), mismatch_error,
                R"(rank 0 did not get its config: it threw "no such group")");
  }
  CHECK(head_count(world) == size);
}

TEST_CASE("a field that the loaded NCCL would ignore is refused, and otherwise reaches it") {
  const spancl::config_table table{{"world", {.nvls_ctas = 2}}};
  const auto connect = [&] { return spancl::connect(patient(), spancl::owned_stream{}, table); };
  const spy::recording seen;
  if (!has_nccl(27)) {
    CHECK_FAILS(connect(), config_error, "nvls_ctas needs NCCL 2.27");
    CHECK(seen.names("nccl").empty());
    return;
  }
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
  const auto comm = connect();
  CHECK(configs_in(seen).at(0).nvlsCTAs == 2);
#endif
}

TEST_CASE_METHOD(job, "a file's groups reach NCCL, and its mistakes can be found") {
#ifdef TEST_HAS_YAML
  if (variable("NCCL_MAX_CTAS") != "16") SKIP("needs NCCL_MAX_CTAS=16");
  CHECK_FAILS(spancl::load_config("tests/nccl/misspelt.yaml"), config_error,
              "misspelt.yaml:3: group \"dp\": unknown key \"max_cats\"");
  const spancl::config_table table = spancl::load_config("tests/nccl/groups.yaml");
  const spy::recording seen;
  const auto timeout = std::chrono::seconds(5);
  const auto world = spancl::connect({.timeout = timeout}, spancl::owned_stream{}, table);
  const spancl::mesh grid({{"tp", 1}, {"dp", size}});
  const auto dp = spancl::split(world, grid, "dp");
  const auto tp = spancl::split(world, grid, "tp");
  const auto tp_dp = spancl::split(world, grid, "tp-dp");
  CHECK(dp.options().timeout == timeout);
  CHECK(head_count(dp) == size);

  const std::vector<ncclConfig_t> given = configs_in(seen);
  REQUIRE(given.size() == 4);
  CHECK(ctas_of(given[1]) == ints{4, has_nccl(25) ? 64 : 32});  // NCCL refuses a lone minimum
  CHECK(ctas_of(given[2]) == ints{unset, 24});
  CHECK(given[2].cgaClusterSize == 2);
  CHECK_THAT(given[2].netName, Catch::Matchers::Equals("Socket", Catch::CaseSensitive::No));
  CHECK(ctas_of(given[3]) == ints{unset, unset});
  CHECK(table.unused_groups() == std::vector<std::string>{"tp_pd"});
  const spancl::config_override first = spancl::overridden_settings(table).at(0);
  CHECK(first.group + " " + first.field + " " + first.variable == "tp max_ctas NCCL_MAX_CTAS");
#else
  SKIP("needs yaml-cpp");
#endif
}

TEST_CASE_METHOD(job, "a borrowed handle takes raw calls in a group, and is never ended") {
  ncclComm_t handle = raw_handle();
  buffer typed = holding({1});
  buffer raw = holding({2});
  const spy::recording seen;
  {
    auto borrowed = spancl::borrow(handle, comm.stream(), {.name = "theirs"});
    CHECK(ints{borrowed.rank(), borrowed.size(), borrowed.device()} ==
          ints{rank, size, comm.device()});
    CHECK(borrowed.name() == "theirs");
    CHECK(borrowed.native_handle() == handle);
    spancl::grouped(borrowed, [&] {
      spancl::all_reduce(borrowed, typed, spancl::sum);
      ok(ncclAllReduce(raw.data(), raw.data(), 1, ncclInt, ncclSum, handle, comm.stream()));
    });
    spancl::barrier(borrowed);
    CHECK_FAILS(spancl::new_group(borrowed, everyone()), argument_error, "need a store");
    borrowed.close();
  }
  const auto unwind = [&] {
    const auto borrowed = spancl::borrow(handle, comm.stream());
    spancl::barrier(borrowed);
    throw std::runtime_error("the user's");
  };
  CHECK_THROWS_WITH(unwind(), "the user's");
  CHECK(seen.names("ncclComm").empty());
  CHECK(typed.to_host() == ints{size});
  CHECK(raw.to_host() == ints{2 * size});
  destroy(handle);
  CHECK_FAILS(spancl::borrow(nullptr, nullptr), argument_error, "the handle is null");
}

TEST_CASE_METHOD(job, "the children of a borrowed handle are owned") {
  ncclComm_t handle = raw_handle();
  const spy::recording seen;
  {
    const auto borrowed = spancl::borrow(handle, comm.stream(), side_store(), patient());
    const auto part = spancl::split(borrowed, 0, 0).value();
    const auto some = spancl::new_group(borrowed, everyone());
    CHECK(head_count(part) == size);
    CHECK(head_count(some) == size);
  }
  const std::vector<spy::call> destroyed = seen.calls("ncclCommDestroy");
  REQUIRE(destroyed.size() == 2);
  CHECK((destroyed[0].comm != handle && destroyed[1].comm != handle));
  destroy(handle);
}

TEST_CASE_METHOD(job, "an adopted handle is destroyed once, unless adopting fails") {
  ncclComm_t handle = raw_handle();
  const spy::recording seen;
  CHECK_FAILS(spancl::adopt(handle, {.timeout = {}}), argument_error, "must be positive");
  {
    const auto owner = spancl::adopt(handle, patient(), spancl::owned_stream{});
    CHECK(head_count(owner) == size);
    CHECK(seen.names("ncclComm").empty());
  }
  CHECK(seen.names("ncclComm") == freeing_calls());
  CHECK(seen.calls("ncclComm").back().comm == handle);
}

TEST_CASE_METHOD(job, "a reference survives a move of its owner, and throws after a close") {
  const spancl::communicator_ref ref = comm;
  std::vector<communicator> owners;
  owners.push_back(std::move(comm));
  owners.resize(100);
  CHECK_FALSE(comm);
  CHECK(ref.native_handle() == owners.front().native_handle());
  CHECK(head_count(ref) == size);
  owners.front().close();
  CHECK_FAILS(head_count(ref), backend_error, "it was closed");
}

TEST_CASE_METHOD(job, "close and assignment wait for the work in flight, and free the handle") {
  buffer data = holding({1});
  communicator other = spancl::split(comm, 0, 0, "other").value();
  const std::array handles{comm.native_handle(), other.native_handle()};
  const spy::recording seen;
  spancl::all_reduce(comm, data, spancl::sum);
  comm = std::move(other);
  CHECK(data.to_host() == ints{size});
  CHECK(comm.name() == "other");
  spancl::all_reduce(comm, data, spancl::sum);
  comm.close();
  comm.close();
  CHECK(data.to_host() == ints{size * size});
  const std::vector<spy::call> destroyed = seen.calls("ncclCommDestroy");
  REQUIRE(destroyed.size() == 2);
  CHECK(std::array{destroyed[0].comm, destroyed[1].comm} == handles);
}

TEST_CASE("an empty communicator refuses every question") {
  communicator empty;
  CHECK_FALSE(empty);
  CHECK_FALSE(empty.failed());
  CHECK_FAILS(empty.rank(), argument_error, "empty");
  CHECK_FAILS(empty.stream(), argument_error, "empty");
  CHECK_FAILS(empty.native_handle(), argument_error, "empty");
  CHECK_FAILS(empty.on(nullptr), argument_error, "empty");
  CHECK_FAILS(empty.synchronize(), argument_error, "empty");
  CHECK_FAILS(empty.abort(), argument_error, "empty");
  CHECK_FAILS(spancl::capture(empty, [] {}), argument_error, "empty");
  CHECK_FAILS(spancl::overlap(empty, nullptr), argument_error, "empty");
  CHECK_FAILS(spancl::communicator_cache(empty), argument_error, "empty");
  CHECK_NOTHROW(empty.close());
}

TEST_CASE_METHOD(job, "a cache hit allocates nothing and calls nothing") {
  const ints all = everyone();
  const int peer = rank ^ 1;
  spancl::communicator_cache cache(comm);
  const auto look_up = [&] {
    return std::array{&cache.get("a name too long for a short string", all), &cache.get(all),
                      &cache.get({rank}), peer < size ? &cache.pair_with(peer) : nullptr};
  };
  const auto made = look_up();
  std::array<const communicator*, 4> found{};
  const spy::recording seen;
  const std::size_t allocations = spy::allocations_of([&] { found = look_up(); });
  CHECK(allocations == 0);
  CHECK(found == made);
  CHECK(seen.names().empty());
}

TEST_CASE_METHOD(job, "a cache tears down in one order, whatever order its groups came in") {
  const auto teardown_order = [&](const std::vector<std::string>& names, bool is_explicit) {
    std::map<ncclComm_t, std::string> name_of;
    const spy::recording seen;
    {
      spancl::communicator_cache cache(comm);
      for (const std::string& name : names) name_of[cache.get(name, {rank}).native_handle()] = name;
      if (is_explicit) cache.close();
    }
    std::string order;
    for (const spy::call& call : seen.calls("ncclCommDestroy")) order += name_of.at(call.comm);
    return order;
  };
  CHECK(teardown_order({"c", "a", "b"}, true) == "abc");
  CHECK(teardown_order({"b", "c", "a"}, false) == "abc");
}

TEST_CASE_METHOD(job, "a run-time type and op reach NCCL as they are") {
  spancl::device_buffer<std::uint64_t> memory(std::vector<std::uint64_t>(4));
  for (const ncclDataType_t type : {ncclInt8, ncclUint8, ncclInt32, ncclUint32, ncclInt64,
                                    ncclUint64, ncclHalf, ncclFloat, ncclDouble, ncclBfloat16}) {
    for (const ncclRedOp_t op : {ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg}) {
      if (op == ncclAvg && (type == ncclInt8 || type == ncclUint8)) continue;  // which is refused
      const spy::recording seen;
      spancl::visit(type, [&]<class T>(std::type_identity<T>) {
        spancl::all_reduce(comm, std::span(reinterpret_cast<T*>(memory.data()), 4), op);
      });
      const spy::call call = seen.calls("nccl").at(0);
      const bool is_mean_of_one = op == ncclAvg && size == 1;
      CHECK((call.type == type && call.op == (is_mean_of_one ? ncclSum : op) && call.count == 4));
    }
  }
  comm.synchronize();
  CHECK_FAILS(spancl::visit(ncclNumTypes, [](auto) {}), argument_error, "is no NCCL data type");
}

TEST_CASE_METHOD(job, "premul_sum passes a device scalar by address, and leaves no op behind") {
  const buffer factor = holding({rank + 1});
  buffer data = holding({10});
  const spy::recording seen;
  spancl::all_reduce(comm, data, spancl::premul_sum(spancl::device_scalar(factor.data())));
  CHECK(seen.names("nccl") == "ncclRedOpCreatePreMulSum ncclAllReduce ncclRedOpDestroy");
  CHECK(seen.calls("nccl").front().address == factor.data());
  comm.synchronize();
  CHECK(data.to_host() == ints{10 * size * (size + 1) / 2});
}

TEST_CASE_METHOD(job, "a device_buffer copies, cuts and moves, and refuses what does not fit") {
  buffer data = holding({1, 2, 3});
  CHECK(data.subspan(1, 2).data() == data.data() + 1);
  CHECK(data.subspan(3, 0).empty());
  CHECK_FAILS(data.subspan(2, 2), argument_error, "2 elements from 2 are not within its 3");
  CHECK_FAILS(data.subspan(1, SIZE_MAX), argument_error, "are not within its 3");
  CHECK_FAILS(data.copy_from(ints{9}), argument_error, "the host buffer has 1");
  CHECK_FAILS(buffer(-1), argument_error, "cannot hold -1 elements");
  CHECK_FAILS(buffer(SIZE_MAX / 2), argument_error, "cannot hold");
  CHECK_FAILS(buffer(std::size_t{1} << 50), backend_error, "cudaMalloc failed: out of memory");
  CHECK(cudaGetLastError() == cudaSuccess);

  buffer moved = std::move(data);
  CHECK((data.empty() && data.data() == nullptr));  // NOLINT(bugprone-use-after-move)
  ints host(3);
  moved.copy_to(host);
  CHECK(host == ints{1, 2, 3});
  CHECK(buffer(0).to_host().empty());
  const std::array flags{true, false};
  CHECK(spancl::device_buffer<bool>(flags).to_host() == std::vector{true, false});

  const spy::recording seen;
  moved = buffer(1, spancl::allocator::nccl);
  moved = {};
  CHECK(seen.names() ==
        "cudaGetDevice ncclMemAlloc cudaGetDevice cudaFree cudaGetDevice cudaDeviceSynchronize "
        "ncclMemFree");
}

TEST_CASE_METHOD(job, "a registration covers the buffer, and keeps the handle until it ends") {
  buffer data(ints(1024, 1), spancl::allocator::nccl);
  buffer nothing;
  const spy::recording seen;
  CHECK(spancl::register_buffer(comm, nothing).native_handle() == nullptr);
  spancl::registration registered = spancl::register_buffer(comm, data);
  const spy::call call = seen.calls("ncclCommRegister").at(0);
  CHECK((call.address == data.data() && call.count == 4096));
  spancl::all_reduce(comm, data, spancl::sum);
  comm.synchronize();
  CHECK(data.to_host() == ints(1024, size));
  if (registered.native_handle() == nullptr) SKIP("NCCL saw no gain in registering");
  comm.close();
  CHECK(seen.names("ncclComm") == "ncclCommRegister");
  registered = {};
  CHECK(seen.names("ncclComm") == "ncclCommRegister ncclCommDeregister " + freeing_calls());
}

TEST_CASE_METHOD(job, "a window is registered by all ranks, or refused by name") {
  buffer data(ints(2048, 1), spancl::allocator::nccl);
  if (!has_nccl(27)) {
    CHECK_FAILS(spancl::register_window(comm, data), backend_error, "need NCCL 2.27");
    CHECK(head_count(comm) == size);
    return;
  }
  const spy::recording seen;
  CHECK_FAILS(spancl::register_window(comm, data.subspan(1, 8)), argument_error, "of 4096 bytes");
  CHECK_FAILS(spancl::register_window(comm, data.subspan(0, 0)), argument_error, "is empty");
  void* handle = nullptr;
  {
    const spancl::registration window = spancl::register_window(comm, data);
    handle = window.native_handle();
    spancl::all_reduce(comm, data, spancl::sum);
    comm.synchronize();
  }
  CHECK(data.to_host() == ints(2048, size));
  const std::vector<spy::call> calls = seen.calls("ncclCommWindow");
  CHECK((calls.at(0).address == data.data() && calls.at(0).count == 8192));
  if (handle == nullptr) SKIP("these GPUs have no symmetric memory");
  REQUIRE(calls.size() == 2);
  CHECK(calls[1].address == handle);
}

TEST_CASE_METHOD(job, "once there is a window, gather and scatter are composed") {
  if (!has_nccl(28)) SKIP("they are always composed before NCCL 2.28");
  CHECK(spancl::supports(comm, "gather") == spancl::support::native);
  buffer data(ints(1024, rank), spancl::allocator::nccl);
  const spancl::registration window = spancl::register_window(comm, data);
  CHECK(spancl::supports(comm, "gather") == spancl::support::composed);
  CHECK(spancl::supports(comm, "scatter") == spancl::support::composed);
  CHECK(spancl::supports(comm, "all_to_all") == spancl::support::native);
}

TEST_CASE_METHOD(job, "off the root, NCCL gets the used buffer for the unused one too") {
  buffer data = holding({rank});
  const spy::recording seen;
  spancl::broadcast(comm, data, 0);
  spancl::reduce(comm, data, data, spancl::sum, 0);
  comm.synchronize();
  for (const char* function : {"ncclBroadcast", "ncclReduce"}) {
    CHECK(seen.calls(function).at(0).source == data.data());
    CHECK(seen.calls(function).at(0).address == data.data());
  }
}

TEST_CASE("the child of a reference keeps the config policy, and an owned stream alive") {
  auto world = spancl::connect(patient(), spancl::owned_stream{}, by_name_length{});
  const spy::recording seen;
  const auto child = spancl::split(spancl::communicator_ref(world), 0, 0, "tp").value();
  const auto grandchild = spancl::split(child, 0, 0, "embd").value();
  CHECK(configs_in(seen).at(0).maxCTAs == 2);
  CHECK(configs_in(seen).at(1).maxCTAs == 4);
  CHECK(grandchild.stream() == world.stream());
  world.close();
  CHECK(head_count(grandchild) == grandchild.size());
}

TEST_CASE("one colour's bad config does not strand the others") {
  const auto world = spancl::connect(patient(), spancl::owned_stream{}, by_name_length{});
  if (world.rank() == 0) {
    CHECK_FAILS(spancl::split(world, 0, 0, "broken"), config_error, "max_ctas is 0");
  } else {
    const auto rest = spancl::split(world, 1, 0, "rest").value();
    CHECK(head_count(rest) == world.size() - 1);
  }
  CHECK(head_count(world) == world.size());
}

TEST_CASE("aborting a child that shares resources fails its parent") {
  const spancl::config_table table{{"world", {.split_share = true}}};
  const auto world = spancl::connect(patient(), spancl::owned_stream{}, table);
  const auto child = spancl::split(world, 0, 0).value();
  spancl::barrier(child);
  child.abort();
  CHECK_THROWS_AS(world.synchronize(), spancl::backend_error);
  CHECK(world.failed());
}

TEST_CASE_METHOD(job, "a send to self that is longer than its receive launches nothing") {
  const buffer from = holding({1, 2});
  buffer to = holding({7, 7});
  const auto mismatched = [&] {
    spancl::send(comm, from, rank);
    spancl::recv(comm, to.subspan(0, 1), rank);
  };
  CHECK_FAILS(spancl::grouped(comm, mismatched), argument_error,
              "sends itself 8 bytes, but receives 4");
  ok(cudaStreamSynchronize(comm.stream()));
  CHECK(to.to_host() == ints{7, 7});
}

TEST_CASE("a reference throws once its communicator is closed, whatever held the handle") {
  auto comm = spancl::connect(patient(), spancl::owned_stream{});
  const spancl::communicator_ref ref = comm;
  buffer data = holding({1});
  SECTION("a graph") {
    spancl::warm_up(comm, {4});
    const auto held = spancl::capture(comm, [&] { spancl::all_reduce(comm, data, spancl::sum); });
    cudaStream_t captured = comm.stream();
    comm.close();
    CHECK_FAILS(spancl::all_reduce(ref, data, spancl::sum), backend_error, "it was closed");
    held.launch();
    ok(cudaStreamSynchronize(captured));
    CHECK(data.to_host() == ints{ref.size()});
  }
  SECTION("a cache, whose groups are closed too") {
    spancl::communicator_cache cache(comm);
    const auto& kept = cache.get({comm.rank()});
    const spancl::communicator_ref group = kept;
    comm.close();
    CHECK_FAILS(spancl::barrier(ref), backend_error, "it was closed");
    cache.close();
    CHECK_FAILS(spancl::barrier(kept), argument_error, "the communicator is empty");
    CHECK_FAILS(spancl::barrier(group), backend_error, "it was closed");
  }
  CHECK_FAILS(spancl::all_reduce(ref, data, spancl::sum), backend_error, "it was closed");
  CHECK_FAILS(spancl::overlap(ref, nullptr), backend_error, "it was closed");
  CHECK(ref.native_handle() == nullptr);
}

TEST_CASE("a reference to a member of a closed set throws") {
  int device = 0;
  ok(cudaGetDevice(&device));
  auto set = spancl::connect_all({device}, patient());
  const spancl::communicator_ref ref = set[0];
  set.close();
  CHECK_FAILS(spancl::barrier(ref), backend_error, "it was closed");
}

TEST_CASE("closing a child that shares resources leaves its parent working") {
  const spancl::config_table table{{"world", {.split_share = true}}};
  const auto world = spancl::connect(patient(), spancl::owned_stream{}, table);
  spancl::split(world, 0, 0)->close();
  CHECK(head_count(world) == world.size());
}
