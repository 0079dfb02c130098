"""Whatever a run does, the user's files stay, but for one at an output's very destination.

It uses only swath's public names, so it can be tried on any release.
"""

import os
import random
from contextlib import suppress
from pathlib import Path

import pytest

import swath

pytestmark = pytest.mark.usefixtures("here")

FOLDERS = ["a", "b", "a/a", "a/b", "b/a"]
NAMES = ["a.txt", "b.txt"]
MADE = [*NAMES, "a/a.txt", "a/b.txt", "b/a.txt", "a/b/a.txt"]  # what a task may write
SIZES = [3, 70_000]  # in the log, and in the store


class Project:
    def __init__(self, seed):
        self.random = pick = random.Random(seed)
        for folder in FOLDERS:
            os.makedirs(folder, exist_ok=True)
        paths = [os.path.join(folder, name) for folder in ["", *FOLDERS] for name in NAMES]
        self.files = pick.sample(paths, 8)
        for path in self.files:
            Path(path).write_text(f"the user's {path}\n" * pick.choice([1, 5000]))
        os.symlink(pick.choice(FOLDERS), "alias")
        os.symlink(os.path.abspath(pick.choice(self.files)), "shortcut.txt")
        for path in pick.sample(sorted(set(paths) - set(self.files)), 2):
            os.symlink(os.path.abspath(pick.choice(self.files)), path)
        self.store = pick.choice([".swath", "a/store", "a/b/store", "alias/store"])

    def an_input(self):
        linked = [f"alias/{name}" for name in NAMES if os.path.isfile(f"alias/{name}")]
        return self.random.choice([*self.files, *linked, "shortcut.txt", "a/b", "b/a"])

    def a_step(self):
        """Returns a process, and the paths where its files may arrive."""
        pick = self.random
        made = pick.choice(MADE)
        top = made.partition("/")[0]
        output = pick.choice([made, top, ["*"], ["**/*.txt"], {"all": top, "one": made}])
        script = f'mkdir -p "$(dirname {made})"; head -c {pick.choice(SIZES)} /dev/urandom > {made}'
        arrivals = [made]
        if pick.random() < 0.3:  # the output is, or lies behind, a link to the input
            script, output = 'cp -rP "$given" copy', pick.choice(["copy", ["copy/*.txt"]])
            arrivals = []
        script += "; exit 1" * (pick.random() < 0.1)
        folder = pick.choice([".", ".", "alias", *FOLDERS])
        process = swath.shell(output=output, publish=folder)(lambda given, after=None: script)
        return process, [os.path.join(folder, name) for name in arrivals]

    def run(self):
        """Returns the inputs, and the resolved destinations."""
        inputs = [self.an_input(), self.an_input()]
        (first, near), (second, far) = self.a_step(), self.a_step()
        channel = swath.Channel([Path(inputs[0])]) | first
        if self.random.random() < 0.5:  # then the second input shows only after the first task
            channel = channel.map(lambda _: Path(inputs[1])) | second
        else:
            channel = [channel, second(given=Path(inputs[1]))]
        destinations = {place_of(path) for path in near + far}
        with suppress(swath.SwathError):
            swath.run(channel, store=self.store, quiet=True)
        return inputs, destinations


def place_of(path):
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def content_of(path):
    with suppress(OSError):
        return os.readlink(path) if os.path.islink(path) else Path(path).read_bytes()
    return None


def files_in(folder):
    for top, folders, names in os.walk(os.path.realpath(folder)):
        links = [name for name in folders if os.path.islink(f"{top}/{name}")]
        yield from (f"{top}/{name}" for name in names + links)


def reached_by(path):
    """Every file and link that reading this input touches."""
    members = files_in(path) if os.path.isdir(path) else [place_of(path)]
    return {each for member in members for each in (member, os.path.realpath(member))}


@pytest.mark.parametrize("seed", range(int(os.environ.get("SWATH_TEST_PROJECTS", 30))))
def test_no_run_harms_a_file(seed):
    project = Project(seed)
    own = {path: content_of(path) for path in files_in(".")}
    for _ in range(2):  # the second run meets the store and the results of the first
        runs = {path: content_of(path) for path in files_in(f"{project.store}/runs")}
        reached = {path: reached_by(path) for path in {*project.files, *FOLDERS, "shortcut.txt"}}
        reached |= {f"alias/{name}": reached_by(f"alias/{name}") for name in NAMES}
        inputs, destinations = project.run()
        protected = {each for path in inputs for each in reached[path]}
        for path, content in list(own.items()):
            if content_of(path) != content:
                assert path in destinations - protected, f"{path} was harmed. Inputs: {inputs}"
                del own[path]
        assert {path: content_of(path) for path in runs} == runs
        assert not [path for path in files_in(".") if "/.swath-" in path]
