// What the program's standard streams, children and signals see of the library's descriptors.

#include "support/scratch_directory.hpp"

#include <spancl/bootstrap/directory_store.hpp>
#include <spancl/bootstrap/tcp_store.hpp>
#include <spancl/core/detail/output.hpp>
#include <spancl/detail/trace/file.hpp>

#include <catch2/catch_test_macros.hpp>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <memory>

namespace {

using namespace std::chrono_literals;
namespace detail = spancl::detail;

/// One of everything that keeps a descriptor.
struct holders {
  scratch_directory directory;
  std::shared_ptr<spancl::tcp_store> server = spancl::tcp_store::serve("127.0.0.1", 0, "job");
  spancl::directory_store files{directory.path(), "job"};
  detail::trace_file trace{directory.path(), 0};
};

bool is_open(int number) { return ::fcntl(number, F_GETFD) >= 0; }

int count_open() {
  int count = 0;
  for (int number = 0; number < 1024; ++number) count += is_open(number) ? 1 : 0;
  return count;
}

/// Whether `body` returns true in a forked child, and no signal ends that.
template <class Body>
bool holds_in_a_child(const Body& body) {
  static_cast<void>(std::fflush(nullptr));  // ThreadSanitizer's _exit would write it in the child
  const pid_t child = ::fork();
  if (child == 0) {
    try {
      ::_exit(body() ? 0 : 1);
    } catch (...) {
      ::_exit(2);
    }
  }
  int status = -1;
  return ::waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

TEST_CASE("standard streams that the program has closed stay closed") {
  const std::array saved{::dup(0), ::dup(1), ::dup(2)};
  for (int number = 0; number < 3; ++number) ::close(number);
  bool is_any_open = false;
  {
    const holders all;
    is_any_open = is_open(0) || is_open(1) || is_open(2);
  }
  int number = 0;
  for (const int copy : saved) {
    ::dup2(copy, number++);
    ::close(copy);
  }
  CHECK_FALSE(is_any_open);
}

TEST_CASE("a forked child keeps none of the descriptors, and closes none of its own for them") {
  const int before = count_open();
  auto all = std::make_unique<holders>();
  CHECK(holds_in_a_child([&] {
    const bool has_none = count_open() == before;
    for (int i = 0; i < 20; ++i) ::open("/dev/null", O_WRONLY | O_CLOEXEC);
    all->server.reset();
    return has_none && count_open() == before + 20;
  }));
  CHECK(all->server->add("count", 1) == 1);
}

TEST_CASE("a forked rank can use the directory store that its parent made") {
  const scratch_directory directory;
  spancl::directory_store files(directory.path(), "job");
  files.set("question", "?");
  CHECK(holds_in_a_child(
      [&] { return files.get("question", 0ms) == "?" && files.add("n", 1) == 1; }));
  CHECK(files.add("n", 1) == 2);
}

TEST_CASE("a broken pipe or a limit on the size of files raises no signal") {
  const scratch_directory directory;
  CHECK(holds_in_a_child([&] {
    for (const int signal : {SIGPIPE, SIGXFSZ}) static_cast<void>(std::signal(signal, SIG_DFL));
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) return false;
    ::dup2(ends[1], STDERR_FILENO);
    ::close(ends[0]);
    detail::print_report("nobody reads this");

    const rlimit nothing{};
    ::setrlimit(RLIMIT_FSIZE, &nothing);
    const detail::trace_file trace(directory.path(), 0);
    try {
      spancl::directory_store(directory.path(), "job").set("key", "value");
    } catch (const spancl::backend_error& failure) {
      return failure.code() == EFBIG;
    }
    return false;
  }));
}
