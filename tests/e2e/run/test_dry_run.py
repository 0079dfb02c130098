"""What --dry-run says of a workflow's steps."""

FLOW = """
import swath
@swath.shell(output="a")
def first(n: int): return "touch a"
@swath.shell
def second(a: swath.File): return "true"
def main(): return swath.Channel([1, 2]) | first | second
"""


def test_the_steps_whose_tasks_are_not_known_yet_are_named(user):
    lines = user.swath("run", str(user.write("flow.py", FLOW)), "--dry-run").lines
    assert lines[0] == "# At least 2 tasks:"
    assert "#   first: 2 tasks" in lines
    assert "#   second, after first: its tasks are not known yet" in lines
