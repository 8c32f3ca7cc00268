#pragma once
// Strict parsing of request bodies. Every error is an ApiError that names the field.

#include "support/json.h"

#include <string_view>
#include <vector>

namespace kg::service {

inline constexpr std::size_t max_body_bytes = std::size_t{4} << 20U;

/// Rejects duplicate keys, and enforces the limits on nesting depth, keys per object and key length.
[[nodiscard]] Json parse_body(const std::string& text);

/// A JSON value with its path in the body. A null value counts as absent. The accessors never convert between types.
class BodyField {
 public:
  using Names = std::vector<std::string>;

  BodyField(const Json& value, std::string path) : value_(&value), path_(std::move(path)) {}

  [[nodiscard]] bool is_present() const { return !value_->is_null(); }
  [[nodiscard]] const Json& get_value() const { return *value_; }
  [[nodiscard]] BodyField operator[](const std::string& key) const;
  [[noreturn]] void throw_error(const std::string& message) const;

  void require_object() const;
  /// Throws unless the value is absent, or is an object whose keys are all in `known`.
  void check_keys(const Names& known) const;
  [[nodiscard]] std::vector<BodyField> get_items(std::size_t maximum) const;
  [[nodiscard]] std::vector<BodyField> get_unique_items(std::size_t maximum) const;
  [[nodiscard]] const std::string& get_text() const;

  // These return `fallback` if the value is absent.
  [[nodiscard]] bool get_boolean(bool fallback) const;
  [[nodiscard]] std::int64_t get_integer(std::int64_t minimum, std::int64_t maximum,
                                         std::optional<std::int64_t> fallback) const;
  [[nodiscard]] std::string get_choice(const Names& known, const std::optional<std::string>& fallback) const;

 private:
  const Json* value_;
  std::string path_;
};

}  // namespace kg::service
