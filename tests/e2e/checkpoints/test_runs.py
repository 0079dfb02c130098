"""Which task of which run gets a checkpoint, and when `swath clean` removes it."""

import json

import pytest

from tests.e2e.checkpoints.steps import FAILING, GATED, await_saved, homes, interrupt, starts

FLOW = """
import swath

@swath.shell(checkpoint=True)
def climb(name: str, gate: str):
    return '''
        echo $name >> "$SWATH_CHECKPOINT/steps"  # VERSION
        test -e "$gate"
        cat "$SWATH_CHECKPOINT/steps" >> "$gate"
    '''

def main(names: str, gate: str):
    return climb(swath.Channel(list(names)), gate=gate)
"""


def mapped(user, *words, code=0):
    return user.swath("map", "--checkpoint", *words, code=code)


def test_after_ctrl_c_each_task_goes_on_wherever_it_now_stands(user):
    driver = user.start_swath("map", "--checkpoint", GATED, ":::", "a")
    await_saved(user)
    interrupt(user, driver)
    user.write("gate", "")
    done = mapped(user, "--resume", "-k", GATED, ":::", "new", "a")
    assert done.lines == ["new 1", "a 2"]
    assert not homes(user)


def test_an_adopted_task_keeps_its_folder_also_one_that_its_run_took_over(user):
    command = GATED + "; [ $n = 3 ]"
    user.write("gate", "")
    mapped(user, command, ":::", "a", code=1)
    (user.folder / "gate").unlink()
    words = ("--resume", "--retries", "1", command, ":::", "a")
    driver = user.start_swath("map", "--checkpoint", *words)
    starts(user, 2)
    driver.kill()
    driver.wait()
    user.write("gate", "")
    assert mapped(user, *words).lines == ["a 3"]
    assert not homes(user)


def test_equal_tasks_each_keep_their_own(user):
    command = (
        "[ -e gate -o $SWATH_INDEX != 0 ] || exit 1; x=$SWATH_CHECKPOINT/x; "
        'echo $SWATH_INDEX >> "$x"; [ -e gate ] && xargs < "$x" && : {}'
    )
    mapped(user, command, ":::", *"aaa", code=1)
    user.write("gate", "")
    done = mapped(user, "--resume", "-k", command, ":::", *"aaaa")
    assert done.lines == ["0", "1 1", "2 2", "3"]


def test_a_live_run_keeps_its_own(user):
    first = user.start_swath("map", "--checkpoint", "--name", "one", GATED, ":::", "a")
    await_saved(user)
    second = user.start_swath("map", "--checkpoint", "--name", "two", "--resume", GATED, ":::", "a")
    assert len({folder for _, _, folder in starts(user, 2)}) == 2
    user.write("gate", "")
    assert user.finish(first).lines == ["a 1"]
    done = user.finish(second)
    assert done.lines == ["a 1"]
    assert "run one has checkpoints of these tasks and has not ended" in done.stderr


def test_without_resume_it_starts_anew_and_the_older_one_is_not_used_again(user):
    mapped(user, "--retries", "2", FAILING, ":::", "a", code=1)
    assert "they start anew" in mapped(user, FAILING, ":::", "a", code=1).stderr
    user.write("gate", "")
    assert mapped(user, "--resume", FAILING, ":::", "a").lines == ["a 2"]
    assert len(homes(user)) == 1
    user.swath("clean", "--older-than", "30d")
    assert not homes(user)


def test_forgetting_resume_costs_nothing_until_the_new_run_saves(user):
    command = "[ -e broken ] && exit 1; " + FAILING
    mapped(user, command, ":::", "a", code=1)
    broken = user.write("broken", "")
    mapped(user, command, ":::", "a", code=1)
    broken.rename(user.folder / "gate")
    assert mapped(user, "--resume", command, ":::", "a").lines == ["a 2"]


@pytest.mark.parametrize(
    ("version", "flags", "steps"), [("1", (), "aab"), ("2", (), "ab"), ("1", ("--fresh",), "ab")]
)
def test_a_workflow_goes_on_unless_the_task_was_edited(user, version, flags, steps):
    gate = f"gate={user.folder}/gate"
    user.write("flow.py", FLOW.replace("# VERSION", "; : 1"))
    user.swath("run", "flow.py", "names=a", gate, code=1)
    user.write("flow.py", FLOW.replace("# VERSION", f"; : {version}"))
    user.write("gate", "")
    user.swath("run", "flow.py", "names=ba", gate, *flags)
    assert "".join(sorted(user.lines_of("gate"))) == steps


def test_clean_removes_one_with_the_last_run_that_had_it(user):
    mapped(user, "--name", "one", FAILING, ":::", "a", code=1)
    mapped(user, "--name", "two", "--resume", FAILING, ":::", "a", code=1)
    user.swath("clean", "one")
    assert "would remove checkpoints" in user.swath("clean", "two", "--dry-run").stdout.decode()
    assert len(homes(user)) == 1
    user.swath("clean", "two")
    assert not homes(user)


def test_clean_leaves_a_live_runs_and_what_swath_did_not_make(user):
    mapped(user, FAILING, ":::", "a", code=1)
    (homes(user)[0] / "notes.txt").touch()
    user.write(".swath/checkpoints/mine/model", "")
    driver = user.start_swath("map", "--checkpoint", GATED, ":::", "b")
    starts(user, 2)
    assert len(json.loads(user.swath("clean", "--all", "--json").stdout)["removed"]) == 1
    assert len(homes(user)) == 3
    user.write("gate", "")
    assert user.finish(driver).lines == ["b 1"]


def test_a_dry_run_takes_nothing_over(user):
    mapped(user, FAILING, ":::", "a", code=1)
    before = user.stored()
    mapped(user, "--resume", "--dry-run", FAILING, ":::", "a")
    assert user.stored() == before
