#pragma once

#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>

#include <climits>
#include <cstddef>
#include <initializer_list>
#include <source_location>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE {

/// Ranks laid out on named axes in Megatron's order, where the first axis varies fastest.
///
///     spancl::mesh grid({{"tp", 2}, {"dp", 2}, {"pp", 4}});
///     grid.groups("tp-pp");  // {0, 1, 4, 5, 8, 9, 12, 13} and {2, 3, 6, 7, 10, 11, 14, 15}
///
/// A group is named by the axes along which its ranks differ, joined by `-` in any order. A mesh is
/// only arithmetic, and `split` makes its communicators. Bad input is an `argument_error` that
/// lists the axes.
class mesh {
 public:
  /// One dimension of the mesh.
  struct axis {
    /// The axis's name. It is unique and not empty, and contains no `-`.
    std::string name;
    /// The number of positions on the axis, which is at least 1.
    int size = 1;
  };

  /// Makes a mesh of one or more axes.
  explicit mesh(std::initializer_list<axis> axes,
                std::source_location where = std::source_location::current())
      : mesh(std::vector<axis>(axes), where) {}

  /// Makes a mesh of axes that are known only at run time.
  explicit mesh(std::vector<axis> axes,
                std::source_location where = std::source_location::current())
      : axes_(std::move(axes)) {
    const call from{.name = "mesh", .where = where};
    if (axes_.empty()) refuse(from, "at least one axis is needed");
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      const auto& [name, size] = axes_[i];
      const std::string subject = "axis " + detail::quote(name);
      if (name.empty()) refuse(from, "an axis has no name");
      if (name.find('-') != std::string::npos) {
        refuse(from, subject + " contains '-', which separates the axes of a group");
      }
      if (index_of(name, from) != i) refuse(from, subject + " is listed twice");
      if (size < 1) refuse(from, subject + " must have a size of at least 1");
      if (size > INT_MAX / size_) refuse(from, "there are more ranks than an int can count");
      strides_.push_back(size_);
      size_ *= size;
    }
  }

  /// Returns the number of ranks, which is the product of the axes' sizes.
  [[nodiscard]] int size() const noexcept { return size_; }

  /// Returns the axes, fastest first.
  [[nodiscard]] std::span<const axis> axes() const noexcept { return axes_; }

  /// Returns every group along `axes`. Each rank is in exactly one, and both the groups and their
  /// members are in ascending order.
  [[nodiscard]] std::vector<std::vector<int>> groups(
      std::string_view axes, std::source_location where = std::source_location::current()) const {
    const std::vector<role> roles = roles_of(axes, {.name = "mesh::groups", .where = where});
    std::vector<std::vector<int>> all;
    for (const int first : ranks_from(0, roles, role::fixed)) {
      all.push_back(ranks_from(first, roles, role::varied));
    }
    return all;
  }

  /// Returns the group along `axes` that holds `rank`.
  [[nodiscard]] std::vector<int> group_of(
      int rank, std::string_view axes,
      std::source_location where = std::source_location::current()) const {
    const call from{.name = "mesh::group_of", .where = where};
    check_rank(rank, from);
    const std::vector<role> roles = roles_of(axes, from);
    int first = 0;
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      if (roles[i] == role::fixed) first += position(rank, i) * strides_[i];
    }
    return ranks_from(first, roles, role::varied);
  }

  /// Returns the position of `rank` on the axis `name`, counted from 0.
  [[nodiscard]] int coordinate(int rank, std::string_view name,
                               std::source_location where = std::source_location::current()) const {
    const call from{.name = "mesh::coordinate", .where = where};
    check_rank(rank, from);
    return position(rank, index_of(name, from));
  }

 private:
  enum class role : unsigned char { fixed, varied };

  struct call {
    std::string_view name;
    std::source_location where;
  };

  [[noreturn]] void refuse(const call& from, std::string_view why) const {
    std::string message = detail::concat(from.name, " at ", from.where, ": ", why);
    std::string_view separator = "; the axes are ";
    for (const auto& [name, size] : axes_) {
      message += detail::concat(separator, name, " = ", size);
      separator = ", ";
    }
    throw argument_error(message);
  }

  void check_rank(int rank, const call& from) const {
    if (rank >= 0 && rank < size_) return;
    refuse(from, detail::concat("rank ", rank, " is outside a mesh of size ", size_));
  }

  [[nodiscard]] std::size_t index_of(std::string_view name, const call& from) const {
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      if (axes_[i].name == name) return i;
    }
    refuse(from, "unknown axis " + detail::quote(name));
  }

  [[nodiscard]] int position(int rank, std::size_t index) const {
    return rank / strides_[index] % axes_[index].size;
  }

  [[nodiscard]] std::vector<role> roles_of(std::string_view names, const call& from) const {
    std::vector<role> roles(axes_.size(), role::fixed);
    while (true) {
      const std::string_view name = names.substr(0, names.find('-'));
      role& named = roles[index_of(name, from)];
      if (named == role::varied) refuse(from, "axis " + detail::quote(name) + " is named twice");
      named = role::varied;
      if (name.size() == names.size()) return roles;
      names.remove_prefix(name.size() + 1);
    }
  }

  /// The ranks reached from `first` along the axes of role `along`, ascending.
  [[nodiscard]] std::vector<int> ranks_from(int first, const std::vector<role>& roles,
                                            role along) const {
    std::vector<int> ranks{first};
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      if (roles[i] != along) continue;
      const std::size_t faster = ranks.size();
      for (int step = 1; step < axes_[i].size; ++step) {
        for (std::size_t k = 0; k < faster; ++k) ranks.push_back(ranks[k] + (step * strides_[i]));
      }
    }
    return ranks;
  }

  std::vector<axis> axes_;
  std::vector<int> strides_;
  int size_ = 1;
};

}  // namespace SPANCL_NAMESPACE
