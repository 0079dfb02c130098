"""Real HTCondor with transfer = true. The testbed hides /tmp, where the user works, from jobs."""

from pathlib import Path

import pytest

from tests.support.sharing import share_a_value
from tests.support.sites.htcondor import OVER_MEMORY, Pool

pytestmark = pytest.mark.on("htcondor")

GREETINGS = Path(__file__).parents[3] / "examples" / "greetings.py"
TRANSFER = "[backend.htcondor]\ntransfer = true\n"

FILES = """
import os
from pathlib import Path

import swath


@swath.shell(output={"big": "big, one.txt", "tree": "tree"}, scratch=False)
def make(reads: swath.File, reference: swath.File, home: str):
    return '''
        [ ! -e "$home" ]
        for n in $(seq 30000); do echo "$n"; done > "big, one.txt"
        mkdir -p tree/empty; cp "big, one.txt" tree/copy
        "$reference/tool" "$reads" "$reference/linked/note" > tree/seen
    '''


@swath.python
def check(big: Path, tree: Path, home: str):
    import helpers.words

    assert not os.path.exists(home) and (tree / "empty").is_dir()
    assert big.read_text() == (tree / "copy").read_text()
    return helpers.words.join(len(big.read_text().split()), *(tree / "seen").read_text().split())


@swath.shell(output=swath.STDOUT)
def count(part: swath.File):
    return 'head -n 1 "$part"; wc -l < "$part"'


@swath.shell(output="kept", publish="results")
def keep(index: int):
    return "head -c 100000 /dev/zero > kept"


def main():
    items = swath.Channel({"reads": Path(sample, "reads $(x),y.fq")} for sample in "AB")
    made = make.options(group=2)(items, reference=Path("reference"), home=os.getcwd())
    checked = check(made, home=os.getcwd())
    counted = swath.Channel([Path("lines")]).split_lines(40_000) | count
    return checked.view(), counted.map(str.split).view(), swath.Channel([0]) | keep
"""


def left_in_store(user):
    return [path.name for path in user.stored() if path.name.startswith(("outgoing", "environ"))]


def test_the_pipeline_runs_on_a_pool_with_no_shared_filesystem(site, user):
    user.write("greetings.py", GREETINGS.read_text())
    words = ("run", "greetings.py", "n_tasks=12", "--on", "htcondor")
    with Pool().without_shared_filesystem():
        assert "Set transfer = true" in user.swath(*words, code=2).stderr
        user.write("swath.toml", TRANSFER)
        done = user.swath(*words)
    greetings = [line for line in done.lines if line.startswith("Hello")]
    assert sorted(greetings) == sorted(f"Hello from task {n}!" for n in range(1, 13))
    assert not left_in_store(user)
    assert not [path for path in user.stored() if path.suffix == ".out"]
    assert "24 reused" in user.swath(*words).stderr


def test_commands_get_their_environment_and_bring_their_output_back(site, user):
    user.folder = user.folder.rename(user.folder.with_name('it\'s "é" $(x), a=b; c\\d #1'))
    user.environment |= {"PWD": str(user.folder), "FOLDER": str(user.folder), "WORD": "a\n'b"}
    user.write("swath.toml", TRANSFER)
    command = '[ ! -e "$FOLDER" ] && touch ~/cache made && echo {} "$WORD" $SET && [ {} != 55 ]'
    flags = ("--name", "a, $(b)", "--setup", "export SET=up", "--count", "60")
    done = site.map(*flags, command, code=1)
    assert done.stdout.decode() == "".join(f"{n} a\n'b up\n" for n in range(60))
    assert done.stderr.count("files that they write do not") == 1
    assert "[55] failed with exit code 1" in done.stderr
    assert sorted(path.name for path in user.folder.iterdir()) == [".swath", "swath.toml"]
    assert not left_in_store(user)
    assert not site.queued()


def test_files_and_modules_of_every_kind_travel(site, user):
    user.write("swath.toml", TRANSFER)
    user.write("flow.py", FILES)
    user.write("helpers/__init__.py", "")
    user.write("helpers/words.py", "def join(*words):\n    return '+'.join(map(str, words))\n")
    user.write("lines", "".join(f"{n}\n" for n in range(100_000)))
    user.write("A/reads $(x),y.fq", "first\n")
    user.write("elsewhere/reads $(x),y.fq", "second\n")
    user.write("elsewhere/note", "noted\n")
    user.write("reference/tool", '#!/bin/sh\ncat "$@"\n').chmod(0o755)
    # HTCondor follows no link to a folder, and cannot fill its copy of a read-only one.
    (user.folder / "B").symlink_to("elsewhere")
    (user.folder / "reference/linked").symlink_to("../elsewhere")
    (user.folder / "reference").chmod(0o555)
    printed = user.swath("run", "flow.py", "--on", "htcondor").stdout.decode()
    assert "30000+first+noted" in printed
    assert "30000+second+noted" in printed
    for first, lines in ((0, 40_000), (40_000, 40_000), (80_000, 20_000)):
        assert f"['{first}', '{lines}']" in printed
    assert (user.folder / "results/kept").read_bytes() == bytes(100_000)
    assert not left_in_store(user)
    assert (user.folder / "elsewhere/note").exists()


def test_an_element_gets_only_its_part_of_a_large_manifest(site, user):
    user.write("swath.toml", TRANSFER)
    commands = "".join(f"echo {n}; cat ../manifest-* | wc -c # {'x' * 300_000}\n" for n in range(5))
    lines = site.map("--group", "1", stdin=commands.encode()).lines
    assert lines[::2] == ["0", "1", "2", "3", "4"]
    assert max(map(int, lines[1::2])) < 700_000


def test_a_memory_hold_brings_no_log_back_and_still_fails_only_the_culprit(site, user):
    user.write("swath.toml", TRANSFER)
    flags = ("--memory", "100M", "--group", "3", "--count", "3")
    done = site.map(*flags, "[ {} != 1 ] && echo {} || " + OVER_MEMORY, code=1)
    assert done.lines == ["0", "2"]
    assert "2 done, 1 failed" in done.stderr
    assert "[1] ran out of memory" in done.stderr
    assert not site.queued()


def test_what_a_failing_job_script_said_comes_back(site, user):
    user.write("swath.toml", TRANSFER + 'python = "/no/python"\n')
    done = site.map("--group", "1", "--count", "3", "echo {}", code=2)
    assert "there is no /no/python here" in done.stderr
    assert not site.queued()


def test_a_new_driver_adopts_jobs_whose_files_are_yet_to_go_out(site, user):
    user.write("swath.toml", TRANSFER)
    words = ("--resume", "--cluster-options", "hold=true", "--count", "2", "echo {}")
    first = site.start_map(*words)
    assert any(b"held: submitted on hold" in line for line in first.stderr)
    first.kill()
    first.wait()
    second = site.start_map(*words)
    assert any(b"taking over" in line for line in second.stderr)
    user.run("condor_release", *site.queued())
    assert user.finish(second).lines == ["0", "1"]
    assert len(user.status()["jobs"]) == 1
    assert not left_in_store(user)


def test_a_shared_value_is_transferred(site, user):
    user.write("swath.toml", "[backend.htcondor]\ntransfer = true\n")
    share_a_value(user, on="htcondor")
