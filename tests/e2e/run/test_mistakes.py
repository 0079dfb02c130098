"""A mistake that can be known stops a run before it starts. A later one throws no work away."""

import signal

import pytest

from tests.support.waiting import until

SMALL = """\
import swath

@swath.shell(label="big", echo=True)
def {name}(n):
    return "echo $SWATH_MEMORY_MB"

def main():
    return swath.Channel([1]) | {name}
"""


def test_a_table_that_matches_no_process_is_refused_unless_another_workflow_has_it(user):
    user.write("lab/a.py", SMALL.format(name="align"))
    user.write("lab/swath.toml", "[label.big]\nmemory = '50M'")
    user.write("swath.toml", "[process.aling]\ncpus = 1\n[process.count]\nmemory = '60M'")
    done = user.swath("run", "lab/a.py", code=2)
    assert "swath.toml has [process.aling], but there is none. Did you mean 'align'?" in done.stderr
    assert "[process.count]" in done.stderr
    assert not user.stored()
    assert user.swath("map", "echo", ":::", "1").lines == ["1"]

    user.write("swath.toml", "[process.count]\nmemory = '60M'")
    other = user.write("more/b.py", SMALL.format(name="count"))
    done = user.swath("run", "lab/a.py", "--quiet")
    assert (done.lines, done.stderr) == (["50"], "")

    elsewhere = other.rename(user.folder.parent / "b.py")
    assert user.swath("run", str(elsewhere), "--fresh").lines == ["60"]
    assert "[process.count], but there is none" in user.swath("run", "lab/a.py").stderr


def test_a_label_that_looks_misspelt_is_named(user):
    user.write("a.py", SMALL.format(name="align"))
    user.write("swath.toml", "[label.bigg]\ncpus = 1\n[label.small]\ncpus = 1")
    said = user.swath("run", "a.py", "--quiet").stderr
    assert (
        said == "swath: the label 'big' has no table, and nothing has [label.bigg] of swath.toml.\n"
    )


LATE = """\
import os, swath

@swath.shell(output="{n}.txt", group=1, check=lambda output: output.read_text())
def work(n, home):
    return '''echo $n >> "$home/began"
        until [ -e "$home/gate$n" ]; do sleep 0.1; done; echo $n > $n.txt'''

@swath.shell
def after(file): return "true"

def fine(file):
    assert os.path.exists("fixed"), "not yet"
    return file

def main(mistake):
    step = work.options(publish="out") if mistake == "publish" else work
    files = step(swath.Channel(range(4)), home=os.getcwd())
    if mistake == "request":
        return files | after.options(nodes=1 if os.path.exists("fixed") else 2)
    return files.map(fine) if mistake == "map" else files
"""


def run_into(mistake, user, *flags):
    user.write("late.py", LATE)
    command = ("run", "late.py", f"mistake={mistake}", "--jobs", "2", *flags)
    driver = user.start_swath(*command)
    until(lambda: len(user.lines_of("began")) == 2)
    user.write("out", "in the way")
    user.write("gate0", "")
    said = []
    for line in driver.stderr:
        said.append(line.decode())
        if "waiting for the tasks that have begun" in said[-1]:
            return command, driver, "".join(said)
    raise AssertionError(said)


@pytest.mark.on("local", "slurm")
def test_running_tasks_finish_after_a_function_has_raised(site, user):
    finishes_and_is_reused("map", "map raised AssertionError: not yet", site, user)


@pytest.mark.parametrize(
    ("mistake", "words"), [("publish", "cannot publish out/0.txt"), ("request", "2 nodes")]
)
def test_running_tasks_finish_after_other_mistakes(site, user, mistake, words):
    finishes_and_is_reused(mistake, words, site, user)


def finishes_and_is_reused(mistake, words, site, user):
    command, driver, said = run_into(mistake, user, "--on", site.on)
    assert words in said
    for name in ("gate1", "gate2", "gate3"):
        user.write(name, "")
    user.finish(driver, code=2)
    assert not site.queued()
    assert "3" not in user.lines_of("began")
    (user.folder / "out").rename(user.folder / "fixed")
    user.swath(*command)
    assert sorted(user.lines_of("began")) == ["0", "1", "2", "3"]


def test_ctrl_c_ends_the_wait_after_a_mistake(site, user):
    _, driver, _ = run_into("map", user)
    driver.send_signal(signal.SIGINT)
    user.finish(driver, code=130)
    assert not site.queued()
