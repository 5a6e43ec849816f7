// For each byte, the latest work that has used it.
#pragma once

#include "races/ranges.hpp"

#include <functional>
#include <map>
#include <optional>

namespace sim {

/// A piece of work, as far as a report needs it.
struct culprit {
  std::string name;
  placement place;
  stamp time = {};
  std::shared_ptr<const allocation> freed = nullptr;  // which can no longer be looked up
};

struct footprint {
  std::shared_ptr<const culprit> by;
  use how;
  std::shared_ptr<const page_mask> only = nullptr;  // unless it covers its whole interval

  bool operator==(const footprint&) const = default;
};

struct race {
  footprint first;
  footprint second;
  std::uintptr_t begin;
  std::uintptr_t end;
};

class shadow {
 public:
  using predicate = std::function<bool(const footprint&)>;

  /// Adds a use, unless it races with one that `is_before` denies. It replaces the
  /// earlier uses with which nothing could race that does not also race with it.
  std::optional<race> add(const used_bytes& bytes, std::shared_ptr<const culprit> by,
                          const predicate& is_before);

  void erase(std::uintptr_t begin, std::uintptr_t end);

  /// Drops the footprints that are `obsolete`, once as many have been added as it last kept.
  void prune(const predicate& obsolete);

 private:
  struct interval {
    std::uintptr_t end;
    std::vector<footprint> footprints;
  };
  using interval_map = std::map<std::uintptr_t, interval>;

  /// Cuts the interval around `at`, and gives the first that starts there or later.
  interval_map::iterator cut(std::uintptr_t at);

  interval_map intervals_;
  std::size_t kept_ = 0;
  std::size_t added_ = 0;
};

}  // namespace sim
