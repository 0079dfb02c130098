"""What publishing replaces, what it removes, and what it leaves alone."""

import os
import stat
from pathlib import Path

import pytest

import swath
from swath import Channel, File, SwathError

pytestmark = pytest.mark.usefixtures("here")
both_sizes = pytest.mark.parametrize("size", [2, 70_000], ids=["small", "large"])


def write(path, text="mine"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def listed(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*"))


def making(output, publish):
    @swath.shell(output=output, publish=publish)
    def make(names, size=2, given=None):
        return """for name in "${names[@]}"; do
            mkdir -p "$(dirname "$name")"; head -c "$size" /dev/zero > "$name"
        done"""

    return make


@both_sizes
def test_a_folder_loses_only_the_files_that_its_earlier_version_brought(size):
    make = making("s1", "data")
    write("data/s1/notes")
    swath.run(make(names=["s1/same", "s1/old/gone", "s1/edited"], size=size))
    swath.run(making("other", "data/s1")(names=["other"]))
    write("data/s1/edited")
    swath.run(make(names=["s1/same", "s1/new"], size=size))
    assert listed("data/s1") == ["edited", "new", "notes", "other", "same"]


def test_an_output_may_turn_from_a_folder_into_a_file_and_back():
    make = making("x", "out")
    for names in (["x/deep/leaf"], ["x"], ["x/leaf"]):
        assert swath.run(make(names=names)).ok
        assert [str(p.relative_to("out")) for p in Path("out").rglob("*") if p.is_file()] == names


@pytest.mark.parametrize("link", [False, True])
def test_a_file_never_takes_the_place_of_the_users_folder(link):
    write("kept/notes" if link else "out/x/notes")
    if link:
        os.mkdir("out")
        os.symlink("../kept", "out/x")
    with pytest.raises(SwathError, match="a folder is there"):
        swath.run(making("x", "out")(names=["x"]))
    assert Path("out/x/notes").read_text() == "mine"


@both_sizes
def test_any_other_file_at_the_destination_is_replaced_but_not_what_a_link_there_leads_to(size):
    write("out/a")
    write("elsewhere")
    os.symlink("../elsewhere", "out/b")
    swath.run(making(["[ab]"], "out")(names=["a", "b"], size=size))
    assert Path("out/a").read_bytes() == Path("out/b").read_bytes() == bytes(size)
    assert Path("elsewhere").read_text() == "mine"


@pytest.mark.parametrize("given", ["alias/x", "link", "chain", "folder", "out"])
def test_an_input_is_not_replaced_however_it_is_reached(given):
    write("out/x")
    os.mkdir("folder")
    for name, target in [("alias", "out"), ("link", "out/x"), ("chain", "link")]:
        os.symlink(target, name)
    os.symlink("../out/x", "folder/member")
    with pytest.raises(SwathError, match=r"out/x: it would replace (an|a file in the) input"):
        swath.run(making("x", "out")(names=["x"], given=File(given)))
    assert Path("out/x").read_text() == "mine"


def test_nor_is_a_link_on_the_way_to_an_input():
    write("raw")
    os.mkdir("out")
    os.symlink("../raw", "out/x")
    os.symlink("out/x", "given")
    with pytest.raises(SwathError, match="would replace an input"):
        swath.run(making("x", "out")(names=["x"], given=File("given")))
    assert os.readlink("out/x") == "../raw"


def test_nor_a_sheet_or_a_match_that_no_task_takes():
    write("samples.csv", "sample,n\nA,1\n")
    for source in (Channel.from_table("samples.csv"), Channel.from_glob("*.csv")):
        items = source.map(lambda _: {"names": ["samples.csv"]})
        with pytest.raises(SwathError, match="would replace an input"):
            swath.run(items | making("samples.csv", "."))
    assert Path("samples.csv").read_text() == "sample,n\nA,1\n"


def test_nor_a_file_that_a_task_has_only_as_text(here):
    write("out/x")
    in_script = swath.shell(output="x", publish="out")(lambda: f"rev {here}/out/x > x")
    for channel in (making("x", "out")(names=["x"], given=f"{here}/out/x"), in_script()):
        with pytest.raises(SwathError, match="a file that a task names"):
            swath.run(channel)
    assert Path("out/x").read_text() == "mine"


def test_nor_an_input_that_only_a_later_step_names():
    write("out/x")
    later = making("x", "out")(names=["x"]).map(lambda _: File("out/x"))
    with pytest.raises(SwathError, match="would replace an input"):
        swath.run(later | swath.shell(lambda file: "true"))
    assert Path("out/x").read_text() == "mine"


def test_a_file_stays_if_a_failure_hides_whether_it_is_an_input(capsys):
    write("out/x")
    hidden = swath.shell(lambda: "false")().map(lambda _: File("out/x"))
    report = swath.run([making("x", "out")(names=["x"]), hidden | swath.shell(lambda file: "true")])
    assert not report.ok and Path("out/x").read_text() == "mine"
    assert "1 output could not be published yet, such as out/x" in capsys.readouterr().err


def test_its_own_earlier_copy_is_replaced_at_once_even_within_an_input_folder():
    write("data/reads")
    make = making("report", "data")
    for size in (1, 2):
        made = make(names=["report"], size=size, given=File("data"))
        seen = made.map(lambda _: os.path.getsize("data/report"))
        assert swath.run(seen | swath.python(lambda size: size)).results == [size]


@pytest.mark.parametrize(("output", "folder"), [("runs", ".swath"), ("x", "alias/runs")])
def test_nothing_is_published_into_the_stores_own_parts(output, folder):
    os.symlink(".swath", "alias")
    with pytest.raises(SwathError, match="part of the store"):
        swath.run(making(output, folder)(names=["runs/x", "x"]))


@both_sizes
def test_two_tasks_share_a_folder_unless_they_have_the_same_file(size):
    single = making("a", "out/s1")(names=["a"], size=size)
    assert swath.run([single, making("s1", "out")(names=["s1/b"], size=size)]).ok
    assert listed("out/s1") == ["a", "b"]
    with pytest.raises(SwathError, match="two files would be published as out/s1/a"):
        swath.run([single, making("s1", "out")(names=["s1/a"], size=size)])


@both_sizes
def test_a_folder_and_its_member_are_published_together(size):
    make = making({"all": "d", "one": "d/x"}, "out")
    (result,) = swath.run(make(names=["d/x", "d/y"], size=size)).results
    assert listed("out") == ["d", "d/x", "d/y"]
    assert result["one"].read_bytes() == bytes(size)
    assert swath.run(make(names=["d/x", "d/y"], size=size)).reused == 1


@both_sizes
def test_a_folder_takes_on_the_setgid_bit(size):
    os.mkdir("shared")
    os.chmod("shared", 0o2775)
    swath.run(making("d", "shared")(names=["d/e/x"], size=size))
    assert os.stat("shared/d").st_mode & os.stat("shared/d/e").st_mode & stat.S_ISGID


def test_files_keep_the_times_that_their_task_gave_them():
    @swath.shell(output={"data": "data", "index": "index"}, publish="out")
    def make():
        return "echo > data; seq 30000 > index; touch -d @1000 data; touch -d @2000 index"

    look = swath.shell(output=swath.STDOUT)(lambda data, index: "stat -Lc %Y data index")
    assert swath.run(make() | look).results == ["1000\n2000\n"]
    assert [os.path.getmtime(f"out/{name}") for name in ("data", "index")] == [1000, 2000]


def test_the_folder_may_name_variables(monkeypatch):
    monkeypatch.setenv("RESULTS", "a {b}")
    swath.run(making("x", "${RESULTS}/{size}")(names=["x"], size=3))
    assert listed("a {b}") == ["3", "3/x"]


@pytest.mark.parametrize(
    ("folder", "words"), [("$NO_SUCH/x", "NO_SUCH, which is not set"), ("https://a/b", "gs://")]
)
def test_a_folder_that_cannot_be_meant_is_refused_before_any_task(folder, words):
    with pytest.raises(SwathError, match=words):
        swath.run(making("x", folder)(names=["x"]))
    assert not list(Path(".swath").rglob("manifest-*"))
