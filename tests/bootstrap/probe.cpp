// One rank of a job that a script of this folder starts. The first argument picks the way in.

#include <spancl/bootstrap/detail/variables.hpp>
#include <spancl/spancl.hpp>

#include <chrono>
#include <iostream>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace {

using namespace std::chrono_literals;
using spancl::detail::read_variable;

template <class... Parts>
void say(const Parts&... parts) {
  std::cout << spancl::detail::concat(parts..., "\n") << std::flush;
}

/// Sums PROBE_VALUE, or 1, over the ranks, so that ranks of two jobs that met would show.
template <class Communicator>
void report_sum(Communicator& comm) {
  const int value = spancl::detail::int_variable("PROBE_VALUE", 0).value_or(1);
  say("rank ", comm.rank(), " of ", comm.size(), " on device ", comm.device(), ": sum ",
      spancl::all_reduce_value(comm, value, spancl::sum));
}

/// Runs `body`, and prints the type and the message of what it throws. Returns an exit code.
template <class Body>
int run(Body body) {
  try {
    body();
    return 0;
  } catch (const spancl::timeout_error& failure) {
    say("timeout_error: ", failure.what());
  } catch (const spancl::mismatch_error& failure) {
    say("mismatch_error: ", failure.what());
  } catch (const spancl::config_error& failure) {
    say("config_error: ", failure.what());
  } catch (const spancl::argument_error& failure) {
    say("argument_error: ", failure.what());
  } catch (const spancl::backend_error& failure) {
    say("backend_error: ", failure.what());
  }
  return 1;
}

spancl::placement placement_from_variables() {
  const int rank = std::stoi(std::string(read_variable("RANK")));
  return {rank, std::stoi(std::string(read_variable("WORLD_SIZE"))), rank};
}

std::shared_ptr<spancl::tcp_store> tcp_store_for(int rank) {
  const int port = std::stoi(std::string(read_variable("MASTER_PORT")));
  return rank == 0 ? spancl::tcp_store::serve("127.0.0.1", port, "probe")
                   : spancl::tcp_store::join("127.0.0.1", port, "probe", 60s);
}

void once() {
  auto comm = spancl::connect();
  report_sum(comm);
}

/// Sets PROBE_DEVICE if that is set, allocates, and only then connects.
void after_allocating() {
  if (const auto device = spancl::detail::int_variable("PROBE_DEVICE", 0)) cudaSetDevice(*device);
  const spancl::device_buffer<int> early(1);
  auto comm = spancl::connect({}, spancl::owned_stream{});
  int current = -1;
  if (cudaGetDevice(&current) == cudaSuccess && current == comm.device()) report_sum(comm);
}

/// Sums over two devices of this process's own.
void on_own_devices() {
  const int first = 2 * spancl::detail::int_variable("RANK", 0).value();
  auto gpus = spancl::connect_local({first, first + 1});
  std::vector<spancl::device_buffer<int>> ones;
  for (const auto& gpu : gpus) {
    cudaSetDevice(gpu.device());
    ones.emplace_back(std::vector{1});
  }
  spancl::grouped(gpus, [&] {
    for (std::size_t i = 0; i < ones.size(); ++i) spancl::all_reduce(gpus[i], ones[i], spancl::sum);
  });
  gpus.synchronize();
  say("rank ", gpus[1].rank(), " of ", gpus[1].size(), " on device ", gpus[1].device(), ": sum ",
      ones[1].to_host().front());
}

/// Five sums: from communicators that follow each other, overlap, and outlive rank 0's.
void often() {
  once();
  auto first = spancl::connect();
  auto second = spancl::connect();
  report_sum(first);
  auto pair = spancl::split(first, first.rank() == 0 ? spancl::no_color : 0, 0, "pair");
  first.close();
  report_sum(second);
  second.close();
  once();
  once();
}

/// Sums, and again after a line of input, by when rank PROBE_LOST has gone; then without that rank.
void survive() {
  auto comm = spancl::connect();
  report_sum(comm);
  std::cin.get();
  run([&] { report_sum(comm); });
  auto survivors = spancl::shrink(comm, {spancl::detail::int_variable("PROBE_LOST", 0).value()});
  report_sum(survivors);
}

/// Sums, and for each line of input connects anew and sums again.
void reconnect() {
  auto comm = spancl::connect();
  report_sum(comm);
  for (std::string line; std::getline(std::cin, line);) {
    comm.abort();
    comm = spancl::connect();
    report_sum(comm);
  }
}

/// Joins the job's server as one would a `tcp_store`.
void visit() {
  spancl::tcp_store::join("127.0.0.1", std::stoi(std::string(read_variable("MASTER_PORT"))),
                          read_variable("TORCHELASTIC_RUN_ID"), 1ms);
}

void with_tcp_store() {
  const spancl::placement place = placement_from_variables();
  auto comm = spancl::connect(place, tcp_store_for(place.rank));
  report_sum(comm);
}

void with_exchange() {
  const spancl::placement place = placement_from_variables();
  const auto courier = tcp_store_for(place.rank);
  auto comm = spancl::connect(place, [&](ncclUniqueId& id) {
    if (place.rank == 0) courier->set("id", {&id.internal[0], sizeof id.internal});
    courier->get("id", 60s).value().copy(&id.internal[0], sizeof id.internal);
  });
  report_sum(comm);
}

/// Adds to a counter in a TCP store for each line of input, and says how that went.
void count_lines() {
  const auto shared = tcp_store_for(placement_from_variables().rank);
  for (std::string line; std::getline(std::cin, line);) {
    run([&] { say("count ", shared->add("lines", 1)); });
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)()> ways = {{"once", once},
                                                  {"often", often},
                                                  {"allocated", after_allocating},
                                                  {"local", on_own_devices},
                                                  {"survive", survive},
                                                  {"reconnect", reconnect},
                                                  {"visit", visit},
                                                  {"tcp_store", with_tcp_store},
                                                  {"exchange", with_exchange},
                                                  {"count_lines", count_lines}};
  say("started");
  return run(ways.at(argc > 1 ? argv[1] : "once"));
}
