"""From YAML text to a `Job`, or to one line that says what is wrong with it.

Any text in a job may be a password, so a message names the setting or the line, and never quotes a value.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from isoline.pipeline import limits
from isoline.pipeline.errors import JobError, did_you_mean, shortened
from isoline.pipeline.job.job import Job

_NAME = re.compile(r"[\w.-]*")
_HARD_SPACE = re.compile(rb"^ *(-|[\w.]+:)?\xc2\xa0", re.MULTILINE)
_FIXES = {
    "\t": "indent with spaces",
    "*": "put a glob or other text that starts with * in quotes",
    "\\": "put text with a backslash in single quotes",
} | {mark: f"put text that starts with {mark} in quotes" for mark in "!&@%`"}


def load_job(path: Path) -> Job:
    """Read and validate a job file."""
    try:
        with path.open("rb") as file:
            text = file.read(limits.MAX_JOB_BYTES + 1)
        if len(text) > limits.MAX_JOB_BYTES:
            raise JobError(f"a job file may have at most {limits.MAX_JOB_BYTES >> 10} KB")
        if found := _HARD_SPACE.search(text):
            line = text.count(b"\n", 0, found.end()) + 1
            raise JobError(f"line {line} has a no-break space, as web pages do: type an ordinary one")
        return make_job(yaml.load(text, _JobLoader))
    except OSError as error:
        raise JobError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        raise JobError(f"{path}, {_yaml_fault(error)}") from None
    except yaml.YAMLError:
        raise JobError(
            f"{path}: not YAML text in UTF-8: save it as that, with no control characters"
        ) from None
    except JobError as error:
        raise JobError(f"{path}: {error}") from None


def make_job(settings: object) -> Job:
    """Validate the settings of a job file."""
    if not isinstance(settings, Mapping):
        raise JobError(
            "a job is a set of sections, starting with `source: {path: data.csv}`; "
            "to read a data file directly, use `isoline scan`"
        )
    try:
        return Job.model_validate(settings)
    except ValidationError as error:
        raise explained(error) from None


def explained(error: ValidationError) -> JobError:
    # A misspelt name also makes the right one missing, and is the better clue.
    return JobError(_explain(min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")))


def _yaml_fault(error: yaml.MarkedYAMLError) -> str:
    """The parser's own words may quote the text, so only its marks are used."""
    end: Any = error.problem_mark
    start: Any = error.context_mark or end
    found = end.buffer[end.pointer], start.buffer[start.pointer], end.buffer[end.pointer - 1]
    fix = next((_FIXES[mark] for mark in found if mark in _FIXES), None)
    lines = (
        f"line {end.line + 1}"
        if fix or start.line == end.line
        else f"lines {start.line + 1} to {end.line + 1}"
    )
    return f"{lines}: not valid YAML: {fix or 'check the indentation, colons, quotes and brackets there'}"


def _name(text: object) -> str:
    """A setting's name, without what a missing space has joined to it, as in password=Sesame."""
    name = _NAME.findall(str(text))[0]
    return shortened(name if name == str(text) else f"{name}...")


def _explain(problem: Mapping[str, Any]) -> str:
    place = [*map(_name, problem["loc"])]
    if problem["type"] == "extra_forbidden":
        advice = "unknown setting; " + _where_instead(place)
    elif problem["type"] == "missing":
        advice = f"add this setting. {_section(place[:-1]).model_fields[place[-1]].description or ''}".strip()
    elif problem["type"] == "value_error":
        advice = problem["msg"].removeprefix("Value error, ")
    elif place == ["drift"] and isinstance(problem["input"], bool):
        advice = "it is on by default, and `drift: null` turns it off"
    elif place in (["source"], ["output"]) and isinstance(problem["input"], str):
        advice = f"should be a section, such as {{path: {'data.csv' if place == ['source'] else 'out'}}}"
    else:
        advice = _WANTED.get(problem["type"]) or problem["msg"].removeprefix("Input ")
    return f"{'.'.join(place)}: {advice}" if place else advice


_WANTED = {
    "model_type": "should be a section of `name: value` settings",
    "dict_type": "should be a section of `name: value` settings",
    "tuple_type": "should be a list such as [a, b]",
    "list_type": "should be a list such as [a, b]",
    "string_type": "should be text (put it in quotes)",
}


def _where_instead(place: list[str]) -> str:
    *parents, name = place
    if parents and name in Job.model_fields:
        return "it belongs at the top level, not indented"
    for section in "source", "detector", "drift", "output":
        if name in _section([section]).model_fields:
            return f"it belongs under {section}"
    return did_you_mean(name, _section(parents).model_fields)


def _section(place: list[str]) -> type[BaseModel]:
    section: type[BaseModel] = Job
    for name in place:
        annotation = section.model_fields[name].annotation
        kinds = (annotation, *get_args(annotation))
        section = next(kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel))
    return section


class _JobLoader(yaml.SafeLoader):
    """Safe YAML within limits, which refuses a setting given twice."""

    def __init__(self, text: bytes) -> None:
        super().__init__(text)
        self._depth = self._aliases = self._values = 0
        self._sizes: dict[int, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias = self.check_event(yaml.AliasEvent)
        before = self._values
        self._depth += 1
        if self._depth > limits.MAX_YAML_DEPTH:
            raise JobError(f"nested more than {limits.MAX_YAML_DEPTH} levels deep")
        node = super().compose_node(parent, index)
        self._depth -= 1
        if is_alias:
            self._aliases += 1
            # A node with no size yet is still open: the alias is inside it, and has no end.
            self._values += self._sizes.get(id(node), limits.MAX_YAML_VALUES)
        else:
            self._values += 1
            self._sizes[id(node)] = self._values - before
        if self._aliases > limits.MAX_YAML_ALIASES:
            raise JobError(f"more than {limits.MAX_YAML_ALIASES} YAML aliases")
        if self._values > limits.MAX_YAML_VALUES:
            raise JobError(f"more than {limits.MAX_YAML_VALUES:,} values once its aliases are written out")
        return node

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError):  # such as `!!int x`
            raise yaml.MarkedYAMLError(problem_mark=node.start_mark) from None

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        if not isinstance(node, yaml.MappingNode):
            return super().construct_mapping(node, deep)
        seen = set()
        for name, _ in node.value:
            if isinstance(name, yaml.ScalarNode):
                if name.value in seen:
                    raise JobError(
                        f"{_name(name.value)}: set twice, again on line {name.start_mark.line + 1}"
                    )
                seen.add(name.value)
        # A section with every line commented out has its defaults: only a written null turns one off.
        for index, (name, value) in reversed([*enumerate(node.value)]):
            if value.tag.endswith(":null") and not value.value:
                if name.value in ("key", "time", "label"):
                    raise JobError(f"{name.value}: has no value: name a column, or remove the line")
                if not _NAME.fullmatch(str(name.value)):
                    raise JobError(
                        f"line {name.start_mark.line + 1}: write `name: value`, with a colon and a space"
                    )
                no_settings = yaml.MappingNode("tag:yaml.org,2002:map", [])
                node.value[index : index + 1] = [(name, no_settings)] if name.value == "classifier" else []
        return super().construct_mapping(node, deep)


# As in YAML 1.2, 1e-4 is a number, while `on`, `no`, 007 and 2024-01-31 are text: they may name columns.
_JobLoader.yaml_implicit_resolvers = {}
for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]{0,30})",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}.items():
    _JobLoader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)
