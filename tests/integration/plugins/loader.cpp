// Two copies of the plugin that TEST_PLUGIN names, in one process. The cases are for two ranks.

#include "plugin.hpp"
#include "support/scratch_directory.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <mpi.h>

#include <cstdlib>
#include <filesystem>
#include <span>
#include <string>
#include <utility>

namespace {

using Catch::Matchers::ContainsSubstring;

int rank_in_world() {
  static const int rank = [] {
    int found = 0;
    MPI_Init(nullptr, nullptr);
    std::atexit([] { MPI_Finalize(); });
    MPI_Comm_rank(MPI_COMM_WORLD, &found);
    return found;
  }();
  return rank;
}

/// A copy of the plugin that has never been loaded before.
class library : public backend_calls {
 public:
  explicit library(backend_calls plugin_calls::* backend) : backend_calls{} {
    std::filesystem::copy_file(std::getenv("TEST_PLUGIN"), path_);
    handle_ = ::dlopen(path_.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ == nullptr) FAIL(::dlerror());
    const auto calls =
        reinterpret_cast<decltype(&calls_of_plugin)>(::dlsym(handle_, "calls_of_plugin"));
    static_cast<backend_calls&>(*this) = calls()->*backend;
  }

  /// Returns whether it has really left the process.
  [[nodiscard]] bool unload() const {
    REQUIRE(::dlclose(handle_) == 0);
    return ::dlopen(path_.c_str(), RTLD_NOW | RTLD_NOLOAD) == nullptr;
  }

 private:
  scratch_directory folder_;
  std::string path_ = folder_.path() + "/plugin.so";
  void* handle_ = nullptr;
};

struct two_libraries {
  int rank = rank_in_world();
  backend_calls plugin_calls::* backend =
      GENERATE(true, false) ? &plugin_calls::gpu : &plugin_calls::host;
  library first{backend};
  library second{backend};
  void* comm = first.open();
  std::span<int> values = pinned_pair();

  ~two_libraries() { cudaFreeHost(values.data()); }

  static std::span<int> pinned_pair() {
    void* memory = nullptr;
    REQUIRE(cudaMallocHost(&memory, 2 * sizeof(int)) == cudaSuccess);
    return {static_cast<int*>(memory), 2};
  }
};

}  // namespace

// connecting.py runs it, without MPI.
TEST_CASE("two libraries each connect", "[.connect]") {
  const library first(&plugin_calls::gpu);
  const library second(&plugin_calls::gpu);
  void* const one = first.open();
  void* const other = second.open();
  CHECK(first.count_ranks(one) == "2");
  first.close(one);
  static_cast<void>(first.unload());
  CHECK(second.count_ranks(other) == "2");
  second.close(other);
  second.close(second.open());
}

TEST_CASE_METHOD(two_libraries, "two libraries' sends in one group arrive in order") {
  values[0] = rank == 0 ? 111 : 0;
  values[1] = rank == 0 ? 222 : 0;
  // The first has made more calls, in case anything counts them for each library.
  first.grouped(comm, [&] {
    for (int& value : values) rank == 0 ? first.send(comm, &value, 1) : first.recv(comm, &value, 0);
  });
  first.grouped(comm, [&] {
    rank == 0 ? first.send(comm, values.data(), 1) : first.recv(comm, values.data(), 0);
    rank == 0 ? second.send(comm, &values[1], 1) : first.recv(comm, &values[1], 0);
  });
  second.synchronize(comm);
  CHECK(values[0] == 111);
  CHECK(values[1] == 222);
  second.close(comm);
}

TEST_CASE_METHOD(two_libraries, "one library sees the group that another has opened") {
  void* const child = second.split(comm);
  for (const auto& [outer, inner] : {std::pair(&first, &second), std::pair(&second, &first)}) {
    const library& calls = *inner;
    values[0] = 1;
    calls.all_reduce(child, values.data());  // the next one could take the fast path
    calls.synchronize(child);
    outer->grouped(comm, [&] {
      CHECK(calls.count_ranks(comm) == "argument_error");
      CHECK(calls.count_ranks(child) == "argument_error");
      calls.all_reduce(child, values.data());
      calls.grouped(comm, [] {});
      CHECK(values[0] == 2);
    });
    calls.synchronize(child);
    CHECK(values[0] == 4);
    CHECK(calls.count_ranks(child) == "2");
  }
  first.close(child);
  first.close(comm);
}

TEST_CASE_METHOD(two_libraries, "one library launches the group that another has opened") {
  values[0] = 1;
  for (const auto& [opener, launcher] : {std::pair(&first, &second), std::pair(&second, &first)}) {
    void* const batch = opener->open_group(comm);
    opener->all_reduce(comm, values.data());
    launcher->launch_group(batch);
    CHECK(opener->count_ranks(comm) == "2");
    CHECK(launcher->count_ranks(comm) == "2");
  }
  CHECK(values[0] == 4);
  first.close(comm);
}

TEST_CASE_METHOD(two_libraries, "a library that has made calls can be unloaded") {
  values[0] = 1;
  second.all_reduce(comm, values.data());
  CHECK(second.count_ranks(comm) == "2");
  // Without a version script, g++ marks inline variables in a way that forbids unloading.
  const bool has_left = second.unload();
  if (std::getenv("TEST_PLUGIN_UNLOADS") != nullptr) CHECK(has_left);
  CHECK_THAT(first.history(comm),
             ContainsSubstring("call 1, all_reduce of 1 int32 with sum at plugin.cpp:"));
  first.all_reduce(comm, values.data());
  first.synchronize(comm);
  CHECK(values[0] == 4);
  first.close(comm);
}

TEST_CASE_METHOD(two_libraries, "the library that made a communicator can be unloaded first") {
  static_cast<void>(first.unload());
  void* const child = second.split(comm);
  CHECK(second.count_ranks(child) == "2");
  CHECK_THAT(second.history(comm), ContainsSubstring("call 1, split at plugin.cpp:"));
  second.close(comm);
  second.close(child);
}
