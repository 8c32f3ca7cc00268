#include "profilers/trace/trace_export.h"

#include "profilers/trace/capture.h"
#include "support/error.h"
#include "support/files.h"
#include "support/json.h"

#include <gmock/gmock.h>
#include <unistd.h>
#include <zlib.h>

#include <format>
#include <random>

namespace kg {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class TraceExport : public testing::Test {
 protected:
  void SetUp() override { fs::create_directories(directory_); }
  void TearDown() override { fs::remove_all(directory_); }

  void write_capture(const std::string& kernel_name, std::uint32_t launches = 1) const {
    CaptureWriter writer(directory_, R"({"id":0,"name":"A GPU"})");
    const std::uint64_t now = read_wall_clock_ns();
    Activities activities;
    for (std::uint32_t launch = 1; launch <= launches; ++launch) {
      activities.push_back({.start = now,
                            .end = now + 900,
                            .name = intern_name("cudaLaunchKernel"),
                            .correlation = launch,
                            .call = launch,
                            .lane = 5,
                            .kind = ActivityKind::runtime_api,
                            .role = ActivityRole::launches_kernel});
      activities.push_back({.start = now + 1000,
                            .end = now + 3048,
                            .name = intern_name(kernel_name),
                            .correlation = launch,
                            .call = launch,
                            .lane = 7,
                            .grid = {4, 2, 1},
                            .block = {128, 1, 1},
                            .registers = 32,
                            .kind = ActivityKind::kernel});
    }
    writer.add_activities(activities);
    writer.commit_file();
  }

  [[nodiscard]] std::string export_text(TraceFormat format) const {
    EXPECT_TRUE(export_trace(directory_, output_, format));
    return read_file(output_, SIZE_MAX);
  }

  [[nodiscard]] std::vector<Json> find_events(const char* key, const char* value) const {
    const Json trace = Json::parse(export_text(TraceFormat::json));
    std::vector<Json> found;
    std::ranges::copy_if(trace["traceEvents"], std::back_inserter(found),
                         [&](const Json& event) { return event.value(key, "") == value; });
    return found;
  }

  [[nodiscard]] fs::path get_capture_path() const { return fs::directory_iterator(directory_)->path(); }

  fs::path directory_ = fs::path(testing::TempDir()) / std::format("kernelgate-export-{}", getpid());
  fs::path output_ = directory_ / "trace";
};

TEST_F(TraceExport, KernelEventHasDemangledNameGridAndDuration) {
  write_capture("_Z4copyIfEvPT_");
  const Json kernel = find_events("cat", "kernel").at(0);
  EXPECT_EQ(kernel["name"], "void copy<float>(float*)");
  EXPECT_EQ(kernel["dur"], 2.048);
  EXPECT_EQ(kernel["args"]["grid"], Json({4, 2, 1}));
  EXPECT_EQ(kernel["args"]["stream"], 7);
}

TEST_F(TraceExport, FlowIdsAreUniqueAcrossCaptures) {
  write_capture("first");
  write_capture("second");
  const std::vector<Json> kernels = find_events("cat", "kernel");
  ASSERT_EQ(kernels.size(), 2);
  EXPECT_NE(kernels[0]["args"]["correlation"], kernels[1]["args"]["correlation"]);
  for (std::size_t index = 0; index < kernels.size(); ++index) {
    EXPECT_EQ(find_events("ph", "s").at(index)["id"], kernels[index]["args"]["correlation"]);
    EXPECT_EQ(find_events("ph", "f").at(index)["ts"], kernels[index]["ts"]);
  }
}

TEST_F(TraceExport, EscapesNamesInJsonAndCsv) {
  write_capture("=f(\"a\",\n\\b)");
  EXPECT_EQ(find_events("cat", "kernel").at(0)["name"], "=f(\"a\",\n\\b)");
  EXPECT_THAT(export_text(TraceFormat::csv), HasSubstr("kernel,\"'=f(\"\"a\"\",\n\\b)\",1,1,"));
}

TEST_F(TraceExport, MultiMemberGzipDecompressesToPlainTrace) {
  write_capture("f", 20000);
  const std::string plain = export_text(TraceFormat::json);
  ASSERT_LT(export_text(TraceFormat::json_gz).size(), plain.size() / 4);
  std::string unpacked(plain.size() + 1, '\0');
  gzFile file = gzopen(output_.c_str(), "rb");
  unpacked.resize(gzread(file, unpacked.data(), unpacked.size()));
  gzclose(file);
  EXPECT_TRUE(unpacked == plain);
  EXPECT_EQ(std::ranges::count(export_text(TraceFormat::csv), '\n'), 1 + 2 * 20000);
}

TEST_F(TraceExport, IgnoresUncommittedCapture) {
  CaptureWriter writer(directory_, "");
  writer.add_activities({Activity{}});
  EXPECT_FALSE(export_trace(directory_, output_, TraceFormat::json));
  EXPECT_FALSE(fs::exists(output_));
}

TEST_F(TraceExport, RejectsOtherCaptureVersion) {
  write_capture("f");
  std::fstream(get_capture_path(), std::ios::in | std::ios::out | std::ios::binary).seekp(8).put(99);
  EXPECT_THAT([&] { export_trace(directory_, output_, TraceFormat::json); },
              testing::ThrowsMessage<UsageError>(HasSubstr("version 99")));
}

TEST_F(TraceExport, CorruptCaptureNeverProducesInvalidJson) {
  write_capture("f", 2);
  const fs::path path = get_capture_path();
  const std::string original = read_file(path);
  std::mt19937 random(3);
  int rejected_count = 0;
  for (int run = 0; run < 300; ++run) {
    std::string bytes = original;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    if (run % 3 == 0) bytes.resize(random() % bytes.size());
    std::ofstream(path, std::ios::binary) << bytes;
    try {
      EXPECT_TRUE(Json::accept(export_text(TraceFormat::json)));
    } catch (const UsageError&) {
      ++rejected_count;
    }
  }
  EXPECT_GE(rejected_count, 100);
}

TEST(TraceFormat, ParsesFormatNameOrFileExtension) {
  EXPECT_EQ(parse_trace_format("json.gz"), TraceFormat::json_gz);
  EXPECT_EQ(parse_trace_format("out/trace.csv"), TraceFormat::csv);
  EXPECT_EQ(parse_trace_format("notjson"), std::nullopt);
}

}  // namespace
}  // namespace kg
