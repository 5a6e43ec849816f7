// The other processes of a test: the launcher's ranks, and children for what must run alone.
#pragma once

#include "plain.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <source_location>
#include <string>

namespace conformance {

inline std::string variable(const char* name, const char* otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

inline bool on_simulator() { return variable("SPANCL_TEST_MODE") == "simulator"; }

/// The launcher's ranks, joined by sockets so that they can wait for each other without NCCL.
class job {
 public:
  static job& get() {
    static job only;
    const bool shared = variable("SPANCL_TEST_MODE") == "shared-gpu";
    ok(cudaSetDevice(shared ? 0 : std::stoi(variable("LOCAL_RANK", "0"))));
    return only;
  }

  const int rank = std::stoi(variable("RANK", "0"));
  const int size = std::stoi(variable("WORLD_SIZE", "1"));

  /// Rank 0's value, once every rank has called.
  template <class T>
  T share(T value) const {
    T unused = value;
    for (const int link : links_) {
      if (rank != 0) put(link, value);
      REQUIRE(recv(link, rank == 0 ? &unused : &value, sizeof value, MSG_WAITALL) == sizeof value);
    }
    for (const int link : links_) {
      if (rank == 0) put(link, value);
    }
    return value;
  }

  void barrier() const { share('b'); }

 private:
  job() {
    if (size == 1) return;
    sockaddr_in master{};
    master.sin_family = AF_INET;
    master.sin_port = htons(static_cast<std::uint16_t>(std::stoi(variable("MASTER_PORT"))));
    REQUIRE(inet_pton(AF_INET, variable("MASTER_ADDR").c_str(), &master.sin_addr) == 1);
    const auto* address = reinterpret_cast<const sockaddr*>(&master);
    int mine = open_socket();
    if (rank == 0) {
      REQUIRE(bind(mine, address, sizeof master) == 0);
      REQUIRE(listen(mine, size) == 0);
      while (std::ssize(links_) < size - 1) {
        links_.push_back(accept4(mine, nullptr, nullptr, SOCK_CLOEXEC));
      }
      close(mine);
      return;
    }
    for (; connect(mine, address, sizeof master) != 0; mine = open_socket()) {
      close(mine);
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    links_.push_back(mine);
  }

  static int open_socket() {
    const int opened = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const int yes = 1;
    setsockopt(opened, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    setsockopt(opened, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    return opened;
  }

  template <class T>
  static void put(int link, const T& value) {
    REQUIRE(send(link, &value, sizeof value, MSG_NOSIGNAL) == sizeof value);
  }

  std::vector<int> links_;
};

/// A test fixture: a fresh communicator over all ranks, and a stream.
template <int Blocking>
struct world_fixture : pinned_down {
  world_fixture() {
    if (size < 2) SKIP("needs at least two ranks");
    if (!variable("NCCL_COMM_BLOCKING").empty()) SKIP("NCCL_COMM_BLOCKING overrides the mode");
    ncclConfig_t config = config_with(Blocking);
    const ncclUniqueId id = ranks.share(rank == 0 ? new_id() : ncclUniqueId{});
    accepted(ncclCommInitRankConfig(&comm, size, id, rank, &config));
    ok(settled(comm));
  }

  ~world_fixture() noexcept(false) {
    if (std::uncaught_exceptions() > 0) return;
    ranks.barrier();
    ok(ncclCommAbort(comm));
  }

  /// Makes the connections that `sum` needs, so that later calls do not wait for peers.
  void warm_up() {
    const buffer<> one{1};
    accepted(sum(one, one, comm, on));
    ok(settled(comm));
    REQUIRE(one.read(on) == ints{size});
  }

  /// From then on the simulator takes every step of NCCL's ring.
  void differ_once() {
    if (!on_simulator()) SKIP("NCCL promises nothing after calls that differ");
    const buffer<> value{1};
    ok(ncclAllReduce(value, value, 1, ncclInt, rank == 0 ? ncclSum : ncclMax, comm, on));
    ok(cudaStreamSynchronize(on));
  }

  job& ranks = job::get();
  int rank = ranks.rank;
  int size = ranks.size;
  int next = (rank + 1) % size;
  int previous = (rank + size - 1) % size;
  stream on;
  ncclComm_t comm = nullptr;
};
using world = world_fixture<1>;
using nonblocking_world = world_fixture<0>;

struct ending {
  bool succeeded;
  std::string output;
};

/// Runs the current test case again in a child, where only the call at `line` does anything.
inline ending rerun(std::vector<std::string> variables, unsigned line) {
  variables.push_back("CONFORMANCE_LINE=" + std::to_string(line));
  std::vector<char*> environment;
  environment.reserve(variables.size());
  for (std::string& each : variables) environment.push_back(each.data());
  for (char** each = environ; *each != nullptr; ++each) environment.push_back(*each);
  environment.push_back(nullptr);

  std::string program = "/proc/self/exe";
  std::string name;
  for (const char letter : Catch::getResultCapture().getCurrentTestName()) {
    name += letter == ',' ? "\\," : std::string(1, letter);
  }
  const std::array<char*, 3> arguments{program.data(), name.data(), nullptr};

  std::array<int, 2> ends{};
  REQUIRE(pipe2(ends.data(), O_CLOEXEC) == 0);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  pid_t child = 0;
  REQUIRE(posix_spawn(&child, program.c_str(), &actions, nullptr, arguments.data(),
                      environment.data()) == 0);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  std::string output;
  std::array<char, 512> chunk{};
  for (ssize_t got = 0; (got = read(ends[0], chunk.data(), chunk.size())) > 0;) {
    output.append(chunk.data(), static_cast<std::size_t>(got));
  }
  close(ends[0]);
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  if (WIFSIGNALED(status)) output += strsignal(WTERMSIG(status));
  return {status == 0, output};
}

/// Runs `body` in a new process with more variables. It must pass or, if `last_words` is given,
/// end the process and print them.
template <class Body>
void in_new_process(const std::vector<std::string>& variables, const Body& body,
                    const std::string& last_words = "",
                    std::source_location where = std::source_location::current()) {
  if (const std::string line = variable("CONFORMANCE_LINE"); !line.empty()) {
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    for (const int fatal : {SIGSEGV, SIGABRT}) std::signal(fatal, SIG_DFL);  // not Catch2's report
    if (line == std::to_string(where.line())) body();
    return;
  }
  const ending end = rerun(variables, where.line());
  INFO("line " << where.line() << " printed: " << end.output);
  CHECK(end.succeeded == last_words.empty());
  CHECK(end.output.find(last_words.empty() ? "All tests passed" : last_words) != std::string::npos);
}

}  // namespace conformance
