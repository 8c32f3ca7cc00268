#include "harness/rule/failure_pattern.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

namespace kg::rule {
namespace {

/// The indices `first`, `first` + `stride`, ... up to `last`, out of `size`.
IndexSet make_range(std::int64_t size, std::int64_t first, std::int64_t last, std::int64_t stride = 1) {
  return {.size = size, .count = (last - first) / stride + 1, .first = first, .last = last, .is_evenly_spaced = true};
}

TEST(FailureLocation, DescribesRangesOfVector) {
  const std::vector<std::pair<IndexSet, std::string>> examples{
      {make_range(100, 0, 99), "every element"},
      {make_range(100, 99, 99), "the last element"},
      {make_range(100, 7, 7), "element 7"},
      {make_range(100, 95, 99), "the last 5 elements"},
      {make_range(100, 0, 9), "the first 10 elements"},
      {make_range(100, 20, 29), "elements 20 to 29"},
      {make_range(100, 1, 97, 4), "one element in every 4, from element 1"},
      {{.size = 100, .count = 80, .first = 0, .last = 99}, "most elements"},
      {{.size = 100, .count = 9, .first = 3, .last = 90}, "scattered elements"}};
  for (const auto& [elements, expected] : examples) EXPECT_EQ(describe_failure_location(elements, {}), expected);
}

TEST(FailureLocation, DescribesRowsAndColumnsOfMatrix) {
  EXPECT_EQ(describe_failure_location({.size = 4000, .count = 280, .first = 93, .last = 3999},
                                      FailingAxes{make_range(40, 0, 39), make_range(100, 93, 99)}),
            "the last 7 columns of every row");
  EXPECT_EQ(describe_failure_location(make_range(4000, 3700, 3999),
                                      FailingAxes{make_range(40, 37, 39), make_range(100, 0, 99)}),
            "the last 3 rows");
  EXPECT_EQ(
      describe_failure_location({.size = 4000, .count = 300, .first = 100, .last = 3099},
                                FailingAxes{{.size = 40, .count = 3, .first = 1, .last = 30}, make_range(100, 0, 99)}),
      "3 scattered rows");
}

TEST(FailureLocation, DescribesPartialLastRowAsElements) {
  EXPECT_EQ(describe_failure_location(make_range(4000, 3995, 3999),
                                      FailingAxes{make_range(40, 39, 39), make_range(100, 95, 99)}),
            "the last 5 elements");
}

TEST(Scaling, ShowsMoreDigitsNearOne) {
  EXPECT_EQ(describe_scaling(-1.23456, 0, 4), "scaled by -1.235");
  EXPECT_EQ(describe_scaling(1.000123, 0, 4), "scaled by 1.00012");
}

TEST(Scaling, ReturnsNulloptForPoorFitOrFewElements) {
  EXPECT_EQ(describe_scaling(2, 0.2, 100), std::nullopt);
  EXPECT_EQ(describe_scaling(2, 0, 3), std::nullopt);
  EXPECT_EQ(describe_scaling(NAN, NAN, 100), std::nullopt);
}

TEST(FailureMap, RoundsFailingFractionUpToNinths) {
  std::vector<std::int64_t> counts(64);
  counts[0] = 1;
  counts[1] = 50;
  counts[63] = 100;
  EXPECT_THAT(format_failure_map({.row_count = 1, .column_count = 6400}, counts),
              testing::ElementsAre("15" + std::string(61, '0') + "9"));
}

TEST(FailureMap, IsAllNinesForAnyShapeIfEveryElementFails) {
  std::mt19937 random(5);
  std::uniform_int_distribution<std::int64_t> lengths(1, 200);
  for (int run = 0; run < 50; ++run) {
    const FailureGrid grid{.row_count = lengths(random), .column_count = lengths(random)};
    const std::int64_t height = grid.get_height();
    const std::int64_t width = grid.get_width();
    std::vector<std::int64_t> counts(height * width);
    for (std::int64_t row = 0; row < grid.row_count; ++row) {
      for (std::int64_t column = 0; column < grid.column_count; ++column) {
        ++counts[row * height / grid.row_count * width + column * width / grid.column_count];
      }
    }
    EXPECT_EQ(format_failure_map(grid, counts), std::vector(height, std::string(width, '9')));
  }
}

}  // namespace
}  // namespace kg::rule
