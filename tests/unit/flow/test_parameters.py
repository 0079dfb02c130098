"""A workflow's parameters: their help, and their values from a file."""

import dataclasses
import datetime
import enum
import re
from pathlib import Path
from typing import Any, Literal

import pytest

from swath import File, SwathError
from swath.api.parameter_files import arguments_from


class Mode(enum.Enum):
    FAST = "fast"


@dataclasses.dataclass
class Site:
    name: str
    folder: Path


def read(name, text, annotation):
    def main(x): ...

    main.__annotations__ = {"x": annotation}
    Path(name).write_bytes(text.encode())
    return arguments_from(name, main, but=())["x"]


@pytest.mark.parametrize(
    ("typed", "annotation", "value"),
    [
        *((t, str, t) for t in ("no", "007", "1e-3", "1.10", "2024-01-02", "1:30", "0x1F", "on")),
        *((t, Any, t) for t in ("no", "007", "2024-01-02", "1:30")),
        ("no", bool, False),
        ("010", int, 10),
        ("1e23", int, 10**23),
        ("1e-3", float, 0.001),
        ("1", float, 1.0),
        ("2024-01-02", datetime.date, datetime.date(2024, 1, 2)),
        ("[1e-3, True, ~, '5', {1: 5}]", Any, [0.001, True, None, "5", {1: 5}]),
        ("[NO, 01, 1.10]", list[str], ["NO", "01", "1.10"]),
        ("1, 2", list[int], [1, 2]),
        ("[1, 2]", tuple[str, int], ("1", 2)),
        ("{007: 010}", dict[str, int], {"007": 10}),
        ("{<<: {a: 1, b: 1}, b: 2}", dict[str, int], {"a": 1, "b": 2}),
        ("", int | None, None),
        ("'null'", str | None, "null"),
        ("5", str | int, 5),
        ("007", int | str, "007"),
        ("fast", Mode, Mode.FAST),
        ("1.10", Literal["1.1", "1.10"], "1.10"),
        ("a/b", Path, Path("a/b")),
        ("{name: a, folder: b}", Site, Site("a", Path("b"))),
    ],
)
def test_only_the_annotation_says_what_a_value_of_yaml_is(here, typed, annotation, value):
    assert repr(read("p.yaml", f"x: {typed}\n", annotation)) == repr(value)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.toml", "\ufeff# note\r\nx = [1, 2.5]\r\n"),
        ("p.JSON", '\ufeff{\r\n\t"x": [1, "2.5"]}'),
        ("p.yml", "\ufeff---\r\nx:\r\n- 1  # note\r\n- 2.5\r\n"),
    ],
)
def test_each_format_gives_the_same(here, name, text):
    assert repr(read(name, text, list[float])) == "[1.0, 2.5]"


@pytest.mark.parametrize(
    ("name", "text", "annotation", "words"),
    [
        ("p.toml", "x = 1.5", int, "cannot use 1.5 for x: it is not a whole number"),
        ("p.toml", "x = true", int, "cannot use True for x"),
        ("p.toml", "x = 1.10", str, "for x: it is not text. Put it in quotes"),
        ("p.toml", "x = 5", File, "for x: it is not text"),
        ("p.toml", "x = [1]", int, "for x: it is not one value"),
        ("p.toml", "x = [1, 'b']", list[int], "for x: 'b' is not a whole number"),
        ("p.toml", "x = [1]", tuple[int, int], "for x: it does not have 2 values"),
        ("p.toml", "[x]\nname = 'a'", Site, "for x: Object missing required field `folder`"),
        ("p.toml", "xx = 1", int, "there is no parameter 'xx'. Did you mean 'x'?"),
        ("p.toml", "cpus = 1", int, "That is a setting"),
        ("p.json", '{"x": null}', int, "for x: it has no value"),
        ("p.json", '{"x": 1, "x": 2}', int, "x is given twice"),
        ("p.json", '{"x": 1,}', int, "is not valid JSON"),
        ("p.json", "[1]", int, "does not give values by name"),
        ("p.yaml", "x:", str, "for x: it has no value"),
        ("p.yaml", "x: 1\nx: 2", int, "x is given twice"),
        ("p.yaml", "x: \u201ca\u201d", str, "for x: it has curly quotes"),
        ("p.yaml", "\nx: *.fq", str, "line 2 is not valid YAML"),
        ("p.yaml", "x: !!python/name:os.sep", str, "is not valid YAML"),
        ("p.yaml", "x:\n  -\xa0a\n  -\xa0b", list[str], "for x: it has a no-break space"),
        ("p.yaml", "x: 02/01/2024", datetime.date, "not a date written as 2024-01-31"),
        ("p.yaml", "```yaml\nx: 1\n```", int, "Remove the lines of ```"),
        ("p.yaml", "x: \0", str, "is not valid YAML"),
        ("p.yaml", "x: &a [*a]", list, "the value of x contains itself"),
        ("p.txt", "x = 1", int, "must end in .toml, .json"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(here, name, text, annotation, words):
    with pytest.raises(SwathError, match=rf"^{name}.*{re.escape(words)}"):
        read(name, text, annotation)


WORKFLOW = '''\
from typing import Literal
import swath

def main(sheet: swath.File, min_depth=10, mode: Literal["a", "b"] = "a", tags: list[str] = ["x y"]):
    """Call variants.

    It needs a sheet.
    """
    return swath.Channel([f"{sheet.name} {min_depth + 1} {mode}"]).view()
'''


def test_a_word_wins_over_a_file_and_a_later_file_over_an_earlier(user):
    user.write("w.py", WORKFLOW)
    user.write("a.toml", "sheet = 's.csv'\nmin_depth = 1\nmode = 'a'")
    user.write("b.yaml", "min-depth: 2\nmode: wrong")
    done = user.swath("run", "w.py", "mode=b", "--params", "a.toml", "--params", "b.yaml")
    assert done.lines == ["s.csv 3 b"]


def test_help_with_a_file_describes_its_function_and_calls_nothing(user):
    user.write("w.py", WORKFLOW)
    assert [" ".join(line.split()) for line in user.swath("run", "w.py", "--help").lines[2:12]] == [
        *("Call variants.", "", "It needs a sheet.", "", "Parameters:"),
        "sheet=File required",
        "min_depth=int default: 10",
        "mode={a,b} default: a",
        "tags=list[str] default: 'x y'",
        "",
    ]
    assert not user.stored()
    assert "cannot read absent.py" in user.swath("run", "-h", "absent.py", code=2).stderr
