"""This package turns a workflow, as a user writes it, into tasks for the driver.

    what the user writes        what a run makes of it
    Channel   (channel.py)  ->  Node (graph/)
    Process   (process.py)  ->  Step (graph/step.py), which turns items into tasks and back

`FlowSource` (source.py) holds the nodes of one run, and is all that the driver sees. A step's
`Template` (template.py) gives each task its key (keys/) and its spec (specs/). On the node,
calls.py and workers/ make a Python task's call. Its outputs come back through results/.
"""
