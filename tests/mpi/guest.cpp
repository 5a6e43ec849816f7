// The host backend neither hangs nor leaks with threads, exceptions, retries or little shared
// memory. small_shm.py runs the cases that fill /dev/shm, in one of their own.

#include "world.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

namespace guest {
namespace {

using namespace host_test;
using spancl::mpi::communicator;

/// Of 256 KiB, which touches all of a communicator's shared memory.
bool sums(const communicator& comm) {
  std::vector<int> ones(65536, 1);
  spancl::all_reduce(comm, ones, spancl::sum);
  return ones == std::vector<int>(ones.size(), comm.size());
}

off_t free_in_shm() {
  struct statvfs space{};
  REQUIRE(::statvfs("/dev/shm", &space) == 0);
  return static_cast<off_t>(space.f_bavail * space.f_frsize);
}

/// Takes all of /dev/shm but `left` bytes, for a scope.
class filled_shm {
 public:
  filled_shm(const communicator& comm, off_t left) {
    if (std::getenv("TEST_OWNS_DEV_SHM") == nullptr) SKIP("small_shm.py runs this");
    MPI_Barrier(world());
    if (comm.rank() == 0) {
      file_ = ::open("/dev/shm", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
      REQUIRE(::posix_fallocate(file_, 0, free_in_shm() - left) == 0);
    }
    MPI_Barrier(world());
  }
  filled_shm(const filled_shm&) = delete;
  filled_shm& operator=(const filled_shm&) = delete;
  ~filled_shm() {
    if (file_ >= 0) ::close(file_);
  }

 private:
  int file_ = -1;
};

}  // namespace

TEST_CASE("with no room in /dev/shm, MPI's collectives are used", "[.small-shm]") {
  const auto comm = borrow_world();
  const filled_shm full(comm, 200'000);
  CHECK(sums(comm));
  CHECK(shared_mappings() == 0);
}

TEST_CASE("/dev/shm may fill up after a communicator's first call", "[.small-shm]") {
  const auto comm = borrow_world();
  std::vector one{1};
  spancl::all_reduce(comm, one, spancl::sum);
  CHECK(shared_mappings() == 1);
  const filled_shm full(comm, 0);
  CHECK(sums(comm));
}

TEST_CASE("many groups leave room in /dev/shm for others", "[.small-shm]") {
  const auto comm = borrow_world();
  std::vector<communicator> groups;
  while (groups.size() < 480) REQUIRE(sums(groups.emplace_back(spancl::split(comm, 0, 0).value())));
  CHECK(shared_mappings() > 10);
  CHECK(free_in_shm() > 16'000'000);
}

TEST_CASE("an exception that passes a group frees its shared memory", "[results]") {
  const auto comm = borrow_world();
  const auto step = [&] {
    const auto group = spancl::split(comm, 0, 0).value();
    REQUIRE((sums(group) && shared_mappings() == 1));
    MPI_Barrier(world());
    throw std::logic_error("the user's");
  };
  for (int turn = 0; turn < 20; ++turn) CHECK_THROWS_AS(step(), std::logic_error);
  CHECK(shared_mappings() == 0);
}

TEST_CASE("a member that comes after another has given up twice times out too", "[results]") {
  const int early = GENERATE(0, 1);
  const auto comm = borrow_world();
  const auto gives_up = [&] {
    const spancl::detail::limit_scope brief(state_of(comm), {}, std::chrono::milliseconds(20));
    CHECK_THROWS_AS(spancl::new_group(comm, {0, 1}), spancl::timeout_error);
  };
  for (const int rank : {early, early, 1 - early}) {
    if (comm.rank() == rank) gives_up();
    MPI_Barrier(world());
  }
  if (comm.rank() < 2) CHECK(sums(spancl::new_group(comm, {0, 1})));
}

TEST_CASE("members that wait for each other in different groups hear so without a store",
          "[results]") {
  using lists = std::vector<std::vector<int>>;
  const auto comm = borrow_world();
  if (comm.size() != 3) SKIP("it is written for three ranks");
  const auto rank = to_size(comm.rank());
  const auto hears = [](const auto& call, const char* cause) {
    CHECK_THROWS_MATCHES(
        call(), spancl::mismatch_error,
        Catch::Matchers::MessageMatches(Catch::Matchers::ContainsSubstring(cause)));
  };
  for (const auto& [by_rank, cause] :
       {std::pair(lists{{0, 1, 2}, {0, 1, 2}, {1, 2}}, R"(new_group "group" of {1, 2} for rank 2)"),
        std::pair(lists{{0, 1, 2}, {0, 1, 2}, {2, 1, 0}}, "{2, 1, 0} for rank 2"),
        std::pair(lists{{0, 1}, {1, 2}, {2, 0}}, "{2, 0} for rank 2")}) {
    const std::vector<int>& own = by_rank.at(rank);
    hears([&] { (void)spancl::new_group(comm, own); }, cause);
    CHECK(sums(spancl::new_group(comm, {0, 1, 2})));
  }
  hears([&] { (void)spancl::new_group(comm, {0, 1, 2}, rank == 1 ? "tp" : "dp"); },
        R"("tp" of {0, 1, 2} for rank 1)");
}

TEST_CASE("groups that overlap may wait for each other in turn, and leave no message",
          "[results]") {
  const auto comm = borrow_world();
  if (comm.size() != 3) SKIP("it is written for three ranks");
  if (comm.rank() == 2) std::this_thread::sleep_for(std::chrono::milliseconds(1500));
  if (comm.rank() != 0) CHECK(sums(spancl::new_group(comm, {1, 2})));
  if (comm.rank() != 2) CHECK(sums(spancl::new_group(comm, {0, 1})));
  MPI_Barrier(world());
  CHECK_FALSE(spancl::detail::host::has_unmatched_message(state_of(comm).handle));
}

TEST_CASE("what a failed meeting has sent to a rank never reaches a later communicator",
          "[results]") {
  auto comm = borrow_world();
  if (comm.rank() == 0) {
    const spancl::detail::limit_scope brief(state_of(comm), {}, std::chrono::milliseconds(20));
    CHECK_THROWS_AS(spancl::new_group(comm, {0, 1}), spancl::timeout_error);
  }
  if (comm.rank() == 1) MPI_Probe(0, MPI_ANY_TAG, state_of(comm).handle, MPI_STATUS_IGNORE);
  comm.close();
  const auto later = borrow_world();
  CHECK_FALSE(spancl::detail::host::has_unmatched_message(state_of(later).handle));
  MPI_Barrier(world());
}

TEST_CASE("communicators that threads first used in other orders outlive MPI", "[.threads]") {
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  if (level != MPI_THREAD_MULTIPLE) SKIP("this MPI does not allow threads");
  std::array<communicator, 8> comms;
  std::array<bool, comms.size()> are_right{};
  for (communicator& comm : comms) comm = borrow_world();
  std::vector<std::thread> threads;
  threads.reserve(comms.size());
  for (std::size_t at = 0; at < comms.size(); ++at) {
    threads.emplace_back([&, at] { are_right.at(at) = sums(comms.at(at)); });
  }
  for (std::thread& thread : threads) thread.join();
  MPI_Finalize();
  for (const bool is_right : are_right) CHECK(is_right);
}

}  // namespace guest
