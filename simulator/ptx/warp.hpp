// 32 threads. Each has a program counter of its own, and those that are furthest behind run first,
// so that threads which took different branches meet again.
#pragma once

#include "ptx/global_memory.hpp"
#include "ptx/module.hpp"

#include <span>

namespace sim::ptx {

constexpr std::size_t barrier_count = 16;
constexpr char unwritten = '\xcd';  // as in the simulator's global memory

/// What the warps of a block share.
struct block_state {
  ptx_module& home;
  const launch& shape;
  global_memory global;
  std::string arguments;
  std::string static_shared;
  std::string dynamic_shared;
  std::array<unsigned, barrier_count> passed_by{};  // the warps that arrived and did not wait
  std::uint64_t instructions = 0;
};

class warp {
 public:
  warp(block_state& block, unsigned index);

  /// Starts the kernel afresh, in another block.
  void start(const code& entry, const std::array<unsigned, 3>& block_index);

  /// Runs until each thread has ended, waits, or has had its turn. False if none could run.
  bool run();

  // For instructions.

  word* operator[](const operand& named) {
    return banks_[static_cast<std::size_t>(named.in)][named.index].data();
  }
  word* operator[](special named) { return specials_[named].data(); }

  /// The lanes in which a predicate is true.
  mask where(const operand& predicate);

  /// The value that `mov` would give, and that an address has in its own space.
  word value_of(const operand& named, unsigned lane) {
    return ((*this)[named][lane] & low_bits(named.bits)) + named.offset;
  }

  /// The bytes at a generic address, whose size is a power of two.
  char* locate(unsigned lane, word address, std::size_t size, std::optional<access> how);

  /// Ends the launch, naming the thread and its instruction.
  [[noreturn]] void fail(unsigned lane, const std::string& what) const;

  void jump(mask lanes, std::size_t target);

  /// Lets other threads run first. They may be what these are waiting for.
  void yield(mask lanes);

  /// `places` are the caller's variables for the result and the parameters.
  void call(unsigned lane, const code& callee, std::span<const operand> places);
  void return_from_call(mask lanes);
  void exit(mask lanes);

  /// Runs the instruction's `finish` once all of each lane's `members` have come to a meeting.
  void meet(const instruction& how, mask lanes);

  /// Waits until the block calls `pass_barrier`.
  void wait_at_barrier(mask lanes, unsigned which, unsigned warps);

  [[nodiscard]] mask live() const { return live_; }

  block_state& block;
  row posted{};  // what each lane brought to its last meeting or barrier
  std::array<mask, warp_size> members{};

  // For the block.

  struct barrier_wait {
    unsigned which;
    unsigned warps;  // 0 for all
  };

  /// Where it waits, once all its threads do.
  [[nodiscard]] std::optional<barrier_wait> barrier() const {
    return live_ != 0 && at_barrier_ == live_ ? std::optional(barrier_) : std::nullopt;
  }
  void pass_barrier();

 private:
  struct position {
    const instruction* next = nullptr;
    const code* function = nullptr;
    std::size_t first_register = 0;
  };

  struct caller {
    position back;
    word frame;
    std::span<const operand> places;
  };

  bool select();
  void focus(unsigned lane);
  void leave(mask lanes, const instruction* next);
  void finish_waiting(mask lanes);
  void end_meetings();
  [[noreturn]] void fail_access(unsigned lane, word address, std::size_t size,
                                std::optional<access> how, std::string_view why) const;

  std::array<row*, 3> banks_{};
  std::array<row, special_count> specials_{};
  std::vector<row> registers_;
  std::array<position, warp_size> positions_{};  // of the lanes that are not active
  std::array<std::vector<caller>, warp_size> callers_;
  std::array<std::string, warp_size> local_;

  mask present_ = 0;
  mask live_ = 0;
  mask active_ = 0;
  mask resting_ = 0;
  mask meeting_ = 0;
  mask at_barrier_ = 0;
  barrier_wait barrier_{};

  position current_;  // of the active lanes
  const instruction* running_ = nullptr;
  std::uintptr_t rejoin_ = 0;  // from this instruction on, other lanes may have to run first
  unsigned loops_left_ = 0;
};

[[gnu::always_inline]] inline char* warp::locate(unsigned lane, word address, std::size_t size,
                                                 std::optional<access> how) {
  if ((address & (size - 1)) != 0) fail_access(lane, address, size, how, "which is misaligned");
  const auto within = [&](std::string& memory, word offset, std::string_view otherwise) {
    if (offset + size > memory.size()) fail_access(lane, address, size, how, otherwise);
    return memory.data() + offset;
  };
  const word offset = address & low_bits(space_shift);
  switch (static_cast<space>(address >> space_shift)) {
    case space::shared:
      return offset < dynamic_shared_start
                 ? within(block.static_shared, offset, "outside its static shared memory")
                 : within(block.dynamic_shared, offset - dynamic_shared_start,
                          "outside its dynamic shared memory");
    case space::local: return within(local_[lane], offset, "outside its local memory");
    case space::parameter: return within(block.arguments, offset, "outside its arguments");
    default: try { return block.global.locate(address, size, how);
      } catch (const fault& why) {
        fail_access(lane, address, size, how, why.what());
      }
  }
}

}  // namespace sim::ptx
