"""This module words how a task differs from its earlier version. See `flow.keys.parts`."""

import os
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from swath.model.origins import Origin
from swath.model.project import Project
from swath.store.origins import Recorded

ARGUMENT = "argument "
_WORDS = {
    "code": "the code",
    "kind": "the code",
    "annotations": "the code",
    "script": "the script",
    "conda": "setting conda",
    "outputs": "an output's name",
    "modules": "a module of the project",
    "inputs in the code": "a File in the code",
    "variables in env": "a variable that env names",
    "container": "the container's image or an option",
    "held paths": "a file whose Path it holds",
    "held paths in the script": "a file whose Path it holds",
}
# A task's own part that changes with these others is no reason by itself.
_DERIVED_FROM = {
    "script": (ARGUMENT,),
    "outputs": (ARGUMENT, "setting output"),
    "modules": (ARGUMENT,),
    "held paths": (ARGUMENT, "code"),
    "held paths in the script": (ARGUMENT, "script"),
}


class Reason(NamedTuple):
    """This is one cause for which a task runs."""

    text: str
    was_finished: bool = True  # an earlier run had finished the task
    may_follow: bool = False  # it may be only the effect of a task that has run upstream


def differences(now: Recorded, then: Recorded, project: Project) -> tuple[Reason, ...]:
    """Name what has changed."""
    shared, own = _changed(now.shared, then.shared), _changed(now.own, then.own)
    both = shared + own
    own = [n for n in own if not any(each.startswith(_DERIVED_FROM.get(n, ())) for each in both)]
    found = [
        Reason(
            f"{_WORDS.get(name, name)} changed",
            may_follow=name.startswith(ARGUMENT) and takes_from_tasks(origin),
        )
        for names, origin in ((shared, now.shared), (own, now.own))
        for name in names
    ]
    found += _of_inputs(now, then, project)
    return tuple(dict.fromkeys(found)) or (Reason("its inputs changed", may_follow=True),)


def takes_from_tasks(origin: Origin) -> bool:
    return bool(origin.after) or any(each.key for each in origin.inputs)


def _changed(now: Origin, then: Origin) -> list[str]:
    if now.parts == then.parts:
        return []
    names = [name for name in now.parts | then.parts if now.parts.get(name) != then.parts.get(name)]
    # A script of the project that is named anew, or no longer, has not itself changed.
    return [n for n in names if not n.startswith("script ") or (n in now.parts and n in then.parts)]


def _of_inputs(now: Recorded, then: Recorded, project: Project) -> Iterator[Reason]:
    earlier = _digests(then, project)
    for (name, is_users), digests in _digests(now, project).items():
        if earlier.get((name, is_users), digests) != digests:
            what = "changed" if is_users else "was made again"
            shown = name.removeprefix(os.getcwd() + os.sep)
            yield Reason(f"input {shown} {what}", may_follow=not is_users)


def _digests(task: Recorded, project: Project) -> dict[tuple[str, bool], set[int]]:
    """Return the digests of its inputs, by what each is called and whether it is the user's."""
    found = defaultdict(set)
    for each in task.inputs():
        path = project.now(os.fsdecode(each.path), task.run.folder)
        found[path or each.name, bool(path)].add(each.digest)
    return found
