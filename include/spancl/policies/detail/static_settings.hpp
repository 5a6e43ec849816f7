#pragma once

#include <spancl/core/detail/config_fields.hpp>

#include <array>
#include <concepts>
#include <cstddef>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

// Lets one template parameter take a number, a bool or a string literal.
template <class Value>
struct setting_value {
  constexpr setting_value(Value given) : value(given) {}
  [[nodiscard]] constexpr Value get() const { return value; }
  Value value;
};

template <std::size_t Size>
struct setting_value<std::array<char, Size>> {
  constexpr setting_value(const char (&given)[Size]) {
    for (std::size_t i = 0; i < Size; ++i) value[i] = given[i];
  }
  [[nodiscard]] constexpr std::string_view get() const { return {value.data(), Size - 1}; }
  std::array<char, Size> value{};
};

template <std::size_t Size>
setting_value(const char (&)[Size]) -> setting_value<std::array<char, Size>>;

template <class Member, class Value>
constexpr bool field_takes([[maybe_unused]] Member member, [[maybe_unused]] Value value) {
  if constexpr (std::same_as<Member, config_member<bool>>) {
    return std::same_as<Value, bool>;
  } else if constexpr (std::same_as<Member, config_member<std::string>> &&
                       std::same_as<Value, std::string_view>) {
    return is_config_text(value);
  } else if constexpr (std::same_as<Member, config_member<int>> && !std::same_as<Value, bool> &&
                       !std::same_as<Value, char> && std::integral<Value>) {
    if (!std::in_range<int>(value)) return false;
    for (const config_field& field : config_fields) {
      if (field.number == member) return in_config_range(static_cast<int>(value), field.range);
    }
    return false;
  } else {
    return false;
  }
}

// Public types are these or derive from them; communicator_base.hpp says why they are apart.
namespace bases {

struct setting_base {};

template <auto Field>
struct field_tag {};

template <auto Field, auto Value>
struct field_setting : setting_base {
  // A named constant keeps g++ from printing the whole expression again.
  static constexpr bool valid = detail::field_takes(Field, Value.get());
  static_assert(valid, "spancl: this setting's value has the wrong type or range for its field");

  using tag = field_tag<Field>;

  static constexpr int number() {
    if constexpr (valid && std::integral<decltype(Value.get())>) {
      return static_cast<int>(Value.get());
    } else {
      return 0;
    }
  }

  static void apply([[maybe_unused]] config& settings) {
    if constexpr (valid) {
      using type = typename std::remove_reference_t<decltype(settings.*Field)>::value_type;
      settings.*Field = static_cast<type>(Value.get());
    }
  }
};

template <class... Settings>
struct constant_config {
  [[nodiscard]] static config for_group(std::string_view /*group*/) {
    config settings;
    (Settings::apply(settings), ...);
    return settings;
  }
};

}  // namespace bases

template <class Tag, class... Settings>
inline constexpr int times_set = (0 + ... + int{std::same_as<Tag, typename Settings::tag>});

/// The number that `Settings` give to `Field`, or 0.
template <auto Field, class... Settings>
inline constexpr int number_of =
    (0 | ... |
     (std::same_as<bases::field_tag<Field>, typename Settings::tag> ? Settings::number() : 0));

// Reached through an alias, so that a mistake is reported where it is written instead of deep
// inside whatever first needs the policy.
template <class... Settings>
struct checked_settings {
  static constexpr bool are_settings = (std::is_base_of_v<bases::setting_base, Settings> && ...);
  static_assert(are_settings,
                "spancl: the arguments of static_config look like setting<&config::min_ctas, 4>");

  static constexpr bool check() {
    if constexpr (are_settings) {
      constexpr bool distinct = ((times_set<typename Settings::tag, Settings...> == 1) && ...);
      static_assert(distinct, "spancl: this static_config sets a field twice");
      constexpr int least = number_of<&config::min_ctas, Settings...>;
      constexpr int most = number_of<&config::max_ctas, Settings...>;
      static_assert(!distinct || most == 0 || least <= most,
                    "spancl: this static_config sets min_ctas above max_ctas");
    }
    return are_settings;
  }

  using type =
      std::conditional_t<check(), bases::constant_config<Settings...>, bases::constant_config<>>;
};

}  // namespace SPANCL_NAMESPACE::detail
