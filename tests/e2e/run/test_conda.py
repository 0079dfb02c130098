"""Tasks run in conda environments, which real micromamba makes of real conda-forge packages.

The packages were fetched beforehand, and are served from a folder.
"""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from tests.support.needs import missing
from tests.support.waiting import until

JQ = "echo $CONDA_PREFIX; command -v jq; jq -n '{} + 1'"
PIPELINE = """
import swath

@swath.shell(output=swath.STDOUT)
def plain(n):
    return "echo $n"

@swath.shell(output=swath.STDOUT, conda=%r)
def add(n):
    return 'printf %%s "${GREETING-}"; "$CONDA_PREFIX/bin/jq" -n "$n + 1"'

def main():
    return (swath.Channel([1]) | plain | add).map(str.strip).view()
"""
# It notes each call, and makes half an environment while there is a file named "hold".
WRAPPER = """#!/bin/bash
echo $$ >> solves
if [ -e hold ]; then mkdir -p "$4/conda-meta"; echo "$4" >> halves; fi
while [ -e hold ]; do sleep 0.1; done
rm -rf "$4"
exec {} "$@"
"""


@pytest.fixture(scope="session")
def offline(tmp_path_factory):
    """The variables that have micromamba take conda-forge from a folder."""
    fetched = os.environ.get("SWATH_TEST_CONDA_PACKAGES")
    if not (fetched and shutil.which("micromamba")):
        missing("micromamba, and SWATH_TEST_CONDA_PACKAGES as .ci/run sets it")
    root, listings = tmp_path_factory.mktemp("conda"), {}
    for path in Path(fetched).glob("**/info/repodata_record.json"):
        record = json.loads(path.read_text())
        del record["url"], record["channel"]
        name, folder = record["fn"], root / "conda-forge" / record["subdir"]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(path.parents[2] / name)
        kind = "packages.conda" if name.endswith(".conda") else "packages"
        listings.setdefault(folder, {}).setdefault(kind, {})[name] = record
    for folder, listing in listings.items():
        (folder / "repodata.json").write_text(json.dumps(listing))
    return {
        "CONDA_CHANNELS": (root / "conda-forge").as_uri(),
        "CONDA_PKGS_DIRS": str(root / "packages"),
        "MAMBA_ROOT_PREFIX": str(root / "root"),
        "MAMBA_OFFLINE": "true",
        "MAMBA_COMPILE_PYC": "false",
    }


@pytest.fixture
def user(user, offline, home):
    wrapper = user.write(home / "bin/micromamba", WRAPPER.format(shutil.which("micromamba")))
    wrapper.chmod(0o755)
    path = f"{wrapper.parent}:{user.environment['PATH']}"
    user.environment |= offline | {"PATH": path, "HOME": str(home)}
    return user


def built(user):
    """The environments in the store, whole or not."""
    return list((user.folder / ".swath").glob("conda/*/[0-9]*/"))


@pytest.mark.on("local", "slurm")
def test_packages_are_made_once_and_count_in_the_key(site, user):
    dry = site.map("--dry-run", "--conda", "jq", JQ, ":::", "1")
    assert b"CONDA_PREFIX" in dry.stdout
    assert not (user.folder / ".swath").exists()
    prefix, program, result = site.map("--conda", "jq>=1.6 oniguruma", JQ, ":::", "1").lines
    assert (program, result) == (f"{prefix}/bin/jq", "2")
    assert prefix.startswith(f"{user.folder}/.swath/conda/")
    again = site.map("--resume", "--conda", "oniguruma, jq >= 1.6", JQ, ":::", "1", "2")
    assert "1 done, 1 reused" in again.stderr
    assert len(user.lines_of("solves")) == 1
    assert "reused" not in site.map("--resume", "--conda", "jq", JQ, ":::", "1").stderr
    assert len(built(user)) == 2
    user.swath("clean", "--all")
    assert not built(user)


def test_a_file_counts_by_what_it_says_and_a_moved_project_reruns_nothing(user):
    user.write("pipeline.py", PIPELINE % "envs/tools.yml")
    text = f"name: a\nchannels:\n  - {user.environment['CONDA_CHANNELS']}\n"
    text += "dependencies:\n  - jq\nvariables:\n  GREETING: {}\n"
    user.write("envs/tools.yml", text.format("1.10"))
    assert user.swath("run", "pipeline.py").lines == ["1.102"]
    saved = f"# tools\n{text}".format("1.10").replace("name: a", "name: b").replace("\n", "\r\n")
    user.write("envs/tools.yml", saved.encode("utf-16"))
    assert "2 reused" in user.swath("run", "pipeline.py").stderr
    assert len(user.lines_of("solves")) == 1

    user.folder = user.folder.rename(user.folder.with_name("moved"))
    assert "2 reused" in user.swath("run", "pipeline.py").stderr
    user.write("envs/tools.yml", text.format('"it\'s $HOME "'))
    done = user.swath("run", "pipeline.py")
    assert (done.lines, "1 done, 1 reused" in done.stderr) == (["it's $HOME 2"], True)


def test_an_existing_folder_is_activated_and_counts_by_its_packages(user):
    user.run(shutil.which("micromamba"), "create", "-p", "./mine", "-y", "jq")
    user.write("mine/etc/conda/activate.d/a.sh", 'export GREETING="$GREETING there "; false')
    user.write("mine/etc/conda/env_vars.d/a.json", '{"GREETING": "hello"}')
    user.write("pipeline.py", PIPELINE % "mine")
    assert user.swath("run", "pipeline.py").lines == ["hello there 2"]
    assert "hello there 2" in user.swath("debug", "--task", "add[0]").lines
    user.run(shutil.which("micromamba"), "install", "-p", "./mine", "-y", "tzdata")
    assert "1 done, 1 reused" in user.swath("run", "pipeline.py").stderr
    assert not built(user)


def test_a_node_that_lacks_the_environment_runs_no_task(user):
    user.write("mine/conda-meta/history", "")
    setup = ("--setup", "rm -rf mine")
    done = user.swath("map", "--conda", "mine", *setup, "touch ran{}", ":::", "1", code=2)
    assert "mine/conda-meta" in done.stderr
    assert not (user.folder / "ran1").exists()


def test_a_python_task_imports_from_the_environment_and_from_the_project(user):
    user.write("helper.py", "WORD = 'ours'")
    user.write(
        "pipeline.py",
        """import helper, swath
@swath.python(conda="six")
def look():
    import os, six, ssl, sys
    prefix = os.environ["CONDA_PREFIX"]
    return helper.WORD, [p.startswith(prefix) for p in (six.__file__, ssl.__file__, sys.executable)]
def main(): return look().view()
""",
    )
    assert user.swath("run", "pipeline.py").lines == ["('ours', [True, True, True])"]


def test_a_failed_solve_has_the_solvers_words_and_leaves_nothing(user):
    user.write("pipeline.py", PIPELINE % "jq=0.0.1")
    said = user.swath("run", "pipeline.py", code=2).stderr
    assert "cannot make the conda environment jq=0.0.1. micromamba says" in said
    assert "jq =0.0.1" in said
    assert [path.name[:6] for path in user.stored() if path.is_file()] == ["store-"]
    assert not built(user)


def start_held(user):
    user.write("hold", "")
    maker = user.start_swath("map", "--conda", "jq", JQ, ":::", "1")
    until(lambda: user.lines_of("halves"))
    return maker


def test_a_second_run_waits_for_the_first_and_uses_what_that_makes(user):
    first = start_held(user)
    second = user.start_swath("map", "--conda", "jq", JQ, ":::", "1")
    assert b"waiting for another run" in second.stderr.readline()
    (user.folder / "hold").unlink()
    assert user.finish(first).lines == user.finish(second).lines
    assert len(user.lines_of("solves")) == len(built(user)) == 1


def test_what_a_killed_maker_left_is_never_used(user):
    first = start_held(user)
    first.kill()
    os.killpg(int(user.lines_of("solves")[0]), signal.SIGKILL)
    (user.folder / "hold").unlink()
    assert user.swath("map", "--conda", "jq", JQ, ":::", "1").lines[-1] == "2"
    assert [path.name for path in built(user)] == ["2"]


def test_ctrl_c_ends_the_solver_and_leaves_nothing(user):
    first = start_held(user)
    first.send_signal(signal.SIGINT)
    user.finish(first, code=130)
    assert not built(user)
    assert not os.path.exists(f"/proc/{user.lines_of('solves')[0]}")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--conda=-c conda-forge jq"], "-c is not a package"),
        (["--conda=absent.yml"], "cannot read absent.yml"),
        (["--conda=bare.yml"], "bare.yml lists no packages"),
        (["--conda=broken.yml"], "broken.yml is not valid YAML"),
        (["--conda=envs/absent"], "it does not exist"),
        (["--conda=jq", "--container=a.sif"], "cannot be used together"),
    ],
)
def test_a_mistake_is_named_before_anything_is_made(user, flags, words):
    user.write("bare.yml", "- jq")
    user.write("broken.yml", "dependencies:\n\t- jq")
    assert words in user.swath("map", *flags, "true", ":::", "1", code=2).stderr
    assert not (user.folder / ".swath").exists()
