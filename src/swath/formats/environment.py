"""Gives the environment that passes from the caller to the tasks."""

import os

# In these, the job script speaks to the runner. No task sees them.
JOB_VARIABLE = "SWATH_ELEMENT"  # salt, array, driver, the script's age and its patience in seconds
RELAY_VARIABLE = "SWATH_RELAY"  # the pid of a relay for signals, and a descriptor that ends with it
BEFORE_SETUP, AFTER_SETUP = "SWATH_BEFORE_", "SWATH_AFTER_"  # and one of the next
SHARE_VARIABLE = "SWATH_SHARE"  # on `local`, its slots' numbers and its GPUs: "3,4 0,1"
SETUPS_LIMITS = "SWATH_LIMITS"  # options for `ulimit`

# These decide which Python starts, and whether it does.
PYTHONS_VARIABLES = (
    *("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD"),
    *("PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE", "PYTHONNOUSERSITE"),
)
GPU_VARIABLES = (
    *("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"),
    *("GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"),
)


def inherited_environment() -> dict[str, str]:
    """Return this process's environment, less the LC_CTYPE that Python sets in the C locale.

    Passed on, that would change what `sort`, `grep` and `wc` do in a task (PEP 538).
    """
    environment = dict(os.environ)
    if environment.get("LC_CTYPE") == "C.UTF-8" and os.path.exists("/proc/self/environ"):
        del environment["LC_CTYPE"]
        with open("/proc/self/environ", "rb") as file:
            for variable in file.read().split(b"\0"):
                if variable.startswith(b"LC_CTYPE="):
                    environment["LC_CTYPE"] = os.fsdecode(variable.partition(b"=")[2])
    return environment
