import json
import re

import pytest

jsonschema = pytest.importorskip("jsonschema")
yaml = pytest.importorskip("yaml")


@pytest.fixture(scope="module")
def schema(root):
    return json.loads((root / "configs" / "schema.json").read_text())


def test_schema_accepts_shipped_and_documented_configs(root, schema, doc_examples):
    jsonschema.Draft202012Validator.check_schema(schema)
    files = [*root.glob("configs/*.yaml"), *root.glob("examples/**/*.yaml")]
    assert files
    for text in [file.read_text() for file in files] + doc_examples("docs/configs.md", "yaml"):
        jsonschema.validate(yaml.safe_load(text), schema)


@pytest.mark.parametrize(
    "text", ["ops: {}", "repeat: 1\nops: {add: }", "ops: {add: {axis: 1}}", "ops: {add: {repeats: 0}}"]
)
def test_schema_rejects_invalid_configs(schema, text):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(text), schema)


@pytest.mark.parametrize("level", ["top", "op"])
def test_schema_lists_same_keys_as_parser(kernelgate, schema, tmp_path, level):
    path = tmp_path / "config.yaml"
    path.write_text("qqqqqqqq: 1" if level == "top" else "ops: {add: {qqqqqqqq: 1}}")
    accepted_keys = re.search("expected one of: (.*)", kernelgate("list", path, exit=2).stderr)[1].split(", ")
    own = schema if level == "top" else schema["$defs"]["op"]
    assert set(accepted_keys) == set(own["properties"]) | set(schema["$defs"]["settings"]["properties"])
