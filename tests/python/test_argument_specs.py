"""The serializable descriptions of a trial's arguments, a kernel's outputs and a module's state."""

import dataclasses
import enum
import gc
import json
import math
import weakref

import pytest
import torch

import kernelgate as kg
from kernelgate._base.definitions import Argument, Kernel, Op
from kernelgate._suites.callbacks import decode_argument_spec, make_trial_inputs
from kernelgate._suites.case import CaseContext
from kernelgate._suites.kernel_adapter import KernelAdapter, OpState
from kernelgate._torch_support.argument_spec import parse_argument_spec


class Reduction(enum.IntEnum):
    SUM = 1


@dataclasses.dataclass
class Batch:
    values: torch.Tensor
    reduction: Reduction


class OpaqueArgument:
    pass


def make_case(index=0, outputs=()):
    return CaseContext(index, "float32", "cpu", {}, [], {}, [], list(outputs))


def make_op(make_values):
    return Op("op", make_inputs=lambda *_: [Argument(f"input{i}", value) for i, value in enumerate(make_values())])


def make_trial(op, case_index=0):
    inputs, spec = make_trial_inputs(op, make_case(case_index), 0)
    return [entry.tensor.clone() for entry in inputs], spec


def make_adapter(function=None, **fields):
    return KernelAdapter(Kernel("op", "kernel", function, **fields), OpState())


def test_json_text_alone_rebuilds_containers_scalars_and_views():
    base = torch.arange(12.0)
    scalars = [1, 1.0, True, None, "sum", -math.inf, 2**70, torch.bfloat16, torch.device("cpu"), {(0, 1): []}]
    tensors, spec = make_trial(make_op(lambda: [{"all": base, 3: (base[4:8],)}, base, *scalars]))
    json.loads(spec, parse_constant=pytest.fail)

    named, alias, *rest = parse_argument_spec(spec).rebuild_arguments(tensors)
    assert [(type(value), value) for value in rest] == [(type(value), value) for value in scalars]
    assert alias is named["all"] and alias.equal(base) and alias.data_ptr() == tensors[0].data_ptr()
    assert type(named[3]) is tuple and named[3][0].data_ptr() == alias[4:].data_ptr()


def test_values_without_json_form_are_rebuilt_from_object_table():
    opaque, x = OpaqueArgument(), torch.ones(2)
    op = make_op(lambda: [Batch(x, Reduction.SUM), [opaque], x * 2])
    tensors, spec = make_trial(op)

    batch, (received,), doubled = decode_argument_spec(spec).rebuild_arguments(tensors)
    assert batch.values is tensors[0] and doubled is tensors[1]
    assert batch.reduction is Reduction.SUM and received is opaque
    with pytest.raises(LookupError, match="object table"):
        parse_argument_spec(spec)


def test_spec_changes_with_shapes_dtypes_and_scalars_but_not_tensor_values():
    trials = iter(
        [(3, torch.float32, 1), (3, torch.float32, 1), (4, torch.float32, 1), (3, torch.half, 1), (3, None, 2)]
    )

    def make_values():
        size, dtype, scalar = next(trials)
        return [torch.randn(size, dtype=dtype), scalar]

    op = make_op(make_values)
    specs = [make_trial(op)[1] for _ in range(5)]
    assert decode_argument_spec(specs[0]) is decode_argument_spec(specs[1])
    assert len(set(specs)) == 4


def test_mutating_nested_list_argument_does_not_affect_next_call():
    spec = parse_argument_spec(make_trial(make_op(lambda: [{"padding": [[1, 2]]}]))[1])
    spec.rebuild_arguments([])[0]["padding"][0].clear()
    assert spec.rebuild_arguments([]) == [{"padding": [[1, 2]]}]


def test_objects_are_released_when_next_case_starts():
    live_objects = weakref.WeakSet()

    def make_values():
        live_objects.add(opaque := OpaqueArgument())
        return [opaque]

    op = make_op(make_values)
    make_trial(op), make_trial(op)
    assert len(live_objects) == 2
    make_trial(op, case_index=1)
    assert len(live_objects) == 1


def test_check_keeps_no_reference_to_arguments():
    opaque = OpaqueArgument()
    kg.assert_correct(lambda x, _: x * 2, lambda x, _: x + x, [torch.randn(40, 64), opaque])
    reference = weakref.ref(opaque)
    del opaque
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    ("function", "outputs", "expected"),
    [
        (lambda x: x, [], "Tensor"),
        (lambda x: (x, {"b": 1, "a": None}), [], "[Tensor, {'a': None, 'b': Tensor}]"),
        (lambda x: None, [], "None"),
        (lambda x: (x,), [("y", "float32")], ""),
    ],
)
def test_describe_outputs_returns_structure_of_last_result(function, outputs, expected):
    adapter = make_adapter(function)
    assert adapter.describe_outputs() == ""
    adapter.run_kernel(make_case(outputs=outputs), None, [torch.ones(2)], [], 0, None)
    assert adapter.describe_outputs() == expected


def test_module_state_lists_live_dense_parameters_and_buffers():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4, bias=False), torch.nn.BatchNorm1d(4, affine=False).eval())
    model.register_buffer("sparse", torch.eye(2).to_sparse())
    state = make_adapter(torch.compile(model, backend="eager")).get_module_state(make_case())
    assert [(entry.name, entry.role.name, entry.is_training) for entry in state] == [
        ("0.weight", "PARAMETER", True),
        ("1.running_mean", "BUFFER", False),
        ("1.running_var", "BUFFER", False),
        ("1.num_batches_tracked", "BUFFER", False),
    ]
    assert state[0].tensor is model[0].weight


def test_module_state_names_are_unique_across_modules():
    first, second = (torch.nn.Linear(4, 4, bias=False) for _ in range(2))
    state = make_adapter(lambda x: second(first(x))).get_module_state(make_case())
    assert [entry.name for entry in state] == ["weight", "weight#1"]


def test_module_state_is_empty_if_loading_fails_and_run_raises_load_error():
    adapter = make_adapter(load=lambda: 1 / 0)
    assert adapter.get_module_state(make_case()) == []
    with pytest.raises(kg.CompileError, match="ZeroDivisionError"):
        adapter.run_kernel(make_case(), None, [], [], 0, None)
