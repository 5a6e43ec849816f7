// One rank of the jobs that mismatches.py starts: differing_rank SCRIPT ENDING.
//
// In all scripts but the healthy ones, rank 1's calls differ from the others' and yet finish.

#include "events.hpp"
#include "support/matrix_view.hpp"

#include <chrono>
#include <cstdlib>
#include <functional>
#include <map>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace {

using namespace test;
using namespace std::chrono_literals;
using ints = spancl::device_buffer<int>;
using world_type = spancl::communicator<spancl::owned_stream>;
using spancl::sum;

ints ones(std::size_t count) { return ints(std::vector<int>(count, 1)); }

void other_op(spancl::communicator_ref comm) {
  ints data = ones(8);
  if (comm.rank() != 1) all_reduce(comm, data, sum);              // sum
  if (comm.rank() == 1) all_reduce(comm, data, spancl::maximum);  // maximum
  verify(cudaDeviceSynchronize() == cudaSuccess);
}

void other_type(const world_type& comm) {
  ints data = ones(8);
  const auto type = comm.rank() == 1 ? spancl::dtype::float32 : spancl::dtype::int32;
  all_reduce(comm, spancl::any_span(data.data(), data.size(), type), sum);
}

void other_bucket(const world_type& comm) {
  ints data = ones(8);
  for (const int turn : {0, 1, 2}) {
    const int bucket = comm.rank() == 1 && turn != 0 ? 3 - turn : turn;
    all_reduce(comm.labelled("bucket " + std::to_string(bucket)), data, sum);
  }
}

void other_transfer_label(const world_type& comm) {
  ints data = ones(6);
  if (comm.rank() == 0) send(comm.labelled("keys"), data, 1);
  if (comm.rank() == 1) recv(comm.labelled("values"), data, 0);
}

void in_a_child(const world_type& comm) {
  const auto child = spancl::split(comm, comm.rank() / 2, 0, "tp");
  other_op(*child);
}

void long_ago(const world_type& comm) {
  other_op(comm);
  for (int call = 0; call < 3000; ++call) broadcast(comm, std::span<int>(), 0);
}

void other_order(const world_type& comm) {
  ints data = ones(6);
  using enum spancl::element_order;
  all_reduce(comm, matrix_view{data.data(), 2, 3, comm.rank() == 1 ? column_major : row_major},
             sum);
}

/// Only rank 0 gives a view at first, so the checksums of the views say nothing.
void other_shape(const world_type& comm) {
  ints data = ones(6);
  const matrix_view wide{data.data(), 2, 3};
  comm.rank() == 0 ? broadcast(comm, wide, 0) : broadcast(comm, data, 0);
  all_reduce(comm, comm.rank() == 1 ? matrix_view{data.data(), 3, 2} : wide, sum);
}

void other_dimensions(const world_type& comm) {
  ints in = ones(24);
  ints out(48);
  ints scratch(48);
  const std::vector shape = comm.rank() == 1 ? std::vector{2, 4, 3} : std::vector{2, 3, 4};
  all_gather_along(comm, in, out, scratch, spancl::dimension(shape, 1));
}

void other_transfer_shape(const world_type& comm) {
  ints data = ones(6);
  if (comm.rank() == 0) send(comm, matrix_view{data.data(), 2, 3}, 1);
  if (comm.rank() == 1) recv(comm, matrix_view{data.data(), 3, 2}, 0);
}

/// Each rank's own counts fit its buffers.
void other_pair_count(const world_type& comm) {
  const spancl::layout blocks{4, 4};
  const spancl::layout expected{comm.rank() == 1 ? 6 : 4, 4};
  const ints in = ones(blocks.total());
  ints out(expected.total());
  all_to_all_v(comm, in, out, blocks, expected);
}

void crossed_transfers(const world_type& comm) {
  const spancl::layout blocks{1, 1};
  const ints in = ones(2);
  ints out(2);
  ints message = ones(1);
  if (comm.rank() == 1) all_to_all_v(comm, in, out, blocks, blocks);
  if (comm.rank() == 1) recv(comm, message, 0);
  if (comm.rank() != 0) return;
  spancl::grouped(comm, [&] {
    send(comm, message, 1);
    all_to_all_v(comm, in, out, blocks, blocks);
  });
}

void other_graph(const world_type& comm) {
  ints small = ones(16);
  ints other = ones(16);
  const auto first = spancl::capture(comm, [&] { all_reduce(comm, small, sum); });   // first graph
  const auto second = spancl::capture(comm, [&] { all_reduce(comm, other, sum); });  // second graph
  (comm.rank() == 1 ? second : first).launch();
  comm.synchronize();
}

/// Calls of no elements launch nothing, so no rank waits for the one that is missing.
void skipped_call(const world_type& comm) {
  const std::span<int> nothing;
  for (int step = 1; step <= 20; ++step) {
    all_reduce(comm, nothing, sum);                                     // gradients
    if (comm.rank() != 1 || step != 6) all_reduce(comm, nothing, sum);  // loss
  }
}

/// What ranks may do differently.
void healthy_step(const world_type& comm) {
  const int rank = comm.rank();
  ints data = ones(6);
  ints all = ones(6);
  const spancl::layout blocks{6, 0, 0};
  if (rank == 0) gather_v(comm, data, all, blocks, 0);
  if (rank == 1) gather_v(comm, spancl::any_span{}, spancl::any_span{}, blocks, 0);
  if (rank == 2) gather_v(comm, std::span<double>(), std::span<double>(), blocks, 0);

  // Only the pair that a collective connects must keep its transfers in order with it.
  ints message = ones(1);
  const int receiver = comm.options().checked ? spancl::no_peer : 2;  // or the send would wait
  if (rank == 1) send(comm, message, receiver);
  scatter_v(comm, std::span<int>(all.data(), rank == 0 ? 6 : 0), all.subspan(0, blocks.count(rank)),
            blocks, 0);
  if (rank == receiver) recv(comm, message, 1);

  const matrix_view view{data.data(), 2, 3};
  rank == 0 ? broadcast(comm, view, 0) : broadcast(comm, data, 0);
  rank == 2 ? all_reduce(comm, data, sum) : all_reduce(comm, view, sum);

  bool is_first_try = rank == 1 && !comm.options().checked;  // which compares as it captures
  const auto body = [&] {
    all_reduce(comm, data, sum);
    if (std::exchange(is_first_try, false)) throw std::runtime_error("out of workspace");
  };
  try {
    if (is_first_try) static_cast<void>(spancl::capture(comm, body));
  } catch (const std::runtime_error&) {  // it tries again
  }
  const spancl::graph graph = spancl::capture(comm, body);
  graph.launch();
  comm.synchronize();
  verify(data.to_host() == std::vector<int>(6, 9));

  if (rank == 0) return;
  const auto pair = spancl::new_group(comm, {1, 2});
  verify(all_reduce_value(pair, 1, sum) == 2);
}

void healthy_for_a_while(const world_type& comm) {
  const auto end = std::chrono::steady_clock::now() + 6500ms;
  do {
    healthy_step(comm);
  } while (all_reduce_value(comm, int{std::chrono::steady_clock::now() < end}, sum) != 0);
}

/// Without a store nothing is compared, so a peer may be any program.
void raw_peer(const world_type& comm) {
  ints data = ones(8);
  const auto plain = spancl::borrow(comm.native_handle(), comm.stream());
  if (comm.rank() == 0) all_reduce(plain, data, sum);
  if (comm.rank() != 0) {
    verify(ncclAllReduce(data.data(), data.data(), 8, ncclInt32, ncclSum, comm.native_handle(),
                         comm.stream()) == ncclSuccess);
  }
  plain.synchronize();
  verify(data.to_host() == std::vector<int>(8, comm.size()));
}

void two_threads(const world_type& comm) {
  const auto work = [&] {
    try {
      for (;;) static_cast<void>(all_reduce_value(comm, 1, sum));
    } catch (const spancl::error& failure) {
      tell_error(failure);
    }
  };
  const std::jthread other(work);
  work();
}

void end(world_type& comm, const std::string& ending) {
  if (ending == "exit") std::exit(0);
  if (ending == "abort") comm.abort();
  if (ending == "sleep" || ending == "late-close") {
    while (!comm.failed()) std::this_thread::sleep_for(10ms);
  }
  if (ending == "close" || ending == "late-close") comm.close();
  while (ending == "forever") std::this_thread::sleep_for(1s);
  for (; ending == "calls"; std::this_thread::sleep_for(1ms)) broadcast(comm, std::span<int>(), 0);
  while (ending == "waits") spancl::barrier(comm);
}

std::vector<std::string> words;

}  // namespace

int main(int argc, char** argv) {
  words.assign(argv + 1, argv + argc);
  run_script([] {
    const std::map<std::string, std::function<void(const world_type&)>> scripts{
        {"op", [](const world_type& comm) { other_op(comm); }},
        {"type", other_type},
        {"label", other_bucket},
        {"transfer-label", other_transfer_label},
        {"child", in_a_child},
        {"long-ago", long_ago},
        {"order", other_order},
        {"shape", other_shape},
        {"along", other_dimensions},
        {"transfer-shape", other_transfer_shape},
        {"pair-count", other_pair_count},
        {"crossed", crossed_transfers},
        {"graph", other_graph},
        {"skip", skipped_call},
        {"healthy", healthy_step},
        {"healthy-for-a-while", healthy_for_a_while},
        {"raw-peer", raw_peer},
        {"two-threads", two_threads}};
    world_type comm = spancl::connect({}, spancl::owned_stream{});
    scripts.at(words.at(0))(comm);
    end(comm, words.at(1));
  });
}
