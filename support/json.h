#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <string>
#include <type_traits>

namespace kg {

using Json = nlohmann::ordered_json;

/// Compact by default. Bytes that are not UTF-8, as in a crashed kernel's message, become U+FFFD.
[[nodiscard]] inline std::string dump_json(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

/// A struct that lists its fields once, in `static void visit_fields(auto& self, auto&& field)`, converts both ways.
/// An empty optional is null, and a missing key keeps the field's default.
template <typename T>
concept Described = requires { typename T::described; };

namespace detail {

template <typename T>
void write_field(Json& json, const T& value) {
  json = value;
}

template <typename T>
void write_field(Json& json, const std::optional<T>& value) {
  if (value) json = *value;
}

template <typename T>
void read_field(const Json& json, T& value) {
  value = json.get<T>();
}

template <typename T>
void read_field(const Json& json, std::optional<T>& value) {
  value = json.is_null() ? std::nullopt : std::optional<T>(json.get<T>());
}

}  // namespace detail

template <Described T>
void to_json(Json& json, const T& value) {
  json = Json::object();
  T::visit_fields(value, [&](const char* key, const auto& field) { detail::write_field(json[key], field); });
}

template <Described T>
void from_json(const Json& json, T& value) {
  T::visit_fields(value, [&](const char* key, auto& field) {
    if (const auto found = json.find(key); found != json.end()) detail::read_field(*found, field);
  });
}

}  // namespace kg
