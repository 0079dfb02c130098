"""Tasks of one element that carry an `env` of their own."""

import os
import pickle

import cloudpickle

from swath.formats.causes import Cause
from swath.formats.manifest import Kind
from swath.formats.spec import Item, Pattern, Spec
from tests.support.element import Element, printed

SHOW = b'echo "$A ${B-none} $SWATH_INDEX"'


def show(**env):
    return Spec(b"", SHOW, env=env)


def test_a_tasks_env_stands_over_its_processs_and_reaches_no_other_task(user):
    tasks = [show(), show(A="own", B="b"), show(A="$A:more"), show(A="$A:more"), show()]
    for pack in (1, 2):
        ends = Element(user, tasks, env={"A": "shared"}, pack=pack).run()
        assert printed(ends) == [
            "shared none 0\n",
            "own b 1\n",
            "shared:more none 2\n",
            "shared:more none 3\n",
            "shared none 4\n",
        ]


def test_a_task_in_scratch_and_its_check_have_it(user):
    task = Spec(b"", b'echo "$A" > out', b'[ "$A" = own ]', outputs=[Pattern("out")])
    tasks = [task._replace(env={"A": "own"}), task._replace(env={"A": "other"})]
    ends = Element(user, tasks, kind=Kind.SCRIPT, scratch="").run()
    assert [end.cause for end in ends] == [None, Cause.CHECK]


def test_a_part_has_it(user):
    inputs = [Item("", str(user.write("in", "x")))]
    part = Spec(b"", b'cat; echo "$A"', inputs=inputs, piped=True, env={"A": "own"})
    assert printed(Element(user, [part]).run()) == ["xown\n"]


def test_an_env_that_cannot_be_set_fails_only_its_task(user):
    tasks = [show(B="$NOT_SET/bin"), show(), show(B="\0"), show(B="b")]
    ends = Element(user, tasks, env={"A": "a"}).run()
    assert [end.cause for end in ends] == [Cause.START, None, Cause.START, None]
    assert "NOT_SET" in ends[0].message
    assert printed(ends) == ["", "a none 1\n", "", "a b 3\n"]


def calls(user, *envs):
    def program(_body):
        return True, pickle.dumps((os.environ.get("A"), os.getpid())), ""

    tasks = [Spec(b"", b"call", env=env) for env in envs]
    return Element(user, tasks, kind=Kind.CALL, program=cloudpickle.dumps(program)).run()


def test_calls_share_an_interpreter_while_their_env_is_the_same(user):
    ends = calls(user, {}, {"A": "own"}, {"A": "own"}, {})
    values, pids = zip(*(pickle.loads(end.tails[2]) for end in ends), strict=True)
    assert values == (None, "own", "own", None)
    assert pids[1] == pids[2] and len(set(pids)) == 3


def test_an_env_that_breaks_the_interpreter_fails_only_its_calls(user):
    broken = {"PYTHONHOME": "/nowhere"}
    ends = calls(user, broken, broken, {}, {"A": "\0"}, {"A": "own"})
    assert [end.cause for end in ends] == [Cause.START, Cause.START, None, Cause.START, None]
    assert b"/nowhere" in ends[0].tails[1]


def test_debug_gives_a_task_its_env(user):
    element = Element(user, [show(), show(A="$A:more", B="b")], env={"A": "shared"})
    assert element.debug(1).lines == ["shared:more b 1"]
