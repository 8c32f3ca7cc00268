"""Prints a seeded random sample of the function names that the manual does not show. Needs Universal Ctags.

Each name is then judged by reading: it must have a verb and a noun, in standard technical vocabulary. Constructors,
operators, macros and Python's special methods are not sampled, since the language fixes their form.
"""

import argparse
import json
import random
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def list_function_names() -> dict[str, str]:
    """Maps each distinct name to the first file that defines it."""
    patterns = ["*.cpp", "*.h", "*.cu", "*.cuh", "*.py", "*.js"]
    files = subprocess.check_output(["git", "ls-files", *patterns], cwd=ROOT, text=True).split()
    output = subprocess.check_output(["ctags", "--output-format=json", "-f", "-", *files], cwd=ROOT, text=True)
    manual = "\n".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.DOTALL))))
    names: dict[str, str] = {}
    for tag in map(json.loads, output.splitlines()):
        is_function = tag["kind"] in ("function", "method") or (tag["kind"] == "member" and tag["path"].endswith(".py"))
        if is_function and re.fullmatch(r"_?[a-z]\w*", tag["name"]) and tag["name"] not in documented:
            names.setdefault(tag["name"], tag["path"])
    return names


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--count", type=int, default=150)
    arguments = parser.parse_args()
    names = sorted(list_function_names().items())
    for name, path in sorted(random.Random(arguments.seed).sample(names, min(arguments.count, len(names)))):
        print(name, path)


if __name__ == "__main__":
    main()
