#include "support/text.h"

#include <sstream>

namespace kg {

std::vector<std::string> split_text(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

std::string truncate_text(std::string text, std::size_t bytes, std::string_view ending) {
  if (text.size() <= bytes) return text;
  std::size_t end = bytes - ending.size();
  while (end > 0 && (static_cast<unsigned char>(text[end]) & 0xC0U) == 0x80U) --end;
  text.resize(end);
  return text.append(ending);
}

}  // namespace kg
