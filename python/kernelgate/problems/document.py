"""Parses JSON into values that keep their source location, so that errors name the file, line and key."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from .. import _core
from .._base.errors import UsageError

MAX_NESTING_DEPTH = 64

_STRING = r'"(?:[^"\\]|\\.)*"'
_TOKEN = re.compile(rf'{_STRING}|[{{}}\[\]]|[^\s"{{}}\[\],:]+')
_DIGIT_SEPARATOR = re.compile(rf"({_STRING})|(?<=\d)_(?=\d)")
_NOT_SPACE = re.compile(r"\S")

Keys = tuple[str | int, ...]


def read_text(path: Path) -> str:
    try:
        return _core.read_file(str(path)).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from None


class DocumentError(UsageError):
    """An invalid value in the JSON file `path`. `detail` is the message without the file name and line number."""

    def __init__(self, path: Path, line: int, keys: Keys, reason: str) -> None:
        self.path, self.keys = path, keys
        key_path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).removeprefix(".")
        self.detail = f"{key_path}: {reason}" if key_path else reason
        super().__init__(f"{path}:{line}: {self.detail}")


@dataclass(frozen=True)
class _Document:
    """One top-level value. Line numbers are computed only for an error, so a valid file is parsed just once."""

    path: Path
    text: str
    start: int

    def iterate_offsets(self) -> Iterator[tuple[Keys, int]]:
        """Yield the key path and text offset of each value in order. The text must be valid up to the last one read."""
        keys: list[Any] = []  # Per open container: the next index, the pending key, or None while a key is due.
        for token in _TOKEN.finditer(self.text, self.start):
            word = token.group()
            if word in ("}", "]"):
                keys.pop()
            elif keys and keys[-1] is None:
                keys[-1] = json.loads(word)
                continue
            else:
                yield tuple(keys), token.start()
                if word in ("{", "["):
                    keys.append(None if word == "{" else 0)
                    continue
            if not keys:
                return
            keys[-1] = keys[-1] + 1 if isinstance(keys[-1], int) else None

    def get_line_number(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def raise_error(self, keys: Keys, offset: int, message: str) -> NoReturn:
        raise DocumentError(self.path, self.get_line_number(offset), keys, message)

    def raise_structure_error(self) -> NoReturn:
        seen = set()
        for keys, offset in self.iterate_offsets():
            if len(keys) > MAX_NESTING_DEPTH:
                self.raise_error(keys[:1], offset, f"nested deeper than the limit of {MAX_NESTING_DEPTH} levels")
            if keys in seen:
                self.raise_error(keys, offset, "duplicate key; keep one of the two")
            seen.add(keys)
        raise AssertionError("the parser reported a duplicate key or excessive nesting, but the text has neither")


class _DuplicateKey(Exception):
    pass


def _make_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise _DuplicateKey
    return mapping


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING_DEPTH + 1):
        containers = [item.values() if type(item) is dict else item for item in level if type(item) in (dict, list)]
        level = [item for container in containers for item in container]
        if not level:
            return False
    return True


def read_values(path: Path) -> list[Field]:
    """Return the file's top-level values: one for JSON, and one per line for JSONL."""
    text = read_text(path)
    if re.search(r"\d_\d", text):
        text = _DIGIT_SEPARATOR.sub(r"\1", text)
    decoder = json.JSONDecoder(object_pairs_hook=_make_unique_dict)
    values, end = [], 0
    while found := _NOT_SPACE.search(text, end):
        document = _Document(path, text, found.start())
        try:
            value, end = decoder.raw_decode(text, document.start)
        except json.JSONDecodeError as error:
            before = text[: error.pos].rstrip()
            if before.endswith(",") and text.startswith(("}", "]"), error.pos):
                document.raise_error((), len(before), "not valid JSON: remove the comma before the closing bracket")
            seen = text[error.pos : error.pos + 24].partition("\n")[0].strip()
            document.raise_error(
                (), error.pos, f"not valid JSON: {error.msg.lower()}, at {repr(seen) if seen else 'the end'}"
            )
        except ValueError:
            document.raise_error((), document.start, "a number here has too many digits")
        except (_DuplicateKey, RecursionError):
            document.raise_structure_error()
        if _is_too_deep(value):
            document.raise_structure_error()
        values.append(Field(value, document))
    if not values:
        raise UsageError(f"{path}: the file is empty")
    return values


def read_value(path: Path) -> Field:
    first, *others = read_values(path)
    if others:
        others[0].raise_error("a second JSON value starts here; this file should hold one")
    return first


@dataclass(frozen=True)
class Field:
    """A JSON value, or None if its key is missing. Each accessor raises UsageError for a value of the wrong type."""

    value: Any
    document: _Document
    keys: Keys = ()

    @property
    def is_present(self) -> bool:
        return self.value is not None

    def _find_offset(self) -> int:
        """Return the text offset of this value, or of its nearest ancestor if it is missing."""
        offset = self.document.start
        for keys, at in self.document.iterate_offsets():
            if keys == self.keys[: len(keys)]:
                offset = at
                if len(keys) == len(self.keys):
                    break
        return offset

    def raise_error(self, message: str) -> NoReturn:
        self.document.raise_error(self.keys, self._find_offset(), message)

    def raise_expectation_error(self, what: str) -> NoReturn:
        shown = json.dumps(self.value, ensure_ascii=False)
        shown = shown if len(shown) <= 40 else shown[:37] + "..."
        self.raise_error(f"expected {what}, found {shown}" if self.is_present else f"missing; expected {what}")

    def _get_mapping(self) -> dict[str, Any]:
        if self.is_present and not isinstance(self.value, dict):
            self.raise_expectation_error("an object")
        return self.value or {}

    def __contains__(self, key: str) -> bool:
        return key in self._get_mapping()

    def __getitem__(self, key: str) -> Field:
        return Field(self._get_mapping().get(key), self.document, (*self.keys, key))

    def get_entries(self) -> dict[str, Field]:
        return {key: self[key] for key in self._get_mapping()}

    def check_keys(self, known: Collection[str], strict: bool = True) -> None:
        """Reject keys that are not in `known`. Unless `strict`, reject only likely misspellings of an absent key."""
        for key in self._get_mapping():
            if key not in known:
                absent = [name for name in known if name not in self]
                if strict or _core.find_nearest_name(key, absent) is not None:
                    self[key].raise_error(f"unknown key; {_core.format_suggestion(key, list(known))}")

    def get_items(self) -> list[Field]:
        if not isinstance(self.value, list):
            self.raise_expectation_error("a list")
        return [Field(item, self.document, (*self.keys, index)) for index, item in enumerate(self.value)]

    def read_string(self) -> str:
        if not isinstance(self.value, str):
            self.raise_expectation_error("a string")
        return self.value

    def read_strings(self) -> list[str]:
        return [item.read_string() for item in self.get_items()]

    def read_choice(self, known: Collection[str]) -> str:
        if not isinstance(self.value, str):
            self.raise_expectation_error(f"one of: {', '.join(known)}")
        if self.value not in known:
            self.raise_error(f"unknown name {self.value!r}; {_core.format_suggestion(self.value, list(known))}")
        return self.value

    def read_boolean(self) -> bool:
        if not isinstance(self.value, bool):
            self.raise_expectation_error("true or false")
        return self.value

    def read_number(self, minimum: float = -math.inf) -> float:
        try:
            number = math.nan if isinstance(self.value, bool) else float(self.value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not math.isfinite(number) or number < minimum:
            self.raise_expectation_error("a number" if minimum == -math.inf else f"a number, {minimum:g} or more")
        return number

    def read_integer(self, minimum: int = 0) -> int:
        """Also accepts an integral float such as `1e6`, and a number in quotes."""
        number = self.value if type(self.value) is int else self.read_number()
        if number != int(number) or not minimum <= number < 2**63:
            self.raise_expectation_error(
                "a whole number, 0 or more" if minimum == 0 else "a whole number that fits 64 bits"
            )
        return int(number)

    def read_expression_names(self) -> list[str]:
        """Return the variable names that this expression uses."""
        expression = self.read_string()
        try:
            return _core.find_expression_names(expression)
        except UsageError as error:
            self.raise_error(str(error))
