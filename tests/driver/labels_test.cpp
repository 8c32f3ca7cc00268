#include "harness/pool/slurm_cluster.h"

#include <gmock/gmock.h>

namespace kg {
namespace {

using testing::Contains;
using testing::IsEmpty;
using testing::IsSupersetOf;
using testing::Not;
using testing::StartsWith;

SlurmCluster make_mixed_cluster() {
  return SlurmCluster({{"a", {"A100", "ib"}, {"a100", "ib"}, true},
                       {"h", {"H100", "ib"}, {"h100", "ib"}, true},
                       {"b", {"B200"}, {"b200"}, true},
                       {"c", {"avx512f"}, {"avx512f"}, false}});
}

TEST(Labels, GpuWorkerHasModelArchitectureDtypeAndRuntimeLabels) {
  const WorkerIdentity a100{.device = "NVIDIA A100-SXM4-80GB", .capabilities = {"cuda", "sm_75", "sm_80", "sm_80a"}};
  const Labels labels = compute_worker_labels(a100, {{"python", "3.12.3"}, {"triton", nullptr}});
  EXPECT_THAT(labels, IsSupersetOf({"cuda", "a100", "80gb", "nvidia_a100_sxm4_80gb", "bfloat16", "native", "python"}));
  EXPECT_EQ(find_missing_labels(labels, {"sm_70", "sm_80", "sm_90", "float8_e4m3fn", "triton", "cpu"}),
            (Labels{"sm_90", "float8_e4m3fn", "triton", "cpu"}));
}

TEST(Labels, NewerGpuLacksArchitectureSpecificLabel) {
  EXPECT_THAT(find_missing_labels({"h100"}, {"sm_90a", "sm_90", "sm_80"}), IsEmpty());
  EXPECT_EQ(find_missing_labels({"b200", "sm_90", "sm_100a"}, {"sm_90a", "sm_90"}), Labels{"sm_90a"});
}

TEST(Labels, JobRequiresCapabilitiesOfRunnableKernelsOnly) {
  const OpInfo op{.kernels = {{.name = "wgmma", .devices = {"cuda"}, .capabilities = {"sm_90a"}},
                              {.name = "half", .dtypes = {"float16"}, .capabilities = {"f16c"}},
                              {.name = "vendor", .capabilities = {"avx2"}},
                              {.name = "unchosen", .capabilities = {"amx_tile"}}}};
  const Job job{.kernels = {{.name = "wgmma"}, {.name = "half"}}, .baseline = "vendor"};
  EXPECT_EQ(compute_required_labels(job, op, "cuda:1"), (Labels{"sm_90a", "avx2"}));
  EXPECT_EQ(compute_required_labels(job, op, "cpu"), Labels{"avx2"});
}

TEST(SlurmCluster, ConvertsLabelsToFeatureConstraints) {
  EXPECT_THAT(make_mixed_cluster().make_srun_argv({"sm_90"}, "auto", {}),
              IsSupersetOf({"--constraint=B200|H100", "--gres=gpu:1"}));
  EXPECT_THAT(make_mixed_cluster().make_srun_argv({"ib", "sm_80"}, "cuda", {}),
              Contains("--constraint=ib&(A100|H100)"));
}

TEST(SlurmCluster, OmitsGresForCpuDeviceOrNodesWithoutGpus) {
  EXPECT_THAT(make_mixed_cluster().make_srun_argv({}, "cpu", {}), Not(Contains(StartsWith("--gres"))));
  EXPECT_THAT(make_mixed_cluster().make_srun_argv({"avx512f"}, "auto", {}), Not(Contains(StartsWith("--gres"))));
}

TEST(SlurmCluster, ExcludesLostNodeUnlessNoOtherMatches) {
  EXPECT_THAT(make_mixed_cluster().make_srun_argv({"sm_90"}, "cuda", {"h"}), Contains("--exclude=h"));
  EXPECT_THAT(make_mixed_cluster().make_srun_argv({"h100"}, "cuda", {"h"}), Not(Contains(StartsWith("--exclude"))));
}

TEST(SlurmCluster, CheckLabelsReportsMissingLabels) {
  EXPECT_TRUE(make_mixed_cluster().check_labels({"ib", "sm_90"}).has_value());
  EXPECT_THAT(make_mixed_cluster().check_labels({"ib", "sm_120"}).error(),
              StartsWith("no node has the label 'sm_120';"));
  EXPECT_THAT(make_mixed_cluster().check_labels({"ib", "b200"}).error(),
              StartsWith("no node has the labels 'b200', 'ib' together"));
}

}  // namespace
}  // namespace kg
