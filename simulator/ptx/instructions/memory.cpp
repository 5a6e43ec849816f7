// Loads, stores and atomics.
#include "ptx/statement.hpp"
#include "ptx/warp.hpp"

#include <atomic>
#include <cstring>

namespace sim::ptx {
namespace {

// Volatile, or with an ordering: the kernel means to meet other work there.
constexpr unsigned is_strong = 1;

/// Gives `visit` the bytes that each lane addresses.
template <class Element, class Visitor>
void for_addresses(warp& on, const instruction& how, const operand& address, mask lanes,
                   std::optional<access> kind, const Visitor& visit) {
  const word* const base = on[address];
  const word kept = low_bits(address.bits);
  const word offset = address.offset + how.window;
  const std::size_t size = how.count * sizeof(Element);
  for_lanes(lanes, [&](unsigned lane) {
    visit(lane, on.locate(lane, (base[lane] & kept) + offset, size, kind));
  });
}

template <class Element>
struct load_as {
  static void run(warp& on, const instruction& how, mask lanes) {
    const auto kind = how.variant == is_strong ? std::nullopt : std::optional(access::read);
    const word sign = how.result.is_signed ? how.result.sign_bit() : 0;
    const auto load = [&](unsigned lane, const char* bytes) {
      for (unsigned index = 0; index < how.count; ++index) {
        Element value = 0;
        std::memcpy(&value, bytes + (index * sizeof value), sizeof value);
        on[how.operands[index]][lane] = (value ^ sign) - sign;
      }
    };
    for_addresses<Element>(on, how, how.operands.back(), lanes, kind, load);
  }
};

template <class Element>
struct store_as {
  static void run(warp& on, const instruction& how, mask lanes) {
    const access kind = how.variant == is_strong ? access::atomic : access::write;
    const auto store = [&](unsigned lane, char* bytes) {
      for (unsigned index = 0; index < how.count; ++index) {
        const auto value = static_cast<Element>(on[how.operands[1 + index]][lane]);
        std::memcpy(bytes + (index * sizeof value), &value, sizeof value);
      }
    };
    for_addresses<Element>(on, how, how.operands.front(), lanes, kind, store);
  }
};

// Kernels of other streams run on other threads, so this must be atomic on the host too.
template <class Element>
struct update_as {
  static void run(warp& on, const instruction& how, mask lanes) {
    const auto update = [&](unsigned lane, char* bytes) {
      for (unsigned index = 0; index < how.count; ++index) {
        const std::atomic_ref place(reinterpret_cast<Element*>(bytes)[index]);
        const word b = on[how.operands[how.count + 1 + index]][lane];
        const word c = on[how.operands.back()][lane];
        Element old = place.load();
        while (
            !place.compare_exchange_weak(old, static_cast<Element>(how.combine(how, old, b, c)))) {
        }
        on[how.operands[index]][lane] = old;
      }
    };
    for_addresses<Element>(on, how, how.operands[how.count], lanes, access::atomic, update);
  }
};

template <template <class> class Access>
handler sized(const statement& s) {
  switch (s.made.result.bytes()) {
    case 1: return Access<std::uint8_t>::run;
    case 2: return Access<std::uint16_t>::run;
    case 4: return Access<std::uint32_t>::run;
    case 8: return Access<std::uint64_t>::run;
    default: return nullptr;
  }
}

space take_space(statement& s, const operand& address) {
  s.take_one_of({".global", ".const"});
  space named = space::global;
  if (s.take_one_of({".shared", ".shared::cta"})) named = space::shared;
  if (s.take(".local")) named = space::local;
  if (s.take_one_of({".param", ".param::entry", ".param::func"})) {
    named = s.in_kernel ? space::parameter : space::local;
  }
  return address.variable.value_or(named);
}

handler decode_atomic(statement& s) {
  instruction& made = s.made;
  if (s.is("red")) made.operands.insert(made.operands.begin(), made.count, {.index = sink});
  const bool compares = made.operands.size() == 4 && made.count == 1;
  if (!compares && made.operands.size() != (2 * made.count) + 1) return nullptr;
  const space where = take_space(s, made.operands[made.count]);
  made.window = window_of(where);
  made.combine = take_combiner(s);
  s.take(".noftz");
  made.ftz = made.result.is_float() && made.result.bits == 32 && where != space::shared;
  return made.combine != nullptr ? sized<update_as>(s) : nullptr;
}

}  // namespace

handler decode_memory(statement& s) {
  const bool loads = s.is("ld") || s.is("ldu");
  if (!loads && !s.is("st") && !s.is("atom") && !s.is("red")) return nullptr;
  instruction& made = s.made;
  if (const auto width = s.take_one_of({".v2", ".v4", ".v8"})) made.count = 2U << *width;
  if (s.take_one_of({".volatile", ".relaxed", ".acquire", ".release"})) made.variant = is_strong;
  s.take_hints();
  if (!loads && !s.is("st")) return decode_atomic(s);
  if (made.operands.size() != made.count + 1) return nullptr;
  made.window = window_of(take_space(s, loads ? made.operands.back() : made.operands.front()));
  return loads ? sized<load_as>(s) : sized<store_as>(s);
}

}  // namespace sim::ptx
