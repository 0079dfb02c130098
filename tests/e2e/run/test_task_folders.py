"""What goes into a task's folder and what comes out, where there are links, globs and clashes."""

import os
import signal
from pathlib import Path

import pytest

import swath
from swath import STDOUT, Channel, File, SwathError
from swath.flow.mistakes import Mistake
from swath.flow.specs.link_copies import inputs_to_copy
from swath.flow.specs.staging import choose_names
from swath.formats import globs, walking
from swath.formats.ownership import Guard, Refused
from swath.formats.spec import Pattern
from swath.runner.storage.scratch_root import ScratchRoot

pytestmark = pytest.mark.usefixtures("here")


def write(path, text="mine"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def run(script, output, given=None, **settings):
    process = swath.shell(output=output, **settings)(lambda given: script)
    return swath.run(process(given=given and File(given)))


def names(report):
    return [file.name for file in report.results[0]]


# Inputs


@pytest.mark.parametrize(
    ("output", "given"),
    [("*.txt", "s/a.txt"), (["*.{txt,csv}"], "s/a.txt"), (["**/*.txt"], "s"), ("*/a.txt", "s")],
)
def test_no_output_is_written_through_an_inputs_link(output, given):
    write("s/a.txt")
    report = run("mkdir -p s; echo > a.txt; echo > s/a.txt; echo > b.csv", output, given)
    assert "whose name fits an output too" in report.failures[0].message
    assert Path("s/a.txt").read_text() == "mine"


def test_an_input_that_an_output_fits_keeps_its_name_and_is_no_output():
    write("a.txt")
    report = run("cat a.txt > b.txt", ["*.txt"], "a.txt")
    assert names(report) == ["b.txt"] and report.results[0][0].read_text() == "mine"


def test_but_one_that_the_task_made_anew_is():
    write("a.txt")
    report = run("sed -i s/mine/new/ a.txt; touch b.txt", ["*.txt"], "a.txt")
    assert [file.read_text() for file in report.results[0]] == ["new", ""]
    assert Path("a.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("script", "given"),
    [
        ('cp -r "$given" run; echo new > run/mesh', "model"),
        ("cp -a model \\\n run && echo new > run/mesh", "model"),
        ('mkdir run; ln -s "$(readlink -f "$given")" run/; echo new > run/mesh', "model/mesh"),
        ('mkdir run; mv -t run "$given"; echo new > run/mesh', "model/mesh"),
        ('mkdir run; mv "$given" x; echo new > x; mv x run/mesh', "model/mesh"),
        ('mv "${given}" run; echo new > run/mesh', "model"),
        ('mkdir run; ln -s "$PWD/$given" run/mesh; echo new > run/mesh', "model/mesh"),
    ],
)
def test_nor_through_a_link_that_the_script_copies_or_renames(script, given):
    write("model/mesh")
    assert run(script, "run/mesh", given).results[0].read_text() == "new\n"
    assert Path("model/mesh").read_text() == "mine"


@pytest.mark.parametrize(
    "script", ['cp "$a" x', 'cp -rL "$a" x', 'cp -r "$a"/ x', 'ln -s "$a" other', "mv made x"]
)
def test_other_copying_leaves_an_input_a_link(script):
    file = File("in")
    assert not inputs_to_copy(script, {"a": file}, {file: "in"}, [Pattern("x")])


@pytest.mark.parametrize("alias", [os.rename, os.symlink])
def test_nor_through_one_that_a_python_task_makes(alias):
    @swath.python(output="out")
    def extend(given: File):
        alias(given, "out")
        with open("out", "a") as file:
            file.write("more")

    write("raw")
    assert "it is a link to the input raw" in swath.run(extend(given="raw")).failures[0].message
    assert Path("raw").read_text() == "mine"


def test_a_tool_may_add_an_index_to_a_folder_that_was_copied_for_it():
    write("ref/g.fa")
    assert names(run("touch ref/g.fa.fai made", ["*"], "ref")) == ["made"]
    assert not run("touch ref/report made", ["*"], "ref").ok
    assert os.listdir("ref") == ["g.fa"]


def test_an_input_that_no_output_fits_is_not_copied(here):
    write("a.bam")
    report = run("readlink a.bam > a.txt", "*.txt", "a.bam")
    assert report.results[0].read_text() == f"{here}/a.bam\n"


def test_an_output_beside_an_input_in_a_numbered_subfolder_is_not_lost():
    write("x/in")
    write("y/in")
    each = swath.shell(output=["**/*.out"])(lambda a, b: 'touch "$a.out" "$b.out"')
    assert names(swath.run(each(a=File("x/in"), b=File("y/in")))) == ["in.out", "in.out"]


@pytest.mark.parametrize("ending", [".bam.bai", ".bai", ".bam.stats"])
def test_a_companion_lies_beside_the_file_that_it_was_made_from(ending):
    align = swath.shell(output={"bam": "x.bam"})(lambda sample: "echo $sample > x.bam")
    index = swath.shell(output={"index": f"x{ending}"})(lambda bam: f"cat x.bam > x{ending}")

    @swath.shell(output=STDOUT)
    def compare(a, b, indexes):
        return f'cat "$a" "${{a%.bam}}{ending}" "$b" "${{b%.bam}}{ending}"'

    both = (Channel([{"sample": "T"}, {"sample": "N"}]) | align | index).collect()
    crossed = both.map(
        lambda rows: {
            "a": rows[0]["bam"],
            "b": rows[1]["bam"],
            "indexes": [r["index"] for r in rows[::-1]],
        }
    )
    assert swath.run(crossed | compare).results == ["T\nT\nN\nN\n"]


def test_an_index_moves_aside_with_its_file_when_that_clashes_with_an_output():
    assert list(choose_names([File("/a/x.bam"), File("/b/x.bam.bai")], {"x.bam"}).values()) == [
        "1/x.bam",
        "1/x.bam.bai",
    ]


def test_the_users_indexes_are_paired_by_their_folders_or_else_refused():
    files = [File(f"/{path}") for path in ("bam/T/x.bam", "bam/N/x.bam", "i/N/x.bai", "i/T/x.bai")]
    assert list(choose_names(files, (), files).values()) == ["x.bam", "1/x.bam", "1/x.bai", "x.bai"]
    files = [File(f"/{path}") for path in ("a/x.bam", "b/x.bam", "c/x.bai", "d/x.bai")]
    for doubtful, arguments in ((files, files), (files[:3], ())):
        with pytest.raises(Mistake, match=r"which x\.bai belongs to which x\.bam"):
            choose_names(doubtful, (), arguments)


# Outputs


@pytest.mark.parametrize(
    ("script", "output"),
    [
        ("cp -rP model run", "run/mesh"),
        ("mv model run", "run"),
        ('ln "$(realpath model/mesh)" mesh', "mesh"),
        ("mkdir run; ln -s ../model/mesh run/mesh", "run"),
    ],
)
def test_what_is_reached_through_a_link_is_copied(script, output):
    write("model/mesh", "x" * 70_000)
    assert run(script, output, "model").ok
    (kept,) = Path(".swath/files").rglob("mesh")
    assert kept.read_text() == Path("model/mesh").read_text() == "x" * 70_000
    assert not kept.samefile("model/mesh")


@pytest.mark.parametrize("size", [1, 70_000])
def test_a_folder_leaves_out_links_that_dangle_or_lead_back_and_what_is_no_file(size):
    script = f"""mkdir -p d/a d/b; head -c {size} /dev/zero > d/a/x; mkfifo d/pipe
        ln -s gone d/latest; ln -s .. d/up; ln -s ../b d/a/to-b; ln -s ../a d/b/to-a"""
    assert run(script, "d", publish="out").ok
    found = sorted(str(path) for path in Path("out").rglob("*") if not path.is_dir())
    assert found == ["out/d/a/x", "out/d/b/to-a/x"]


def test_an_output_that_dangles_is_named():
    assert "'x' is a link to nothing" in run("ln -s gone x", "x").failures[0].message


def test_a_search_for_outputs_does_not_go_round_in_circles():
    script = "mkdir a b; touch x.fq; ln -s .. a/top; ln -s .. b/top; ln -s . self; ln -s / root"
    assert names(run(script, ["**/*.fq"])) == ["x.fq"]
    assert names(run(script, ["[rsx]*"])) == ["x.fq"]


def test_braces_in_an_output_are_alternatives_but_not_in_a_value_or_when_doubled():
    @swath.shell(output={"some": ["{name}.{a,b,c}"], "one": "y.{a,b}", "plain": "{{1,2}}"})
    def make(name):
        return 'touch "$name.a" "$name.b" p.a y.b "{1,2}"'

    (made,) = swath.run(make(name="{p,q}")).results
    assert [file.name for file in made["some"]] == ["{p,q}.a", "{p,q}.b"]
    assert (made["one"].name, made["plain"].name) == ("y.b", "{1,2}")


# Globs


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("x{a,b{1,2}}y", "xay xb1y xb2y"),
        ("{,a}{08..10}", "08 09 10 a08 a09 a10"),
        ("{a}{b,c", "{a}{b,c"),
        ("[{]a,b}", "[{]a,b}"),
    ],
)
def test_braces(pattern, expected):
    assert globs.alternatives(pattern) == expected.split()


def test_too_many_alternatives_are_refused_at_once():
    with pytest.raises(SwathError, match="over 10,000 patterns"):
        Channel.from_glob("{a,b}" * 40)


def test_from_glob_follows_links_but_not_in_circles(capsys):
    write("data/s/a.fq")
    write("far/b.fq")
    for link, target in [("s/top", ".."), ("s/again", ".."), ("more", "../far"), ("up", "..")]:
        os.symlink(target, f"data/{link}")
    found = swath.run(Channel.from_glob("data/**/*.fq").map(os.path.relpath)).results
    assert found == ["data/more/b.fq", "data/s/a.fq"]
    assert "does not follow the link data/up" in capsys.readouterr().err


def test_folders_that_all_link_to_each_other_end_in_an_error(monkeypatch):
    monkeypatch.setattr(walking, "_MOST_CIRCLES", 100)
    for a in range(12):
        os.mkdir(f"d{a}")
        for b in range(12):
            os.symlink(f"../d{b}", f"d{a}/to{b}")
    with pytest.raises(SwathError, match="too many circles"):
        Channel.from_glob("**/*.fq")


# Scratch


def test_only_the_scratch_of_an_element_that_is_dead_is_swept_away():
    live = ScratchRoot("scratch")
    if not (pid := os.fork()):
        write(f"{ScratchRoot('scratch').path}/0/left")
        os.kill(os.getpid(), signal.SIGKILL)
    os.waitpid(pid, 0)
    write(foreign := f"{os.path.dirname(live.path)}/element-mine/notes")
    assert list(Path("scratch").rglob("left"))
    ScratchRoot("scratch").close()
    assert not list(Path("scratch").rglob("left"))
    assert os.path.isdir(live.path) and os.path.exists(foreign)
    live.close()


def test_tasks_go_on_after_a_cleaner_has_emptied_scratch(here):
    wipe = swath.shell(output=STDOUT, group=4, scratch=str(here / "scratch"))(
        lambda n, scratch: 'cd /; rm -r "${scratch:?}"; echo $n'
    )
    report = swath.run(wipe(Channel(range(4)), scratch=str(here / "scratch")))
    assert report.results == ["0\n", "1\n", "2\n", "3\n"]


def test_scratch_with_an_unset_variable_is_named():
    with pytest.raises(SwathError, match="NO_SUCH_DISK, which is not set"):
        run("true", None, scratch="$NO_SUCH_DISK/x")
    assert os.listdir() == [".swath"]


def test_removing_follows_no_link():
    write("user/folder/file")
    os.chmod("user/folder", 0o555)
    os.mkdir("own")
    os.symlink("../user", "own/link")
    with pytest.raises(Refused):
        Guard("own").remove("own/link/folder")
    Guard("own").remove("own")
    assert os.listdir() == ["user"] and os.listdir("user/folder") == ["file"]
    assert os.stat("user/folder").st_mode & 0o777 == 0o555
    os.chmod("user/folder", 0o755)
