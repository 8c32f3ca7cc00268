#include "profilers/cuda/activity_decoder.h"

#include "tests/profilers/cupti_availability.h"

#include <gmock/gmock.h>

namespace kg {
namespace {

using Buffer = std::vector<std::uint8_t>;

/// Simulates a CUPTI release whose kernel records are `kernel_growth` bytes longer than those of 13.0.
template <std::size_t kernel_growth>
struct FakeCupti {
  static CUptiResult get_struct_size(CUpti_ActivityKind kind, std::uint32_t /*version*/, std::size_t* size) {
    static const std::map<CUpti_ActivityKind, std::size_t> sizes{
        {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, sizeof(CUpti_ActivityKernel10) + kernel_growth},
        {CUPTI_ACTIVITY_KIND_MEMCPY, sizeof(CUpti_ActivityMemcpy6)},
        {CUPTI_ACTIVITY_KIND_MEMSET, sizeof(CUpti_ActivityMemset4)},
        {CUPTI_ACTIVITY_KIND_RUNTIME, sizeof(CUpti_ActivityAPI)},
        {CUPTI_ACTIVITY_KIND_DRIVER, sizeof(CUpti_ActivityAPI)}};
    if (!sizes.contains(kind)) return CUPTI_ERROR_INVALID_KIND;
    *size = sizes.at(kind);
    return CUPTI_SUCCESS;
  }

  static CUptiResult get_next_record(std::uint8_t* buffer, std::size_t valid_bytes, CUpti_Activity** record) {
    std::size_t offset = 0;
    std::size_t size = 0;
    if (*record != nullptr) {
      (void)get_struct_size((*record)->kind, 0, &size);
      offset = reinterpret_cast<std::uint8_t*>(*record) - buffer + size;
    }
    if (offset >= valid_bytes) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    auto* next = reinterpret_cast<CUpti_Activity*>(buffer + offset);
    if (const CUptiResult status = get_struct_size(next->kind, 0, &size); status != CUPTI_SUCCESS) return status;
    if (offset + size > valid_bytes) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = next;
    return CUPTI_SUCCESS;
  }

  static CUptiResult get_callback_name(CUpti_CallbackDomain domain, std::uint32_t id, const char** name) {
    static const std::map<std::uint32_t, const char*> runtime_names{
        {CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000, "cudaLaunchKernel_v7000"},
        {CUPTI_RUNTIME_TRACE_CBID_cudaGraphLaunch_v10000, "cudaGraphLaunch_v10000"},
        {CUPTI_RUNTIME_TRACE_CBID_cudaDeviceSynchronize_v3020, "cudaDeviceSynchronize_v3020"},
        {CUPTI_RUNTIME_TRACE_CBID_cudaGetDevice_v3020, "cudaGetDevice_v3020"}};
    static const std::map<std::uint32_t, const char*> driver_names{
        {CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx, "cuLaunchKernelEx"},
        {CUPTI_DRIVER_TRACE_CBID_cuStreamSynchronize, "cuStreamSynchronize"}};
    *name = (domain == CUPTI_CB_DOMAIN_RUNTIME_API ? runtime_names : driver_names).at(id);
    return CUPTI_SUCCESS;
  }

  static CuptiRecordApi make_api(bool reports_sizes) {
    return {get_next_record, get_callback_name, reports_sizes ? get_struct_size : nullptr};
  }
};

struct CuptiRelease {
  const char* name;
  std::optional<CuptiRecordApi> fake_api;  ///< If empty, the loaded library is used.
  std::size_t kernel_record_size = 0;
};

class DecoderTest : public testing::TestWithParam<CuptiRelease> {
 protected:
  void SetUp() override {
    if (GetParam().fake_api) return;
    if (!is_cupti_callable()) GTEST_SKIP() << cupti_skip_reason;
    api_ = load_cupti_record_api();
    kernel_record_size_ = measure_kernel_record_size();
  }

  template <typename Record>
  static void append_record(Buffer& buffer, const Record& record) {
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(&record);
    buffer.insert(buffer.end(), bytes, bytes + sizeof record);
  }

  [[nodiscard]] Buffer make_kernel_record() const {
    Buffer buffer;
    append_record(buffer, CUpti_ActivityKernel10{.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                                 .registersPerThread = 40,
                                                 .start = 1000,
                                                 .end = 3000,
                                                 .streamId = 7,
                                                 .gridX = 9,
                                                 .blockX = 128,
                                                 .staticSharedMemory = 16,
                                                 .dynamicSharedMemory = 32,
                                                 .correlationId = 5,
                                                 .name = "_Z4spinv"});
    buffer.resize(kernel_record_size_);
    return buffer;
  }

  [[nodiscard]] bool decode_buffer(Buffer buffer) {
    activities_.clear();
    return ActivityDecoder(api_).decode_buffer(buffer, activities_);
  }

  const Activities& decode_call(CUpti_ActivityKind kind, CUpti_CallbackId function, std::uint32_t result = 0) {
    Buffer buffer;
    append_record(buffer, CUpti_ActivityAPI{.kind = kind, .cbid = function, .returnValue = result});
    EXPECT_TRUE(decode_buffer(buffer));
    return activities_;
  }

  Activities activities_;

 private:
  /// The shortest buffer in which the library finds a kernel record.
  [[nodiscard]] std::size_t measure_kernel_record_size() const {
    Buffer buffer;
    append_record(buffer, CUpti_ActivityKernel10{.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL});
    std::size_t size = buffer.size();
    buffer.resize(4 * size);
    CUpti_Activity* record = nullptr;
    while (size < buffer.size() && api_.get_next_record(buffer.data(), size, &record) != CUPTI_SUCCESS) ++size;
    return size;
  }

  CuptiRecordApi api_ = GetParam().fake_api.value_or(CuptiRecordApi{});
  std::size_t kernel_record_size_ = GetParam().kernel_record_size;
};

TEST_P(DecoderTest, DecodesKernelsCopiesAndMemsets) {
  Buffer buffer = make_kernel_record();
  append_record(buffer, CUpti_ActivityMemcpy6{.kind = CUPTI_ACTIVITY_KIND_MEMCPY,
                                              .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH,
                                              .srcKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
                                              .dstKind = CUPTI_ACTIVITY_MEMORY_KIND_PINNED,
                                              .bytes = 4});
  append_record(buffer, CUpti_ActivityMemset4{.kind = CUPTI_ACTIVITY_KIND_MEMSET, .bytes = 64});
  ASSERT_TRUE(decode_buffer(buffer));
  ASSERT_EQ(activities_.size(), 3);
  EXPECT_EQ(get_demangled_name(activities_[0].name), "spin()");
  EXPECT_EQ(activities_[0].get_duration_us(), 2);
  EXPECT_EQ(activities_[0].shared_bytes, 48);
  EXPECT_EQ(get_demangled_name(activities_[1].name), "Memcpy DtoH (Device -> Pinned)");
  EXPECT_EQ(activities_[1].role, ActivityRole::waits);
  EXPECT_EQ(activities_[2].bytes, 64);
}

TEST_P(DecoderTest, AcceptsBufferThatEndsInKernelRecord) {
  EXPECT_TRUE(decode_buffer(make_kernel_record()));
  EXPECT_EQ(activities_.size(), 1);
}

TEST_P(DecoderTest, ClassifiesLaunchAndSynchronizationCalls) {
  using enum ActivityRole;
  constexpr auto runtime = CUPTI_ACTIVITY_KIND_RUNTIME;
  constexpr auto driver = CUPTI_ACTIVITY_KIND_DRIVER;
  const Activity launch = decode_call(runtime, CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000).at(0);
  EXPECT_EQ(get_demangled_name(launch.name), "cudaLaunchKernel");
  EXPECT_EQ(launch.role, launches_kernel);
  EXPECT_EQ(decode_call(driver, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx).at(0).role, launches_kernel);
  EXPECT_EQ(decode_call(runtime, CUPTI_RUNTIME_TRACE_CBID_cudaGraphLaunch_v10000).at(0).role, launches_graph);
  EXPECT_EQ(decode_call(runtime, CUPTI_RUNTIME_TRACE_CBID_cudaDeviceSynchronize_v3020).at(0).role, waits);
  EXPECT_EQ(decode_call(driver, CUPTI_DRIVER_TRACE_CBID_cuStreamSynchronize).at(0).role, waits);
  EXPECT_EQ(decode_call(runtime, CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000, 1).at(0).role, none);
  EXPECT_TRUE(decode_call(runtime, CUPTI_RUNTIME_TRACE_CBID_cudaGetDevice_v3020).empty());
}

TEST_P(DecoderTest, RejectsZeroedOrTruncatedLastRecord) {
  for (const Buffer& tail : {Buffer(96), make_kernel_record()}) {
    Buffer buffer = make_kernel_record();
    buffer.insert(buffer.end(), tail.begin(), tail.begin() + 96);
    EXPECT_FALSE(decode_buffer(buffer)) << tail.size();
  }
}

template <std::size_t kernel_growth>
CuptiRelease make_fake_release(const char* name, bool reports_sizes) {
  return {name, FakeCupti<kernel_growth>::make_api(reports_sizes), sizeof(CUpti_ActivityKernel10) + kernel_growth};
}

INSTANTIATE_TEST_SUITE_P(Releases, DecoderTest,
                         testing::Values(CuptiRelease{"loaded_library"}, make_fake_release<0>("same_size", false),
                                         make_fake_release<8>("8_unreported_bytes_longer", false),
                                         make_fake_release<64>("64_reported_bytes_longer", true)),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace kg
