"""This module has what both bridges need of a site."""

import math
from collections.abc import Hashable

from msgspec import structs

from swath.api.session import open_site
from swath.bridges.requests import Requests
from swath.driver.intake import Shapes
from swath.model.conda import read_conda
from swath.model.configuration import Configuration
from swath.model.errors import SwathError
from swath.model.tasks import Task
from swath.sites import conda
from swath.sites.base import Site


def open_bridge(configuration: Configuration, program: bytes = b"") -> tuple[Site, Requests]:
    """Open the site. Each new kind of request is tried there, so a refusal hits one job only."""
    site = open_site(configuration)
    if not site.nodes_see_our_files:
        raise SwathError(
            "another tool's jobs read and write their own files, which these nodes do not see. "
            "Run it on a login node, with a store in a folder that the nodes share."
        )
    if program and site.limits.machine and site.settings.linger is None:  # to keep workers warm
        configuration.settings = configuration.settings.replace(linger=math.inf)
    silent, tried = structs.replace(site, say=lambda _: None), set[Hashable]()

    def check(task: Task) -> None:
        Shapes(silent).of(task)
        for each in task.resources:
            # Amounts count by their order of size, since Snakemake gives each job its own.
            sizes = {name: getattr(each, name) for name in ("memory", "time", "disk")}
            rough = {name: size and int(size).bit_length() for name, size in sizes.items()}
            if (kind := structs.replace(each, **rough)) not in tried:
                site.backend.try_out(each)
                tried.add(kind)

    requests = Requests(configuration, check, program)
    if wanted := read_conda(site.settings, for_calls=bool(program)):
        conda.prepare(site, wanted)
    return site, requests
