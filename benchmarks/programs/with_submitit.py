"""Runs `echo hello I` for each line of input, as one Slurm array."""

import logging
import sys

import submitit

logging.disable()  # its warnings go to standard output
executor = submitit.SlurmExecutor("jobs")
with executor.batch():
    jobs = [
        executor.submit(
            submitit.helpers.CommandFunction(["bash", "-c", f"echo hello {value}"], verbose=False)
        )
        for value in sys.stdin.read().split()
    ]
for job in jobs:
    print(job.result())
