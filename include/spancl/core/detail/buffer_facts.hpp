#pragma once

// Asks a buffer's traits, so that one rule can judge its type and later its value.

#include <spancl/core/detail/blocks.hpp>
#include <spancl/core/detail/view_shape.hpp>

#include <type_traits>

namespace SPANCL_NAMESPACE::detail {

/// What is known of one buffer. The defaults are those that no rule refuses.
struct buffer_facts {
  memory_space space = memory_space::unknown;
  element_order order = element_order::flat;
  bool is_contiguous = true;
  bool is_temporary_owner = false;
  bool is_read_only = false;
  // Only a value has the rest.
  dtype type = dtype::byte;
  int device = -1;
  const char* unsupported = nullptr;
  input elements{};
};

/// Finds each trait in `buffer_traits`, or else among the inferred ones. `Argument` is as a
/// forwarding reference deduces it.
template <class Argument>
class buffer_inspector {
  using plain = std::remove_cvref_t<Argument>;
  using given = buffer_traits<plain>;
  template <bool IsGiven>
  using source = std::conditional_t<IsGiven, given, inferred_traits<plain>>;

  using for_space = source<requires { given::space; }>;
  using for_order = source<requires { given::order; }>;
  using for_strides = source<requires { given::is_contiguous; }>;
  using for_owner = source<requires { given::is_owner; }>;
  using for_shape = source<requires(plain& b) { given::shape(b); }>;

  static constexpr bool is_temporary = !std::is_lvalue_reference_v<Argument>;
  static constexpr bool asks_space = requires(plain& b) { for_space::space(b); };
  static constexpr bool asks_order = requires(plain& b) { for_order::order(b); };
  static constexpr bool asks_strides = requires(plain& b) { for_strides::is_contiguous(b); };
  static constexpr bool asks_owner = requires(plain& b) { for_owner::is_owner(b); };
  static constexpr bool asks_device = requires(plain& b) { given::device(b); };
  static constexpr bool asks_access = requires(plain& b) { given::is_read_only(b); };

 public:
  /// False if the type settles everything.
  static constexpr bool needs_value = asks_space || asks_order || asks_strides ||
                                      (asks_owner && is_temporary) || asks_device || asks_access ||
                                      has_run_time_type<plain> || may_be_unsupported<plain>;

  static constexpr buffer_facts of_type() {
    buffer_facts facts;
    if constexpr (!asks_space) facts.space = for_space::space;
    if constexpr (!asks_order) facts.order = for_order::order;
    if constexpr (!asks_strides) facts.is_contiguous = for_strides::is_contiguous;
    if constexpr (!asks_owner) facts.is_temporary_owner = is_temporary && for_owner::is_owner;
    facts.is_read_only = std::is_const_v<pointee_t<Argument>>;
    return facts;
  }

  [[SPANCL_DETAIL_INLINE]] static buffer_facts of_value(Argument& b) {
    buffer_facts facts = of_type();
    if constexpr (may_be_unsupported<plain>) {
      facts.unsupported = given::unsupported(b);
      if (facts.unsupported != nullptr) return facts;
    }
    facts.elements = {reinterpret_cast<const std::byte*>(detail::data_of(b)), detail::count_of(b)};
    if constexpr (has_run_time_type<plain>) {
      facts.type = given::type(b);
    } else {
      facts.type = find_dtype<value_t<Argument>>();
    }
    if constexpr (asks_space) facts.space = for_space::space(b);
    if constexpr (asks_order) facts.order = for_order::order(b);
    if constexpr (asks_strides) facts.is_contiguous = for_strides::is_contiguous(b);
    if constexpr (asks_owner && is_temporary) {
      facts.is_temporary_owner = facts.elements.count != 0 && for_owner::is_owner(b);
    }
    if constexpr (asks_device) facts.device = given::device(b);
    if constexpr (asks_access) facts.is_read_only = facts.is_read_only || given::is_read_only(b);
    return facts;
  }

  /// Only for a buffer that is supported.
  [[SPANCL_DETAIL_INLINE]] static view_shape shape_of([[maybe_unused]] Argument& b) {
    if constexpr (requires { for_shape::shape(b); }) {
      if constexpr (asks_order) {
        return detail::pack_shape(for_shape::shape(b), for_order::order(b));
      } else {
        return detail::pack_shape(for_shape::shape(b), for_order::order);
      }
    } else {
      return view_shape::flat;
    }
  }
};

}  // namespace SPANCL_NAMESPACE::detail
