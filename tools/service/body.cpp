#include "tools/service/body.h"

#include "support/error.h"
#include "support/json_member.h"
#include "support/suggest.h"
#include "support/text.h"
#include "tools/service/api_error.h"

#include <algorithm>
#include <format>
#include <set>

namespace kg::service {
namespace {

constexpr std::size_t max_body_depth = 64;
// ordered_json looks up keys by linear search, so parsing a large object takes quadratic time.
constexpr std::size_t max_object_key_count = 256;
constexpr std::size_t max_key_bytes = 256;

class StructureValidator final : public nlohmann::json_sax<Json> {
 public:
  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(std::size_t /*size*/) override { return open_container(); }
  bool start_array(std::size_t /*size*/) override { return open_container(); }
  bool end_object() override { return close_container(); }
  bool end_array() override { return close_container(); }

  bool key(string_t& name) override {
    if (name.size() > max_key_bytes)
      throw make_invalid_request_error(std::format("a key is over the limit of {} bytes", max_key_bytes));
    if (!keys_.back().insert(name).second) throw make_invalid_request_error(std::format("duplicate key '{}'", name));
    if (keys_.back().size() > max_object_key_count)
      throw make_invalid_request_error(std::format("an object has over {} keys", max_object_key_count));
    return true;
  }

  bool parse_error(std::size_t position, const std::string& token, const Json::exception& error) override {
    constexpr int number_overflow = 406;
    if (error.id == number_overflow || token.ends_with('N') || token.ends_with('I')) {
      throw make_invalid_request_error(std::format("the number at byte {} is not finite", position));
    }
    // `error.what()` is not used, because it quotes the body.
    throw ApiError(400, "INVALID_REQUEST", "request",
                   std::format("the body is not JSON in UTF-8: see byte {}", position));
  }

 private:
  bool open_container() {
    if (keys_.size() == max_body_depth)
      throw make_invalid_request_error(std::format("the body is nested over {} deep", max_body_depth));
    keys_.emplace_back();
    return true;
  }

  bool close_container() {
    keys_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> keys_;
};

}  // namespace

Json parse_body(const std::string& text) {
  StructureValidator check;
  Json::sax_parse(text, &check);
  return Json::parse(text);
}

BodyField BodyField::operator[](const std::string& key) const {
  return {get_member(*value_, key), path_.empty() ? key : std::format("{}.{}", path_, key)};
}

void BodyField::throw_error(const std::string& message) const {
  throw make_invalid_request_error(std::format("{}: {}", path_.empty() ? "the body" : path_, message));
}

void BodyField::require_object() const {
  if (!value_->is_object()) throw_error("expected an object");
}

void BodyField::check_keys(const Names& known) const {
  if (!is_present()) return;
  require_object();
  for (const auto& entry : value_->items()) {
    if (std::ranges::count(known, entry.key()) == 0) {
      (*this)[entry.key()].throw_error("unknown field; " + suggest_name(entry.key(), known));
    }
  }
}

std::vector<BodyField> BodyField::get_items(std::size_t maximum) const {
  if (!value_->is_array() || value_->empty() || value_->size() > maximum)
    throw_error(std::format("expected a list of 1 to {}", maximum));
  std::vector<BodyField> items;
  for (const Json& item : *value_) items.emplace_back(item, std::format("{}[{}]", path_, items.size()));
  return items;
}

std::vector<BodyField> BodyField::get_unique_items(std::size_t maximum) const {
  std::vector<BodyField> all = get_items(maximum);
  std::set<std::string> seen;
  for (const BodyField& item : all) {
    if (!seen.insert(dump_json(item.get_value())).second) item.throw_error("duplicate item");
  }
  return all;
}

const std::string& BodyField::get_text() const {
  if (!value_->is_string()) throw_error("expected a string");
  return value_->get_ref<const std::string&>();
}

bool BodyField::get_boolean(bool fallback) const {
  if (!is_present()) return fallback;
  if (!value_->is_boolean()) throw_error("expected true or false");
  return value_->get<bool>();
}

std::int64_t BodyField::get_integer(std::int64_t minimum, std::int64_t maximum,
                                    std::optional<std::int64_t> fallback) const {
  if (!is_present() && fallback) return *fallback;
  if (!value_->is_number_integer() || value_->get<double>() < static_cast<double>(minimum) ||
      value_->get<double>() > static_cast<double>(maximum)) {
    throw_error(std::format("expected an integer from {} to {}", minimum, maximum));
  }
  return value_->get<std::int64_t>();
}

std::string BodyField::get_choice(const Names& known, const std::optional<std::string>& fallback) const {
  if (!is_present() && fallback) return *fallback;
  if (std::ranges::count(known, get_text()) == 0)
    throw_error("unknown name; " + suggest_name(truncate_text(get_text(), 64), known));
  return get_text();
}

}  // namespace kg::service
