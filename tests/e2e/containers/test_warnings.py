"""A warning signal reaches a task in its container."""

from swath.formats.manifest import Signals
from swath.formats.spec import ContainerChoice, Spec
from tests.support.element import Element, printed


def test_the_task_gets_it_once_and_goes_on(user, engine, image):
    options = engine.flags[-1].partition("=")[2].split()
    script = b"trap 'echo warned; got=1' USR1; until [ $got ]; do sleep 0.1; done; sleep 1; echo on"
    element = Element(
        user,
        [Spec(b"", script)],
        container=ContainerChoice(str(image), options, engine.name, ""),
        signals=Signals(asked=["USR1"], warning_seconds=599.9),
        time_seconds=600,
    )
    assert printed(element.run()) == ["warned\non\n"]
