#include "ptx/module.hpp"

#include "ptx/body.hpp"
#include "ptx/grid.hpp"

#include <cstring>

namespace sim::ptx {
namespace {

bool at_function(tokens text) {
  while (text.take(".visible") || text.take(".weak") || text.take(".extern")) continue;
  return text.peek() == ".func" || text.peek() == ".entry";
}

void read_parameters(tokens& text, std::vector<declaration>& into) {
  if (!text.take("(")) return;
  while (!text.take(")")) {
    into.emplace_back(text);
    if (text.peek() != ")") text.expect(",");
  }
}

}  // namespace

ptx_module::ptx_module(embedded_ptx source, const variable_placer& place)
    : source_(std::move(source)) {
  for (tokens text(source_.text); !text.peek().empty();) {
    if (text.take(".version") || text.take(".target") || text.take(",") ||
        text.take(".address_size")) {
      text.next();
    } else if (text.take(".section")) {
      text.skip_past("}");
    } else if (text.take(".pragma")) {
      text.skip_past(";");
    } else if (text.take(".alias")) {
      const std::string_view alias = text.next();
      text.expect(",");
      if (const symbol* other = find(text.skip_past(";"))) symbols_[alias] = *other;
    } else if (at_function(text)) {
      read_function(text);
    } else {
      read_variable(text, place);
    }
  }
}

void ptx_module::read_function(tokens& text) {
  bool is_kernel = false;
  while (text.at_directive()) is_kernel = text.next() == ".entry";
  std::vector<declaration> interface;
  read_parameters(text, interface);
  const std::string_view name = text.next();
  read_parameters(text, interface);

  const symbol fresh{space::code, window_of(space::code) + functions_.size()};
  const auto [entry, is_new] = symbols_.try_emplace(name, fresh);
  function& read = is_new ? functions_.emplace_back() : *function_at(entry->second.address);
  read.name = name;
  read.is_kernel = is_kernel;
  while (!text.peek().empty() && text.peek() != "{") {
    const std::string_view directive = text.next();
    if (directive == ";") return;
    if (directive == ".pragma") text.skip_past(";");
    if (directive == ".maxntid" || directive == ".reqntid") {
      read.most_threads = static_cast<unsigned>(text.integer());
      while (text.take(",")) read.most_threads *= static_cast<unsigned>(text.integer());
    }
  }
  read.interface = std::move(interface);
  read.body = text;
  text.skip_block();
}

void ptx_module::read_variable(tokens& text, const variable_placer& place) {
  const declaration variable(text);
  region memory;
  if (variable.space == ".shared") {
    const word start = variable.is_extern ? dynamic_shared_start : variable.place(shared_size_);
    symbols_[variable.name] = {space::shared, start};
  } else if (!variable.is_extern && variable.size > 0) {
    memory = place(variable.name, variable.size);
    symbols_[variable.name] = {space::global, memory.address};  // constant memory too
  }
  if (memory.bytes != nullptr) {
    std::memset(memory.bytes, 0, variable.size);
    const std::size_t step = variable.element.bytes();
    for (std::size_t at = 0; at < variable.size && (text.take("=") || text.take(",")); at += step) {
      while (text.take("{")) continue;
      const word value = read_initial_value(text, variable.element);
      std::memcpy(memory.bytes + at, &value, step);
      while (text.take("}")) continue;
    }
  }
  text.skip_past(";");
}

word ptx_module::read_initial_value(tokens& text, const type& element) const {
  word value = 0;
  if (text.at_number()) {
    value = text.literal(element.bits);
    if (!text.take("(")) return value;
    // `0xFF00(name)` is one byte of an address, in a packed struct.
    value = (read_initial_value(text, element) & value) >> (std::countr_zero(value) % 64);
    text.expect(")");
  } else if (text.take("generic")) {
    text.expect("(");
    value = read_initial_value(text, element);
    text.expect(")");
  } else if (const symbol* named = find(text.next())) {
    value = named->address;
  }
  return text.take("+") ? value + text.integer() : value;
}

const ptx_module::symbol* ptx_module::find(std::string_view name) const {
  const auto found = symbols_.find(name);
  return found == symbols_.end() ? nullptr : &found->second;
}

function* ptx_module::function_at(word address) {
  const word index = address - window_of(space::code);
  return index < functions_.size() ? &functions_[index] : nullptr;
}

const code& ptx_module::code_of(function& called) const {
  std::call_once(called.decoding, [&] { called.decoded = decode_body(*this, called); });
  return called.decoded;
}

kernel_finder load(const void* fat_binary, const variable_placer& place) {
  const auto loaded = std::make_shared<ptx_module>(extract_ptx(fat_binary), place);
  return [loaded](std::string_view name) {
    const auto* const symbol = loaded->find(name);
    function* const entry = symbol != nullptr ? loaded->function_at(symbol->address) : nullptr;
    if (entry == nullptr || !entry->body) throw fault("is not in its file's PTX");
    const code& start = loaded->code_of(*entry);
    return kernel{.parameters = start.interface,
                  .static_shared = start.shared_end - loaded->shared_size(),
                  .local_bytes = start.frame_size,
                  .most_threads = entry->most_threads,
                  .architecture = loaded->architecture(),
                  .run = [loaded, &start](const launch& shape, const region_finder& find) {
                    return run_grid(*loaded, start, shape, find);
                  }};
  };
}

}  // namespace sim::ptx
