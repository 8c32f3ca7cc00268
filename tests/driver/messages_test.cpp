#include "harness/protocol/messages.h"

#include <gtest/gtest.h>

#include <csignal>

namespace kg {
namespace {

template <typename Event>
Event round_trip_event(const Event& event) {
  return std::get<Event>(decode_event(encode_event(event)).value());
}

TEST(Messages, EventsKeepTheirFieldsOnTheWire) {
  const StageEvent stage = round_trip_event(StageEvent{Stage::timing, {"first", "second"}, "large:0"});
  EXPECT_EQ(stage.stage, Stage::timing);
  EXPECT_EQ(stage.kernels, (std::vector<std::string>{"first", "second"}));
  EXPECT_EQ(stage.trial, "large:0");
  EXPECT_TRUE(round_trip_event(JobReply{.is_retiring = true}).is_retiring);
  EXPECT_EQ(round_trip_event(IdentityReply{{.gpu_count = 8}}).identity.gpu_count, 8);
  EXPECT_EQ(round_trip_event(ExitEvent{{.timeout_seconds = 2.5}}).process_exit.timeout_seconds, 2.5);
}

TEST(Messages, BeginEvaluationRequestKeepsItsSetupCall) {
  const WorkerRequest request = decode_request(encode_request(BeginEvaluationRequest{{"os:getenv", "HOME"}})).value();
  const CallRequest& call = std::get<BeginEvaluationRequest>(request).setup_call;
  EXPECT_EQ(call.function, "os:getenv");
  EXPECT_EQ(call.argument, "HOME");
}

TEST(Messages, DecodeEventRejectsMalformedLines) {
  for (const char* line : {"", "[]", R"({"event":)", R"({"event":"unknown"})", R"({"event":"enter","kernels":5})"}) {
    EXPECT_FALSE(decode_event(line).has_value()) << line;
  }
}

TEST(Messages, UntrustedEventCannotCarryProcessExit) {
  const ProcessExit killed{.signal = SIGKILL};
  EXPECT_FALSE(decode_untrusted_event(encode_event(ExitEvent{killed})).has_value());
  const WorkerEvent error = decode_untrusted_event(encode_event(ErrorEvent{.process_exit = killed})).value();
  EXPECT_FALSE(std::get<ErrorEvent>(error).process_exit.has_value());
}

TEST(Messages, IsReplyToComparesWithReplyTypeOfRequest) {
  EXPECT_TRUE(is_reply_to(JobReply{}, JobRequest{}));
  EXPECT_FALSE(is_reply_to(EndEvaluationReply{}, JobRequest{}));
  EXPECT_FALSE(is_reply_to(JobReply{}, SetTimeoutRequest{}));
}

TEST(ProcessExit, ExternalKillExcludesTimeoutsAndSandboxLimits) {
  EXPECT_TRUE(ProcessExit{.signal = SIGKILL}.is_external_kill());
  EXPECT_FALSE(ProcessExit{.signal = SIGSEGV}.is_external_kill());
  EXPECT_FALSE((ProcessExit{.signal = SIGKILL, .timeout_seconds = 1}.is_external_kill()));
  EXPECT_FALSE((ProcessExit{.signal = SIGKILL, .stop_reason = "was stopped at the memory limit"}.is_external_kill()));
}

}  // namespace
}  // namespace kg
