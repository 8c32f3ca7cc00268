"""The README's example, and the links of the manual."""

import re


def test_links_resolve_and_readme_lists_every_page(root):
    linked = {}
    for page in [root / "README.md", *(root / "docs").glob("*.md")]:
        prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
        targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", prose)
        linked[page.name] = {(page.parent / target).resolve() for target in targets}
    assert [path for paths in linked.values() for path in paths if not path.exists()] == []
    assert set((root / "docs").glob("*.md")) <= linked["README.md"]


def test_readme_suite_gives_the_shown_verdicts(kernelgate, doc_examples, device, tmp_path):
    (tmp_path / "gelu.cpp").write_text(doc_examples("README.md", "cpp")[0])
    (tmp_path / "gelu.yaml").write_text(doc_examples("README.md", "yaml")[0])
    command = ["run", "gelu.yaml", "--suite", "gelu.cpp", "--device", device, "--format", "json"]
    rows = kernelgate(*command, cwd=tmp_path, exit=1, env={"KERNELGATE_CACHE": str(tmp_path)}).rows
    assert {row["kernel"]: (row["verdict"], bool(row["speedup"])) for row in rows} == {
        "by_erf": ("correct", True),
        "by_tanh": ("wrong", False),
    }
