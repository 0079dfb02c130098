import pytest

COUNTING = """
import swath

@swath.shell(echo=True)
def add(file: swath.File):
    return 'sum=0; while read n; do sum=$((sum + n)); done < "$file"; echo $sum'

def main():
    return swath.Channel.from_glob("*.txt") | add
"""


def test_a_script_is_rebuilt_with_all_that_it_had(troubled, tmp_path):
    before = {path: path.stat().st_mtime_ns for path in troubled.stored()}
    done = troubled.swath("debug", "--into", str(tmp_path), code=1)
    assert done.lines == ["bad 2 2 by env by setup"]
    assert "here, make[2] failed with exit code 3" in done.stderr
    assert (tmp_path / "work/made.txt").read_text() == "eleven long"
    assert before == {path: path.stat().st_mtime_ns for path in troubled.stored()}
    assert "not empty" in troubled.swath("debug", "--into", str(tmp_path), code=2).stderr


def test_a_shell_opens_among_the_inputs(troubled):
    done = troubled.swath(
        "debug", "--task", "count[0]", "--shell", stdin=b"ls; echo $SWATH_INDEX\n"
    )
    assert done.lines == ["made.txt", "0"]


def test_a_call_stops_in_the_debugger_where_it_raised(troubled):
    done = troubled.swath("debug", "--process", "count", "--pdb", stdin=b"p secret\nq\n", code=1)
    assert "(Pdb) 11" in done.lines
    assert "succeeded" in troubled.swath("debug", "--task", "count[0]").stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--task", "0"], "one of: make, count"), (["--pdb"], "is a script")],
)
def test_a_wrong_call_is_explained(troubled, words, message):
    assert message in troubled.swath("debug", *words, code=2).stderr


def test_a_part_gets_its_input_and_its_check(user):
    user.write("in.txt", "a\nb\nc\nd\n")
    check = '! grep -q C "$SWATH_OUT"'
    user.swath("chunk", "-i", "in.txt", "--lines", "2", "--check", check, "tr a-z A-Z", code=1)
    done = user.swath("debug", code=1)
    assert done.lines == ["C", "D"]
    assert "here, chunk[1] failed its check" in done.stderr


def test_files_are_staged_in_but_never_out(user):
    user.write("a.txt", "staged")
    command = 'cat {}; [ -n "$MENDED" ] && cp {} out.txt'
    user.swath("map", "--stage-in", "{}", "--stage-out", "out.txt", command, ":::", "a.txt", code=1)
    user.environment["MENDED"] = "1"
    assert user.swath("debug").lines == ["staged"]
    assert not (user.folder / "out.txt").exists()


@pytest.mark.on("slurm")
def test_a_broken_task_is_found_mended_and_run_again_alone(user):
    user.write("pipeline.py", COUNTING)
    user.write("a.txt", "1\n2\n")
    user.write("b.txt", "3\nfour\n")
    command = ("run", "pipeline.py", "--on", "slurm")
    user.swath(*command, code=1)
    *_, logs, debug = user.swath("status").lines
    for advice, code in ((logs, 0), (debug, 1)):
        words = advice.partition(" swath ")[2].split()
        assert "four: unbound variable" in user.swath(*words, code=code).stderr
    user.write("b.txt", "3\n4\n")
    done = user.swath(*command)
    assert sorted(done.lines) == ["3", "7"]
    assert "1 done, 1 reused" in done.stderr


def test_it_runs_the_modules_and_scripts_as_they_are_now(user):
    user.write("say.sh", "exit 1")
    user.write("model.py", "def get(): raise ValueError")
    user.write(
        "w.py",
        """\
import model, swath
say = swath.shell(lambda: f"sh '{__file__[:-4]}say.sh'")
@swath.python
def get(): print(model.get())
def main(): return [say(), get()]
""",
    )
    user.swath("run", "w.py", code=1)
    user.write("say.sh", "echo mended")
    user.write("model.py", "def get(): return 'mended'")
    for name in ("lambda", "get"):
        assert user.swath("debug", "--process", name).lines == ["mended"]


def test_it_writes_no_output_through_an_inputs_link(user):
    given = user.write("raw/a.txt", "mine")
    user.write(
        "w.py",
        """\
import swath
@swath.shell(output="*.txt")
def make(file: swath.File): return "echo new > a.txt"
def main(): return make(file="raw/a.txt")
""",
    )
    user.swath("run", "w.py", code=1)
    user.swath("debug", code=1)
    assert given.read_text() == "mine"
