#include "support/suggest.h"

#include <algorithm>
#include <cctype>
#include <numeric>

namespace kg {
namespace {

std::size_t compute_edit_distance(std::string_view left, std::string_view right) {
  std::vector<std::size_t> row(right.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char character : left) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < right.size(); ++j) {
      const bool same = std::tolower(character) == std::tolower(static_cast<unsigned char>(right[j]));
      const std::size_t best = std::min({row[j] + 1, row[j + 1] + 1, diagonal + (same ? 0 : 1)});
      diagonal = row[j + 1];
      row[j + 1] = best;
    }
  }
  return row.back();
}

}  // namespace

std::string join_strings(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part;
  }
  return text;
}

std::optional<std::string> find_nearest_name(std::string_view unknown, const std::vector<std::string>& known) {
  if (known.empty()) return std::nullopt;
  const std::string_view prefix = unknown.substr(0, 256);
  const auto get_distance = [&](const std::string& name) { return compute_edit_distance(prefix, name); };
  const std::string& nearest = *std::ranges::min_element(known, {}, get_distance);
  const std::size_t distance = get_distance(nearest);
  if (distance > std::max<std::size_t>(2, prefix.size() / 3) || distance >= nearest.size()) return std::nullopt;
  return nearest;
}

std::string suggest_name(std::string_view unknown, const std::vector<std::string>& known) {
  if (known.empty()) return "there are none";
  if (const auto nearest = find_nearest_name(unknown, known)) return "did you mean '" + *nearest + "'?";
  constexpr std::ptrdiff_t max_listed_count = 24;
  if (std::ssize(known) <= max_listed_count) return "expected one of: " + join_strings(known);
  return "expected one of: " + join_strings({known.begin(), known.begin() + max_listed_count}) + ", ...";
}

}  // namespace kg
