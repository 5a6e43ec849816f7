// Calls: of the module's own functions, and of printf and assert, which the driver supplies.
#include "ptx/statement.hpp"
#include "ptx/warp.hpp"

#include <algorithm>
#include <cstdio>
#include <cstring>

namespace sim::ptx {
namespace {

/// One thread's view of memory.
struct reader {
  warp& on;
  unsigned lane;

  template <class Value>
  [[nodiscard]] Value at(word address) const {
    Value value{};
    std::memcpy(&value, on.locate(lane, address, sizeof value, access::read), sizeof value);
    return value;
  }

  [[nodiscard]] word address_of(const operand& variable) const {
    return on.value_of(variable, lane) + window_of(space::local);
  }

  [[nodiscard]] std::string text_at(word address, std::size_t most = std::string::npos) const {
    if (address == 0) return "(null)";
    std::string text;
    while (text.size() < most && at<char>(address) != '\0') text += at<char>(address++);
    return text;
  }
};

/// printf's arguments, each at its natural alignment.
struct argument_list {
  reader memory;
  word next;
  std::int32_t count = 0;

  template <class Value>
  Value take() {
    ++count;
    next = ((next + sizeof(Value) - 1) / sizeof(Value) + 1) * sizeof(Value);
    return memory.at<Value>(next - sizeof(Value));
  }
};

template <class Value>
std::string formatted(const std::string& specifier, Value value) {
  const int size = std::snprintf(nullptr, 0, specifier.c_str(), value);
  std::string text(static_cast<std::size_t>(std::max(size, 0)), '\0');
  (void)std::snprintf(text.data(), text.size() + 1, specifier.c_str(), value);
  return text;
}

std::string converted(std::string specifier, argument_list& arguments) {
  for (std::size_t star = 0; (star = specifier.find('*')) != std::string::npos;) {
    specifier.replace(star, 1, std::to_string(arguments.take<int>()));
  }
  const auto ends_in = [&](std::string_view letters) {
    return letters.find(specifier.back()) != std::string_view::npos;
  };
  if (ends_in("diouxXc")) {
    return specifier.find('l') != std::string::npos
               ? formatted(specifier, arguments.take<long long>())
               : formatted(specifier, arguments.take<int>());
  }
  if (ends_in("aAeEfFgG")) return formatted(specifier, arguments.take<double>());
  if (ends_in("p")) return formatted(specifier, arguments.take<void*>());
  if (!ends_in("s")) return specifier == "%%" ? "%" : specifier;
  const std::size_t point = specifier.find('.');
  const std::size_t most =
      point == std::string::npos ? point : std::strtoul(specifier.c_str() + point + 1, nullptr, 10);
  std::erase(specifier, 'l');
  return formatted(specifier, arguments.memory.text_at(arguments.take<word>(), most).c_str());
}

void print(const reader& memory, std::span<const operand> places) {
  const std::string format = memory.text_at(memory.at<word>(memory.address_of(places[1])));
  argument_list arguments{memory, memory.at<word>(memory.address_of(places[2]))};
  std::string text;
  for (std::size_t at = 0; at < format.size(); ++at) {
    if (format[at] != '%') {
      text += format[at];
      continue;
    }
    const std::size_t last =
        std::min(format.find_first_not_of("-+ #0123456789.*hl", at + 1), format.size() - 1);
    text += converted(format.substr(at, last + 1 - at), arguments);
    at = last;
  }
  (void)std::fwrite(text.data(), 1, text.size(), stdout);
  (void)std::fflush(stdout);  // a fault may follow, and abort
  std::memcpy(memory.on.locate(memory.lane, memory.address_of(places[0]), 4, access::write),
              &arguments.count, 4);
}

[[noreturn]] void fail_assertion(const reader& memory, std::span<const operand> places) {
  const auto text = [&](std::size_t index) {
    return memory.text_at(memory.at<word>(memory.address_of(places[index])));
  };
  const auto line = memory.at<std::uint32_t>(memory.address_of(places[2]));
  memory.on.fail(memory.lane, "fails the assertion `" + text(0) + "` of " + text(1) + ":" +
                                  std::to_string(line));
}

// The operands are the function, and then the variables for its result and its parameters.
void call_function(warp& on, const instruction& how, mask lanes) {
  const auto places = std::span(how.operands).subspan(1);
  for_lanes(lanes, [&](unsigned lane) {
    function* const callee = on.block.home.function_at(on.value_of(how.operands[0], lane));
    if (callee == nullptr) on.fail(lane, "calls an address that is not a function's");
    if (callee->body) {
      on.call(lane, on.block.home.code_of(*callee), places);
    } else if (callee->name == "vprintf" && places.size() == 3) {
      print({on, lane}, places);
    } else if (callee->name == "__assertfail" && places.size() == 5) {
      fail_assertion({on, lane}, places);
    } else {
      on.fail(lane, "calls " + std::string(callee->name) + ", which the simulator lacks");
    }
  });
}

}  // namespace

handler decode_call(statement& s) {
  if (!s.is("call")) return nullptr;
  s.take(".uni");
  auto& operands = s.made.operands;
  const auto is_place = [](const operand& each) { return each.variable == space::local; };
  const auto target = std::ranges::find_if_not(operands, is_place);
  if (target == operands.end()) return nullptr;
  std::rotate(operands.begin(), target, target + 1);
  if (operands[0].in == bank::registers) operands.pop_back();  // its prototype
  return std::all_of(operands.begin() + 1, operands.end(), is_place) ? call_function : nullptr;
}

}  // namespace sim::ptx
