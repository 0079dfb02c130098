"""A checkpoint passes between hosts that cache, and one of which comes back too late."""

from tests.e2e.checkpoints.steps import await_saved, homes
from tests.support.waiting import until

CHANGES = """
cd "$SWATH_CHECKPOINT"
for name in state gone new inner/state; do cat $name 2>/dev/null || echo none; done | xargs
case $HOSTNAME in
  node1) [ -e state ] && exit; mkdir inner; echo 1 | tee state gone > inner/state;;
  node2) echo 2 > draft; mv draft state; rm -r gone inner
    mkdir inner; echo 2 | tee new > inner/state
esac
exit 1
"""
# Like many programs, it stores an absolute path.
WRITES = """
cd "$SWATH_CHECKPOINT"
[ -e where ] || echo "$SWATH_CHECKPOINT/log" > where; log=$(<where); cd "$OLDPWD"
echo $HOSTNAME >> "$log"; echo "$HOSTNAME $log" >> starts
until ls | grep -q gate; do sleep 0.2; done
cat "$log"
"""
# What is left of the first attempt. It writes to a file that it has open, and by the path, both
# with its host's cache and without.
SURVIVOR = """
import contextlib, os, sys
path = sys.argv[1]
held = open(path, "a")
print(flush=True)
sys.stdin.readline()
folder = os.path.dirname(os.path.dirname(path))
for write in (
    lambda: print("late", file=held, flush=True),
    lambda: open(path, "a").write("late"),
    lambda: os.link(os.path.dirname(folder), folder),
    lambda: os.makedirs(os.path.dirname(path), exist_ok=True),
    lambda: open(path, "a").write("late"),
):
    with contextlib.suppress(OSError):
        write()
"""


def test_a_host_sees_what_another_has_saved_since_its_own_attempt(user):
    user.write("task", CHANGES)
    words = ("map", "--checkpoint", "--resume", "bash {}", ":::", "task")
    user.on("node1").swath(*words, code=1)
    assert user.on("node2").swath(*words, code=1).lines == ["1 1 none 1"]
    assert user.on("node1").swath(*words).lines == ["2 none 2 2"]


def test_a_node_that_was_cut_off_cannot_write_to_the_next_attempts_folder(cluster, user):
    user.write("task", WRITES)
    driver = cluster.start_map("--checkpoint", "bash {}", ":::", "task")
    node, path = until(lambda: user.lines_of("starts"))[0].split(" ", 1)
    await_saved(user)
    survivor = user.on(node).start("python3", "-c", SURVIVOR, path)
    survivor.stdout.readline()
    cluster.cut(node)
    cluster.admin("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=Not responding")
    other, same_path = until(lambda: user.lines_of("starts")[1:])[0].split(" ", 1)
    cluster.heal(node)
    user.finish(survivor, stdin=b"\n")
    user.write("gate", "")
    assert user.finish(driver).lines == [node, other]
    assert same_path == path
    until(lambda: not homes(user))
