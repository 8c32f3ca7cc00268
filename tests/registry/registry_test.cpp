#include <gmock/gmock.h>
#include <kernelgate/kernelgate.h>

#include "harness/worker/pipeline.h"
#include "support/error.h"

#include <ATen/ops/arange.h>

#include <format>
#include <map>

namespace kg {
namespace {

using at::Tensor;
using testing::Contains;
using testing::HasSubstr;

// The macros declare statics, so they also work inside a test, which runs once.
std::vector<RegisteredOp> link_registered_suite() { return link_suites({take_registrations()}); }

std::string get_link_error() {
  try {
    (void)link_registered_suite();
  } catch (const UsageError& error) {
    return error.what();
  }
  return "no error";
}

std::map<std::string, Row> run_all_kernels(const RegisteredOp& op, Job job) {
  struct RowCollector final : Observer {
    void enter_stage(Stage /*stage*/, const std::vector<std::string>& /*kernels*/,
                     const std::string& /*trial*/) override {}
    void report_row(Row row) override { rows[row.kernel] = row; }
    std::map<std::string, Row> rows;
  } collector;
  for (const KernelDef& kernel : op.kernels) job.kernels.push_back(get_instance(kernel));
  job.timing = {.warmup = 1, .repeats = 4, .cache = "warm"};
  EXPECT_EQ(run_job(op, job, cpu, collector), JobStatus::finished);
  return collector.rows;
}

#define EXPECT_VERDICT(row, expected) EXPECT_EQ(get_verdict_name((row).verdict), expected) << (row).detail

Tensor negate_tensor(const Tensor& x) { return x.neg(); }

TEST(RegistrationErrors, SignatureMismatchReportsFileAndLine) {
  KG_OP(op).input("x", {"n"}).scalar("k", 2.0).output("y", {"n"});
  KG_KERNEL(op, missing_parameter, negate_tensor);
  const std::string location = std::format("registry_test.cpp:{}", __LINE__ - 1);
  EXPECT_THAT(get_link_error(), testing::AllOf(HasSubstr(location), HasSubstr("needs 2: x, k")));
}

TEST(RegistrationErrors, RejectsTensorParameterForScalarInput) {
  KG_OP(op).input("x", {"n"}).scalar("k", 2.0).output("y", {"n"});
  KG_REFERENCE(op, [](const Tensor& x, const Tensor& k) { return x.mul(k); });
  EXPECT_THAT(get_link_error(), HasSubstr("parameter 2 ('k') must be a number"));
}

TEST(RegistrationErrors, DuplicateKernelReportsBothLocations) {
  KG_OP(op).input("x", {"n"}).output("y", {"n"});
  KG_KERNEL(op, duplicate, negate_tensor);
  KG_KERNEL(op, duplicate, negate_tensor).on(cuda);
  EXPECT_THAT(get_link_error(), testing::ContainsRegex(std::format(":{}.*duplicate.*:{}", __LINE__ - 1, __LINE__ - 2)));
}

TEST(RegistrationErrors, UnknownOpSuggestsClosestName) {
  KG_OP(negate).input("x", {"n"}).output("y", {"n"});
  KG_KERNEL(negat, plain, negate_tensor);
  EXPECT_THAT(get_link_error(), HasSubstr("unknown op 'negat'; did you mean 'negate'?"));
}

TEST(RegistrationErrors, RejectsInputModifierAfterOutput) {
  KG_OP(op).input("x", {"n"}).output("y", {"n"}).in_place();
  EXPECT_THAT(get_link_error(), HasSubstr(".in_place must follow .input"));
}

TEST(RegistrationErrors, RejectsUnknownAxisInFlopsExpression) {
  KG_OP(op).input("x", {"rows"}).output("y", {"rows"}).flops("2 * row");
  EXPECT_THAT(get_link_error(), HasSubstr("did you mean 'rows'?"));
}

TEST(Registry, UserOpReplacesShippedOpAndItsKernels) {
  KG_OP(op).input("x", {"n"}).output("y", {"n"});
  KG_KERNEL(op, shipped_kernel, negate_tensor);
  Suite shipped = take_registrations();
  shipped.shipped = true;
  KG_OP(op).input("x", {"m"}).output("y", {"m"});
  KG_KERNEL(op, tiled, negate_tensor).tune("a", {1, 2}).tune("b", {3});
  const std::vector<RegisteredOp> ops = link_suites({take_registrations(), shipped});
  ASSERT_EQ(ops.size(), 1);
  ASSERT_EQ(ops[0].kernels.size(), 2);
  const KernelInstance instance = get_instance(ops[0].kernels[1]);
  EXPECT_EQ(instance, make_kernel_instance("tiled", {{"a", 2}, {"b", 3}}));
  EXPECT_EQ(get_display_name(instance), "tiled[a=2,b=3]");
  EXPECT_EQ(Json(instance).get<KernelInstance>(), instance);
}

TEST(Dsl, FactoriesLayoutsAndAxesReachTheKernel) {
  KG_OP(lookup)
      .axis("mode", "add")
      .axis("key", int64)
      .derived("half", "n // 2")
      .input("table", {"n", 40})
      .layout({1, 0})
      .range(2, 3)
      .input("picks", {"half"})
      .dtype("key")
      .constant()
      .factory([](Call& call) { return at::arange(call.axis("half")).mul(2); })
      .input("signs", {"half", 1})
      .factory([](Call& call) { std::fill_n(call.out<float>("signs"), call.numel("signs"), -1.0F); })
      .scalar("shift", 0.5)
      .output("out", {"half", 40});
  KG_REFERENCE(lookup, [](const Tensor& table, const Tensor& picks, const Tensor& signs, double shift) {
    return table.index_select(0, picks).mul(signs).add(shift);
  });
  KG_KERNEL(lookup, raw_pointers, [](Call& call) {
    EXPECT_EQ(call.axis<std::string>("mode"), "add");
    EXPECT_THAT(call.strides("table"), testing::ElementsAre(1, 10));
    EXPECT_GE(tensor(call, "table").min().item<float>(), 2);
    for (std::int64_t i = 0; i < call.numel("out"); ++i) {
      const float picked = call.in<float>("table")[call.in<std::int32_t>("picks")[i / 40] + i % 40 * 10];
      call.out<float>("out")[i] = call.scalar<float>("shift") - picked;
    }
  });
  auto rows = run_all_kernels(link_registered_suite()[0], {.axes = {{"n", 10}, {"key", "int32"}, {"shift", 4}}});
  EXPECT_VERDICT(rows["raw_pointers"], "correct");
  EXPECT_TRUE(rows["raw_pointers"].speedup);
}

TEST(Dsl, SetupRunsAgainWhenTheInputsChange) {
  KG_OP(op).input("x", {"n"}).output("y", {"n"});
  KG_REFERENCE(op, negate_tensor);
  KG_KERNEL(op, packed, [](Call& call) {
    std::copy_n(static_cast<float*>(call.workspace()), call.state<std::int64_t>(), call.out<float>("y"));
  }).setup([](Call& call) {
    auto* packed = static_cast<float*>(call.request_workspace(call.axis("n") * sizeof(float)));
    std::transform(call.in<float>("x"), call.in<float>("x") + call.axis("n"), packed, std::negate{});
    return call.axis("n");
  });
  KG_KERNEL(op, overruns, [](Call& call) {
    static_cast<char*>(call.workspace())[call.workspace_bytes()] = 0;
  }).setup([](Call& call) { call.request_workspace(8); });
  auto rows = run_all_kernels(link_registered_suite()[0], {.axes = {{"n", 100}}});
  EXPECT_VERDICT(rows["packed"], "correct");
  EXPECT_EQ(rows["overruns"].detail, "wrote past the end of its workspace");
}

TEST(Dsl, InPlaceInputsAreComparedAndClobberedOnesAreNot) {
  KG_OP(op).input("sum", {"n"}).in_place().input("x", {"n"});
  KG_REFERENCE(op, [](Tensor& sum, const Tensor& x) { sum.add_(x, 2); });
  const auto add_and_clobber = [](Tensor& sum, Tensor& x) { sum.add_(x.mul_(2)); };
  KG_KERNEL(op, declared, add_and_clobber).clobbers("x");
  KG_KERNEL(op, undeclared, add_and_clobber);
  KG_KERNEL(op, idle, [](const Tensor&, const Tensor&) {});
  auto rows = run_all_kernels(link_registered_suite()[0], {.axes = {{"n", 100}}});
  EXPECT_VERDICT(rows["declared"], "correct");
  EXPECT_THAT(rows["declared"].notes, Contains("clobbers x"));
  EXPECT_EQ(rows["undeclared"].failure.value().kind, "input_overwritten");
  EXPECT_THAT(rows["idle"].detail, HasSubstr("sum (updated in place)"));
}

TEST(Dsl, RawPointerReferenceSkipsFloat64Run) {
  KG_OP(op).input("x", {"n"}).output("y", {"n"});
  KG_REFERENCE(op, [](Call& call) {
    std::transform(call.in<float>("x"), call.in<float>("x") + call.axis("n"), call.out<float>("y"), std::negate{});
  });
  KG_KERNEL(op, right, negate_tensor);
  KG_KERNEL(op, wrong, [](const Tensor& x) { return x.mul(-1.001); });
  auto rows = run_all_kernels(link_registered_suite()[0], {.axes = {{"n", 100}}});
  EXPECT_VERDICT(rows["right"], "correct");
  EXPECT_THAT(rows["right"].notes, Contains(HasSubstr("no float64 run")));
  EXPECT_VERDICT(rows["wrong"], "wrong");
}

TEST(Dsl, CustomCheckReplacesRule) {
  KG_OP(pick).input("x", {"n"}).output("index", {}).dtype(int64).check([](Call& call) -> std::string {
    return call.in<float>("x")[*call.in<std::int64_t>("index")] > 0 ? "" : "it picked a negative value";
  });
  KG_KERNEL(pick, largest, [](const Tensor& x) { return x.argmax(); });
  KG_KERNEL(pick, smallest, [](const Tensor& x) { return x.argmin(); });
  auto rows = run_all_kernels(link_registered_suite()[0], {.axes = {{"n", 100}}, .baseline = ""});
  EXPECT_VERDICT(rows["largest"], "correct");
  EXPECT_THAT(rows["smallest"].detail, HasSubstr("it picked a negative value"));
}

TEST(Dsl, QuantizedOutputsAreComparedWithTheirScale) {
  KG_OP(op).input("x", {"n", 256}).output("codes", {"n", 256}).dtype(int8).quantized("scale").output("scale", {"n", 1});
  const auto make_quantizer = [](double offset) {
    return [offset](const Tensor& x) {
      const Tensor scale = x.abs().amax(1, true).div(127);
      return std::tuple(x.div(scale).add(offset).floor().clamp(-127, 127).to(at::kChar), scale);
    };
  };
  KG_REFERENCE(op, make_quantizer(0.5));
  KG_KERNEL(op, slightly_biased, make_quantizer(0.502));
  KG_KERNEL(op, truncates, make_quantizer(0));
  auto rows = run_all_kernels(link_registered_suite()[0], {.axes = {{"n", 64}}});
  EXPECT_VERDICT(rows["slightly_biased"], "correct");
  EXPECT_THAT(rows["truncates"].detail, HasSubstr("one step off"));
}

TEST(Dsl, UnsupportedKernelsReportReason) {
  KG_OP(op).input("x", {"n"}).output("y", {"n"});
  KG_REFERENCE(op, negate_tensor);
  KG_KERNEL(op, even, negate_tensor)
      .supports([](const Call& call) { return call.axis("n") % 2 == 0; }, "needs an even n");
  KG_KERNEL(op, future, negate_tensor).needs("sm_999");
  KG_KERNEL(op, doubles, typed<double>([]<typename T>(Call&) {}));
  auto rows = run_all_kernels(link_registered_suite()[0], {.axes = {{"n", 7}}});
  for (const auto& [name, row] : rows) EXPECT_VERDICT(row, "unsupported");
  EXPECT_EQ(rows["even"].detail, "needs an even n");
  EXPECT_EQ(rows["future"].detail, "needs sm_999");
}

TEST(Dsl, WrongBaselineSuppressesAllSpeedups) {
  KG_OP(op).input("x", {"n"}).output("y", {"n"});
  KG_REFERENCE(op, negate_tensor);
  KG_KERNEL(op, vendor, [](const Tensor& x) { return x.clone(); });
  KG_KERNEL(op, ours, negate_tensor);
  auto rows = run_all_kernels(link_registered_suite()[0], {.axes = {{"n", 64}}, .baseline = "vendor"});
  EXPECT_VERDICT(rows["vendor"], "wrong");
  EXPECT_VERDICT(rows["ours"], "correct");
  EXPECT_FALSE(rows["ours"].speedup);
}

TEST(Dsl, OversizedCaseReportsRequiredBytes) {
  KG_OP(op).input("x", {"n", "n"}).output("y", {"n", "n"});
  KG_REFERENCE(op, negate_tensor);
  KG_KERNEL(op, any, negate_tensor);
  auto rows = run_all_kernels(link_registered_suite()[0], {.axes = {{"n", 10'000'000}}});
  EXPECT_VERDICT(rows["any"], "unsupported");
  EXPECT_THAT(rows["any"].detail, HasSubstr("needs 1600000000000000 bytes"));
}

TEST(TrialInputs, DependOnlyOnTheSeedAndTheWorkload) {
  static std::vector<float> first_values;
  KG_OP(op).input("x", {"n"}).output("y", {"n"});
  KG_REFERENCE(op, negate_tensor);
  KG_KERNEL(op, records_input, [](const Tensor& x) {
    first_values.push_back(x[0].item<float>());
    return x.neg();
  });
  const RegisteredOp op = link_registered_suite()[0];
  const auto collect_values = [&](std::int64_t index, std::uint64_t seed) {
    run_all_kernels(op, {.case_index = index, .axes = {{"n", 64}}, .seed = seed, .performance = false});
    return std::exchange(first_values, {});
  };
  const std::vector<float> first = collect_values(0, 1);
  EXPECT_NE(collect_values(0, 2), first);
  EXPECT_EQ(collect_values(7, 1), first);
  EXPECT_NE(first.front(), first.back());
}

}  // namespace
}  // namespace kg
