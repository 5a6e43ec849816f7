// The launcher's ranks, as a test's other processes.
#pragma once

#include "new_process.hpp"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <string>

namespace conformance {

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

}  // namespace conformance
