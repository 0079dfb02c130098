"""The runner is the program that an element starts on its node, to run its group of tasks.

It travels with `formats` as one archive. So it uses only the standard library of Python 3.9 and
only relative imports, and it imports late whatever most elements do without.

A module that defines a `NamedTuple` for every element does not postpone its annotations, here or in
`formats`: `typing` would compile each one, which adds a twentieth to the start.
"""
