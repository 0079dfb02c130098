"""Tasks of one element that carry a `container` of their own."""

import os
import pickle
import shutil
import sys
import sysconfig

import cloudpickle
import pytest

from swath.formats.causes import Cause
from swath.formats.manifest import Kind
from swath.formats.spec import ContainerChoice, Spec
from tests.support.element import Element, printed

WHERE = b'echo "$(cat /etc/image 2>/dev/null || echo outside) $A $SWATH_INDEX"'


@pytest.fixture
def choose(engine):
    options = engine.flags[-1].partition("=")[2].split()
    return lambda image, *more: ContainerChoice(str(image), [*options, *more], engine.name, "")


@pytest.fixture
def other(image, home):
    other = shutil.copytree(image, home / "other image", symlinks=True)
    (other / "etc/image").write_text("in the other\n")
    return other


def where(container=None, **env):
    return Spec(b"", WHERE, env=env, container=container)


@pytest.mark.parametrize("pack", [1, 2])
def test_tasks_in_different_images_and_in_none_share_an_element(user, choose, image, other, pack):
    tasks = [where(choose(image)), where(), where(choose(other), A="$A:own"), where(choose(image))]
    ends = Element(user, tasks, env={"A": "a"}, pack=pack).run()
    assert printed(ends) == [
        "in the image a 0\n",
        "outside a 1\n",
        "in the other a:own 2\n",
        "in the image a 3\n",
    ]
    assert not list((user.folder.parent / "tmp").glob("swath-*"))


def test_it_stands_over_its_processs_also_in_debug(user, choose, image, other):
    tasks = [where(choose(other)), where(A="own"), where()]
    element = Element(user, tasks, env={"A": "a"}, container=choose(image))
    assert printed(element.run()) == [
        "in the other a 0\n",
        "in the image own 1\n",
        "in the image a 2\n",
    ]
    assert element.debug(0).lines == ["in the other a 0"]


def test_an_image_that_cannot_run_fails_only_its_task(user, choose, image, other, home):
    (other / "bin/bash").unlink()
    tasks = [where(choose(home / "missing")), where(choose(other)), where(choose(image)), where()]
    ends = Element(user, tasks, env={"A": "a"}).run()
    assert [end.cause for end in ends] == [Cause.START, Cause.START, None, None]
    assert "no container image at" in ends[0].message


def test_a_container_does_not_take_over_its_neighbours_writer(user, choose, image):
    """The writer is an orphan by the time that the container ends, and outlives its own task."""
    contained = b"until [ -e started ]; do sleep 0.05; done"
    neighbour = (
        b'(setsid bash -c "while kill -0 $$; do sleep 0.05; done; sleep 0.5; echo late" '
        b">out 2>/dev/null &); : > started; until [ -e over ]; do sleep 0.05; done"
    )
    tasks = [
        Spec(b"", contained, container=choose(image)),
        Spec(b"", neighbour, b"grep -q late out"),
        Spec(b"", b": > over"),
    ]
    assert [end.cause for end in Element(user, tasks, pack=2).run()] == [None] * 3


def test_a_call_runs_on_the_python_of_its_own_image(user, choose, other):
    # The host's Python stands in for one that was built into the image.
    (other / "bin/python3").write_text(f'#!/bin/bash\nexec {sys.executable} "$@"\n')
    (other / "bin/python3").chmod(0o755)
    source = os.path.dirname(os.path.dirname(sys.modules["swath"].__file__))
    lent = {"/usr", "/lib", "/lib64", sys.prefix, sys.base_prefix, source}
    mounts = [f"--mount=type=bind,source={p},destination={p}" for p in lent if os.path.exists(p)]

    def program(_body):
        return True, pickle.dumps((os.path.exists("/etc/image"), sys.path[0])), ""

    call = Spec(b"", b"call")
    tasks = [call, call._replace(env={"PATH": "/bin"}, container=choose(other, *mounts)), call]
    path = [sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), str(user.folder)]
    element = Element(
        user, tasks, kind=Kind.CALL, program=cloudpickle.dumps(program), python_path=path
    )
    values = [pickle.loads(end.tails[2]) for end in element.run()]
    assert values == [(False, path[0]), (True, str(user.folder)), (False, path[0])]
