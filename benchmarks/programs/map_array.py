"""This adds up numbers with submitit, one job for each."""

import sys

import submitit

executor = submitit.AutoExecutor("logs")
print(sum(job.result() for job in executor.map_array(abs, range(int(sys.argv[1])))))
