#include "nccl/kernel.hpp"

#include "cuda/memory.hpp"
#include "nccl/ring.hpp"
#include "runtime/process.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>

namespace sim {
namespace {

constexpr std::size_t bytes_per_round = std::size_t{4} << 20U;
constexpr std::size_t smallest_piece = 1024;

std::uint64_t signature_of(std::uint64_t hash, const operation& op) {
  hash = mix(mix(hash, op.count), static_cast<std::uint64_t>(op.how.type));
  for (const int part : {static_cast<int>(op.what), op.root, op.how.op}) {
    hash = mix(hash, static_cast<std::uint64_t>(part));
  }
  return hash;
}

const window_range* window_around(const communicator& comm, const void* address) {
  for (const auto& [handle, range] : comm.windows) {
    const auto offset =
        reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(range.base);
    if (offset < range.size) return &range;
  }
  return nullptr;
}

// NCCL has kernels of another kind for some lone collectives on windows, within one host.
bool is_symmetric(const communicator& comm, const std::vector<operation>& collectives) {
  if (collectives.size() != 1 || !is_on_one_host(comm)) return false;
  const operation& op = collectives.front();
  const bool is_float_sum = (op.what == verb::all_reduce || op.what == verb::reduce_scatter) &&
                            op.how.op == ncclSum && op.how.type >= ncclFloat16 &&
                            op.how.type != ncclFloat64;
  return (is_float_sum || op.what == verb::all_gather) &&
         window_around(comm, op.input) != nullptr && window_around(comm, op.output) != nullptr;
}

// Each rank sends every peer one message for all its collectives, and one for each send and each
// receive. It reads all inputs at the start and writes all outputs at the end, so no operation can
// see another's result. Nothing is buffered on a peer's behalf: a send lasts until its receive
// starts.
//
// Large collectives go in rounds, each of which moves one piece of every block. Otherwise the
// copies between n ranks would take n times the buffers' memory.
//
// That is quick, but serves only calls that match. All ranks find out in the first round if they do
// not, and from then on run their collectives as a `ring`.
class kernel {
 public:
  kernel(communicator_ptr comm, std::vector<operation> operations, bool captured)
      : comm_(std::move(comm)), graph_token_(captured ? comm_->graph_token : nullptr) {
    for (operation& op : operations) {
      (op.is_message() ? messages_ : collectives_).push_back(std::move(op));
    }
    if (collectives_.empty()) return;
    const std::size_t share = bytes_per_round / ranks() / collectives_.size();
    piece_size_ = std::max<std::size_t>(1, share / smallest_piece) * smallest_piece;
    if (!is_symmetric(*comm_, collectives_)) return;
    can_stop_ = nccl_version() >= 22907;
    if (!captured) window_ = window_around(*comm_, collectives_.front().output)->users;
  }

  bool operator()() {
    if (!started_) start();
    if (has_ended()) {
      write_outputs();
    } else if (is_stopped()) {
      give_up();
    } else {
      return false;
    }
    --running_kernels(comm_->device);
    window_.reset();
    return true;
  }

 private:
  [[nodiscard]] bool is_stopped() const { return can_stop_ && comm_->stop->raised; }

  [[nodiscard]] std::size_t ranks() const { return static_cast<std::size_t>(comm_->size); }

  // How much of each of the collective's blocks this round moves.
  [[nodiscard]] std::size_t piece_of(const operation& op) const {
    return op.block() > moved_ ? std::min(piece_size_, op.block() - moved_) : 0;
  }

  [[nodiscard]] bool is_last_round() const {
    return std::ranges::all_of(
        collectives_, [&](const operation& op) { return op.block() <= moved_ + piece_size_; });
  }

  [[nodiscard]] std::string_view input_of(const operation& op) const {
    const std::size_t size = op.input_size(*comm_);
    return size == 0 ? std::string_view()
                     : std::string_view(op.view(op.input, size, comm_->device), size);
  }

  [[nodiscard]] bool is_connected(const operation& op) const {
    const auto needed = connection_for(*comm_, op);
    return !needed || comm_->connected.contains(*needed);
  }

  // A kernel looks at its stop flag only while it waits. So if nobody keeps it waiting, and it
  // needs no proxy thread, it delivers whatever stopped work has left in its input.
  [[nodiscard]] bool are_peers_waiting() const {
    const auto has_started = [&](int peer) {
      return peer == comm_->rank || collectives_.empty() ||
             has_mail(comm_->inbox(peer, topic::collective));
    };
    const auto has_other_end = [&](const operation& op) {
      const topic about = op.what == verb::send ? topic::readiness : topic::payload;
      return has_mail(comm_->inbox(op.root, about, comm_->steps_awaited[{about, op.root}]));
    };
    return is_on_one_host(*comm_) && std::ranges::all_of(all_ranks(*comm_), has_started) &&
           std::ranges::all_of(messages_, has_other_end);
  }

  // Reads are recorded at the start, and writes once the peers have been heard. So what a message
  // carries orders this rank's reads, and all that came before them, before its receiver's writes.
  void record_all(const std::vector<operation>& operations, use how) const {
    for (const operation& op : operations) {
      std::vector<byte_range> ranges = op.ranges(*comm_);
      std::erase_if(ranges, [&](const byte_range& each) { return each.how != how; });
      record_accesses(op.title(), ranges);
    }
  }

  void record_results() {
    if (!std::exchange(has_recorded_results_, true)) record_all(collectives_, use::write);
  }

  // Whether NCCL's kernel could not end before that rank's has started.
  [[nodiscard]] bool depends_on(int peer) const {
    return std::ranges::any_of(collectives_, [&](const operation& op) {
      if (op.what == verb::broadcast) return peer == op.root;
      return op.what != verb::reduce || comm_->rank == op.root;
    });
  }

  bool has_ended() {
    if (comm_->out_of_step) return false;
    const bool have_collectives_ended = advance_collectives();
    return have_transfers_ended() && have_collectives_ended;
  }

  void start() {
    started_ = true;
    if (comm_->suspended) die("a kernel used the unmapped memory of a suspended communicator");
    ++running_kernels(comm_->device);
    const auto connected = [&](const operation& op) { return is_connected(op); };
    if (!std::ranges::all_of(collectives_, connected) ||
        !std::ranges::all_of(messages_, connected)) {
      comm_->fall_out_of_step("a dropped group left a connection unmade");
    }
    record_all(collectives_, use::read);
    record_all(messages_, use::read);
    past_at_start_ = running_node()->past;
    if (is_stopped() && !are_peers_waiting()) comm_->out_of_step = true;
    if (comm_->out_of_step) return;
    if (!collectives_.empty() && !comm_->has_diverged) start_round();
    for (const operation& op : messages_) start_transfer(op);
  }

  void start_transfer(const operation& op) {
    unfinished_[op.root].push_back(transfers_.size());
    if (op.what == verb::send) {
      send_step(*comm_, op.root, topic::payload,
                {op.protocol(captured()), std::string(input_of(op)), past_at_start_});
      transfers_.emplace_back(*comm_, op.root, topic::readiness, 0, 0, true);
    } else {
      send_step(*comm_, op.root, topic::readiness, {});
      transfers_.emplace_back(*comm_, op.root, topic::payload, op.protocol(captured()), op.block(),
                              op.is_small());
    }
  }

  void start_round() {
    signature_ = captured() ? 1 : 0;
    std::vector<std::string> shares(ranks());
    for (const operation& op : collectives_) {
      signature_ = signature_of(signature_, op);
      const std::string_view input = input_of(op);
      if (input.empty() || piece_of(op) == 0) continue;
      for (std::size_t to = 0; to < shares.size(); ++to) {
        if (op.what == verb::reduce && to != static_cast<std::size_t>(op.root)) continue;
        const std::size_t block = op.what == verb::reduce_scatter ? to * op.block() : 0;
        const std::string_view piece = input.substr(block + moved_, piece_of(op));
        shares[to] += contribution(op.how, piece, comm_->size, comm_->device);
      }
    }
    for (int to = 0; std::string & share : shares) {
      comm_->tell(to++, topic::collective, {signature_, std::move(share), past_at_start_});
    }
  }

  // Whether they have ended, but for writing the last round.
  bool advance_collectives() {
    if (collectives_.empty()) return true;
    while (!comm_->has_diverged && has_heard_all()) {
      record_results();
      if (is_last_round()) return true;
      write_collectives();
      moved_ += piece_size_;
      heard_.clear();
      start_round();
    }
    if (!comm_->has_diverged) return false;
    record_results();
    if (!ring_) ring_.emplace(*comm_, collectives_, captured());
    return ring_->advance(*comm_);
  }

  bool has_heard_all() {
    for (int from = static_cast<int>(heard_.size()); from < comm_->size; ++from) {
      const mailbox box = comm_->inbox(from, topic::collective);
      if (!has_mail(box) || !flushed(comm_->peer(from).process)) {
        for (int late = from; late < comm_->size; ++late) {
          comm_->notice_if_dead(late, comm_->inbox(late, topic::collective));
        }
        return false;
      }
      message received = take(box);
      if (received.signature != signature_) {
        debug_note("ranks " + std::to_string(comm_->rank) + " and " + std::to_string(from) +
                   " made calls that differ");
        comm_->has_diverged = true;
        return false;
      }
      if (depends_on(from)) running_node()->past.join(received.past);
      heard_.push_back(std::move(received.data));
    }
    return true;
  }

  // Asks one for each peer: any dead peer is noticed, and a look costs no more in a long group.
  bool have_transfers_ended() {
    bool have_all = true;
    for (auto& [peer, queue] : unfinished_) {
      while (!queue.empty() && transfers_[queue.front()].has_come(*comm_)) queue.pop_front();
      have_all = have_all && queue.empty();
    }
    return have_all;
  }

  void give_up() {
    comm_->out_of_step = true;
    record_results();
    record_all(messages_, use::write);
    for (const operation& op : collectives_) spoil(op.output, op.output_size(*comm_));
    for (const operation& op : messages_) spoil(op.output, op.output_size(*comm_));
  }

  void write_outputs() {
    record_all(messages_, use::write);
    for (std::size_t i = 0; i < messages_.size(); ++i) {
      const std::string& data = transfers_[i].data();
      const operation& op = messages_[i];
      if (!data.empty()) data.copy(op.view(op.output, data.size(), comm_->device), data.size());
      if (op.is_undefined) spoil(op.output, data.size());
    }
    if (!collectives_.empty() && !ring_) write_collectives();
  }

  void write_collectives() const {
    std::vector<std::string_view> unread(heard_.begin(), heard_.end());
    for (const operation& op : collectives_) write_collective(op, unread);
  }

  void write_collective(const operation& op, std::vector<std::string_view>& unread) const {
    const std::size_t size = op.output_size(*comm_);
    if (size == 0 || piece_of(op) == 0) return;
    std::vector<std::string_view> parts;
    for (int from = 0; std::string_view & rest : unread) {
      if (from++ != op.root && op.what == verb::broadcast) continue;
      parts.push_back(rest.substr(0, piece_of(op)));
      rest.remove_prefix(piece_of(op));
    }
    char* const out = op.view(op.output, size, comm_->device) + moved_;
    if (op.reduces()) {
      reduce(op.how, parts, comm_->size, out);
      return;
    }
    for (std::size_t block = 0; const std::string_view part : parts) {
      part.copy(out + (block++ * op.block()), part.size());
    }
  }

  [[nodiscard]] bool captured() const { return graph_token_ != nullptr; }

  communicator_ptr comm_;
  std::shared_ptr<bool> graph_token_;
  std::shared_ptr<bool> window_;
  bool can_stop_ = true;
  std::vector<operation> collectives_;
  std::vector<operation> messages_;
  std::vector<arriving_step> transfers_;               // one for each message
  std::vector<std::string> heard_;                     // in this round, from the first ranks
  std::map<int, std::deque<std::size_t>> unfinished_;  // indices of transfers, by peer
  std::optional<ring> ring_;
  std::uint64_t signature_ = 0;
  std::size_t piece_size_ = 0;
  std::size_t moved_ = 0;  // of each block, in earlier rounds
  vector_clock past_at_start_;
  bool started_ = false;
  bool has_recorded_results_ = false;
};

struct kernel_counts : std::map<int, int> {};

}  // namespace

char* operation::view(const void* address, std::size_t size, int device) const {
  if (reinterpret_cast<std::uintptr_t>(address) % size_of(how.type) != 0 && reduces()) {
    die(std::string(name) + " was given the misaligned address " + hex(address));
  }
  return kernel_view(address, size, device, name);
}

std::size_t operation::input_size(const communicator& comm) const {
  const bool from_root = what == verb::broadcast || what == verb::scatter;
  if (what == verb::recv || (from_root && comm.rank != root)) return 0;
  const bool per_rank =
      what == verb::reduce_scatter || what == verb::all_to_all || what == verb::scatter;
  return block() * static_cast<std::size_t>(per_rank ? comm.size : 1);
}

std::size_t operation::output_size(const communicator& comm) const {
  const bool to_root = what == verb::reduce || what == verb::gather;
  if (what == verb::send || (to_root && comm.rank != root)) return 0;
  const bool per_rank =
      what == verb::all_gather || what == verb::all_to_all || what == verb::gather;
  return block() * static_cast<std::size_t>(per_rank ? comm.size : 1);
}

std::vector<byte_range> operation::ranges(const communicator& comm) const {
  if (is_in_place) return {};
  std::vector<byte_range> all{{input, input_size(comm), use::read},
                              {how.device_scalar, how.scalar_size(), use::read}};
  const auto* const out = static_cast<const char*>(output);
  const std::size_t size = output_size(comm);
  const std::size_t own =
      what == verb::all_gather ? block() * static_cast<std::size_t>(comm.rank) : 0;
  const bool passes_input_on =
      what == verb::all_gather || (what == verb::broadcast && comm.rank == root);
  if (passes_input_on && input == out + own) {
    all.push_back({out, own, use::write});
    all.push_back({out + own + block(), size - own - block(), use::write});
  } else {
    all.push_back({out, size, use::write});
  }
  return all;
}

std::string operation::title() const {
  if (!is_message()) return name;
  return name + std::string(what == verb::send ? " to rank " : " from rank ") +
         std::to_string(root);
}

std::optional<connection> connection_for(const communicator& comm, const operation& op) {
  if (op.is_with_self(comm)) return std::nullopt;
  if (op.what == verb::send) return connection{topic::outgoing, op.root};
  if (op.what == verb::recv) return connection{topic::incoming, op.root};
  static const bool lazy = nccl_version() >= 22200 &&
                           nccl_parameter("NCCL_RUNTIME_CONNECT").value_or(1) != 0 &&
                           nccl_parameter("NCCL_CUMEM_ENABLE").value_or(1) != 0;
  if (!lazy) return std::nullopt;
  const bool tree = op.what == verb::all_reduce && op.is_small() && !is_on_one_host(comm);
  return connection{tree ? topic::tree : topic::ring, 0};
}

work make_kernel(const communicator_ptr& comm, std::vector<operation> operations, bool captured) {
  return {kernel(comm, std::move(operations), captured), comm->kernels};
}

// Before 2.29.7 the kernel that scales gives each block its share rounded down, and then up to 16
// bytes. If that adds too little, the remainder is left out.
static std::size_t bytes_written_alone(const operation& op) {
  if (!op.how.scales() || nccl_version() >= 22907) return op.block();
  const std::size_t blocks = std::min<std::size_t>(32, (op.block() + 16383) / 16384);
  const std::size_t share = op.count / blocks * size_of(op.how.type);
  return std::min(op.block(), (share + 15) / 16 * 16 * blocks);
}

work make_local_kernel(const operation& op, int device) {
  return {[op, device] {
    const std::size_t size = op.block();
    record_accesses(op.name, {{op.input, size, use::read},
                              {op.output, size, use::write},
                              {op.how.device_scalar, op.how.scalar_size(), use::read}});
    const std::string_view input(op.view(op.input, size, device), size);
    contribution(op.how, input, 1, device)
        .copy(op.view(op.output, size, device), bytes_written_alone(op));
    return true;
  }};
}

int& running_kernels(int device) { return immortal<kernel_counts>()[device]; }

}  // namespace sim
