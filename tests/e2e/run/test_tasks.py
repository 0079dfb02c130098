"""What a task is given and what it gives back, with real runners on this machine."""

import io
import os
from contextlib import redirect_stdout
from pathlib import Path

import pytest

import swath
from swath import STDOUT, Channel, File, SwathError, optional
from swath.flow.specs.staging import choose_names

pytestmark = pytest.mark.usefixtures("here")


def run(channel, **settings):
    report = swath.run(channel, **settings)
    assert report.ok, report.failures
    return report.results


def test_arguments_are_shell_variables_and_stay_text():
    text = 'it\'s $(touch hacked) "`x`" \\ *\n\udcff é'

    @swath.shell(output=STDOUT, env={"E": "set"}, setup="export S=ready", memory="100M")
    def show(text, words, table, yes, no, nothing, number):
        return """
            printf '<%s>' "$text" "${words[@]}" "${table[a b]}" "$yes" "$no" "$nothing" "$number"
            cat <<END
            $E $S $SWATH_CPUS $SWATH_MEMORY_MB $SWATH_GPUS $SWATH_ATTEMPT $SWATH_INDEX
            END
        """

    constants = {"yes": True, "no": False, "nothing": None, "number": 1.5}
    shown = run(show(Channel([text]), words=["a b", text], table={"a b": text}, **constants))
    assert shown == [f"<{text}><a b><{text}><{text}><1><><><1.5>set ready 1 100 0 1 0\n"]


def test_every_form_of_output():
    outputs = {
        "one": "{name}.txt",
        "many": ["*.part"],
        "folder": "tree",
        "large": "large",
        "absent": optional("none"),
        "text": STDOUT,
    }

    @swath.shell(output=outputs)
    def make(name, given: File):
        return """echo 1 > "$name.txt"; touch b.part a.part; mkdir -p tree/x; echo 2 > tree/x/y
            head -c 100000 /dev/zero > large; echo said"""

    Path("given.part").touch()
    (item,) = run(make(Channel([{"name": "s[1]*", "kept": 7}]), given="given.part"))
    assert (item["kept"], item["absent"], item["text"]) == (7, None, "said\n")
    assert (item["one"].name, item["one"].read_text()) == ("s[1]*.txt", "1\n")
    assert [file.name for file in item["many"]] == ["a.part", "b.part"]
    assert [path.name for path in Path(".swath/files").rglob("*") if path.is_file()] == ["large"]
    assert Path(item["folder"], "x/y").read_text() == "2\n"
    assert item["large"].stat().st_size == 100_000


def test_a_missing_output_names_the_pattern_and_what_was_made():
    @swath.shell(output="*.bam")
    def make(names):
        return "touch $names"

    none, two = swath.run(Channel(["a.sam", "a.bam b.bam"]) | make).failures
    assert (none.process, none.index, none.cause) == ("make", 0, "output")
    assert "no output matches '*.bam'. The task made 'a.sam'" in none.message
    assert "matches 'a.bam', 'b.bam'" in two.message


def test_inputs_lie_side_by_side_and_an_output_never_overwrites_one():
    for name in ("a/x.bam", "b/x.bam", "b/x.bam.bai", "c/-out"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(f"{name} ")

    @swath.shell(output="-out")
    def join(bai: File, bams: list[File], other: File):
        return f'cat "${{bams[@]}}" "${{bams[1]}}.bai" {other} > ./-out'

    made = join(bai="b/x.bam.bai", bams=["a/x.bam", "b/x.bam"], other=Path("c/-out"))
    assert run(made)[0].read_text() == "a/x.bam b/x.bam b/x.bam.bai c/-out "
    assert Path("c/-out").read_text() == "c/-out "


def test_files_from_two_steps_are_paired_by_their_order():
    files = [File(f"/{n}{kind}/x.{kind}") for kind in ("bam", "bai") for n in range(2)]
    names = choose_names([*files, File("/1"), files[0]], ())
    assert list(names.values()) == ["x.bam", "2/x.bam", "x.bai", "2/x.bai", "1"]


def test_a_python_task_takes_files_and_may_give_them_back():
    @swath.python(output="made.txt")
    def make(word):
        Path("made.txt").write_text(word * 300)

    @swath.python
    def look(file, path: Path):
        assert isinstance(path, Path) and path.parent == Path(file).parent == Path.cwd()
        return {"length": len(file.read_text() + path.read_text()), "same": file, "own": path}

    Path("own.txt").write_text("own")
    (item,) = run(look(Channel(["ab"]) | make, path=Path("own.txt")))
    assert (item["length"], item["own"]) == (603, File("own.txt"))
    assert item["same"].read_text() == "ab" * 300


def test_what_a_python_task_cannot_give_fails_it_alone():
    @swath.python
    def work(kind):
        Path("left").touch()
        if kind == "crash":
            os._exit(3)
        return {"path": Path("left"), "generator": (n for n in ()), "nothing": None}[kind]

    report = swath.run(Channel(["path", "generator", "crash", "key", "nothing"]) | work, group=5)
    assert report.results == ["nothing"]
    path, generator, crash, key = report.failures
    assert "Declare it with output='left'" in path.message
    assert "cannot pickle what it returned" in generator.message
    assert (crash.exit_code, key.message) == (3, "KeyError: 'key'")


def test_parts_of_a_file_are_cut_on_the_node():
    @swath.shell(output="upper")
    def upper(part):
        return 'tr a-z A-Z < "$part" > upper'

    @swath.shell(output=STDOUT)
    def show(whole):
        return 'cat "$whole"'

    Path("in.txt").write_text("a\nb\nc")
    parts = Channel.from_glob("in.txt").split_lines(2)
    assert run((parts | upper).concat_files("all") | show) == ["A\nB\nC"]
    assert not Path(".swath/files").exists()


def test_scratch_is_where_it_is_asked_for_and_is_removed(here, home):
    where = swath.shell(output=STDOUT)(lambda: "touch litter; pwd -P")
    places = {True: home / "temporary", False: here / ".swath", "$PWD/fast": here / "fast"}
    found = run({place: where.options(scratch=place)() for place in places})
    for place, parent in places.items():
        folder = Path(found[place][0].strip())
        assert folder.is_relative_to(parent.resolve()) and not folder.parent.exists()


@swath.shell(output=["out/*"])
def writes(sample, size=1):
    return 'mkdir -p out/tree; head -c "$size" /dev/zero | tee out/tree/leaf > out/file'


@pytest.mark.parametrize("size", [1, 100_000])
def test_publishing_also_happens_on_reuse_and_replaces_what_differs(size):
    channel = writes.options(publish="results/{sample}")(Channel(["a b"]), size=size)
    run(channel)
    file, leaf = Path("results/a b/out/file"), Path("results/a b/out/tree/leaf")
    untouched = file.stat().st_ino
    leaf.write_text("edited")
    assert swath.run(channel).submissions == 0
    assert file.read_bytes() == leaf.read_bytes() == bytes(size)
    assert file.stat().st_ino == untouched
    assert sorted(os.listdir("results/a b/out")) == ["file", "tree"]


def test_a_publish_function_chooses_each_path():
    def place(item, name):
        return None if name == "out/tree" else f"kept/{item['sample']}.bin"

    run(Channel([{"sample": "a"}]) | writes.options(publish=place))
    assert os.listdir("kept") == ["a.bin"]


def test_two_files_for_one_destination_is_an_error():
    with pytest.raises(SwathError, match="two files would be published as results/out/file"):
        run(Channel(["a", "b"]) | writes.options(publish="results"))


@pytest.mark.parametrize("sample", ["..", "a/../../b", "{home}/x", ""])
def test_a_field_cannot_lead_publishing_out_of_its_folder(home, sample):
    with pytest.raises(SwathError, match="could lead outside its folder"):
        run(Channel([sample.format(home=home)]) | writes.options(publish=f"{{sample}}{home}"))
    assert not list(home.rglob("leaf"))


def test_nor_through_a_publish_function(home):
    chosen = writes.options(publish=lambda item, name: f"results/{item['sample']}/{name}")
    with pytest.raises(SwathError, match="could lead outside its folder"):
        run(Channel([{"sample": "../.."}]) | chosen)
    assert not list(home.rglob("leaf"))


def test_a_process_table_stands_over_the_decorator_and_that_over_flags():
    Path("swath.toml").write_text('[process.first]\nmemory = "30M"\n')

    def first():
        return "echo $SWATH_MEMORY_MB"

    decorate = swath.shell(output=STDOUT, memory="20M")
    other = decorate(lambda: first())
    channels = [decorate(first)(), other(), other.options(memory=None)()]
    assert run(channels, memory="10M") == [["30\n"], ["20\n"], ["10\n"]]


def test_echo_works_where_standard_output_takes_only_text():
    says = swath.shell(echo=True)(lambda: "echo é")
    with redirect_stdout(io.StringIO()) as notebook:
        run(says())
    assert notebook.getvalue() == "é\n"


@pytest.mark.parametrize("size", [1, 100_000])
def test_a_failed_publication_is_an_error_and_loses_no_work(size):
    channel = writes.options(publish="results")(sample="a", size=size)
    Path("results").mkdir()
    Path("results/out").touch()  # only the output shows that it is in the way
    with pytest.raises(SwathError, match="cannot publish"):
        run(channel)
    Path("results/out").unlink()
    assert swath.run(channel).reused == 1
    assert Path("results/out/file").stat().st_size == size


@pytest.mark.parametrize(("ending", "code"), [("Channel([1])", 0), ("1 / 0", 2)])
def test_a_file_that_a_workflow_leaves_open_is_written_out(user, ending, code):
    user.write(
        "w.py",
        f"""
from swath import Channel

notes = open("notes.txt", "w")

def main():
    notes.write("kept")
    return {ending}
""",
    )
    user.swath("run", "w.py", code=code)
    assert user.lines_of("notes.txt") == ["kept"]
