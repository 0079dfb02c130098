"""This module tells one pool's lingering elements what its plan has decided, through the store."""

import math
from collections.abc import Sequence

from msgspec import Struct

from swath.driver.jobs import JobWriter
from swath.formats import notices
from swath.formats.notices import Notice
from swath.plan.decisions import Submit
from swath.sites.base import Site
from swath.state.arrays import Element, PoolState
from swath.state.run import RunState
from swath.store.leases import Lease


class HandOvers(Struct):
    """This needs no scheduler, so it goes on while one of the pool's calls hangs."""

    _site: Site
    _jobs: JobWriter
    _lease: Lease
    _state: RunState
    _pool: PoolState
    _beat_at: float = -math.inf

    def carry_out(self, hand_overs: Sequence[Submit]) -> None:
        """Journal before any element hears of it, so that no later driver submits these tasks."""
        try:
            intents = list(map(self._jobs.write_handed, hand_overs))
        except BaseException:
            self._state.retire([e for each in hand_overs for e in each.array.elements])
            raise
        news = []
        for intent, submit in zip(intents, hand_overs, strict=True):
            self._lease.journal.add(intent)
            self._state.hand_over(submit.array)
            manifest = self._site.manifest_on_nodes(intent.manifest, intent.offset)
            for index, (_, execution, array, element) in enumerate(intent.places):
                where = notices.HandOver(execution, *manifest, intent.array, index)
                news.append(Notice(notices.MORE, array, element, where))
        self._lease.journal.flush(sync=True)
        self._post(news)

    def dismiss(self, idle: Sequence[Element]) -> None:
        """Have these elements leave. They keep their room until they are gone."""
        for element in idle:
            element.idle_until = self._state.now()
        self._post([Notice(notices.LEAVE, each.array.number, each.index) for each in idle])

    def dismiss_all(self) -> None:
        """Have all that there are leave, each as soon as it has run out of tasks."""
        if lingering := [number for number, array in self._pool.arrays.items() if array.lingers]:
            # By name as well, since only that wakes one which is idle.
            self._post([Notice(notices.LEAVE, max(lingering), None)])
            self.dismiss([e for e in self._pool.elements if e.array.lingers and e.start])

    def beat_if_due(self) -> None:
        """Show that the driver lives. On this machine, its elements can see that for themselves."""
        now = self._state.now()
        if now >= self._beat_at + notices.BEAT_SECONDS and not self._site.limits.machine:
            self._post([Notice(notices.BEAT, 0, None)])

    def _post(self, news: Sequence[Notice]) -> None:
        if news:
            self._lease.confirm()
            self._lease.notices.post(news, for_other_hosts=not self._site.limits.machine)
            self._beat_at = self._state.now()
        for notice in (each for each in news if each.element is not None):
            self._site.backend.alert(self._lease.salt, notice.array, notice.element or 0)
