"""What a shell task's key covers besides its script, and the names that bash keeps for itself."""

import os
from pathlib import Path

import pytest

import swath
from swath import STDOUT, Channel, SwathError
from tests.support.bench import keys

pytestmark = pytest.mark.usefixtures("here")

FILES = {
    "bin/tool": '#!/bin/bash\n. "$(dirname "$0")/../lib/common"\n',
    "bin/deep.sh": 'DIR="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"\n"$DIR/tool"\n',
    "bin/my step.sh": "",
    "lib/common": "",
    "lib/set-up.sh": "export PATH=$HERE/bin:$PATH",
    "py/count.py": "import helper\nfrom package import inner\n",
    "py/helper.py": "",
    "py/unused.py": "",
    "py/package/inner.py": "from . import near",
    "py/package/near.py": "",
    "r/plot.R": 'source(file.path(folder, "theme.R"))',
    "r/theme.R": "",
    "sum.awk": "",
    "data.txt": "",
    "env/pyvenv.cfg": "",
    "env/bin/installed": "#!/bin/sh\n",
}


@pytest.mark.parametrize(
    ("script", "settings", "edited", "counts"),
    [
        ("$HERE/bin/tool x", {}, "bin/tool", True),
        ("$HERE/bin/tool x", {}, "lib/common", True),
        ("$HERE/bin/tool x", {}, "bin/deep.sh", False),
        ('bash -e "${HERE}"/bin/deep.sh', {}, "lib/common", True),
        ('sh "$HERE/bin/my step.sh"', {}, "bin/my step.sh", True),
        ('sh "$folder/deep.sh"', {}, "bin/deep.sh", True),
        ("d=$HERE/bin; x=$(cat in | $d/tool)", {}, "bin/tool", True),
        ('cd "$HERE" && ./bin/tool', {}, "bin/tool", True),
        ("for s in a b; do sh $HERE/bin/$s.sh; done", {}, "bin/deep.sh", True),
        ('xargs bash -c "source $HERE/lib/common; true"', {}, "lib/common", True),
        ("awk --file=$HERE/sum.awk $HERE/data.txt", {}, "sum.awk", True),
        ("awk --file=$HERE/sum.awk $HERE/data.txt", {}, "data.txt", False),
        ("echo > $HERE/sum.awk", {}, "sum.awk", False),
        ('cp made "$HERE/bin/tool"; $HERE/bin/tool', {}, "bin/tool", False),
        ("cp $HERE/bin/tool mine", {}, "bin/tool", True),
        ("cat sum.awk", {}, "sum.awk", False),
        ("python3 $HERE/py/count.py", {}, "py/helper.py", True),
        ("python3 $HERE/py/count.py", {}, "py/package/near.py", True),
        ("python3 $HERE/py/count.py", {}, "py/unused.py", False),
        ('python3 "$given"', {}, "py/helper.py", True),
        ("PYTHONPATH=$HERE/py python -m count", {}, "py/helper.py", True),
        ("python -c 'import helper'", {"env": {"PYTHONPATH": "$HERE/py"}}, "py/helper.py", True),
        ("Rscript $HERE/r/plot.R", {}, "r/theme.R", True),
        ("tool", {"env": {"PATH": "$HERE/bin:$PATH"}}, "bin/tool", True),
        ("installed", {"env": {"PATH": "$HERE/env/bin:$PATH"}}, "env/bin/installed", False),
        ("$TOOL", {"env": {"TOOL": "$HERE/bin/tool"}}, "bin/tool", True),
        ("true", {"setup": "source lib/set-up.sh"}, "lib/set-up.sh", True),
        ("tool", {"setup": "source lib/set-up.sh"}, "bin/tool", True),
        ("true", {"check": "$HERE/bin/tool"}, "bin/tool", True),
    ],
)
def test_a_script_of_the_project_counts_however_it_is_named(
    here, monkeypatch, script, settings, edited, counts
):
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
        Path(name).chmod(0o755 if text.startswith("#!") else 0o644)
    monkeypatch.setenv("HERE", str(here))
    given = {"given": Path("py/count.py")} if "given" in script else {}
    channel = swath.shell(**settings)(lambda **_: script)(folder=f"{here}/bin", **given)
    before = keys(channel)
    os.utime(edited, (1, 1))
    assert keys(channel) == before
    Path(edited).write_text(FILES[edited] + "\n# edited")
    assert (keys(channel) != before) == counts


def test_a_dicts_order_counts_only_if_the_script_can_see_it():
    items = Channel([{"d": {"b": 1, "a": 2}}, {"d": {"a": 2, "b": 1}}, {"d": {"b": 2, "a": 1}}])
    for script, different in (("echo ${d[a]}", 2), ("echo ${!d[@]}", 3)):
        assert len(set(keys(items | swath.shell(lambda d, text=script: text)))) == different
    assert len(set(keys(items | swath.shell(lambda d: f"echo '{[*d]}'")))) == 3
    assert len(set(keys(items | swath.python(lambda d: 0)))) == 3


def test_a_variable_that_env_names_counts_by_its_value(monkeypatch):
    channel = swath.shell(env={"REF": "$GENOME/a", "PATH": "/x:$PATH"})(lambda: "true")()
    monkeypatch.setenv("GENOME", "/one")
    before = keys(channel)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/more")
    assert keys(channel) == before
    monkeypatch.setenv("GENOME", "/two")
    assert keys(channel) != before


def test_an_image_that_is_a_file_counts_as_one(here):
    channel = swath.shell(container=str(here / "tools.sif"))(lambda: "true")()
    Path("tools.sif").write_text("one")
    before = keys(channel)
    Path("tools.sif").write_text("other")
    assert keys(channel) != before


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("PATH", "true"),
        ("IFS", "true"),
        ("HOME", "echo $HOME"),
        ("UID", "echo $UID"),
        ("GROUPS", "echo ${GROUPS[@]}"),
        ("SECONDS", "sleep $((SECONDS + 1))"),
        ("_", 'echo "$_"'),
    ],
)
def test_an_argument_that_bash_would_take_for_its_own_is_refused(name, script):
    with pytest.raises(SwathError, match=f"the argument {name} .* Give it another"):
        keys(swath.shell(lambda **_: script)(**{name: "1"}))


def test_such_an_argument_can_still_be_written_into_the_script():
    say = swath.shell(output=STDOUT)(lambda UID, RANDOM, _: f"echo {UID} {RANDOM}")
    assert swath.run(say(UID=7, RANDOM=8, _=9)).results == ["7 8\n"]
