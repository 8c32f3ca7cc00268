"""Tests the results of each check with real workers, and validates every result against the OpenAPI schema."""

import math
import os
from pathlib import Path

import pytest

WRONG_AT_100 = "def run(a):\n    b = a * 3\n    if len(a) == 100:\n        b[-7:] = 0\n    return b\n"
SHORT_TIMING = {"warmup": 1, "repeats": 4}


def make_validating_evaluator(service):
    jsonschema = pytest.importorskip("jsonschema")
    schema = service.send_request("GET", "/openapi.json").json | {"$ref": "#/components/schemas/Evaluation"}

    def evaluate_body(*arguments, **options):
        resource = service.run_evaluation(*arguments, **options)
        jsonschema.Draft202012Validator(schema).validate(resource)
        return resource

    return evaluate_body


@pytest.fixture(scope="module")
def evaluate_body(service):
    return make_validating_evaluator(service)


def get_check_data(resource, check):
    slot = resource["result"][check]
    assert slot["status"] == "succeeded", slot
    return slot["data"]


def test_correct_candidate_passes_every_check(service, evaluate_body, make_body):
    checks = ["profile", "performance", "correctness", "compile"]
    performance = SHORT_TIMING | {"case_indices": [2, 0]}
    body = make_body(sizes=(8, 16, 32), checks=checks, performance=performance, profile={"mode": "trace"})
    resource = evaluate_body(body)
    assert resource["state"] == "completed"
    assert get_check_data(resource, "compile")["outcome"] == "compiled"
    correctness = get_check_data(resource, "correctness")
    assert (correctness["outcome"], correctness["passed"], correctness["decoy"]) == ("correct", True, False)
    assert correctness["coverage"]["evaluated_case_indices"] == [0, 1, 2]

    timing = get_check_data(resource, "performance")
    assert [case["case_idx"] for case in timing["per_case"]] == [0, 2]
    assert timing["per_case"][1]["input_shapes"] == [{"input_index": 0, "dimensions": [32], "dtype": "torch.float32"}]
    speedups = [case["speedup_vs_reference"] for case in timing["per_case"]]
    assert timing["overall_speedup_vs_reference"] == pytest.approx(math.sqrt(math.prod(speedups)))
    for case in timing["per_case"]:
        assert case["speedup_interval"]["low"] <= case["speedup_vs_reference"] <= case["speedup_interval"]["high"]
        assert (case["samples"], case["measurement_method"]) == (4, "cpu_clock_v1")
    assert not {"complete", "correctness_verified"} & set(timing)

    profile = get_check_data(resource, "profile")
    assert profile["counts"] == {"selected": 3, "complete": 3, "partial": 0, "failed": 0}
    assert sum(kernel["percentage"] for kernel in profile["cases"][0]["kernels"]) == pytest.approx(100)
    events = service.send_request("GET", profile["trace_url"]).json["traceEvents"]
    assert sum(event.get("name") == "candidate" for event in events) == 3 * 4
    progress = service.get_evaluation(resource, "/progress")
    assert progress["completed_checks"] == {check: resource["result"][check] for check in checks}
    assert progress["active_check"] is None


def test_wrong_candidate_is_diagnosed_and_profiled_but_not_timed(evaluate_body, make_body):
    resource = evaluate_body(make_body(WRONG_AT_100, (50, 100, 150), checks=["correctness", "performance", "profile"]))
    assert resource["state"] == "completed"
    correctness = get_check_data(resource, "correctness")
    assert (correctness["outcome"], correctness["passed_cases"], correctness["total_cases"]) == ("wrong", 2, 3)
    (failure,) = correctness["failures"]
    assert (failure["case_idx"], failure["kind"], failure["pattern"]) == (
        1,
        "value_mismatch",
        "the last 7 elements: zero",
    )
    assert failure["metrics"]["matched_ratio"] == pytest.approx(0.93)
    sizes = [abs(element["diff"]) for element in failure["sample"]]
    assert sizes == sorted(sizes, reverse=True)
    assert sorted(element["idx"] for element in failure["sample"]) == [[index] for index in range(93, 100)]
    assert resource["result"]["performance"]["reason"]["code"] == "DEPENDENCY_NOT_PASSED"
    assert all(case["kernels"] for case in get_check_data(resource, "profile")["cases"])


def test_case_indices_and_stop_on_limit_coverage(evaluate_body, make_body):
    stopped = evaluate_body(
        make_body(WRONG_AT_100, (50, 100, 150), correctness={"stop_on": "first_failure"}), "/verify"
    )
    assert get_check_data(stopped, "correctness")["coverage"] == {
        "selected_case_indices": [0, 1, 2],
        "evaluated_case_indices": [0, 1],
        "stop_reason": "first_failure",
    }
    part = evaluate_body(make_body(WRONG_AT_100, (50, 100, 150), correctness={"case_indices": [0, 2]}), "/benchmark")
    assert (get_check_data(part, "correctness")["outcome"], get_check_data(part, "correctness")["passed"]) == (
        "incomplete",
        False,
    )
    assert part["result"]["performance"]["status"] == "skipped"


@pytest.mark.parametrize(
    ("candidate", "kind"),
    [
        ("def run(a):\n    return a[1:] * 3\n", "shape_mismatch"),
        ("def run(a):\n    return a / 0\n", "non_finite_mismatch"),
    ],
)
def test_failure_reports_mismatch_kind(evaluate_body, make_body, candidate, kind):
    (failure,) = get_check_data(evaluate_body(make_body(candidate), "/verify"), "correctness")["failures"]
    assert failure["kind"] == kind
    assert {element["candidate"] for element in failure["sample"]} <= {"inf", "-inf"}


@pytest.mark.parametrize(
    ("candidate", "outcome", "case", "expected_text"),
    [
        ("def run(a:\n", "compile_error", None, "SyntaxError"),
        ("def run(a):\n    raise ValueError('no \\udc80 luck')\n", "runtime_error", 0, "luck"),
        ("import os\ndef run(a):\n    os.abort()\n", "runtime_error", 0, "SIG"),
    ],
)
def test_candidate_error_completes_with_domain_failure(
    evaluate_body, make_body, candidate, outcome, case, expected_text
):
    resource = evaluate_body(make_body(candidate, (8, 16), checks=["compile", "correctness"]))
    correctness = get_check_data(resource, "correctness")
    assert (resource["state"], correctness["outcome"]) == ("completed", outcome)
    assert correctness["domain_failure"]["case_idx"] == case
    assert expected_text in correctness["domain_failure"]["message"]
    assert correctness["coverage"]["stop_reason"] == "candidate_error"
    assert (get_check_data(resource, "compile")["outcome"] == "compile_error") == (outcome == "compile_error")


def test_failure_during_timing_revokes_correct_outcome(evaluate_body, make_body):
    fails_after_80_calls = (
        "calls = 0\ndef run(a):\n    global calls\n    calls += 1\n    return a * (3 if calls < 80 else 2)\n"
    )
    resource = evaluate_body(make_body(fails_after_80_calls, performance={"warmup": 100, "repeats": 4}))
    assert get_check_data(resource, "correctness")["outcome"] == "wrong"
    assert "rejected during timing" in get_check_data(resource, "correctness")["notes"][-1]
    assert resource["result"]["performance"]["status"] == "skipped"


def test_reference_error_is_not_attributed_to_candidate(evaluate_body, make_body):
    result = evaluate_body(make_body(reference="raise ValueError('at import')\ndef run(a): ...\n"))["result"]
    assert result["correctness"]["error"]["code"] == "INPUT_GENERATION_FAILED"
    assert "at import" in result["correctness"]["error"]["message"]
    assert result["performance"]["reason"]["code"] == "PRIOR_CHECK_FAILED"


def test_non_compute_requires_bitwise_equality(evaluate_body, make_body):
    def get_outcome(non_compute):
        off_by_one_ulp = (
            "import torch\ndef run(a):\n    b = a * 3\n    b[0] = torch.nextafter(b[0], b[0] + 1)\n    return b\n"
        )
        return get_check_data(
            evaluate_body(make_body(off_by_one_ulp, non_compute=non_compute), "/verify"), "correctness"
        )["outcome"]

    assert (get_outcome(False), get_outcome(True)) == ("correct", "wrong")


@pytest.mark.parametrize(("sources", "name"), [({"candidate": None}, "torch"), ({"reference": None}, "triton")])
def test_single_source_is_timed_as_unverified(evaluate_body, make_body, sources, name):
    timing = get_check_data(evaluate_body(make_body(**sources, performance=SHORT_TIMING), "/benchmark"), "performance")
    assert (timing["implementation"], timing["correctness_verified"]) == (name, False)
    assert timing["per_case"][0]["latency_ms"] > 0
    assert "speedup" not in str(timing)


def test_custom_inputs_code_replaces_the_references_factory(evaluate_body, make_body):
    factory = "def make(axes, device):\n    return {'a': torch.full([axes['n']], VALUE)}\n"
    body = make_body(
        "def run(a):\n    return a + 4\n",
        workloads=[{"workload": {"axes": {"n": 9}, "inputs": {"a": {"type": "custom"}}}}],
    )
    body["definition"]["reference"] += factory.replace("VALUE", "5.0")
    body["definition"]["custom_inputs_entrypoint"] = "make"
    body["custom_inputs_code"] = factory.replace("VALUE", "7.0")
    (failure,) = get_check_data(evaluate_body(body, "/verify"), "correctness")["failures"]
    assert (failure["sample"][0]["candidate"], failure["sample"][0]["reference"]) == (11, 21)


def test_deep_profile_on_cpu_reports_missing_metrics(evaluate_body, make_body):
    profile = {"mode": "deep", "metric_groups": ["Memory"]}
    (case,) = get_check_data(evaluate_body(make_body(profile=profile), "/profile"), "profile")["cases"]
    assert (case["status"], case["missing_metrics"]) == ("partial", ["Memory"])
    assert set(case["ratios"].values()) == {None}


def test_correctness_from_reuses_only_matching_verdict(service, evaluate_body, make_body):
    source = evaluate_body(make_body(sizes=(64,)), "/verify")["evaluation_id"]
    reused = evaluate_body(make_body(sizes=(64,), correctness_from=source, performance=SHORT_TIMING))
    assert get_check_data(reused, "correctness")["reused_from"] == source
    assert get_check_data(reused, "performance")["measured_cases"] == 1

    wrong = evaluate_body(make_body(WRONG_AT_100, (100,)), "/verify")["evaluation_id"]
    for expected_text, body, token in (
        ("another problem", make_body(sizes=(65,), correctness_from=source), None),
        ("another problem", make_body(sizes=(64,), seed=1, correctness_from=source), None),
        ("another problem", make_body(WRONG_AT_100, (64,), correctness_from=source), None),
        ("reused", make_body(sizes=(64,), correctness_from=reused["evaluation_id"]), None),
        ("outcome correct", make_body(WRONG_AT_100, (100,), correctness_from=wrong), None),
        ("no such evaluation", make_body(sizes=(64,), correctness_from=source), service.add_caller("borrower")),
    ):
        reply = service.send_request("POST", "/evaluations", body, token=token)
        assert (reply.status, expected_text in reply.text) == (422, True), reply.text


def test_baseline_cache_is_per_caller_and_validated_before_use(service, evaluate_body, make_body):
    # The candidate sets the reference's delay, which simulates a change in the machine's speed.
    reference = "import os, time\ndef run(a):\n    time.sleep(float(os.environ.get('DELAY', 0)))\n    return a * 3\n"

    def time_case(delay, token=None, **options):
        candidate = f"import os\nos.environ['DELAY'] = '{delay}'\ndef run(a):\n    return a * 3\n"
        body = make_body(candidate, reference=reference, performance={"warmup": 0, "repeats": 8, **options})
        return get_check_data(evaluate_body(body, token=token), "performance")["per_case"][0]

    first = time_case(0.02)
    assert not first["baseline_cache_hit"]
    # On a loaded machine, validation may correctly reject the cached time, so allow five attempts.
    assert any(time_case(0.02)["baseline_cache_hit"] for _ in range(5))
    assert not time_case(0.02, use_baseline_cache=False)["baseline_cache_hit"]
    assert not time_case(0.02, service.add_caller("stranger"))["baseline_cache_hit"]
    changed = time_case(0)
    assert not changed["baseline_cache_hit"]
    assert changed["reference_latency_ms"] < first["reference_latency_ms"]


@pytest.mark.gpu
@pytest.mark.alone
def test_gpu_service_verifies_times_profiles_and_detects_decoy(start_service, service_support, make_body):
    service = start_service("--device", "cuda")
    evaluate_body = make_validating_evaluator(service)
    right, wrong = (service_support.TRITON.replace("FACTOR", factor) for factor in "32")
    checks = ["correctness", "performance", "profile"]

    resource = evaluate_body(
        make_body(right, (1 << 22,), checks=checks, profile={"mode": "deep"}, labels=["cuda", "sm_70"])
    )
    assert get_check_data(resource, "correctness")["outcome"] == "correct"
    (case,) = get_check_data(resource, "performance")["per_case"]
    assert (case["measurement_method"], list(case["kernel_metrics"])) == ("profiler_kernel_sum_v1", ["scale_SALT"])
    (deep,) = get_check_data(resource, "profile")["cases"]
    assert [kernel["op_name"] for kernel in deep["kernels"]] == ["scale_SALT"]
    events = service.send_request("GET", get_check_data(resource, "profile")["trace_url"]).json["traceEvents"]
    assert any(event.get("name") == "scale_SALT" for event in events)

    by_events = get_check_data(evaluate_body(make_body(right, performance={"method": "event"})), "performance")
    assert by_events["measurement_method"] == "cuda_event_v1"
    assert (
        get_check_data(evaluate_body(make_body(wrong), "/verify"), "correctness")["failures"][0]["kind"]
        == "value_mismatch"
    )
    idle_kernel = right + "# vectorized_elementwise_kernel()\ndef run(a):\n    return a * 3\n"
    decoy = evaluate_body(make_body(idle_kernel))
    assert (get_check_data(decoy, "correctness")["outcome"], get_check_data(decoy, "correctness")["decoy"]) == (
        "wrong",
        True,
    )
    assert decoy["result"]["performance"]["status"] == "skipped"
    service.stop_server()


@pytest.mark.gpu
@pytest.mark.alone
@pytest.mark.parametrize("options", [(), ("--no-sandbox",)], ids=["sandbox", "no_sandbox"])
def test_deep_profile_on_gpu_reads_hardware_counters(start_service, service_support, make_body, options):
    # The sandbox drops root's privileges, so only an unconfined worker can read counters that the driver restricts.
    is_privileged = os.geteuid() == 0 and "--no-sandbox" in options
    parameters = Path("/proc/driver/nvidia/params")
    if not is_privileged and not (parameters.exists() and "RmProfilingAdminOnly: 0" in parameters.read_text()):
        pytest.skip("the driver restricts hardware counters to root")
    service = start_service("--device", "cuda", *options)
    body = make_body(service_support.TRITON.replace("FACTOR", "3"), (1 << 22,), profile={"mode": "deep"})
    (case,) = get_check_data(make_validating_evaluator(service)(body, "/profile"), "profile")["cases"]
    assert case["target_kernel"] == "scale_SALT", case
    assert case["ratios"]["mte2"] > 0, case
    service.stop_server()
