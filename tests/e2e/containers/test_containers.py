import os
import shutil
import sys
import sysconfig

import psutil
import pytest

from tests.support import registry
from tests.support.tester import as_tester_with_image
from tests.support.waiting import until

HOSTILE = "a, 'b' \"c\" $(touch made) `touch made`\nd"
# It ignores SIGTERM. The number tells it from every other process.
STUBBORN = "trap '' TERM; echo >> started; sleep {}; :"


def sleeping(seconds):
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", seconds]]


def unique_seconds(home):
    return str(10**6 + home.stat().st_ino)


def check_a_run(user, flags, home):
    user.folder = user.folder.rename(user.folder.with_name('a, b: "c" $HOME'))
    user.environment |= {"PWD": str(user.folder), "OF_THE_CALLER": "secret"}
    (home / "else, where").mkdir()
    (home / "else, where/input").write_text("from outside\n")
    command = (
        "cat /etc/image {1}; command -v python3 python; echo $SWATH_INDEX $OF_THE_CALLER; "
        'printf "%s\\n" "$GIVEN" {2}; cat; touch output'
    )
    values = (":::", str(home / "else, where/input"), ":::", HOSTILE)
    done = user.swath("map", *flags, "--env", f"GIVEN={HOSTILE}", command, *values)
    assert done.stdout.decode() == f"in the image\nfrom outside\n0\n{HOSTILE}\n{HOSTILE}\n"
    assert len(done.stderr.splitlines()) == 1
    assert sorted(path.name for path in user.folder.iterdir()) == [".swath", "output"]
    assert (user.folder / "output").stat().st_uid == user.folder.stat().st_uid


def test_a_command_sees_its_folder_inputs_and_variables_as_text(user, engine, image, home):
    check_a_run(user, (*engine.flags, "--container", str(image)), home)


def test_the_same_holds_without_root(user, engine, image, home):
    tester, image = as_tester_with_image(image, home, user)
    tester.environment["XDG_RUNTIME_DIR"] = tester.environment["TMPDIR"]
    flags = (*engine.flags, "--container", str(image))
    try:
        check_a_run(tester, flags, home / "tester")
    finally:
        for pause in (home / "tester").glob("tmp/libpod/tmp/pause.pid"):  # Podman leaves it behind
            psutil.Process(int(pause.read_text())).kill()


@pytest.mark.on("slurm")
@pytest.mark.parametrize("engine", ["apptainer"], indirect=True)
def test_inside_an_array_a_task_sees_its_index(site, engine, image):
    flags = ("--container", str(image), "--container-options=--userns", "--group", "1")
    done = site.map(*flags, "--count", "3", "echo $(cat /etc/image) $SLURM_ARRAY_TASK_ID {}")
    assert done.lines == [f"in the image {n} {n}" for n in range(3)]


def test_exit_codes_are_the_tasks_own_and_a_time_limit_stops_the_container(
    site, engine, image, home
):
    seconds = unique_seconds(home)
    commands = ("exit 125", "exit 255", STUBBORN.format(seconds))
    flags = (*engine.flags, "--container", str(image), "--time", "10s")
    done = site.map(*flags, ":::", *commands, code=1)
    for ending in ("exit code 125", "exit code 255", "[2] ran out of time"):
        assert ending in done.stderr
    until(lambda: not sleeping(seconds))


@pytest.mark.parametrize("blow", ["ctrl-c", "kill -9 of the element"])
def test_the_container_stops_with_its_element(site, user, engine, image, home, blow):
    seconds = unique_seconds(home)
    driver = site.start_map(*engine.flags, "--container", str(image), STUBBORN, ":::", seconds)
    until(lambda: sleeping(seconds))
    if blow == "ctrl-c":
        driver.send_signal(2)
    else:
        for process in [psutil.Process(driver.pid), *psutil.Process(driver.pid).children()]:
            process.kill()
    until(lambda: not sleeping(seconds))


def test_a_workflow_task_sees_its_inputs_and_a_part_its_bytes(user, engine, image, home):
    (home / "genome").write_text("acgt\n")
    user.write(
        "flow.py",
        "import swath, pathlib\n"
        "@swath.shell(output='big')\n"
        "def grow(file: swath.File): return '(cat $file; head -c 99999 /dev/zero) > big'\n"
        "@swath.shell(echo=True)\n"
        "def show(file: swath.File): return 'cat /etc/image; head -n 1 $file'\n"
        "def main(): return swath.Channel([pathlib.Path('../genome')]) | grow | show\n",
    )
    flags = (*engine.flags, "--container", str(image))
    assert user.swath("run", "flow.py", *flags).lines == ["in the image", "acgt"]
    done = user.swath("chunk", *flags, "--lines", "2", "cat - /etc/image", stdin=b"a\nb\n")
    assert done.lines == ["a", "b", "in the image"]


def test_a_python_task_runs_on_the_images_python(user, engine, image, home):
    # The host's Python stands in for one that was built into the image.
    rich = shutil.copytree(image, home / "image", symlinks=True)
    (rich / "bin/python3").write_text(f'#!/bin/bash\nexec {sys.executable} "$@"\n')
    (rich / "bin/python3").chmod(0o755)
    lent = {"/usr", "/lib", "/lib64", sys.prefix, sys.base_prefix, sysconfig.get_path("purelib")}
    mounts = " ".join(
        f"--mount=type=bind,source={p},destination={p}" for p in sorted(lent) if os.path.exists(p)
    )
    user.write("helper.py", "WORD = 'read'")
    user.write(
        "flow.py",
        "import swath, helper\n"
        "@swath.python\n"
        "def read(n: int): return helper.WORD, open('/etc/image').read(), 1 // n\n"
        "def main(): return read(swath.Channel([1, 0])).view()\n",
    )
    *flags, options = "--env=PATH=/bin", *engine.flags
    done = user.swath(
        "run", "flow.py", *flags, f"{options} {mounts}", f"--container={rich}", code=1
    )
    assert done.lines == [r"('read', 'in the image\n', 1)"], done.stderr
    assert "ZeroDivisionError" in done.stderr
    done = user.swath("run", "flow.py", *engine.flags, f"--container={image}", code=1)
    assert "python3 could not load the function" in done.stderr


def test_an_image_is_pulled_once_for_all_elements_and_runs(site, user, engine, image, home):
    with registry.serve(image) as (address, downloads):
        (home / "registries.conf").write_text(f'[[registry]]\nlocation="{address}"\ninsecure=true')
        user.environment |= {
            "CONTAINERS_REGISTRIES_CONF": str(home / "registries.conf"),
            "APPTAINER_NOHTTPS": "1",
            "APPTAINER_DISABLE_CACHE": "1",
        }
        flags = (*engine.flags, "-j", "3", "--group", "1", "--count", "3")
        for _ in range(2):
            done = site.map(*flags, "--container", f"{address}/tools:1", "cat /etc/image; : {}")
            assert done.lines == ["in the image"] * 3
        assert len(downloads) == 1
        done = site.map(*flags, "--container", f"{address}/tools:absent", "id", code=2)
        assert done.stderr.count(f"cannot pull {address}/tools:absent") == 1


def test_an_image_that_cannot_run_is_one_message(site, engine, image, home):
    without_bash = shutil.copytree(image, home / "image", symlinks=True)
    (without_bash / "bin/bash").unlink()
    for name, complaint in ((without_bash, "cannot run bash in"), ("a.sif", "no container image")):
        done = site.map(*engine.flags, "--container", str(name), "--count", "50", "echo", code=2)
        assert done.stderr.count(complaint) == 1
        assert "failed" not in done.stderr.splitlines()[0]


@pytest.mark.parametrize(
    ("name", "options"),
    [("docker", {"--gpus=all", f"--user={os.getuid()}:{os.getgid()}"}), ("singularity", {"--nv"})],
)
def test_engines_that_do_not_run_here_get_their_options(site, user, name, options):
    stand_in = '#!/bin/bash\nprintf "%s\\n" "$@" >> ~/words; [ $1 = image ] || env -i "${@: -2}"'
    user.write(f"bin/{name}", stand_in).chmod(0o755)
    user.write("a.sif", "")
    user.environment |= {
        "PATH": f"{user.folder}/bin:/usr/bin:/bin",
        "HOME": str(user.folder),
        "CUDA_VISIBLE_DEVICES": "3",
    }
    flags = ("--container-engine", name, "--container", "tools:1" if name == "docker" else "a.sif")
    done = site.map(*flags, "--gpus", "1", "echo $CUDA_VISIBLE_DEVICES", ":::", "x")
    assert done.lines == ["3 x"]
    assert options <= set(user.lines_of("words"))


def test_a_container_stays_until_the_writers_of_its_outputs_have_ended(user, engine, image, home):
    user.write(
        "flow.py",
        "import swath\n"
        "@swath.shell(output='out', publish='results', time='60s')\n"
        "def write(seconds: str):\n"
        "    return 'setsid sleep $seconds & echo whole | tee >({ sleep 1.5; cat; } > out)'\n"
        f"def main(): return write(seconds={unique_seconds(home)!r})\n",
    )
    try:
        user.swath("run", "flow.py", *engine.flags, "--container", str(image))
    finally:
        for process in psutil.process_iter(["cmdline"]):
            if process.info["cmdline"] == ["sleep", unique_seconds(home)]:
                process.kill()
    assert user.lines_of("results/out") == ["whole"]


def test_a_daemon_in_a_container_ends_with_its_tasks_time(site, engine, image, home):
    seconds = unique_seconds(home)
    flags = (*engine.flags, "--container", str(image), "--time", "4s")
    driver = site.start_map(
        *flags, "(setsid sleep {} >/dev/null 2>&1 &); sleep 600", ":::", seconds
    )
    until(lambda: sleeping(seconds))
    assert "ran out of time" in site.user.finish(driver, code=1).stderr
    until(lambda: not sleeping(seconds))


def test_debug_runs_the_task_in_its_container(user, engine, image):
    command = "cat /etc/image; echo $GIVEN $SWATH_INDEX {}; exit 4"
    flags = (*engine.flags, "--container", str(image), "--env", "GIVEN=given")
    user.swath("map", *flags, command, ":::", "value", code=1)
    done = user.swath("debug", code=1)
    assert done.lines == ["in the image", "given 0 value"]
    assert "here, map[0] failed with exit code 4" in done.stderr
    assert user.swath("debug", "--shell", stdin=b"cat /etc/image\n").lines == ["in the image"]


def test_path_in_env_is_the_images_own(user, engine, image):
    flags = (*engine.flags, "--container", str(image))
    command = 'echo "$PATH" "${LIBS-}"; exit {}'
    user.environment["LIBS"] = "/of/the/caller"
    (plain,) = user.swath("map", *flags, command, ":::", "0").lines
    flags += ("--env", "PATH=/given:$PATH", "--env", "LIBS=/lib:$LIBS")
    assert user.swath("map", *flags, command, ":::", "3", code=1).lines == [f"/given:{plain}/lib"]
    assert user.swath("debug", code=1).lines == [f"/given:{plain}/lib"]
