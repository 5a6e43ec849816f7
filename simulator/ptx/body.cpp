#include "ptx/body.hpp"

#include "ptx/statement.hpp"

#include <algorithm>
#include <charconv>

namespace sim::ptx {
namespace {

constexpr std::size_t frame_alignment = 256;

std::optional<unsigned> special_named(std::string_view name) {
  static constexpr std::array<std::pair<std::string_view, unsigned>, 17> specials{{
      {"%tid", tid},
      {"%ntid", ntid},
      {"%ctaid", ctaid},
      {"%nctaid", nctaid},
      {"%laneid", laneid},
      {"%warpid", warpid},
      {"%lanemask_eq", lanemask_eq},
      {"%lanemask_lt", lanemask_lt},
      {"%lanemask_le", lanemask_le},
      {"%lanemask_gt", lanemask_gt},
      {"%lanemask_ge", lanemask_ge},
      {"%dynamic_smem_size", dynamic_smem_size},
      {"%clock", nanoseconds},
      {"%clock64", nanoseconds},
      {"%globaltimer", nanoseconds},
      {"%smid", zero},
      {"%reserved_smem_offset_1", zero},
  }};
  const auto* const found = std::ranges::find(specials, name, [](auto each) { return each.first; });
  return found == specials.end() ? std::nullopt : std::optional(found->second);
}

/// The names between two braces. Inline assembly reuses them, labels too.
struct scope {
  const scope* outer = nullptr;
  std::map<std::string_view, operand> values;
  std::map<std::string_view, std::pair<operand, unsigned>> series;  // the first, and how many
  std::map<std::string_view, std::size_t> labels;
  std::map<std::string_view, tokens> label_lists;

  [[nodiscard]] std::optional<operand> value(std::string_view name) const {
    if (const auto found = values.find(name); found != values.end()) return found->second;
    const std::size_t stem = name.find_last_not_of("0123456789") + 1;
    if (const auto found = series.find(name.substr(0, stem)); found != series.end()) {
      auto [member, count] = found->second;
      unsigned number = count;
      std::from_chars(name.data() + stem, name.data() + name.size(), number);
      member.index += number;
      if (number < count) return member;
    }
    return outer != nullptr ? outer->value(name) : std::nullopt;
  }

  /// The instructions that a label or a list of labels stands for; none if it is neither.
  [[nodiscard]] std::vector<std::size_t> targets(std::string_view name) const {
    if (const auto found = labels.find(name); found != labels.end()) return {found->second};
    const auto list = label_lists.find(name);
    if (list == label_lists.end()) {
      return outer != nullptr ? outer->targets(name) : std::vector<std::size_t>();
    }
    std::vector<std::size_t> all;
    for (tokens text = list->second; text.next() != ";";) {
      std::ranges::copy(targets(text.next()), std::back_inserter(all));
    }
    return all;
  }
};

class body_reader {
 public:
  body_reader(const ptx_module& home, const function& source)
      : home_(home), is_kernel_(source.is_kernel) {
    made_.shared_end = home.shared_size();
    scope& outermost = scopes_.emplace_back();
    std::size_t arguments_size = 0;
    for (const declaration& each : source.interface) {
      const operand place =
          is_kernel_ ? fixed(space::parameter, each.place(arguments_size)) : in_frame(each);
      outermost.values[each.name] = place;
      made_.interface.push_back({place.offset, each.size});
    }
    tokens text = *source.body;
    read_block(text, outermost);
    pending_.push_back({tokens("ret;"), &outermost});
  }

  /// The second pass, when every label is known.
  code finish() && {
    for (auto& [text, names] : pending_) {
      const std::string_view whole = tokens(text).skip_past(";");
      try {
        made_.instructions.push_back(decode(read_statement(text, *names)));
      } catch (const fault&) {
        made_.instructions.push_back(unsupported_instruction(read_guard(text, *names)));
      }
      made_.instructions.back().text = whole;
    }
    made_.frame_size = (made_.frame_size + frame_alignment - 1) / frame_alignment * frame_alignment;
    return std::move(made_);
  }

 private:
  static operand fixed(space where, word address) { return {.offset = address, .variable = where}; }

  operand in_frame(const declaration& variable) {
    return {.index = frame_pointer,
            .offset = variable.place(made_.frame_size),
            .variable = space::local};
  }

  void read_block(tokens& text, const scope& outer) {
    scope& names = scopes_.emplace_back();
    names.outer = &outer;
    text.expect("{");
    while (!text.take("}")) {
      tokens ahead = text;
      const std::string_view first = ahead.next();
      if (first == "{") {
        read_block(text, names);
      } else if (ahead.take(":")) {
        text = ahead;
        read_label(first, text, names);
      } else if (first == ".pragma" || first == ";") {
        text.skip_past(";");
      } else if (text.at_directive()) {
        read_declaration(text, names);
      } else {
        pending_.push_back({text, &names});
        text.skip_past(";");
      }
    }
  }

  void read_label(std::string_view name, tokens& text, scope& names) const {
    if (text.peek() == ".branchtargets") {
      names.label_lists.emplace(name, text);
      text.skip_past(";");
    } else if (text.peek() == ".callprototype" || text.peek() == ".calltargets") {
      names.values[name] = {};  // the callee says the same
      text.skip_past(";");
    } else {
      names.labels[name] = pending_.size();
    }
  }

  // What it leaves undeclared makes the statements that use it unsupported.
  void read_declaration(tokens& text, scope& names) {
    for (declaration each(text);; each.read_name(text)) {
      if (each.space == ".reg" && each.element.bits > 0) {
        const operand first{bank::registers, static_cast<unsigned>(made_.registers),
                            std::max(8 * each.element.bytes(), 1U)};
        made_.registers += std::max(each.numbered, 1U);
        if (each.numbered > 0) {
          names.series[each.name] = {first, each.numbered};
        } else {
          names.values[each.name] = first;
        }
      } else if (each.space == ".local" || each.space == ".param") {
        names.values[each.name] = in_frame(each);
      } else if (each.space == ".shared" && is_kernel_) {
        names.values[each.name] = fixed(space::shared, each.place(made_.shared_end));
      }
      if (!text.take(",")) break;
    }
    text.skip_past(";");
  }

  operand constant(word value) {
    const auto [entry, is_new] = constants_.try_emplace(value, made_.constants.size());
    if (is_new) made_.constants.emplace_back().fill(value);
    return {bank::constants, entry->second};
  }

  operand read_value(tokens& text, const scope& names, const type& of_literals) {
    if (text.at_number()) return constant(text.literal(of_literals.bits));
    if (text.take("WARP_SZ")) return constant(warp_size);
    if (text.take("_")) return {.index = sink};
    const bool negated = text.take("!");
    const std::string_view name = text.next();
    operand value;
    if (const auto own = names.value(name)) {
      value = *own;
    } else if (const auto* const symbol = home_.find(name)) {
      value = fixed(symbol->where, symbol->address);
    } else if (const auto index = special_named(name)) {
      value.index = *index + (text.take(".y") ? 1 : text.take(".z") ? 2 : 0);
      text.take(".x");
    } else {
      throw fault("unknown name");
    }
    value.negated = negated;
    if (text.take("+") || text.peek() == "-") value.offset += text.integer();
    return value;
  }

  std::optional<operand> read_guard(tokens& text, const scope& names) {
    return text.take("@") ? std::optional(read_value(text, names, {})) : std::nullopt;
  }

  statement read_statement(tokens text, const scope& names) {
    statement read;
    read.in_kernel = is_kernel_;
    read.made.guard = read_guard(text, names);
    read.name = text.next();
    while (text.at_directive()) read.add_modifier(text.next());
    for (bool more = text.peek() != ";"; more; more = text.take(",")) {
      if (auto targets = names.targets(text.peek()); !targets.empty()) {
        read.made.targets = std::move(targets);
        text.next();
      } else {
        read_operand(text, names, read);
      }
    }
    text.expect(";");
    return read;
  }

  void read_operand(tokens& text, const scope& names, statement& into) {
    auto& operands = into.made.operands;
    const std::size_t before = operands.size();
    if (text.take("{") || text.take("(") || text.take("[")) {
      while (!text.take("}") && !text.take(")") && !text.take("]")) {
        operands.push_back(read_value(text, names, into.made.source));
        text.take(",");
      }
    } else {
      operands.push_back(read_value(text, names, into.made.source));
    }
    if (text.take("|")) into.made.second = read_value(text, names, {});
    into.widths.push_back(operands.size() - before);
  }

  struct pending_statement {
    tokens text;
    const scope* names;
  };

  const ptx_module& home_;
  bool is_kernel_;
  code made_;
  std::deque<scope> scopes_;
  std::vector<pending_statement> pending_;
  std::map<word, unsigned> constants_;
};

}  // namespace

code decode_body(const ptx_module& home, const function& source) {
  return body_reader(home, source).finish();
}

}  // namespace sim::ptx
