#pragma once

// A YAML document with aliases and merge keys resolved. It is built from yaml-cpp's events because
// YAML::Node neither merges nor reports repeated keys, and can be limited only once it is built.

#include <spancl/policies/detail/yaml_text.hpp>

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/mark.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <cstddef>
#include <deque>
#include <map>
#include <ranges>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace SPANCL_NAMESPACE::detail::yaml {

inline constexpr std::size_t max_depth = 16;
inline constexpr std::size_t max_scalar_bytes = 256;
inline constexpr std::size_t max_merged_keys = 100'000;
inline constexpr std::size_t max_flow_marks = 100'000;

enum class shape : unsigned char { null, scalar, list, map };

struct node;

/// An item of a list, or a key of a map with its value.
struct item {
  std::string_view key;
  int line = 0;
  const node* value = nullptr;
  bool is_alias = false;
};

struct node {
  shape kind = shape::null;
  int line = 0;
  std::string text;
  bool quoted = false;
  bool has_anchor = false;
  bool has_alias = false;  // some alias refers to it
  std::vector<item> items;
};

class tree final : YAML::EventHandler {
 public:
  /// Throws `config_error` for bad syntax, a repeated key or input over a limit.
  tree(std::string_view text, std::string_view file) : file_(file) {
    require_few_flow_marks(text);
    std::istringstream stream(concat(text, "\n", end_comment, "\n"));
    try {
      YAML::Parser parser(stream);
      while (parser.HandleNextDocument(*this)) {
      }
    } catch (const YAML::Exception& failure) {
      refuse_syntax(text, failure);
    }
  }

  /// Null if the file holds no value.
  [[nodiscard]] const node* root() const noexcept { return root_; }

 private:
  // yaml-cpp lets an unclosed quote swallow the rest of the file. It then swallows this as well.
  static constexpr std::string_view end_comment = "#spancl-end-of-file";

  struct open_node {
    node* target = nullptr;
    const node* key = nullptr;  // of the value that comes next
    int key_line = 0;
    std::map<std::string_view, int> key_lines = {};
    std::vector<const node*> merges = {};  // those that win come last
  };

  /// yaml-cpp reads to the end of the outermost bracket before it reports anything, and takes about
  /// 240 bytes for each of these.
  void require_few_flow_marks(std::string_view text) const {
    std::size_t marks = 0;
    int line = 1;
    bool is_comment = false;
    char last = '\n';
    for (const char letter : text) {
      const bool follows_space = last == ' ' || last == '\t' || last == '\n';
      is_comment = letter != '\n' && (is_comment || (letter == '#' && follows_space));
      line += letter == '\n' ? 1 : 0;
      last = letter;
      if (is_comment || (letter != '[' && letter != '{' && letter != ',')) continue;
      if (++marks > max_flow_marks)
        refuse_at(line, concat("brackets and commas are over the limit of ", max_flow_marks));
    }
  }

  [[noreturn]] void refuse_syntax(std::string_view text, const YAML::Exception& failure) const {
    // An error at the end of the input belongs to the user's last line, not to `end_comment`.
    text = text.substr(0, text.find_last_not_of("\n ") + 1);
    const int lines = static_cast<int>(std::count(text.begin(), text.end(), '\n')) + 1;
    const int line = std::min(failure.mark.line + 1, lines);
    refuse({.file = file_, .line = line},
           "invalid YAML: " + failure.msg.substr(0, max_scalar_bytes) +
               explain_syntax_error(text, line));
  }

  [[noreturn]] void refuse_at(int line, std::string_view why) const {
    place at{.file = file_, .line = line};
    if (!open_.empty() && open_.front().key != nullptr) at.group = open_.front().key->text;
    refuse(at, why);
  }

  node& make(shape kind, const YAML::Mark& mark, std::string_view tag, YAML::anchor_t anchor) {
    node& made = nodes_.emplace_back();
    made.kind = kind;
    made.line = mark.line + 1;
    made.has_anchor = anchor != YAML::NullAnchor;
    if (made.has_anchor) anchors_[anchor] = &made;
    constexpr std::string_view standard = "tag:yaml.org,2002:";
    if (tag.starts_with(standard)) tag.remove_prefix(standard.size());
    made.quoted = tag == "!" || tag == "str";
    for (const char* const known : {"", "?", "!", "str", "int", "bool", "map", "seq", "merge"}) {
      if (tag == known) return made;
    }
    refuse_at(made.line, concat("the tag ", quote(tag.substr(0, 64)), " is not supported"));
  }

  void open(node& collection) {
    if (open_.size() == max_depth) {
      refuse_at(collection.line, concat("nesting is over the limit of ", max_depth, " levels"));
    }
    open_.push_back({.target = &collection});
  }

  void close() {
    open_node& top = open_.back();
    node& done = *top.target;
    // The maps to merge are complete and flat already, so nothing here recurses.
    for (const node* const merged_map : std::views::reverse(top.merges)) {
      for (const item& merged : merged_map->items) {
        if (top.key_lines.emplace(merged.key, merged.line).second) done.items.push_back(merged);
      }
    }
    open_.pop_back();
    add(done, done.line, false);
  }

  void add(const node& value, int line, bool is_alias) {
    if (open_.empty()) {
      add_root(value);
      return;
    }
    open_node& top = open_.back();
    if (top.target->kind == shape::list) {
      top.target->items.push_back({.key = {}, .line = line, .value = &value, .is_alias = is_alias});
    } else if (top.key == nullptr) {
      add_key(top, value, line);
    } else {
      if (is_merge_key(*top.key)) {
        add_merge(top, value);
      } else {
        top.target->items.push_back(
            {.key = top.key->text, .line = top.key_line, .value = &value, .is_alias = is_alias});
      }
      top.key = nullptr;
    }
  }

  void add_root(const node& value) {
    if (value.kind == shape::null) return;
    if (root_ != nullptr) {
      refuse_at(value.line, "a second document starts here; check the indentation and any ---");
    }
    root_ = &value;
  }

  static bool is_merge_key(const node& key) { return key.text == "<<" && !key.quoted; }

  void add_key(open_node& map, const node& key, int line) {
    if (key.kind != shape::scalar) refuse_at(line, "a key must be a name");
    if (!is_merge_key(key)) {
      const auto [first, is_new] = map.key_lines.emplace(key.text, line);
      if (!is_new) {
        refuse_at(line, concat(open_.size() == 1 ? "group " : "key ", quote(key.text),
                               " is repeated; it is first on line ", first->second));
      }
    }
    map.key = &key;
    map.key_line = line;
  }

  // As in PyYAML, the first map of a list wins, and so does the last of several merge keys.
  void add_merge(open_node& map, const node& value) {
    const auto take = [&](const node& merged_map) {
      if (merged_map.kind != shape::map)
        refuse_at(map.key_line, "<< takes a map or a list of maps");
      merged_keys_ += std::max(merged_map.items.size(), std::size_t{1});
      if (merged_keys_ > max_merged_keys) {
        refuse_at(map.key_line, concat("merges are over the limit of ", max_merged_keys, " keys"));
      }
      map.merges.push_back(&merged_map);
    };
    if (value.kind != shape::list) {
      take(value);
      return;
    }
    for (const item& merged_map : std::views::reverse(value.items)) take(*merged_map.value);
  }

  void OnDocumentStart(const YAML::Mark& mark) override {
    // At a stray comma, yaml-cpp reports empty documents for ever.
    if (mark.pos == document_start_) refuse_at(mark.line + 1, "invalid YAML: unexpected character");
    document_start_ = mark.pos;
  }

  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add(make(shape::null, mark, "", anchor), mark.line + 1, false);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    node& target = *anchors_.at(anchor);
    for (const open_node& outer : open_) {
      if (outer.target == &target) refuse_at(mark.line + 1, "this alias refers to itself");
    }
    target.has_alias = true;
    add(target, mark.line + 1, true);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    node& scalar = make(shape::scalar, mark, tag, anchor);
    if (value.find(end_comment) != std::string::npos) {
      refuse_at(scalar.line, "invalid YAML: this quote is never closed");
    }
    if (value.size() > max_scalar_bytes) {
      refuse_at(scalar.line, concat("a name or value is over the limit of ", max_scalar_bytes,
                                    " bytes; it starts ", quote(value.substr(0, 32))));
    }
    if (const std::string_view pasted = pasted_character(value); !pasted.empty()) {
      refuse_at(scalar.line, concat(quote(value), " contains ", pasted, "; type it again"));
    }
    scalar.text = value;
    add(scalar, scalar.line, false);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(make(shape::list, mark, tag, anchor));
  }

  void OnSequenceEnd() override { close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(make(shape::map, mark, tag, anchor));
  }

  void OnMapEnd() override { close(); }

  std::string_view file_;
  std::deque<node> nodes_;  // never moves its elements, which point at each other
  std::map<YAML::anchor_t, node*> anchors_;
  std::vector<open_node> open_;
  const node* root_ = nullptr;
  std::size_t merged_keys_ = 0;
  int document_start_ = -1;
};

}  // namespace SPANCL_NAMESPACE::detail::yaml
