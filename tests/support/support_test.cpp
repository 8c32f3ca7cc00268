#include <gmock/gmock.h>
#include <kernelgate/types.h>

#include "support/error.h"
#include "support/expression.h"
#include "support/files.h"
#include "support/suggest.h"

#include <unistd.h>

#include <format>
#include <random>

namespace kg {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

std::int64_t evaluate_with_n(const std::string& text) {
  return evaluate_integer_expression(
      text, [](std::string_view name) { return name == "n" ? std::optional(10.0L) : std::nullopt; });
}

TEST(Expression, MatchesPythonSemantics) {
  const std::vector<std::pair<std::string, std::int64_t>> known{{"2 + 3 * n", 32},
                                                                {"-7 // 2", -4},
                                                                {"-7 % 3", 2},
                                                                {"7 % -3", -2},
                                                                {"2 ** 3 ** 2", 512},
                                                                {"-2 ** 2", -4},
                                                                {"n / 4 * 2", 5},
                                                                {"1e6", 1000000},
                                                                {"1_000_000", 1000000},
                                                                {"(n + 1) // 2", 5},
                                                                {"0.1 * n", 1},
                                                                {"2.5e+3", 2500},
                                                                {"2 ** 62 + 1", (std::int64_t{1} << 62) + 1}};
  for (const auto& [text, value] : known) EXPECT_EQ(evaluate_with_n(text), value) << text;
}

TEST(Expression, ErrorMessageNamesCause) {
  const std::vector<std::pair<std::string, std::string>> errors{{"n / 4", "not a whole number"},
                                                                {"n // 0", "division by zero"},
                                                                {"m + 1", "'m'"},
                                                                {"(n", "')'"},
                                                                {"4k", "not a number"},
                                                                {"2 ** 64", "64 bits"},
                                                                {"", "unexpected end"},
                                                                {"9 ** 9 ** 9", "finite"},
                                                                {std::string(100000, '('), "nesting"}};
  for (const auto& error : errors) {
    EXPECT_THAT([&] { (void)evaluate_with_n(error.first); }, ThrowsMessage<UsageError>(HasSubstr(error.second)));
  }
}

TEST(Expression, QuotientAndRemainderReconstructDividend) {
  std::mt19937_64 random(1);
  std::uniform_int_distribution<std::int64_t> dividends(-(1LL << 50), 1LL << 50);
  std::uniform_int_distribution<std::int64_t> divisors(1, 1000);
  for (int i = 0; i < 1000; ++i) {
    const std::int64_t a = dividends(random);
    const std::int64_t b = divisors(random) * (i % 2 == 0 ? 1 : -1);
    const std::int64_t rest = evaluate_with_n(std::format("({}) % ({})", a, b));
    EXPECT_EQ(evaluate_with_n(std::format("({}) // ({})", a, b)) * b + rest, a);
    EXPECT_TRUE(rest == 0 || (rest < 0) == (b < 0));
  }
}

TEST(Expression, RandomTextEvaluatesOrThrowsUsageError) {
  std::mt19937 random(2);
  const std::string characters = "n0123456789+-*/%(). e_\xff";
  int evaluated = 0;
  for (int i = 0; i < 5000; ++i) {
    std::string text(1 + random() % 8, ' ');
    for (char& character : text) character = characters[random() % characters.size()];
    try {
      const std::int64_t value = evaluate_with_n(text);
      EXPECT_EQ(evaluate_with_n("(" + text + ")"), value) << text;
      ++evaluated;
    } catch (const UsageError& error) {
      EXPECT_THAT(error.what(), HasSubstr("in the expression"));
    }
  }
  EXPECT_GT(evaluated, 200);
}

TEST(Expression, ListsEachNameOnce) {
  EXPECT_THAT(find_expression_names("b * (a + b) // 1e3"), testing::ElementsAre("b", "a"));
}

TEST(DTypes, ParseCommonSpellings) {
  for (const char* name : {"half", "FP16", "torch.float16"}) EXPECT_EQ(parse_dtype(name), float16);
  for (const std::string& name : get_dtype_names()) EXPECT_EQ(get_name(parse_dtype(name).value()), name);
  EXPECT_EQ(parse_dtype(""), std::nullopt);
  EXPECT_EQ(parse_precision("BF16"), Precision::bfloat16);
}

TEST(Suggest, ReturnsNearestNameOrListsAll) {
  EXPECT_EQ(suggest_name("colls", {"rows", "cols"}), "did you mean 'cols'?");
  EXPECT_EQ(suggest_name("batch", {"rows", "cols"}), "expected one of: rows, cols");
  EXPECT_EQ(find_nearest_name("colls", {"rows", "cols"}), "cols");
  EXPECT_EQ(find_nearest_name("batch", {"rows", "cols"}), std::nullopt);
}

TEST(Files, FailedWriteKeepsExistingFileAndRemovesTemporary) {
  const std::filesystem::path directory = std::format("{}kernelgate-files-{}", testing::TempDir(), getpid());
  std::filesystem::create_directory(directory);
  write_file(directory / "a", [](std::ostream& out) { out << "old"; });
  EXPECT_THROW(write_file(directory / "a", [](std::ostream& out) { out.setstate(std::ios::badbit); }), UsageError);
  EXPECT_EQ(read_file(directory / "a"), "old");
  EXPECT_THROW((void)read_file(directory / "a", 2), UsageError);
  EXPECT_THROW((void)read_file(directory), UsageError);
  EXPECT_EQ(std::filesystem::remove_all(directory), 2);
}

}  // namespace
}  // namespace kg
