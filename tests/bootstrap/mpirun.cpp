// Four ranks under a real mpirun, which sets no MASTER_ADDR.

#include <spancl/bootstrap/mpi.hpp>
#include <spancl/spancl.hpp>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <mpi.h>

#include <chrono>
#include <cstdlib>

namespace {

using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;

/// Starts MPI on first use, and ends it with the program.
int world_rank() {
  static const struct session {
    session() { MPI_Init(nullptr, nullptr); }
    ~session() { MPI_Finalize(); }
  } running;
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

}  // namespace

TEST_CASE("an MPI communicator is refused before MPI_Init, but the variables are enough") {
  int started = 0;
  MPI_Initialized(&started);
  if (!started) CHECK_THROWS_WITH(spancl::connect(MPI_COMM_WORLD), ContainsSubstring("MPI_Init"));
  auto comm = spancl::connect();
  CHECK(comm.rank() == world_rank());
  CHECK(spancl::all_reduce_value(comm, comm.rank(), spancl::sum) == 6);
}

TEST_CASE("connect follows the ranks of an MPI communicator, on the devices of the whole job") {
  const int rank = world_rank();
  auto world = spancl::connect(MPI_COMM_WORLD);
  CHECK(world.rank() == rank);
  CHECK(world.device() == rank);

  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
  auto pair = spancl::connect(half, {.name = "pair"});
  MPI_Comm_free(&half);
  CHECK(pair.name() == "pair");
  CHECK(pair.rank() == (rank < 2 ? 1 : 0));
  CHECK(pair.device() == rank);
  CHECK(spancl::all_reduce_value(pair, rank, spancl::sum) == (rank % 2 == 0 ? 2 : 4));
  CHECK(spancl::all_reduce_value(world, rank, spancl::sum) == 6);
  CHECK(spancl::connect(MPI_COMM_SELF).size() == 1);
  CHECK_THROWS_AS(spancl::connect(MPI_COMM_NULL), spancl::argument_error);
}

TEST_CASE("connect from MPI keeps the devices that the program has chosen") {
  const int chosen = 3 - world_rank();
  REQUIRE(cudaSetDevice(chosen) == cudaSuccess);
  CHECK(spancl::connect(MPI_COMM_WORLD).device() == chosen);
  CHECK(spancl::connect(MPI_COMM_SELF).device() == chosen);
  REQUIRE(cudaSetDevice(0) == cudaSuccess);
  CHECK(spancl::connect(MPI_COMM_WORLD).device() == world_rank());
}

TEST_CASE("a job started from MPI has a store, wherever SPANCL_STORE puts it") {
  const int rank = world_rank();
  for (const char* place : {"", "127.0.0.1", P_tmpdir}) {
    CAPTURE(place);
    ::setenv("SPANCL_STORE", place, 1);
    auto comm = spancl::connect(MPI_COMM_WORLD, {.checked = true});
    ::unsetenv("SPANCL_STORE");
    spancl::device_buffer<float> values(rank == 2 ? 3 : 4);
    CHECK_THROWS_AS(spancl::all_reduce(comm, values, spancl::sum), spancl::mismatch_error);
  }
}

TEST_CASE("every rank hears why rank 0 has no store") {
  if (world_rank() == 0) ::setenv("SPANCL_STORE", "no place", 1);
  CHECK_THROWS_WITH(spancl::connect(MPI_COMM_WORLD),
                    ContainsSubstring("SPANCL_STORE is \"no place\""));
  ::unsetenv("SPANCL_STORE");
}

TEST_CASE("connect from MPI has a deadline, and names the rank that never came") {
  const int rank = world_rank();
  const int absent = GENERATE(0, 3);
  MPI_Comm copy = MPI_COMM_NULL;  // never freed: its broadcast stays unfinished
  MPI_Comm_dup(MPI_COMM_WORLD, &copy);
  if (rank != absent) {
    CHECK_THROWS_WITH(spancl::connect(copy, {.timeout = 1s}),
                      ContainsSubstring(spancl::detail::concat("rank ", absent, " never came")));
  }
  MPI_Barrier(MPI_COMM_WORLD);
}
