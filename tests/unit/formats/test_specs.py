"""The bytes of specs, which stores hold."""

import pytest

from swath.formats import fields, spec
from swath.formats.spec import ContainerChoice, Copy, Item, Pattern, Spec

PLAIN = Spec(b"label", b"body")
FULL = Spec(b"l", b"b", b"c", [], [Pattern("*.txt")], [Copy("a", "/a")], [], ["/m"], True)
IMAGE = ContainerChoice("alpine", ["--nv"], None, "")


def test_a_spec_without_env_and_container_has_the_bytes_of_format_1():
    described = b'[[["*.txt", 1, 1, ""]], [["a", "/a", false]], [], ["/m"], true]'
    for task, parts in (PLAIN, [*PLAIN[:2]]), (FULL, [b"l", b"b", b"c", bytes(4), described]):
        assert spec.encode(task) == fields.join(parts)
        assert spec.decode(fields.join(parts)) == task


@pytest.mark.parametrize(
    "own", [{"env": {"A": "é\udcff"}}, {"container": IMAGE}, {"env": {"A": ""}, "container": IMAGE}]
)
def test_a_spec_keeps_its_env_and_container(own):
    task = FULL._replace(inputs=[Item("in", "/in")], **own)
    assert spec.decode(spec.encode(task)) == task
    decoded = spec.decode(spec.encode(PLAIN._replace(**own)))
    assert (decoded.env, decoded.container) == (task.env, task.container)
    assert not decoded.container or decoded.container.image == "alpine"
