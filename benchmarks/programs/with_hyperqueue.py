"""Runs `echo hello I` for each line of input: with_hyperqueue.py kept|discarded WORKERS."""

import os
import sys
from pathlib import Path

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

keeps, workers = sys.argv[1] == "kept", int(sys.argv[2])
streams = {} if keeps else {"stdout": None, "stderr": None}
results = os.dup(1)
os.dup2(2, 1)  # the server introduces itself on standard output
with LocalCluster(os.getcwd(), WorkerConfig(workers)) as cluster:
    job = Job()
    for value in sys.stdin.read().split():
        job.program(["bash", "-c", f"echo hello {value}"], **streams)
    client = cluster.client()
    client.wait_for_jobs([client.submit(job)])  # raises if any task failed
os.dup2(results, 1)
for task in job.tasks if keeps else ():
    print(Path(f"{task.task_id}.stdout").read_text(), end="")
