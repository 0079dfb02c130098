"""Whole runs with their store in a bucket, as a user starts them."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.support.buckets import bare_python
from tests.support.sharing import share_a_value
from tests.support.waiting import until

only_gcs = pytest.mark.parametrize("bucket", ["gcs"], indirect=True)
only_s3 = pytest.mark.parametrize("bucket", ["s3"], indirect=True)

GREETINGS = Path(__file__).parents[3] / "examples/greetings.py"
SECRET = "a secret of the caller"
FILES = """
from os.path import getsize
import swath
from words import shout

@swath.shell(output={"large": "large.bin", "tree": "tree"}, publish=OUT + "/{source.stem}")
def grow(source: swath.File, reference: swath.File):
    return '''
        head -c 100000 /dev/zero | cat "$source" - > large.bin
        mkdir -p tree/empty
        cat "$reference"/* large.bin > tree/both
    '''

@swath.python(output="sizes.txt", publish=OUT)
def measure(items: list):
    sizes = [(getsize(item["large"]), getsize(f"{item['tree']}/both")) for item in items]
    open("sizes.txt", "w").write(shout(f"sizes {sizes}"))

@swath.shell(output="copy.bin", publish="here")
def copy(item: dict):
    return f"cp {item['large']} copy.bin"

def main(inputs: str, reference: swath.File):
    grown = grow(swath.Channel.from_glob(inputs), reference=reference)
    first = grown.filter(lambda item: item["large"].open("rb").read(1) == b"a")
    return [grown.collect() | measure, copy(first)]
"""


@pytest.fixture
def store(bucket, user):
    user.environment.update(bucket.variables, CALLERS_OWN=SECRET)
    user.write("swath.toml", f'store = "{bucket.url}/my store"')
    return bucket


@only_s3
@pytest.mark.on("local", "slurm")
def test_the_pipeline_runs_and_is_reused(site, store):
    words = ("run", GREETINGS, "n_tasks=6", "--on", site.on)
    first, second = site.user.swath(*words), site.user.swath(*words)
    assert sorted(first.lines) == [f"Hello from task {n}!" for n in range(1, 7)]
    assert sorted(second.lines) == sorted(first.lines)
    assert "12 reused" in second.stderr
    assert [path.name for path in site.user.folder.iterdir()] == ["swath.toml"]


@only_s3
@pytest.mark.on("local", "slurm")
def test_objects_and_requests_do_not_follow_tasks(site, store):
    done = site.map("--count", "10000", "echo {}")
    assert done.lines == [str(n) for n in range(10_000)]
    objects, requests = len(store.objects()), len(store.requests)
    print(f"{objects} objects, {requests} requests; {done.stderr}")
    assert objects <= 300
    assert requests <= 2000
    store.requests.clear()
    assert site.map("--resume", "--count", "10000", "echo {}").lines == done.lines
    assert len(store.requests) <= objects + 50


@only_s3
@pytest.mark.on("local", "slurm", "sge", "htcondor", "pbs", "torque", "lsf")
def test_tasks_get_the_environment_and_the_store_does_not(site, store, home):
    done = site.map('echo {} "${#CALLERS_OWN}"; test {} = a', ":::", "a", "b", code=1)
    assert done.lines == [f"a {len(SECRET)}", f"b {len(SECRET)}"]
    assert site.user.swath("logs", "--failed").lines == done.lines[1:]
    assert site.user.status()["tasks"]["failed"] == 1
    left = [path.read_bytes() for path in (home / "cache").rglob("*") if path.is_file()]
    for secret in (SECRET, store.variables["AWS_SECRET_ACCESS_KEY"]):
        assert not any(secret.encode() in data for data in [*store.objects().values(), *left])
    until(lambda: not list((home / "tmp").glob("tmp.*")))


@pytest.mark.parametrize(
    ("site", "bucket"),
    [("local", "gcs"), pytest.param("slurm", "s3", marks=pytest.mark.xdist_group("slurm"))],
    indirect=True,
)
def test_files_come_from_urls_and_are_published_to_them(site, store):
    user = site.user
    user.write("flow.py", f"OUT = '{store.url}/out'\n{FILES}")
    user.write("words.py", "shout = lambda text: text.upper()")
    user.write("reference/genome", "g" * 70_000)
    for key in ("in/a.txt", "in/deep/b.txt", "in/c.csv"):
        store.put(key, key.rpartition("/")[2][0].encode())
    words = ("run", "--on", site.on, "flow.py", f"inputs={store.url}/in/**/*.txt")
    words += ("reference=reference",)
    user.swath(*words)
    objects = store.objects()
    assert objects["out/sizes.txt"] == b"SIZES [(100001, 170001), (100001, 170001)]"
    assert objects["out/b/large.bin"] == b"b" + bytes(100_000)
    assert objects["out/a/tree/both"] == b"g" * 70_000 + b"a" + bytes(100_000)
    assert (user.folder / "here/copy.bin").read_bytes() == b"a" + bytes(100_000)
    copies = [key for key in objects if key.endswith("/genome")]
    assert len(copies) == (site.on != "local")

    store.requests.clear()
    assert "4 reused" in user.swath(*words).stderr
    assert not [target for method, target in store.requests if method == "PUT" and "/out" in target]
    store.put("in/deep/b.txt", b"bb")
    assert "2 done, 2 reused" in user.swath(*words).stderr
    assert store.objects()["out/b/large.bin"] == b"bb" + bytes(100_000)


@only_s3
@pytest.mark.on("slurm")
def test_a_node_gets_modules_and_inputs_without_the_callers_folder(site, store):
    user = site.user
    user.write("words.py", "def shout(text): return text.upper()")
    user.write("small", "small ")
    user.write("large", "large " * 20_000)
    user.write(
        "flow.py",
        "import swath, words\n"
        f"@swath.python(echo=True, setup=\"cd /; rm -rf '{user.folder}'\")\n"
        "def show(a: swath.File, b: swath.File):\n"
        "    print(words.shout(a.read_text() + b.read_text()[:5]))\n"
        "def main(): return show(a='small', b='large')",
    )
    assert user.swath("run", "--on", "slurm", "flow.py").lines == ["SMALL LARGE"]
    assert not user.folder.exists()
    user.folder.mkdir()


@only_gcs
def test_a_run_is_adopted_and_no_task_runs_twice(site, store):
    user = site.user
    words = (
        "--resume",
        "echo {} >> ran; until [ -e go ]; do sleep 0.05; done; echo {}",
        ":::",
        "a",
    )
    driver = site.start_map(*words)
    until(lambda: user.lines_of("ran"))
    driver.send_signal(signal.SIGKILL)
    driver.wait()
    heir = site.start_map(*words)
    assert b"taking over" in heir.stderr.readline()
    user.write("go", "")
    assert user.finish(heir).lines == ["a"]
    assert user.lines_of("ran") == ["a"]


@only_gcs
def test_a_bucket_that_fails_for_a_while_loses_nothing(site, store):
    user = site.user
    command = "echo {} >> ran; until [ -e go ]; do sleep 0.05; done; echo {}"
    driver = site.start_map(command, ":::", *"abcdef")
    until(lambda: user.lines_of("ran"))
    store.failing = True
    user.write("go", "")
    assert b"waiting for gs://" in driver.stderr.readline()
    until(
        lambda: sum(m == "PUT" and ".log" in t.replace("%2E", ".") for m, t in store.requests) > 4
    )
    store.failing = False
    assert user.finish(driver).lines == list("abcdef")
    assert sorted(user.lines_of("ran")) == list("abcdef")


@only_gcs
def test_a_task_that_kills_its_element_is_told_from_its_neighbours(site, store):
    command = "if [ {} = 2 ]; then kill -9 $PPID; fi; echo {}"
    assert site.map("--group", "4", "--count", "4", command, code=1).lines == list("013")


@only_gcs
def test_a_failed_setup_is_reported_through_the_bucket(site, store):
    done = site.map("--setup", "echo no such module >&2; false", "true", ":::", "a", code=2)
    assert "no such module" in done.stderr
    assert "setup failed with status 1" in done.stderr


@only_gcs
def test_a_node_without_the_client_gets_one_message(site, store):
    with open(site.user.folder / "swath.toml", "a") as file:
        file.write(f'\n[backend.local]\npython = "{os.path.realpath(sys.executable)}"')
    done = site.map("--count", "50", "true", code=2)
    assert done.stderr.count("pip install obstore") == 1


def test_a_node_needs_only_bash_python_and_the_client(site, store, home):
    """Its `setup` turns the element into such a node: no variable, folder or package of ours."""
    user, python = site.user, bare_python(home / "image")
    own = (f"{n}={v}" for n, v in store.variables.items() if "KEY" in n or "METADATA" in n)
    credentials = " ".join(own)
    user.write(
        "swath.toml",
        f"""
        store = "{store.url}"
        setup = [
            "cd /; rm -rf '{user.folder}'; export -n $(compgen -e); export PATH=/usr/bin:/bin",
            "export {credentials} NO_GCE_CHECK=true",
        ]
        backend.local.python = "{python}"
        """,
    )
    done = site.map(
        f"echo {{}} ${{CALLERS_OWN-unset}} $(ls -A); ! {python} -c 'import swath'", ":::", "a"
    )
    assert done.lines == ["a unset"]
    assert "a node does not see this folder" in done.stderr


@only_gcs
def test_a_store_in_a_folder_can_have_inputs_and_outputs_in_a_bucket(site, bucket):
    user = site.user
    user.environment.update(bucket.variables)
    bucket.put("in/a b.txt", b"one\ntwo\n")
    bucket.put("in/samples.csv", b"reads\na b.txt\n")
    staging = (f"--stage-in={bucket.url}/in/{{}}", f"--stage-out={bucket.url}/out/{{.}}.rev")
    done = site.map(*staging, "tac {} > {.}.rev", ":::", "a b.txt", "absent", code=1)
    assert f"cannot stage in {bucket.url}/in/absent: No such file" in done.stderr
    assert bucket.objects()["out/a b.rev"] == b"two\none\n"
    user.write(
        "flow.py",
        "import swath\n"
        "@swath.shell(echo=True)\n"
        "def show(part: swath.File): return 'cat \"$part\"'\n"
        "@swath.shell(output='copy')\n"
        "def copy(reads: swath.File): return 'cp \"$reads\" copy'\n"
        "def main(table: str, reads: swath.File):\n"
        "    parts = swath.Channel([reads]).split_lines(1)\n"
        "    return (swath.Channel.from_table(table) | copy).mix(parts) | show",
    )
    words = ("run", "flow.py", f"table={bucket.url}/in/samples.csv")
    done = user.swath(*words, f"reads={bucket.url}/in/a b.txt")
    assert sorted(done.lines) == ["one", "one", "two", "two"]
    assert "No such file" in user.swath(*words, f"reads={bucket.url}/absent", code=2).stderr


@only_s3
@pytest.mark.on("local", "slurm")
def test_detached_runs_follow_each_other(site, store):
    def submit(*words):
        return site.user.swath("submit", "--on", site.on, "--count", "2", *words).lines[0]

    first = submit("echo made {} > {}.txt")
    second = submit("--after-each", first, "cat {}.txt")
    site.user.swath("wait", second)
    assert site.user.swath("logs", second).lines == ["made 0", "made 1"]


def test_a_shared_value_reaches_workers_through_a_bucket(bucket, user):
    share_a_value(user, store=f"{bucket.url}/store")
