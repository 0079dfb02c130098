"""A container sees its task's checkpoint, also where the path leads through the host's own link."""

from tests.e2e.checkpoints.steps import homes


def test_the_folder_keeps_its_path_after_a_silent_host_had_it(user, engine, image):
    command = 'x=$SWATH_CHECKPOINT/x; echo "$x" >> "$x"; [ -e {} ] && cat "$x"'
    words = ("map", *engine.flags, "--container", str(image), "--checkpoint", "--resume", command)
    user.swath(*words, ":::", "gate", code=1)
    (homes(user)[0] / "claim-2").write_text("{}")
    user.write("gate", "")
    first, second = user.swath(*words, ":::", "gate").lines
    assert first == second
