// What the library's names do in users' code: declarations, concepts and lookup.

#include <spancl/fwd.hpp>

#include <span>
#include <string>
#include <vector>

// Before any class is defined.
struct declared_only {
  spancl::communicator<>* owner;
  const spancl::mesh& grid;
  spancl::graph record(spancl::communicator_ref comm, const spancl::device_buffer<int>& data);
  spancl::config_table read(spancl::tcp_store& shared, spancl::registration* kept);
};

#include <spancl/spancl.hpp>

#include <catch2/catch_test_macros.hpp>

#include <complex>

namespace {

using spancl::buffer_for;
using spancl::communicator_ref;
using spancl::reducible_by;

static_assert(spancl::communicator_like<const spancl::communicator<spancl::owned_stream>&>);
static_assert(spancl::communicator_like<communicator_ref>);
static_assert(!spancl::communicator_like<ncclComm_t> &&
              !spancl::communicator_like<spancl::communicator_set<>>);

static_assert(buffer_for<spancl::device_buffer<float>, communicator_ref>);
static_assert(buffer_for<const std::span<const int>&, const spancl::communicator<>&>);
static_assert(!buffer_for<std::vector<float>, communicator_ref>);
static_assert(!buffer_for<std::span<int*>, communicator_ref>);
static_assert(!buffer_for<float*, communicator_ref> && !buffer_for<std::span<int>, int>);

static_assert(reducible_by<const float, decltype(spancl::sum)> && reducible_by<int, ncclRedOp_t>);
static_assert(reducible_by<bool, spancl::logical_or_t> && !reducible_by<bool, spancl::sum_t>);
static_assert(reducible_by<std::complex<float>, spancl::avg_t>);
static_assert(!reducible_by<std::complex<float>, spancl::maximum_t>);
static_assert(!reducible_by<short, spancl::sum_t> && !reducible_by<float, int>);
static_assert(!reducible_by<std::string, spancl::sum_t>);

// `detail::join` takes any range, so it would be the better match if lookup found it.
template <class T>
concept reaches_detail = requires(std::vector<T>& items) { join(items); };

using some_setting = spancl::setting<&spancl::config::max_ctas, 8>;
static_assert(!reaches_detail<spancl::communicator<>> && !reaches_detail<communicator_ref>);
static_assert(!reaches_detail<spancl::graph> && !reaches_detail<spancl::registration>);
static_assert(!reaches_detail<spancl::mesh> && !reaches_detail<spancl::mesh::axis>);
static_assert(!reaches_detail<spancl::config_table> && !reaches_detail<spancl::memory_store>);
static_assert(!reaches_detail<some_setting> &&
              !reaches_detail<spancl::static_config<some_setting>>);

std::string join(std::span<spancl::overlapped> /*all*/) { return "the user's"; }

}  // namespace

TEST_CASE("a user's function is not hidden by one of the library's own") {
  std::vector<spancl::overlapped> pending;
  CHECK(join(pending) == "the user's");
}
