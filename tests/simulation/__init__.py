"""The real driver, plan and store against a model cluster, on a fake clock.

One seed decides everything: the tasks, the settings, the site and the faults.

    python -m tests.simulation 0 20000      try these seeds
    python -m tests.simulation 4711         tell the story of one
"""
