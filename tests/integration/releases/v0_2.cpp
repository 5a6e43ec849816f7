// A program of release 0.2: it includes every public header, and uses every name and form of call
// that the release's manual and reference show. Never edit it. If it stops compiling or passing, so
// have users' programs.
//
// It runs on two ranks under mpirun, on the simulator.

#include <spancl/bootstrap/connect.hpp>
#include <spancl/bootstrap/directory_store.hpp>
#include <spancl/bootstrap/memory_store.hpp>
#include <spancl/bootstrap/mpi.hpp>
#include <spancl/bootstrap/tcp_store.hpp>
#include <spancl/collectives.hpp>
#include <spancl/collectives/all.hpp>
#include <spancl/collectives/all_gather.hpp>
#include <spancl/collectives/all_gather_v.hpp>
#include <spancl/collectives/all_reduce.hpp>
#include <spancl/collectives/all_reduce_value.hpp>
#include <spancl/collectives/all_to_all.hpp>
#include <spancl/collectives/along.hpp>
#include <spancl/collectives/barrier.hpp>
#include <spancl/collectives/broadcast.hpp>
#include <spancl/collectives/concepts.hpp>
#include <spancl/collectives/dispatch.hpp>
#include <spancl/collectives/exchange_layout.hpp>
#include <spancl/collectives/exchange_routing.hpp>
#include <spancl/collectives/gather.hpp>
#include <spancl/collectives/grouped.hpp>
#include <spancl/collectives/reduce.hpp>
#include <spancl/collectives/reduce_scatter.hpp>
#include <spancl/collectives/reduce_scatter_v.hpp>
#include <spancl/collectives/scatter.hpp>
#include <spancl/collectives/send_recv.hpp>
#include <spancl/collectives/supports.hpp>
#include <spancl/core/any_span.hpp>
#include <spancl/core/buffer.hpp>
#include <spancl/core/buffer_traits.hpp>
#include <spancl/core/call.hpp>
#include <spancl/core/config.hpp>
#include <spancl/core/dimension.hpp>
#include <spancl/core/dtype.hpp>
#include <spancl/core/element.hpp>
#include <spancl/core/error.hpp>
#include <spancl/core/layout.hpp>
#include <spancl/core/mesh.hpp>
#include <spancl/core/observer.hpp>
#include <spancl/core/op.hpp>
#include <spancl/core/options.hpp>
#include <spancl/core/routing.hpp>
#include <spancl/core/store.hpp>
#include <spancl/fwd.hpp>
#include <spancl/groups/all.hpp>
#include <spancl/groups/communicator_cache.hpp>
#include <spancl/groups/new_group.hpp>
#include <spancl/groups/split.hpp>
#include <spancl/mpi.hpp>
#include <spancl/mpi/bool_vector.hpp>
#include <spancl/mpi/communicator.hpp>
#include <spancl/nccl/borrow.hpp>
#include <spancl/nccl/communicator.hpp>
#include <spancl/nccl/communicator_memory.hpp>
#include <spancl/nccl/communicator_ref.hpp>
#include <spancl/nccl/communicator_set.hpp>
#include <spancl/nccl/device_buffer.hpp>
#include <spancl/nccl/graph.hpp>
#include <spancl/nccl/overlap.hpp>
#include <spancl/nccl/registration.hpp>
#include <spancl/nccl/suspend.hpp>
#include <spancl/nccl/types.hpp>
#include <spancl/nccl/warm_up.hpp>
#include <spancl/policies/config.hpp>
#include <spancl/policies/config_overrides.hpp>
#include <spancl/policies/config_static.hpp>
#include <spancl/policies/stream.hpp>
#include <spancl/policies/yaml.hpp>
#include <spancl/spancl.hpp>
#include <spancl/version.hpp>

// These need another library or compiled mode, so other tests use their names.
#if !__has_include(<spancl/adapters/dlpack.hpp>) || !__has_include(<spancl/adapters/nvtx.hpp>) || \
    !__has_include(<spancl/adapters/torch.hpp>) || !__has_include(<spancl/src.hpp>)
#error "a header of release 0.2 is missing"
#endif

#include <unistd.h>

#include <array>
#include <chrono>
#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <memory>
#include <optional>
#include <source_location>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

struct point {
  float x, y, z;
};

struct own_view {
  [[nodiscard]] float* data() const { return nullptr; }
  [[nodiscard]] std::size_t size() const { return 0; }
  [[nodiscard]] int stride() const { return 1; }
};

/// An engine's tensor, of which only the value knows the type and the place.
struct tensor {
  void* address = nullptr;
  std::size_t elements = 0;
  bool is_strided = false;
  bool is_frozen = false;
  const char* defect = nullptr;
};

template <>
struct spancl::element_traits<point> : spancl::lanes_of<float, 3> {};

template <>
struct spancl::buffer_traits<own_view> {
  static constexpr spancl::memory_space space = spancl::memory_space::unknown;
  static constexpr bool is_owner = false;
  static constexpr bool is_contiguous = true;
  static constexpr spancl::element_order order = spancl::element_order::flat;
};

template <>
struct spancl::buffer_traits<tensor> {
  static void* data(const tensor& t) { return t.address; }
  static std::size_t size(const tensor& t) { return t.elements; }
  static dtype type(const tensor& /*t*/) { return dtype::int32; }
  static memory_space space(const tensor& /*t*/) { return memory_space::unknown; }
  static int device(const tensor& /*t*/) { return 0; }
  static element_order order(const tensor& /*t*/) { return element_order::row_major; }
  static bool is_owner(const tensor& /*t*/) { return false; }
  static bool is_contiguous(const tensor& t) { return !t.is_strided; }
  static bool is_read_only(const tensor& t) { return t.is_frozen; }
  static const char* unsupported(const tensor& t) { return t.defect; }
};

namespace {

using namespace std::chrono_literals;
using ints = std::vector<int>;
using device_ints = spancl::device_buffer<int>;

constexpr std::source_location here = std::source_location::current();
int rank = 0;

void expect(bool holds, std::source_location where = std::source_location::current()) {
  if (holds) return;
  std::fprintf(stderr, "rank %d: the expectation on line %u failed\n", rank, where.line());
  std::_Exit(EXIT_FAILURE);
}

template <class Error, class Action>
bool throws(Action action) {
  try {
    action();
  } catch (const Error&) {
    return true;
  }
  return false;
}

static_assert(SPANCL_VERSION_CODE >= 200 && SPANCL_VERSION_CODE % 100 == SPANCL_VERSION_PATCH &&
              SPANCL_VERSION_MAJOR + SPANCL_VERSION_MINOR > 0);
static_assert(std::same_as<spancl::communicator<>,
                           spancl::communicator<spancl::fixed_stream, spancl::default_config>>);
static_assert(spancl::buffer<ints> && spancl::buffer<own_view> && !spancl::buffer<int*>);
static_assert(spancl::communicator_like<spancl::communicator_ref> &&
              spancl::communicator_like<const spancl::mpi::communicator&> &&
              !spancl::communicator_like<ncclComm_t>);
static_assert(spancl::buffer_for<device_ints, spancl::communicator<>> &&
              spancl::buffer_for<ints, spancl::mpi::communicator> &&
              !spancl::buffer_for<ints, spancl::communicator<>>);
static_assert(spancl::reducible_by<point, spancl::sum_t> &&
              spancl::reducible_by<std::complex<float>, spancl::avg_t> &&
              spancl::reducible_by<int, std::multiplies<>> &&
              spancl::reducible_by<bool, std::logical_and<>> &&
              spancl::reducible_by<bool, std::logical_or<>> &&
              !spancl::reducible_by<bool, spancl::sum_t>);
static_assert(spancl::element_order::column_major != spancl::element_order::row_major);
static_assert(spancl::buffer_traits<device_ints>::space == spancl::memory_space::device);
static_assert(spancl::buffer_traits<spancl::mpi::bool_vector>::space == spancl::memory_space::host);
static_assert(std::same_as<spancl::element_traits<point>::lane_type, float> &&
              spancl::element_traits<point>::lanes == 3);
static_assert(spancl::float16_bits{1}.bits == 1 && spancl::bfloat16_bits{.bits = 2}.bits == 2);
static_assert(spancl::nccl_type_v<spancl::bfloat16_bits> == ncclBfloat16 &&
              spancl::nccl_type_v<point> == ncclFloat &&
              spancl::nccl_lanes_v<std::complex<double>> == 2);
static_assert(spancl::nccl_type_v<float4> == ncclFloat && spancl::nccl_lanes_v<float4> == 4 &&
              spancl::nccl_type_v<__half2> == ncclHalf &&
              spancl::nccl_lanes_v<__nv_bfloat162> == 2);
static_assert(spancl::dtype_of<const float>() == spancl::dtype::float32 &&
              spancl::dtype_of<std::complex<double>>() == spancl::dtype::complex128 &&
              spancl::dtype_of(ncclBfloat16) == spancl::dtype::bfloat16);
static_assert(spancl::nccl_op_v<spancl::sum_t> == ncclSum &&
              spancl::nccl_op_v<spancl::prod_t> == ncclProd &&
              spancl::nccl_op_v<spancl::maximum_t> == ncclMax &&
              spancl::nccl_op_v<spancl::minimum_t> == ncclMin &&
              spancl::nccl_op_v<spancl::avg_t> == ncclAvg &&
              spancl::nccl_op_v<spancl::logical_and_t> == ncclMin &&
              spancl::nccl_op_v<spancl::logical_or_t> == ncclMax);
static_assert(spancl::premul_sum(3).factor() == 3 && spancl::no_color == -1);
static_assert(spancl::device_scalar<int>(nullptr).data() == nullptr);
static_assert(spancl::stream_policy<spancl::fixed_stream> &&
              spancl::stream_policy<spancl::owned_stream> &&
              spancl::stream_policy<spancl::pooled_stream> && !spancl::stream_policy<int>);
static_assert(spancl::config_policy<spancl::default_config> &&
              spancl::config_policy<spancl::config_table> && !spancl::config_policy<int>);
static_assert(std::derived_from<spancl::error, std::runtime_error> &&
              std::derived_from<spancl::argument_error, spancl::error> &&
              std::derived_from<spancl::config_error, spancl::error> &&
              std::derived_from<spancl::backend_error, spancl::error> &&
              std::derived_from<spancl::timeout_error, spancl::error> &&
              std::derived_from<spancl::mismatch_error, spancl::error>);
static_assert(std::is_trivially_copyable_v<spancl::communicator_ref> &&
              std::is_nothrow_move_constructible_v<spancl::communicator<>> &&
              std::is_nothrow_move_assignable_v<spancl::communicator_set<>> &&
              std::is_nothrow_move_assignable_v<spancl::graph> &&
              std::is_nothrow_move_assignable_v<spancl::registration> &&
              std::is_nothrow_move_constructible_v<spancl::overlapped>);

void enumerations() {
  using enum spancl::collective;
  const std::array kinds{
      all_reduce, reduce,    broadcast,    all_gather,       reduce_scatter,
      gather,     scatter,   all_to_all,   all_gather_v,     reduce_scatter_v,
      gather_v,   scatter_v, all_to_all_v, all_gather_along, reduce_scatter_along,
      send,       recv,      barrier,      all_to_all_along, dispatch,
      combine,    send_recv};
  for (std::size_t i = 0; i < kinds.size(); ++i) expect(static_cast<std::size_t>(kinds[i]) == i);
  static_assert(to_string(all_gather_v) == "all_gather_v");
  static_assert(spancl::support::none < spancl::support::composed &&
                spancl::support::composed < spancl::support::native);
}

void run_time_types() {
  using enum spancl::dtype;
  const std::array types{int8,    uint8,   int32,     uint32,      int64,       uint64,  float16,
                         float32, float64, bfloat16,  float8_e4m3, float8_e5m2, boolean, byte,
                         int16,   uint16,  complex32, complex64,   complex128};
  const std::array<std::size_t, 19> sizes{1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1, 1, 1, 2, 2, 4, 8, 16};
  for (std::size_t i = 0; i < types.size(); ++i) {
    expect(static_cast<std::size_t>(types[i]) == i && size_of(types[i]) == sizes[i]);
  }
  static_assert(to_string(bfloat16) == "bfloat16" && to_string(boolean) == "bool");

  ints values(4);
  const spancl::any_span all(values.data(), 4, int32, spancl::memory_space::host, here);
  expect(all.data() == values.data() && all.size() == 4 && all.size_bytes() == 16 && !all.empty());
  expect(all.type() == int32 && all.space() == spancl::memory_space::host && !all.is_read_only());
  expect(all.subspan(1, 2).data() == &values[1] && all.subspan(1, 2, here).size() == 2);
  expect(spancl::any_span(std::as_const(values).data(), values.size(), int32).is_read_only());
  expect(spancl::any_span(std::span(values)).type() == int32 && spancl::any_span().empty());
  expect(spancl::any_span(nullptr, 0, float16).type() == float16);
  expect(spancl::layout{1, 3}.block(all, 1).size_bytes() == 12);
  expect(throws<spancl::argument_error>([&] { (void)spancl::any_span(values.data(), -1, int32); }));
}

void vocabulary() {
  const spancl::layout rows{2, 0, 3};
  expect(rows.size() == 3 && rows.count(2) == 3 && rows.offset(2, here) == 2 && rows.total() == 5);
  expect(rows.scaled(2) == spancl::layout(ints{4, 0, 6}) && spancl::layout().size() == 0);
  expect(throws<spancl::argument_error>([&] { (void)rows.count(3, here); }));

  expect(spancl::layout::even(10, 4) == spancl::layout{3, 3, 2, 2});
  expect(spancl::layout::even(100, 3, 8, here) == spancl::layout{40, 32, 28});
  ints whole(5);
  const std::span<int> last = rows.block(whole, 2);
  expect(last.data() == &whole[2] && last.size() == 3);

  // Two ranks with two experts each.
  const spancl::routing plan({1, 2, 3, 4, 5, 6, 7, 8}, 2, 1);
  expect(plan.rank_count() == 2 && plan.rank() == 1 && plan.experts_per_rank() == 2);
  expect(plan.sent() == spancl::layout{5, 6, 7, 8} && plan.received() == spancl::layout{10, 12});
  expect(plan.scaled(2).received_by_sender() == spancl::layout{6, 14, 8, 16});
  expect(spancl::routing(ints{1, 2, 3, 4}, 2, 0, here).received() == spancl::layout{4});
  expect(spancl::routing().rank_count() == 0);

  const spancl::dimension middle({2, 3, 4}, 1);
  expect(middle.outer() == 2 && middle.extent() == 3 && middle.inner() == 4);
  expect(spancl::dimension(ints{2, 3}, -1, here).total() == 6);

  const spancl::mesh grid({{"tp", 2}, {"dp", 2}});
  expect(grid.size() == 4 && grid.axes()[1].name == "dp" && grid.axes()[1].size == 2);
  expect(grid.groups("dp") == std::vector<ints>{{0, 2}, {1, 3}});
  expect(grid.group_of(3, "tp") == ints{2, 3} && grid.coordinate(2, "dp", here) == 1);
  expect(spancl::mesh(std::vector<spancl::mesh::axis>{{.name = "pp", .size = 3}}).size() == 3);

  expect(spancl::backend_error("text", 7).code() == 7 && spancl::backend_error("text").code() == 0);
  expect(spancl::visit(ncclDouble,
                       [](auto type) { return sizeof(typename decltype(type)::type); }) == 8);

  spancl::mpi::bool_vector flags(2);
  flags[1] = true;
  expect(flags.size() == 2 && !flags.empty() && flags.data() == flags.begin() &&
         *(flags.end() - 1));
}

void configs(const std::string& folder) {
  const spancl::config all{.min_ctas = 1,
                           .max_ctas = 2,
                           .cga_cluster_size = 2,
                           .net_name = "IB",
                           .is_high_priority_stream = true,
                           .blocking = true,
                           .split_share = false,
                           .traffic_class = 1,
                           .comm_name = "name",
                           .collnet_enable = false,
                           .cta_policy = 0,
                           .shrink_share = false,
                           .nvls_ctas = 1,
                           .n_channels_per_net_peer = 1,
                           .nvlink_centric_sched = false,
                           .graph_usage_mode = 2,
                           .num_rma_ctx = 1,
                           .max_p2p_peers = 1,
                           .graph_stream_ordering = true,
                           .launch_order_implicit = false,
                           .num_rma_sig = 1,
                           .rma_eager_init = false,
                           .host_cft_mode = 1,
                           .nvls_host_mode = 0};
  const spancl::config_table table{{"dp", all}, {"pp", {.max_ctas = 2}}};
  expect(table.for_group("dp") == all && table.entries()[1].group == "pp");
  expect(table.entries()[1].settings.max_ctas == 2);
  expect(table.unused_groups() == std::vector<std::string>{"pp"});
  expect(spancl::config_table(std::vector<spancl::config_table::entry>{}).entries().empty());
  expect(spancl::default_config::for_group("dp") == spancl::config{});

  using fixed = spancl::static_config<spancl::setting<&spancl::config::max_ctas, 8>,
                                      spancl::setting<&spancl::config::net_name, "IB">>;
  expect(fixed{}.for_group("dp") == spancl::config{.max_ctas = 8, .net_name = "IB"});

  ::setenv("NCCL_NVLS_NCHANNELS", "4", 1);
  const std::vector<spancl::config_override> found = overridden_settings(table);
  expect(!spancl::overridden_settings(spancl::config{.nvls_ctas = 1}).empty());
  ::unsetenv("NCCL_NVLS_NCHANNELS");
  const auto& [group, field, variable, value, source] = found.back();
  expect(group == "dp" && field == "nvls_ctas" && variable == "NCCL_NVLS_NCHANNELS");
  expect(value == "4" && source == "environment");

  const std::filesystem::path file = folder + "/rank" + std::to_string(rank) + ".yaml";
  std::ofstream(file) << "dp:\n  max_ctas: 4\n";
  expect(spancl::load_config(file).for_group("dp").max_ctas == 4);
  std::filesystem::remove(file);
  expect(throws<spancl::config_error>([&] { (void)spancl::load_config(file); }));
}

/// A store of the user's own, with only the members that every store needs.
class own_store final : public spancl::store {
 public:
  explicit own_store(std::shared_ptr<spancl::store> inner) : inner_(std::move(inner)) {}

  void set(std::string_view key, std::string_view value) override { inner_->set(key, value); }
  std::optional<std::string> get(std::string_view key, std::chrono::milliseconds wait) override {
    return inner_->get(key, wait);
  }
  std::int64_t add(std::string_view key, std::int64_t n) override { return inner_->add(key, n); }
  void erase(std::string_view key) override { inner_->erase(key); }

 private:
  std::shared_ptr<spancl::store> inner_;
};

/// The members that a store may override as well.
class batching_store : public spancl::store {
 public:
  void allow_pauses(std::chrono::milliseconds longest) noexcept override = 0;
  void linger(std::chrono::milliseconds limit) noexcept override = 0;
  std::vector<std::optional<std::string>> get_many(std::span<const std::string> keys) override = 0;
  void set_many(std::span<const std::pair<std::string, std::string>> entries) override = 0;
  void erase_many(std::span<const std::string> keys) override = 0;
};

template <class Store>
void try_store(Store& shared) {
  const std::string key = "rank " + std::to_string(rank);
  shared.set(key, "value");
  expect(shared.get(key, 1s) == "value" && shared.add(key + " count", 2) == 2);
  shared.erase(key);
  expect(!shared.get(key, 0ms));

  using answers = std::vector<std::optional<std::string>>;
  const std::vector<std::string> keys{key, key + " too"};
  shared.allow_pauses(60s);
  shared.set_many(std::vector{std::pair(keys[1], std::string("second"))});
  expect(shared.get_many(keys) == answers{std::nullopt, "second"});
  shared.erase_many(keys);
  expect(shared.get_many(keys) == answers(2));
  shared.linger(0ms);
}

void stores(const std::string& folder) {
  spancl::memory_store memory;
  try_store(memory);
  own_store own(std::make_shared<spancl::memory_store>());
  try_store(own);
  spancl::directory_store files(folder, "a job");
  try_store(files);
  const std::shared_ptr<spancl::tcp_store> server = spancl::tcp_store::serve("127.0.0.1", 0, "job");
  try_store(*spancl::tcp_store::join("127.0.0.1", server->port(), "job"));
  expect(spancl::tcp_store::join("127.0.0.1", server->port(), "job", 60s)->port() ==
         server->port());
}

ints values_of(const ints& buffer) { return buffer; }
ints values_of(const device_ints& buffer) { return buffer.to_host(); }

/// Returns a function that tells whether a buffer holds what it should on this rank.
auto checker_for(const auto& comm) {
  return [&comm](const auto& buffer, const ints& on_first, const ints& on_second) {
    comm.synchronize();
    return values_of(buffer) == (rank == 0 ? on_first : on_second);
  };
}

/// Rank 0 starts with 1, 2 and rank 1 with 3, 4.
template <class Buffer, class Comm>
void even_collectives(const Comm& comm) {
  const auto make = [](const ints& values) { return Buffer(values); };
  const auto holds = checker_for(comm);
  const int other = 1 - rank;
  const Buffer in = make(rank == 0 ? ints{1, 2} : ints{3, 4});
  Buffer one = make({0});
  Buffer two = make({0, 0});
  Buffer four = make({0, 0, 0, 0});
  Buffer scratch = make({0, 0, 0, 0});

  spancl::all_reduce(comm, in, two, spancl::sum);
  expect(holds(two, {4, 6}, {4, 6}));
  spancl::all_reduce(comm, two, spancl::prod, here);
  expect(holds(two, {16, 36}, {16, 36}));
  spancl::all_reduce(comm, in, two, spancl::premul_sum(2), here);
  expect(holds(two, {8, 12}, {8, 12}));
  spancl::reduce(comm, in, two, spancl::maximum, 1);
  expect(holds(two, {8, 12}, {3, 4}));
  spancl::reduce(comm, two, spancl::sum, 1);
  expect(holds(two, {8, 12}, {11, 16}));
  spancl::broadcast(comm, two, 0);
  expect(holds(two, {8, 12}, {8, 12}));
  spancl::broadcast(comm, in, two, 1);
  expect(holds(two, {3, 4}, {3, 4}));
  spancl::gather(comm, in, four, 0);
  expect(holds(four, {1, 2, 3, 4}, {0, 0, 0, 0}));
  spancl::scatter(comm, four, two, 0);
  expect(holds(two, {1, 2}, {3, 4}));
  spancl::all_gather(comm, in, four);
  expect(holds(four, {1, 2, 3, 4}, {1, 2, 3, 4}));
  spancl::reduce_scatter(comm, in, one, spancl::minimum);
  expect(holds(one, {1}, {2}));
  spancl::all_to_all(comm, in, two);
  expect(holds(two, {1, 3}, {2, 4}));
  spancl::all_gather_along(comm, in, four, scratch, spancl::dimension({2, 1}, 1));
  expect(holds(four, {1, 3, 2, 4}, {1, 3, 2, 4}));
  spancl::reduce_scatter_along(comm, four, two, scratch, spancl::dimension({2, 2}, 1), spancl::avg);
  expect(holds(two, {1, 2}, {3, 4}));
  const Buffer square = make(rank == 0 ? ints{1, 2, 3, 4} : ints{5, 6, 7, 8});
  spancl::all_to_all_along(comm, square, four, scratch, {{2, 2}, -1}, 0);
  expect(holds(four, {1, 3, 5, 7}, {2, 4, 6, 8}));
  spancl::grouped(comm, [&] {
    spancl::all_to_all_along(comm, square, four, scratch, {{2, 2}, 0}, 1, here);
    spancl::send(comm, in, other);
    spancl::recv(comm, two, other);
  });
  expect(holds(four, {1, 2, 5, 6}, {3, 4, 7, 8}) && holds(two, {3, 4}, {1, 2}));
  spancl::send_recv(comm, square, four, other, other);
  expect(holds(four, {5, 6, 7, 8}, {1, 2, 3, 4}));
  const int next = rank == 0 ? 1 : spancl::no_peer;
  const int previous = rank == 0 ? spancl::no_peer : 0;
  spancl::send_recv(comm, std::span(square.data() + 2, 2), two, next, previous, here);
  expect(holds(two, {3, 4}, {3, 4}));
  expect(throws<spancl::argument_error>([&] { spancl::all_gather(comm, in, two); }));
}

/// Rank 0 gives 1, and rank 1 gives 3, 4.
template <class Buffer, class Comm>
void uneven_collectives(const Comm& comm) {
  const auto make = [](const ints& values) { return Buffer(values); };
  const auto holds = checker_for(comm);
  const auto part = [](Buffer& buffer, int first, std::size_t count) {
    return std::span(buffer.data() + first, count);
  };
  const Buffer in = make(rank == 0 ? ints{1, 2} : ints{3, 4});
  Buffer two = make({0, 0});
  const std::span mine(in.data(), static_cast<std::size_t>(rank + 1));
  const spancl::layout blocks = spancl::exchange_layout(comm, mine.size());
  Buffer three = make({0, 0, 0});
  Buffer own = make(ints(mine.size()));
  const std::array list{part(three, 0, 1), part(three, 1, 2)};
  spancl::gather_v(comm, mine, three, blocks, 0);
  expect(holds(three, {1, 3, 4}, {0, 0, 0}));
  spancl::gather_v(comm, mine, list, 1);
  expect(holds(three, {1, 3, 4}, {1, 3, 4}));
  spancl::reduce_scatter_v(comm, three, own, blocks, std::plus<>());
  expect(holds(own, {2}, {6, 8}));
  spancl::all_gather_v(comm, own, three, blocks);
  expect(holds(three, {2, 6, 8}, {2, 6, 8}));
  spancl::reduce_scatter_v(comm, list, own, spancl::sum);
  spancl::all_gather_v(comm, own, list);
  expect(holds(three, {4, 12, 16}, {4, 12, 16}));
  for (const auto route :
       {spancl::strategy::automatic, spancl::strategy::broadcasts, spancl::strategy::send_recv}) {
    spancl::all_gather_v(comm, own, list, route);
    spancl::all_gather_v(comm, mine, three, blocks, route);
    expect(holds(three, {1, 3, 4}, {1, 3, 4}));
  }
  spancl::scatter_v(comm, three, own, blocks, 0);
  expect(holds(own, {1}, {3, 4}));
  spancl::all_reduce(comm, three, spancl::sum);
  spancl::scatter_v(comm, list, own, 1);
  expect(holds(own, {2}, {6, 8}));
  const spancl::gathered<Buffer> all = spancl::all_gather_v(comm, mine);
  expect(values_of(all.data) == ints{1, 3, 4} && all.blocks == blocks);

  spancl::reduce_scatter_v(comm, three, blocks.block(three, rank), blocks, spancl::sum);
  spancl::all_gather_v(comm, blocks.block(three, rank), three, blocks);
  expect(holds(three, {4, 12, 16}, {4, 12, 16}));

  const spancl::layout each{1, 1};
  spancl::all_to_all_v(comm, in, two, each, spancl::exchange_layout(comm, each));
  expect(holds(two, {1, 3}, {2, 4}));
  const std::array ins{std::span(in.data() + 1, 1), std::span(in.data(), 1)};
  const std::array outs{part(two, 0, 1), part(two, 1, 1)};
  spancl::all_to_all_v(comm, ins, outs);
  expect(holds(two, {2, 4}, {1, 3}));

  // Each rank has one row for each of four experts.
  const spancl::routing plan = spancl::exchange_routing(comm, ints{1, 1, 1, 1});
  const Buffer rows = make(rank == 0 ? ints{1, 2, 3, 4} : ints{5, 6, 7, 8});
  Buffer arrived = make({0, 0, 0, 0});
  Buffer returned = make({0, 0, 0, 0});
  spancl::dispatch(comm, rows, arrived, plan);
  expect(holds(arrived, {1, 5, 2, 6}, {3, 7, 4, 8}));
  spancl::combine(comm, arrived, returned, plan.scaled(1), here);
  expect(holds(returned, {1, 2, 3, 4}, {5, 6, 7, 8}));
  expect(spancl::exchange_routing(comm, {rank, 2}).received().total() == (rank == 0 ? 1 : 4));
}

template <class Buffer, class Comm>
void other_buffers(const Comm& comm) {
  const auto holds = checker_for(comm);
  Buffer data(rank == 0 ? ints{1, 2} : ints{3, 4});
  const spancl::any_span untyped(data.data(), 2, spancl::dtype_of(ncclInt32));
  spancl::all_reduce(comm, untyped, ncclSum);
  expect(holds(data, {4, 6}, {4, 6}));
  const auto [bytes, blocks] = spancl::all_gather_v(comm, untyped);
  static_assert(std::same_as<decltype(bytes.data()), const std::byte*>);
  expect(bytes.size() == 16 && blocks == spancl::layout{2, 2});

  const tensor described{.address = data.data(), .elements = 2};
  spancl::all_reduce(comm, described, ncclProd);
  expect(holds(data, {16, 36}, {16, 36}));
  for (const tensor& bad : {tensor{data.data(), 2, true}, tensor{data.data(), 2, false, true},
                            tensor{data.data(), 2, false, false, "it is sparse"}}) {
    expect(throws<spancl::argument_error>([&] { spancl::all_reduce(comm, bad, ncclProd); }));
  }
  own_view nothing;
  spancl::broadcast(comm, nothing, 0);
}

template <class Buffer, class Comm>
void collectives(const Comm& comm) {
  even_collectives<Buffer>(comm);
  uneven_collectives<Buffer>(comm);
  other_buffers<Buffer>(comm);
  expect(spancl::all_reduce_value(comm, point{1, 2, 3}, spancl::sum).z == 6);
  expect(!spancl::all_reduce_value(comm, rank == 0, spancl::logical_and));
  expect(spancl::all_reduce_value(comm, rank == 0, spancl::logical_or));
  spancl::barrier(comm);
  spancl::barrier(comm, here);
  spancl::barrier(comm, 2h);
  comm.synchronize(1min, here);
  expect(spancl::supports(comm, spancl::collective::send) == spancl::support::native);
  expect(spancl::supports(comm, "all_gather_along") == spancl::support::composed);
  expect(spancl::available_collectives(comm).at(17) == spancl::collective::barrier);
}

/// Ends `comm`.
template <class Comm>
void groups(Comm comm) {
  expect(comm && !Comm() && comm.rank() == rank && comm.size() == 2 && comm.name() == "world");
  expect(comm.options().timeout > 0ms && comm.global_ranks() == ints{0, 1} && !comm.failed());
  expect(comm.history().find("barrier") != std::string::npos);
  {
    const std::optional<Comm> reversed = spancl::split(comm, 0, -rank, "reversed");
    expect(reversed->to_global(0) == 1 && reversed->from_global(0, here) == 1);
    expect(!spancl::split(comm, spancl::no_color, 0));
    expect(spancl::split(comm, spancl::mesh({{"tp", 1}, {"dp", 2}}), "tp-dp").name() == "tp_dp");
    const Comm alone = spancl::split(comm, spancl::mesh({{"tp", 1}, {"dp", 2}}), "tp");
    expect(alone.size() == 1 && alone.name() == "tp");
    expect(spancl::new_group(comm, {1, 0}).name() == "group");
    expect(spancl::new_group(comm, ints{rank}, "own", here).size() == 1);

    spancl::communicator_cache cache(comm);
    const Comm& named = cache.get("tp", {0, 1});
    expect(cache.find("tp") == &named && cache.get({1, 0}).rank() == 1 - rank);
    expect(cache.pair_with(1 - rank).name() == "p2p" && cache.size() == 3);
    cache.close();
  }
  spancl::barrier(comm);
  if (rank == 0) {
    expect(spancl::shrink(comm, {1}).size() == 1);
  } else {
    comm.abort();
  }
  expect(comm.failed() && throws<spancl::backend_error>([&] { comm.synchronize(here); }));
  comm.close();
}

void expect_working(spancl::communicator_ref comm) {
  expect(all_reduce_value(comm, 1, spancl::sum) == comm.size());  // found by its arguments
}

ncclComm_t raw_handle() {
  ncclUniqueId id{};
  if (rank == 0) ncclGetUniqueId(&id);
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  ncclComm_t handle = nullptr;
  expect(ncclCommInitRank(&handle, 2, id, rank) == ncclSuccess);
  return handle;
}

void ways_in(const std::shared_ptr<own_store>& shared) {
  const spancl::placement place{.rank = rank, .size = 2, .device = rank};
  const spancl::options settings{.name = "mine",
                                 .timeout = 60s,
                                 .checked = false,
                                 .watch = spancl::watch::completion,
                                 .on_hang = spancl::on_hang::terminate,
                                 .observer = nullptr};
  const spancl::options positional{
      "checked", 60s, true, spancl::watch::off, spancl::on_hang::report, nullptr};
  const auto by_mpi = [](ncclUniqueId& id) {
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  };
  const auto current = [](int /*device*/) -> cudaStream_t { return nullptr; };
  const spancl::stream_pool pool(2);

  const auto first = spancl::connect(MPI_COMM_WORLD, settings, spancl::pooled_stream(pool));
  const auto second = spancl::connect(place, shared, positional, current, spancl::config_table());
  const auto third = spancl::connect(place, by_mpi, {}, spancl::fixed_stream(first.stream()));
  const auto adopted = spancl::adopt(raw_handle());
  const auto with_store = spancl::adopt(raw_handle(), shared, settings, spancl::owned_stream());
  const auto borrowed = spancl::borrow(adopted.native_handle(), nullptr);
  const auto borrowed_with_store =
      spancl::borrow(adopted.native_handle(), nullptr, shared, {}, here);
  const auto following = spancl::borrow(adopted.native_handle(), current);
  const auto following_with_store =
      spancl::borrow(adopted.native_handle(), [&] { return first.stream(); }, shared, settings);
  for (const auto comm : std::vector<spancl::communicator_ref>{
           first, second, third, adopted, with_store, borrowed, borrowed_with_store, following,
           following_with_store}) {
    expect_working(comm);
  }
  expect(second.options().checked && second.options().name == "checked");
  expect(first.options().watch == spancl::watch::completion &&
         first.options().on_hang == spancl::on_hang::terminate);
  expect(third.options().watch == spancl::watch::calls && third.options().timeout == 10min);
  expect(following_with_store.stream() == first.stream());
  expect(spancl::split(spancl::communicator_ref(first), 0, 0)->stream() == first.stream());
}

void several_devices() {
  spancl::communicator_set<> set = spancl::connect_all({2 * rank, (2 * rank) + 1});
  expect(set.size() == 2 && set[1].rank() == (2 * rank) + 1 && set.end() - set.begin() == 2);
  const own_view nothing;
  spancl::grouped(set, [&] {
    for (const spancl::communicator_set<>::value_type& one : set) broadcast(one, nothing, 0);
  });
  spancl::barrier(set);
  spancl::barrier(set, 1min);
  spancl::suspend(set);
  expect(spancl::memory_stats(set[1]).is_suspended);
  spancl::resume(set);
  set.synchronize();
  set.synchronize(1min);
  set.close();
  expect(set.size() == 0);
}

struct recorder final : spancl::call_observer {
  void begin(const spancl::call_info& call) noexcept override {
    is_as_expected = call.group == "world" && call.rank == rank && call.global_rank == rank &&
                     call.number == 1 && call.kind == "all_reduce" && call.bytes == 8 &&
                     call.where.line() == here.line();
  }
  void end(const spancl::call_info& /*call*/) noexcept override { ++ended; }

  bool is_as_expected = false;
  int ended = 0;
};

void observing_and_checking() {
  const auto observer = std::make_shared<recorder>();
  const auto comm = spancl::connect({.checked = true, .observer = observer});
  device_ints data(ints{1, 2});
  spancl::all_reduce(comm, data, spancl::sum, here);
  expect(observer->is_as_expected && observer->ended == 1);
  expect(throws<spancl::mismatch_error>([&] { spancl::broadcast(comm, data, rank); }));
  expect(!comm.failed() && data.to_host(comm) == ints{2, 4});
}

void memory_and_streams() {
  const auto comm = spancl::connect({}, spancl::owned_stream(), spancl::default_config());
  expect(comm.device() == rank && comm.native_handle() != nullptr);
  static_assert(std::same_as<device_ints::value_type, int>);
  device_ints data(2, spancl::allocator::cuda);
  data.copy_from(ints{1, 2});
  expect(data.size() == 2 && !data.empty() && data.subspan(1, 1).data() == data.data() + 1);
  spancl::warm_up(comm, {8}, {1 - rank});

  const spancl::graph twice = spancl::capture(comm, [&] { all_reduce(comm, data, ncclSum); });
  expect(twice && !spancl::graph() && twice.native_handle() != nullptr);
  twice.launch();
  twice.launch(comm.stream());
  comm.on(comm.stream()).on(comm.stream()).synchronize();
  expect(data.to_host() == ints{4, 8});

  const device_ints factor(ints{2});
  const auto scale = [&] {
    spancl::all_reduce(comm, data, spancl::premul_sum(spancl::device_scalar(factor.data())));
  };
  spancl::overlapped pending = spancl::overlap(comm, nullptr, scale);
  pending.fork(scale);
  pending.join();
  spancl::overlap(comm, nullptr).join();
  comm.on(nullptr).synchronize();
  ints host(2);
  data.copy_to(host);
  expect(host == ints{64, 128});

  device_ints ordered(2, comm);
  ordered.copy_from(comm, ints{5, 6});
  ordered.copy_to(comm, host);
  expect(host == ints{5, 6} && ordered.to_host(comm, here) == host);
  expect(device_ints(3, comm.stream()).size() == 3 && device_ints().empty());

  const spancl::communicator_memory before = spancl::memory_stats(comm);
  spancl::suspend(comm);
  const spancl::communicator_memory after = spancl::memory_stats(comm, here);
  expect(after.is_suspended && after.held == before.held - before.releasable);
  spancl::resume(comm, here);

  device_ints window(1024, spancl::allocator::nccl);
  const spancl::registration local = spancl::register_buffer(comm, data);
  expect(spancl::registration().native_handle() == nullptr);
  if (NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)) {
    expect(spancl::register_window(comm, window).native_handle() != nullptr);
  }
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  std::string folder = std::filesystem::temp_directory_path() / "spancl-XXXXXX";
  if (rank == 0) expect(::mkdtemp(folder.data()) != nullptr);
  MPI_Bcast(folder.data(), static_cast<int>(folder.size()), MPI_CHAR, 0, MPI_COMM_WORLD);

  enumerations();
  run_time_types();
  vocabulary();
  configs(folder);
  stores(folder);
  {
    auto gpu = spancl::connect();
    collectives<device_ints>(gpu);
    groups(std::move(gpu));
    memory_and_streams();
    several_devices();
    observing_and_checking();

    const auto shared =
        std::make_shared<own_store>(std::make_shared<spancl::directory_store>(folder, "ranks"));
    ways_in(shared);

    spancl::mpi::communicator host = spancl::mpi::borrow(MPI_COMM_WORLD);
    expect(host.native_handle() == MPI_COMM_WORLD);
    collectives<ints>(host);
    groups(std::move(host));
    expect(spancl::mpi::borrow(MPI_COMM_WORLD, shared, {.checked = true}).options().checked);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) std::filesystem::remove_all(folder);
  MPI_Finalize();
}
