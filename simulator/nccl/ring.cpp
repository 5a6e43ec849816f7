#include "nccl/ring.hpp"

#include "cuda/memory.hpp"
#include "runtime/process.hpp"

#include <algorithm>

namespace sim {
namespace {

constexpr std::size_t largest_step = std::size_t{1} << 20U;

int after(const communicator& comm, int places) {
  return (comm.rank + comm.size + places) % comm.size;
}

}  // namespace

arriving_step::arriving_step(communicator& comm, int peer, topic about, std::uint64_t protocol,
                             std::size_t size, bool is_small)
    : peer_(peer),
      box_(comm.inbox(peer, about, comm.steps_awaited[{about, peer}]++)),
      protocol_(protocol),
      size_(size),
      is_small_(is_small) {
  // A small step has a flag beside each word, and no other sign that it has come.
  if (about != topic::readiness && size == 0 && peer != comm.rank && comm.shares_host_with(peer)) {
    data_.emplace();
  }
}

bool arriving_step::has_come(communicator& comm) {
  if (data_) return flushed(comm.peer(peer_).process);
  if (!has_mail(box_) || !flushed(comm.peer(peer_).process)) {
    comm.notice_if_dead(peer_, box_);
    return false;
  }
  message received = take(box_);
  // A message to self has the size of its send, whatever the receive said.
  if (peer_ != comm.rank) {
    const bool lacks_flags = is_small_ && received.data.size() < size_;
    const bool overflows = !comm.shares_host_with(peer_) && received.data.size() > size_;
    if (received.signature != protocol_ || lacks_flags || overflows) {
      comm.fall_out_of_step("rank " + std::to_string(peer_) + " made another call");
      return false;
    }
    received.data.resize(size_, static_cast<char>(rubbish));
  }
  data_ = std::move(received.data);
  running_node()->past.join(received.past);
  return true;
}

void send_step(communicator& comm, int peer, topic about, message sent) {
  comm.tell(peer, about, std::move(sent), comm.steps_sent[{about, peer}]++);
}

ring::ring(const communicator& comm, const std::vector<operation>& collectives, bool captured) {
  for (const operation& op : collectives) {
    // NCCL shares its channels out among a group's collectives, so other groups do not meet.
    const step whole{op, mix(op.protocol(captured), collectives.size())};
    const auto ranks = static_cast<std::size_t>(op.what == verb::all_reduce ? comm.size : 1);
    for (std::size_t offset = 0; offset < op.block(); offset += ranks * largest_step) {
      add_steps(comm, whole, offset);
    }
  }
}

// Adds one turn of the ring, for what lies from `offset` on in each block.
void ring::add_steps(const communicator& comm, const step& whole, std::size_t offset) {
  const operation& op = whole.op;
  const std::size_t left = op.block() - offset;
  const auto ranks = static_cast<std::size_t>(comm.size);
  const auto add = [&](int place, int last) -> step& {
    step& added = steps_.emplace_back(whole);
    added.size = std::min(left, largest_step);
    added.receives = place != 0;
    added.sends = place != last;
    return added;
  };
  const auto behind = [&](int places) {
    return static_cast<std::size_t>(after(comm, -(places % comm.size)));
  };
  const int last = comm.size - 1;
  if (op.what == verb::all_reduce) {
    const std::size_t chunk = std::min(largest_step, (((left + ranks - 1) / ranks) + 15) / 16 * 16);
    for (int place = 0; place <= 2 * last; ++place) {
      step& added = add(place, 2 * last);
      const std::size_t start = std::min(left, behind(place + 1) * chunk);
      added.size = std::min(chunk, left - start);
      if (place <= last) added.reads = offset + start;
      if (place >= last) added.writes = offset + start;
    }
  } else if (op.what == verb::all_gather) {
    for (int place = 0; place <= last; ++place) {
      step& added = add(place, last);
      if (place == 0) added.reads = offset;
      added.writes = offset + (behind(place) * op.block());
    }
  } else if (op.what == verb::reduce_scatter) {
    for (int place = 0; place <= last; ++place) {
      step& added = add(place, last);
      added.reads = offset + (behind(place + 1) * op.block());
      if (place == last) added.writes = offset;
    }
  } else {
    // A broadcast starts at its root, and a reduction ends there.
    step& added = add(after(comm, -op.root - (op.reduces() ? 1 : 0)), last);
    if (op.input_size(comm) != 0) added.reads = offset;
    if (op.output_size(comm) != 0) added.writes = offset;
  }
}

bool ring::advance(communicator& comm) {
  for (; !steps_.empty(); steps_.pop_front()) {
    const step& next = steps_.front();
    if (next.receives && !awaited_) {
      awaited_.emplace(comm, after(comm, -1), topic::ring_step, next.protocol, next.size,
                       next.op.is_small());
    }
    if (awaited_ && !awaited_->has_come(comm)) return false;
    run(comm, next, awaited_ ? std::move(awaited_->data()) : std::string());
    awaited_.reset();
  }
  return flushed(comm.peer(after(comm, 1)).process);
}

// Each rank applies its own op and type to whatever has come.
void ring::run(communicator& comm, const step& next, std::string data) {
  const operation& op = next.op;
  if (next.reads && next.size != 0) {
    const char* input = op.view(op.input, op.input_size(comm), comm.device) + *next.reads;
    std::string mine = contribution(op.how, {input, next.size}, comm.size, comm.device);
    if (next.receives) reduce(op.how, {data, mine}, next.writes ? comm.size : 1, mine.data());
    data = std::move(mine);
  }
  if (next.writes) {
    data.copy(op.view(op.output, op.output_size(comm), comm.device) + *next.writes, next.size);
  }
  if (next.sends) send_step(comm, after(comm, 1), topic::ring_step, {next.protocol, data});
}

}  // namespace sim
