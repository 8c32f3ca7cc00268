#pragma once
// Infers from the values of a factory's or an example tensor which other values a kernel can be expected to accept.

#include <cstdint>
#include <span>

namespace kg {

enum class ValueDomain : std::uint8_t {
  restricted,     ///< May have a precondition that any change would violate, as sorted edges do.
  unbounded,      ///< Independent values of either sign and any magnitude.
  bounded,        ///< Independent values within a range.
  uniform,        ///< All elements are equal, as in a weight that is still at its initial value.
  probabilities,  ///< Non-negative, and sums to one along a dimension.
  mask,           ///< Zeros and ones.
  integers,       ///< Indices, labels or lengths, in no particular order.
  rows,           ///< Each row has a structure, such as a unit norm, so only the order of the rows can change.
};

namespace rule {

struct ValueSummary {
  ValueDomain domain = ValueDomain::restricted;
  double center = 0;  ///< The median.
  double scale = 1;   ///< A standard deviation that outliers do not affect.
};

/// `sample` has whole rows of `row_length` finite values each. The result is never `probabilities` or `integers`.
[[nodiscard]] ValueSummary classify_float_values(std::span<const double> sample, std::int64_t row_length);

/// Whether each row of `sample`, or all of it if a row has under three elements, is in ascending or descending order.
[[nodiscard]] bool are_rows_monotonic(std::span<const double> sample, std::int64_t row_length);

}  // namespace rule
}  // namespace kg
