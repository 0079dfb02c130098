"""A shell process whose script starts with #! runs under that interpreter."""

import json
import sys

import pytest

HOSTILE = 'it\'s "$HOME" `id` \\ é\nswath_end'


def pipeline(user, script, arguments="", options="output=swath.STDOUT, echo=True"):
    names = ", ".join(name for name in ("text", "files", "sizes", "n") if f"{name}=" in arguments)
    user.write(
        "pipeline.py",
        f"import swath\n@swath.shell({options})\ndef step({names}): return {script!r}\n"
        f"def main(): return step({arguments})\n",
    )


@pytest.mark.on("local", "slurm")
def test_python_gets_its_arguments_in_the_environment(site, user):
    user.write("a b.txt", "one")
    user.write("c.txt", "two")
    script = f"""
        #!{sys.executable} -B
        import json, os, sys
        text, files, sizes, n = map(os.environ.get, ["text", "files", "sizes", "n"])
        swath_end = [open(name).read() for name in files.splitlines()]
        print(json.dumps([f"{{text}}", swath_end, json.loads(sizes), n, sys.dont_write_bytecode]))
    """
    files = "[swath.File('a b.txt'), swath.File('c.txt')]"
    pipeline(user, script, f"text={HOSTILE!r}, files={files}, sizes={{'k': 2}}, n=3")
    printed = user.swath("run", "pipeline.py", "--on", site.on).stdout
    assert json.loads(printed) == [HOSTILE, ["one", "two"], {"k": "2"}, "3", True]


def test_perl_gives_its_status_and_its_own_line_numbers(user):
    pipeline(user, '#!/usr/bin/env perl\n$! = 7;\ndie "no $ENV{text}";', "text='luck'")
    said = user.swath("run", "pipeline.py", code=1).stderr
    assert "exit code 7" in said
    assert "no luck at ./.swath-script line 3" in said


def test_the_script_is_no_output_and_why_shows_it_as_written(user):
    script = '#!/usr/bin/env perl\nopen F, ">out"; print F $ENV{n};'
    pipeline(user, script, "n=5", "output=['*'], publish='results'")
    user.swath("run", "pipeline.py")
    assert [path.name for path in (user.folder / "results").iterdir()] == ["out"]
    (task,) = json.loads(user.swath("why", "--json", "results/out").stdout)["tasks"]
    assert (task["script"], task["variables"]) == (script, "export n=5;")


@pytest.mark.parametrize("line", ["#!/bin/bash", "#!/usr/bin/env bash", "#!/bin/sh"])
def test_a_shell_keeps_its_arrays(user, line):
    pipeline(user, f'{line}\necho "${{text[1]}}"', "text=['a', 'b']")
    assert user.swath("run", "pipeline.py").lines == ["b"]


def test_what_the_script_loads_counts_in_the_key(user):
    library = user.write("lib/words.pl", "print 'one';")
    pipeline(user, f"#!/usr/bin/env perl\nrequire('{library}');")
    assert user.swath("run", "pipeline.py").lines == ["one"]
    assert "1 reused" in user.swath("run", "pipeline.py").stderr
    library.write_text("print 'two';")
    assert user.swath("run", "pipeline.py").lines == ["two"]


@pytest.mark.parametrize(
    ("script", "arguments", "words"),
    [
        ("#!\necho", "", "#! and no program"),
        ("#!/usr/bin/perl\n$ENV{text}", "text=['a\\nb']", "one of them has a newline"),
        ("#!/usr/bin/perl\n$ENV{text}", "text='a' * 200_000", "over 100,000 bytes"),
    ],
)
def test_what_cannot_be_passed_is_named(user, script, arguments, words):
    pipeline(user, script, arguments)
    assert words in user.swath("run", "pipeline.py", code=2).stderr


def test_a_missing_interpreter_fails_the_task_by_name(user):
    pipeline(user, "#!/usr/bin/env no-such-language\n1")
    assert "no-such-language" in user.swath("run", "pipeline.py", code=1).stderr
