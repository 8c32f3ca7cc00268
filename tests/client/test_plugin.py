import json
import re

from client_runner import SCRIPT, ClientRunner

SKILL = SCRIPT.parents[1]
PLUGIN = SKILL.parents[1]


def test_manifests_match_client_and_project_versions(root, tmp_path):
    manifest, *agent_manifests = (
        json.loads((PLUGIN / directory / "plugin.json").read_text())
        for directory in (".", ".codex-plugin", ".claude-plugin")
    )
    assert manifest.pop("$schema") == "https://agent-plugins.org/schemas/1.0.0/plugin.schema.json"
    assert set(manifest) == {"name", "version", "description"}
    assert agent_manifests == [manifest | {"skills": "./skills/"}] * 2
    assert ClientRunner(tmp_path, "", "")("--version") == {"client_version": manifest["version"]}
    assert f"project(kernelgate VERSION {manifest['version']} " in (root / "CMakeLists.txt").read_text()


def test_marketplace_lists_plugin_under_documented_name(root, doc_examples):
    marketplace = json.loads((root / ".claude-plugin/marketplace.json").read_text())
    assert marketplace["owner"]["name"]
    (entry,) = marketplace["plugins"]
    # Agents resolve `source` against the repository's root, and require the leading "./".
    assert entry["source"].startswith("./")
    assert root / entry["source"] == PLUGIN
    manifest = json.loads((PLUGIN / ".claude-plugin/plugin.json").read_text())
    assert (entry["name"], entry["description"]) == (manifest["name"], manifest["description"])
    assert list((PLUGIN / manifest["skills"]).glob("*/SKILL.md")) == [SKILL / "SKILL.md"]
    assert f"plugin install {entry['name']}@{marketplace['name']}\n" in doc_examples("docs/client.md", "text")[0]


def test_skill_name_matches_directory():
    assert re.match(rf"---\nname: {SKILL.name}\ndescription: [^:\n]+\n---\n", (SKILL / "SKILL.md").read_text())


def test_documented_flags_match_client_help(root, tmp_path):
    client = ClientRunner(tmp_path, "", "")
    helps = "".join(
        client.start_process(*command, "-h").communicate()[0] for command in ([], ["evaluate"], ["verify"], ["trace"])
    )

    def extract_flags(text):
        return set(re.findall(r"--[a-z][a-z-]+", text)) - {"--help"}

    assert extract_flags((root / "docs/client.md").read_text()) == extract_flags(helps)
    assert extract_flags((SKILL / "SKILL.md").read_text()) <= extract_flags(helps)
