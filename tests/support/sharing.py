"""A script whose calls and tasks share a large value, for each kind of store."""

SCRIPT = """
import os, swath

@swath.python
def pick(n: int, data: bytes):
    return data[n]

data = os.urandom(200_000)
with swath.Executor(max_running=1, **{settings!r}) as pool:
    assert bytes(pool.map(lambda n, data: data[n], range(4), [data] * 4)) == data[:4]
report = swath.run(pick(swath.Channel(range(2)), data=data).collect(), group=2, **{settings!r})
assert report.results == [list(data[:2])]
"""


def share_a_value(user, **settings):
    user.write("sharing.py", SCRIPT.format(settings=settings))
    user.run(user.python, "sharing.py")
