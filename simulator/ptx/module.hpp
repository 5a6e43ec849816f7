// One source file's PTX, with its variables placed on one device.
#pragma once

#include "ptx/declaration.hpp"
#include "ptx/fat_binary.hpp"
#include "ptx/instruction.hpp"
#include "ptx/ptx.hpp"

#include <deque>
#include <map>
#include <mutex>

namespace sim::ptx {

constexpr unsigned most_threads_in_block = 1024;

/// A function as it runs.
struct code {
  std::vector<instruction> instructions;
  std::vector<row> constants;
  std::size_t registers = 0;
  std::size_t frame_size = 0;  // a thread's local memory
  std::size_t shared_end = 0;
  /// Its result, then its parameters: in the frame, or for a kernel among the launch's arguments.
  std::vector<kernel::parameter> interface;
};

struct function {
  std::string_view name;
  bool is_kernel = false;
  std::vector<declaration> interface;  // as in `code`
  unsigned most_threads = most_threads_in_block;
  std::optional<tokens> body;  // none if the driver supplies it, as it does vprintf

  // Libraries embed much that never runs, so a body is decoded when it is first called.
  std::once_flag decoding;
  code decoded;
};

class ptx_module {
 public:
  ptx_module(embedded_ptx source, const variable_placer& place);

  struct symbol {
    space where;
    word address;
  };

  /// A variable or function; null if there is none of that name.
  [[nodiscard]] const symbol* find(std::string_view name) const;

  /// The function that has this address; null if none has.
  function* function_at(word address);

  const code& code_of(function& called) const;

  /// The bytes of the shared variables that were declared outside functions.
  [[nodiscard]] std::size_t shared_size() const { return shared_size_; }
  [[nodiscard]] int architecture() const { return source_.architecture; }

 private:
  void read_function(tokens& text);
  void read_variable(tokens& text, const variable_placer& place);
  word read_initial_value(tokens& text, const type& element) const;

  embedded_ptx source_;
  std::deque<function> functions_;
  std::map<std::string_view, symbol> symbols_;
  std::size_t shared_size_ = 1024;  // the driver's, which cooperative groups use
};

}  // namespace sim::ptx
