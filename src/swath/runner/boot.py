"""Starts the runner on a node that shares nothing with the driver but a bucket.

A job script holds this source after that of `buckets.client`, and calls `boot`. So it is short.
"""

from __future__ import annotations

import os
import shutil
import sys
from importlib import import_module

from ..buckets.client import connect
from ..formats.causes import COULD_NOT_START


def boot(folder: str, endpoint: str, region: str, runner: str, *arguments: str) -> int:
    """Fetch and run `runner`, or only report if it is empty. Descriptor 7 is the job's stderr."""
    _, url, logs, *_, job = arguments
    scheme, _, bucket, prefix = f"{url}/".split("/", 3)
    host = os.uname().nodename
    name, status, client = f"{host}.{os.urandom(8).hex()}", COULD_NOT_START, None
    os.set_inheritable(7, False)
    try:
        client = connect(f"{scheme}//{bucket}", endpoint, region, 180)
        if runner:
            sys.argv[0] = f"{folder}/runner.pyz"
            with open(sys.argv[0], "wb") as file:
                file.write(client.get(prefix + runner).bytes())
            sys.path.insert(0, sys.argv[0])
            main = import_module("swath_runner.runner.storage.bucket_store").main
            status = 1  # if it raises, tasks may have run
            status = main(client, folder, [*arguments, name])
    except Exception as error:
        print(f"swath: job {job} on {host}: {error}".partition("<")[0], file=sys.stderr, flush=True)
    with open(f"{folder}/out", "rb") as output:
        words = output.read()[-65536:]
    shutil.rmtree(folder, ignore_errors=True)
    os.write(7, words)
    if status and client:
        client.put(f"{prefix}{logs}/{name}.out", words)
    return status
