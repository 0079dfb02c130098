"""The task sources behind the Python API: workflows, and the calls of an `Executor`.

    what the user writes        what a run makes of it
    Channel   (channel.py)  ->  Node (node.py, operators.py, gathers.py, joins.py)
    Process   (process.py)  ->  Step (step.py), which turns items into tasks and back

`FlowSource` (source.py) holds the nodes of one run, and is all that the driver sees.
"""
