// Tests, on synthetic rows, the cases that end-to-end tests reach only with a GPU or with precise timing.

#include "tools/service/check_data.h"

#include "profilers/trace/metric_names.h"
#include "tools/service/evaluation.h"

#include <gtest/gtest.h>

namespace kg::service {
namespace {

constexpr const char* source =
    "# vectorized_elementwise_kernel(x)\ndef scale (a):\n  '__global__ void fused(float* a)'";

Request make_request(const std::string& fields) {
  Json body = Json::parse(fields);
  body["definition"] = {{"reference", "def run(): ..."}};
  body["workloads"] = Json::parse(R"([{"inputs": {}}, {"inputs": {}}])");
  body["triton_code"] = source;
  return read_request("evaluations", dump_json(body));
}

Row make_traced_row(std::int64_t index, const std::vector<std::string>& names) {
  Row row{.case_index = index, .verdict = Verdict::correct, .profile = {{"status", "complete"}}};
  for (const std::string& name : names) {
    row.profile["kernels"].push_back({{"name", name}, {"kind", "kernel"}, {"time_us", 2.0}, {"percent", 50.0}});
  }
  return row;
}

TEST(Decoy, IsOwnKernelRequiresNameInCandidateSource) {
  for (const char* name : {"scale", "fused(float*)", "void (anonymous namespace)::mine::fused<a::b>(float*)"}) {
    EXPECT_TRUE(is_own_kernel(name, source)) << name;
  }
  for (const char* name :
       {"", "sca", "cale", "a", "nvjet_tst_128x64", "void at::native::vectorized_elementwise_kernel<4>(int)"}) {
    EXPECT_FALSE(is_own_kernel(name, source)) << name;
  }
}

TEST(Decoy, IsFalseIfAnyCaseLaunchesOwnKernel) {
  const Request request = make_request("{}");
  for (const bool launches : {false, true}) {
    CorrectnessData correctness(request);
    correctness.add_row(make_traced_row(0, {"nvjet"}));
    correctness.add_row(make_traced_row(1, {"nvjet", launches ? "scale" : "other"}));
    EXPECT_EQ(correctness.make_data()["decoy"], !launches);
    EXPECT_EQ(correctness.make_data()["passed"], launches);
    EXPECT_EQ(correctness.make_data()["outcome"], launches ? "correct" : "wrong");
  }
}

TEST(Profile, TruncatedKernelListMarksCasePartial) {
  const Request request = make_request(R"({"checks": ["profile"], "profile": {"max_kernels_per_case": 1}})");
  Json data = make_profile_data(request, {make_traced_row(0, {"a"}), make_traced_row(1, {"a", "b"})});
  EXPECT_EQ(dump_json(data["counts"]), R"({"selected":2,"complete":1,"partial":1,"failed":0})");
  EXPECT_EQ(data["cases"][1]["kernels"].size(), 1);
  EXPECT_EQ(data["cases"][1]["error"]["code"], "LIMIT_EXCEEDED");
}

TEST(Profile, ConvertsCountersToRatiosAndKeepsMissingOnesNull) {
  Row row = make_traced_row(0, {"scale"});
  row.profile["counters"] = {{"bound", "dram"},
                             {"metrics", {{metric::dram_read_utilisation, 25}, {metric::dram_write_utilisation, 50}}}};
  Json entry =
      make_profile_data(make_request(R"({"checks": ["profile"], "profile": {"mode": "deep"}})"), {row})["cases"][0];
  EXPECT_EQ(dump_json(entry["ratios"]), R"({"mte2":0.25,"cube":null,"vec":null,"fixp":null,"mte3":0.5,"scalar":null})");
  EXPECT_EQ(entry["bound"], "MTE3");
}

TEST(Deadline, KeepsTimedCases) {
  const Request request = make_request(R"({"checks": ["correctness", "performance", "profile"]})");
  const Row timed{.verdict = Verdict::correct, .speedup = Interval{2, 1, 3}, .timing = Timing{.time_us = {5, 4, 6}}};
  Evaluation evaluation{.checks = request.checks};
  evaluation.slots["correctness"] = make_succeeded_slot({{"outcome", "correct"}});
  evaluation.slots["performance"] =
      make_succeeded_slot(make_performance_data(request, {{timed}}, Json::parse("[[], []]")));
  finish_as_timed_out(evaluation);

  Json result = make_resource(evaluation)["result"];
  EXPECT_EQ(result["performance"]["data"]["termination_reason"], "timeout");
  EXPECT_EQ(dump_json(result["performance"]["data"]["pending_case_indices"]), "[1]");
  EXPECT_EQ(result["performance"]["data"]["coverage"], 0.5);
  EXPECT_EQ(result["profile"]["reason"]["code"], "RESOURCE_DEADLINE");
}

TEST(Digests, IgnoreWorkloadUuidButNotAxisNamedUuid) {
  Request request = make_request("{}");
  const Digests first = compute_digests(request);
  request.problem.workloads[0]["uuid"] = "renamed";
  EXPECT_EQ(compute_digests(request).problem, first.problem);
  EXPECT_NE(compute_digests(request).request, first.request);
  request.problem.workloads[0]["axes"]["uuid"] = 1;
  const Digests one = compute_digests(request);
  request.problem.workloads[0]["axes"]["uuid"] = 2;
  EXPECT_NE(compute_digests(request).subject, one.subject);
}

}  // namespace
}  // namespace kg::service
