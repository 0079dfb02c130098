import pytest

from tests.support import sshd

IN_AND_OUT = (
    "--stage-in",
    "data/{}.txt",
    "--stage-in",
    "../reference",
    "--stage-out",
    "data/{}.out",
)
NAME = "it's $(touch made) [a]:b"


def stage_three_files(site, user, *flags):
    """One is small, one too large to travel in a log, and one fails."""
    (user.folder.parent / "reference").mkdir()
    (user.folder.parent / "reference/first").write_text("> ")
    contents = {NAME: "small", "large": "x" * 100_000, "bad": "bad"}
    for name, text in contents.items():
        user.write(f"data/{name}.txt", text)
    user.write("data/bad.out", "old")
    command = (
        "cat reference/first data/{}.txt > data/{}.out; echo harm > data/{}.txt; touch litter; "
        "[ {} != bad ]"
    )
    done = site.map(*flags, *IN_AND_OUT, command, ":::", *contents, code=1)
    assert "2 done, 1 failed" in done.stderr
    found = {path.name: path.read_text() for path in (user.folder / "data").iterdir()}
    inputs = {f"{name}.txt": text for name, text in contents.items()}
    outputs = {f"{NAME}.out": "> small", "large.out": "> " + contents["large"], "bad.out": "old"}
    assert found == inputs | outputs
    assert not {"litter", "made"} & {path.name for path in user.folder.iterdir()}


@pytest.mark.on("local", "slurm")
def test_a_command_runs_on_copies_and_only_a_success_comes_back(site, user):
    stage_three_files(site, user)
    (kept,) = (user.folder / ".swath/files").glob("*/*/*")  # of the failure alone
    assert kept.name == "left" and (kept / "data/bad.out").exists()


@pytest.mark.on("htcondor")
def test_the_same_holds_where_the_scheduler_transfers_them(site, user):
    user.write("swath.toml", "[backend.htcondor]\ntransfer = true")
    (user.folder / "data").mkdir()
    (user.folder / "data").chmod(0o777)
    stage_three_files(site, user)


def test_a_folder_comes_back_into_one_that_exists_and_resume_tells_files_apart(site, user):
    user.write("a/kept", "")
    words = ("--resume", "--stage-out", "{}", "mkdir -p {//}/a {//}/b; touch {//}/{a,b}/new", ":::")
    site.map(*words, "a")
    assert "1 done (" in site.map(*words, "b").stderr
    assert sorted(map(str, (p.relative_to(user.folder) for p in user.folder.glob("[ab]/*")))) == [
        "a/kept",
        "a/new",
        "b/new",
    ]


def test_files_of_another_host_come_and_go_by_scp(site, user):
    with sshd.serving() as server:
        user.environment |= server.variables
        server.run("sh", "-c", 'mkdir out; echo far > "$0"', NAME)
        flags = (f"--stage-in={server.host}:{{}}", f"--stage-out={server.host}:out/{{}}.rev")
        done = site.map(*flags, "rev < {} > {}.rev", ":::", NAME, "absent", code=1)
        assert {p.name: p.read_text() for p in server.home.glob("out/*")} == {
            f"{NAME}.rev": "raf\n"
        }
        assert not (server.home / "made").exists()
    assert f"cannot stage in {server.host}:absent" in done.stderr


def test_a_missing_file_fails_its_task_by_name(site):
    done = site.map("--stage-in", "{}", "cat", ":::", "absent", code=1)
    assert "cannot stage in" in done.stderr and "absent: No such file" in done.stderr
    done = site.map("--stage-out", "{}", "true", ":::", "unmade", code=1)
    assert "it did not make 'unmade'" in done.stderr


@pytest.mark.parametrize(
    ("paths", "complaint"),
    [
        (["/a/{}", "/b/{}"], "would both be 'x'"),
        (["{//}"], "does not end in a file's or folder's name"),
        (["ftp://host/{}"], "is a URL"),
        (["{3}"], "each task has only 1 value"),
    ],
)
def test_bad_paths(site, paths, complaint):
    flags = [f"--stage-in={path}" for path in paths]
    assert complaint in site.map(*flags, "cat", ":::", "x", code=2).stderr


def test_an_output_replaces_an_input_only_if_it_has_the_same_name(user):
    given = user.write("data/a", "raw")
    (user.folder / "alias").symlink_to("data")
    staged = ("map", "--stage-in", "data/{}", "--stage-out")
    done = user.swath(*staged, "alias/{}", "echo new > alias/{}", ":::", "a", code=1)
    assert "it would replace an input" in done.stderr and given.read_text() == "raw"
    user.swath(*staged, "data/{}", "echo new > data/{}", ":::", "a")
    assert given.read_text() == "new\n"


def test_nothing_is_staged_out_into_the_store(user):
    command = "mkdir .swath/runs # {}"
    done = user.swath("map", "--stage-out", ".swath/runs", command, ":::", "a", code=1)
    assert "part of the store" in done.stderr


def test_its_paths_may_name_variables(user):
    user.environment["OUT"] = str(user.folder / "{#} out")
    user.swath("map", "--stage-out", "${OUT}/{}", "touch {}", ":::", "a")
    assert (user.folder / "{#} out/a").exists()
    done = user.swath("map", "--stage-out", "$NO_SUCH/{}", "touch {}", ":::", "a", code=2)
    assert "NO_SUCH, which is not set" in done.stderr
