"""Holds a task's checkpoint for one attempt, and watches it from threads of its own.

All that may take long, or wait for the store, is done off the element's one thread.
"""

from __future__ import annotations

import math
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING

from ...formats.causes import Cause
from ...formats.checkpoints import SAVED
from ...formats.manifest import Header
from ...formats.spec import Checkpoint
from ..endings import CannotStart, Ending
from ..storage.node_store import NodeStore
from .claims import LOOK_SECONDS, VARIABLE, Claim
from .homes import Superseded, home_at

if TYPE_CHECKING:
    from ..launcher import Steps

_SUPERSEDED = "a newer execution of the task has taken over its checkpoint"
_FIRST_PAUSE_SECONDS = 0.5
_REST_FACTOR = 10  # a look at a large folder is followed by a pause this many times as long


class CheckpointAttempt:
    """Opens a checkpoint, tells when it has changed or is claimed by another, and gives it up."""

    def __init__(self, checkpoint: Checkpoint, header: Header, store: NodeStore) -> None:
        self.saved = False  # the store has a change that this attempt made
        self.superseded = False
        self.home = home_at(store.locate(checkpoint.home), header.scratch or "")
        self.variables: dict[bytes, bytes] = {}
        self.mounts: list[str] = []
        self._complaint = ""  # why its last change is not in the store
        self._told = False
        self._checkpoint = checkpoint
        self._header = header
        self._store = store
        self._claim: Claim | None = None
        self._work: Future[None] | None = None  # the latest step that the slot waits for
        self._saving = threading.Lock()
        self._hurry = threading.Event()
        self._task_ended = False
        self._over = threading.Event()

    def open(self) -> Steps[None]:
        """Get the folder ready, or raise `CannotStart`."""
        try:
            yield from self._await(self._open)
        except Superseded:
            self.superseded = True
            raise CannotStart(_SUPERSEDED) from None
        except (OSError, RuntimeError) as error:  # the second if no thread can be started
            raise CannotStart(f"cannot open its checkpoint {self.home.path}: {error}") from None

    def take_news(self) -> bool:
        """Say, only once, that the store has a change that this attempt made."""
        is_news = self.saved and not self._told
        self._told |= is_news
        return is_news

    def can_go(self, ending: Ending) -> bool:
        """Say whether the task has succeeded for good, and its folder was its own to the end."""
        self._look_for_rival()
        return not (ending.cause or self.superseded or self._checkpoint.kept)

    def explained(self, ending: Ending, seconds: float) -> Ending:
        """Return the ending as it is to be logged. The attempt was allowed these `seconds`."""
        if self.superseded:
            return ending._replace(cause=Cause.LOST, message=_SUPERSEDED)
        words = [ending.message, self._complaint]
        if ending.cause is Cause.TIME:
            if seconds < (self._header.time_seconds or math.inf):
                words[0] = f"it ran for all the {max(seconds, 0):.0f} s that its element had left"
            if self.saved:
                words.append("it goes on from its checkpoint")
            elif not self._complaint:
                words.append("it did not change $SWATH_CHECKPOINT in that time")
        return ending._replace(message="; ".join(filter(None, words))) if ending.cause else ending

    def close(self, ending: Ending) -> Steps[None]:
        """End what the task has left, keep its last changes, and let the next attempt have them."""
        self._task_ended = True
        yield from self._await(lambda: self._close(killed=ending.exit_code == -signal.SIGKILL))

    def remove(self) -> Steps[None]:
        """Remove the checkpoint of a task whose success is safe."""
        self._task_ended = True
        yield from self._await(self._remove)

    def hurry(self) -> None:
        """Look often from now on, since the runner may be killed without a last word."""
        self._hurry.set()

    def abandon(self) -> None:
        """Do at once what is left to do, since the element is being stopped."""
        if self._task_ended and self._work:
            self._work.result()
        else:
            self._task_ended = True
            self._close(killed=False)

    def _await(self, step: Callable[[], None]) -> Steps[None]:
        work = self._work = Future()

        def run() -> None:
            try:
                step()
                work.set_result(None)
            except Exception as error:
                work.set_exception(error)
            _wake()

        try:
            _start(run)
        except RuntimeError:
            run()
        while not work.done():
            yield math.inf
        work.result()

    def _open(self) -> None:
        header = self._header
        claim = self._claim = Claim(self.home, [self._checkpoint.owner, header.array])
        _start(lambda: self._watch_claims(claim))
        is_free = claim.await_earlier(header.grace_seconds)
        claim.confirm()
        claim.end_processes()
        nodes = header.nodes > 1
        path = self.home.open(claim.number, claim.confirm, shared=not is_free, nodes=nodes)
        claim.clear_earlier()
        self.mounts = [path, *self.home.mounts]
        self.variables = {b"SWATH_CHECKPOINT": os.fsencode(path), VARIABLE: claim.token}
        _start(self._watch_changes)

    def _watch_claims(self, claim: Claim) -> None:
        while not self._over.wait(LOOK_SECONDS):
            self._look_for_rival()
            if self.superseded:
                _wake()
                with suppress(OSError):
                    claim.say_busy()

    def _look_for_rival(self) -> None:
        try:
            if self._claim and not self.superseded:
                self._claim.confirm()
        except Superseded:
            self.superseded = True
        except OSError:
            pass

    def _watch_changes(self) -> None:
        pause = rest = _FIRST_PAUSE_SECONDS
        while self.home.copies_changes or not self.saved:
            if self._hurry.wait(max(pause, rest)):
                time.sleep(_FIRST_PAUSE_SECONDS)
            began_at = time.monotonic()
            with self._saving:
                if self._task_ended:
                    return
                self._save()
            pause = min(1.5 * pause, LOOK_SECONDS)
            rest = (time.monotonic() - began_at) * (1 if self.home.copies_changes else _REST_FACTOR)

    def _save(self) -> None:
        assert self._claim
        try:
            changed, self._complaint = self.home.save(self._claim.confirm), ""
        except Superseded:  # which a bucket's home finds only once it has the change
            changed = True
        except (OSError, RuntimeError) as error:
            changed, self._complaint = False, f"cannot keep its checkpoint: {error}"
        if changed and not self.saved:
            self.saved = True
            _wake()
            with suppress(OSError):
                self.home.create(f"{SAVED}-{self._checkpoint.place}")
            self._give_up_older()

    def _give_up_older(self) -> None:
        for mark in self._checkpoint.replaces:
            home, _, name = self._store.locate(mark).rpartition("/")
            with suppress(OSError):
                if (older := home_at(home)).names():
                    older.create(name)

    def _close(self, *, killed: bool) -> None:
        try:
            if not (claim := self._claim):
                return
            # What a killed launcher has started on other nodes may outlast it.
            is_still = claim.end_processes() and not (killed and self._header.nodes > 1)
            with self._saving:
                if self.variables and self.home.names():
                    self._save()
                self.home.close()
            if is_still and self.home.names():
                claim.free()
        except OSError:
            pass  # the next attempt then works on a copy
        finally:
            self._over.set()

    def _remove(self) -> None:
        self._over.set()
        with self._saving, suppress(OSError):  # `swath clean` removes what is left
            self.home.close()
            # First this, so that no later run takes over a part of it.
            self.home.create(f"owner-{self._checkpoint.owner + 1}")
            self.home.remove_all()
        if not self.saved:
            self._give_up_older()


def _start(work: Callable[[], None]) -> None:
    threading.Thread(target=work, name="swath-checkpoint", daemon=True).start()


def _wake() -> None:
    """Have the element's loop take a turn, as it does when a child ends."""
    os.kill(os.getpid(), signal.SIGCHLD)
