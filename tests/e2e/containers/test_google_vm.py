"""On Google Batch the runner is on the VM, so an image needs no Python. Podman plays Docker."""

import os

import pytest

from tests.support import registry
from tests.support.needs import missing


@pytest.mark.on("google")
@pytest.mark.parametrize("engine", ["podman"], indirect=True)
def test_batch_pulls_the_image_and_the_runner_starts_it(site, engine, image):
    if os.getuid():
        missing("root, as a VM has it")
    folder = site.cloud.folder
    with registry.serve(image) as (address, downloads):
        storage = f'driver = "vfs"\ngraphroot = "{folder}/images"\nrunroot = "{folder}/run"'
        (folder / "storage.conf").write_text(f"[storage]\n{storage}")
        (folder / "registries.conf").write_text(
            f'[[registry]]\nlocation="{address}"\ninsecure=true'
        )
        site.cloud.node_variables |= {
            "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
            "CONTAINERS_REGISTRIES_CONF": str(folder / "registries.conf"),
        }
        name = f"{address}/tools:1"
        site.cloud.images[name] = ["podman", "pull", name]
        flags = (*engine.flags, "--count", "1")
        command = "cat /etc/image; command -v python3; echo {} $BATCH_TASK_INDEX"
        assert site.map(*flags, "--container", name, command).lines == ["in the image", "0 0"]
        assert len(downloads) == 1

        done = site.map(*flags, "--container", f"{address}/tools:absent", command, code=2)
        assert done.stderr.count(f"cannot pull {address}/tools:absent") == 1
        assert len(site.cloud.jobs) == 2
