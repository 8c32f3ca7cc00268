#include "tools/service/strings.h"

#include "support/formatting.h"
#include "support/text.h"

#include <algorithm>

namespace kg::service {

std::string clip_first_line(const std::string& text, std::size_t max_bytes) {
  return truncate_text(make_printable(get_first_line(text.substr(0, 2 * max_bytes))), max_bytes);
}

bool is_visible_ascii(std::string_view text, std::size_t max_length) {
  return !text.empty() && text.size() <= max_length &&
         std::ranges::all_of(text, [](char character) { return character > ' ' && character <= '~'; });
}

bool is_valid_name(std::string_view text, std::size_t max_length) {
  return is_visible_ascii(text, max_length) && std::ranges::all_of(text, [](char character) {
           return std::isalnum(character) != 0 || std::string_view("._:-").contains(character);
         });
}

}  // namespace kg::service
