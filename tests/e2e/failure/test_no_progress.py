"""Nodes that cannot run anything, and disks that are full."""

import subprocess

import pytest

from tests.support.needs import missing


@pytest.mark.on("local", "slurm")
def test_a_broken_setup_stops_the_run_early_with_its_reason(site, user):
    setup = "echo >> tried; no-such-module load x"
    done = site.map("--setup", setup, "--group", "1", "--count", "500", "echo", code=2)
    assert "no-such-module: command not found" in done.stderr
    assert len(done.stderr.splitlines()) <= 8
    assert len(user.lines_of("tried")) < 100
    assert not site.queued()


@pytest.mark.on("local", "slurm")
def test_a_node_without_python_stops_the_run_with_the_cure(site, user):
    user.write("swath.toml", f'[backend.{site.on}]\npython = "no-such-python"')
    done = site.map("--count", "1", "echo", code=2)
    assert f"no no-such-python here. Set python under [backend.{site.on}]" in done.stderr


@pytest.fixture
def small_disk(home):
    """Gives its folder, and a function that sets its size."""
    folder = home / "disk"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "swath", folder]).returncode:
        missing("the right to mount a small filesystem")
    yield (
        folder,
        lambda size: subprocess.check_call(["mount", "-o", f"remount,size={size}", folder]),
    )
    subprocess.check_call(["umount", "--lazy", folder])


@pytest.mark.on("local", "slurm")
def test_a_full_store_is_a_clear_failure_and_the_run_can_be_resumed(site, user, small_disk):
    folder, resize = small_disk
    command = "echo {} >> ran; printf '%0100000d\\n' {}"
    words = (
        "--store",
        str(folder),
        "--resume",
        "--group",
        "10",
        "-j",
        "1",
        "--count",
        "30",
        command,
    )
    expected = [f"{n:0100000}" for n in range(30)]
    failed = site.map(*words, code=2)
    assert "No space left on device" in failed.stderr
    assert set(failed.lines) < set(expected)
    assert not site.queued()
    user.write("ran", "")
    resize("20m")
    assert site.map(*words).lines == expected
    assert len(user.lines_of("ran")) < 25


def test_a_full_disk_on_the_node_fails_the_task(user, small_disk):
    user.write(
        "flow.py",
        "import swath\n"
        "@swath.shell(output='out')\n"
        "def write(size: int): return 'head -c $size /dev/zero > out'\n"
        "def main(): return swath.Channel([5_000_000, 10]) | write\n",
    )
    done = user.swath("run", "flow.py", "-j", "1", "--scratch", str(small_disk[0]), code=1)
    assert "1 done, 1 failed" in done.stderr
    assert "No space left on device" in done.stderr
