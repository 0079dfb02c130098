"""Command lines that GNU parallel's users type give what `parallel -k` gives."""

import os
import shlex

import pytest

from tests.support.needs import program
from tests.support.waiting import until

PATHS = "a.b.c /a /a/ a/ a//b //a / . .. .rc d.x/f d/.h a. 'a b/c d.e f' '' ../a.b/ '$x;*'"
ODD = "a/b.c '$(date)' 'd  e' ';*' \"it's\""
SHOW = shlex.quote('show() { printf "[%s]" "$@"; echo; }; show')
CASES = [
    (f"""'printf "[%s]" {{}} {{.}} {{/}} {{//}} {{/.}} {{#}}; echo' ::: {PATHS}""", b""),
    ("echo ::: a b :::+ 1 2 3 ::: x y :::+ p q", b""),
    ("echo :::: letters numbers :::+ p q r", b""),
    ("echo ::: p q ::::+ letters numbers", b""),
    ("echo {-1} {1.} {2/} {1//} x{}y {/.} ::: a/b.c ::: d/e.f g", b""),
    ("-j 3 echo {2} {1} :::: - letters", b"a b\n\n'c'"),
    ("-0 'printf [%s] {} | tr a-z A-Z'", b"a\nb\0c d\0"),
    ("", b"echo a; echo b\n\n# nothing\necho 'c  d' | cat\n"),
    ("::: echo ::: a 'b   c'", b""),
    (
        """'a=(p q r); echo ${a[{1}]} {{1}..{2}} $(({1} * {2})) | awk "{print}"' ::: 1 2 ::: 3""",
        b"",
    ),
    ("-a letters -a numbers echo {2}{1} {3} ::: p", b""),
    ("--arg-file - echo", b"a\nb"),
    (f"--colsep , {SHOW} {{2}} {{1.}} {{3}} {{-1}} x{{}}y", b"a.b, $(c) ,'d\ne,f\n,g,\n"),
    (f"--colsep '\\t' -a pairs {SHOW} {{2/}} {{1}}", b""),
    (f"--colsep ' +' {SHOW} ::: 'a   b' 'c;d *'", b""),
    (f"-N2 {SHOW} {{2}} {{1}} {{#}} ::: {ODD}", b""),
    (f"-N3 {SHOW} pre{{}}post {{/.}}:{{#}} ::: {ODD}", b""),
    (f"-n2 {SHOW} pre{{}}post ::: {ODD}", b""),
    (f"--max-args 2 {SHOW}", b"a\nb c\n$d\n"),
    (f"-N0 {SHOW} {{#}} {{}} ::: a b c", b""),
    (f"-N2 --colsep , {SHOW} {{3}} {{}}", b"a,b\nc,d\ne,f\n"),
    (f"-j2 -X {SHOW} -i{{}} {{#}} ::: {ODD}", b""),
    (f"-j1 -X {SHOW}", b"a\nb c\n$d\n"),
    (f"-j1 -X -n2 {SHOW} x{{.}} ::: {ODD}", b""),
    (f"--tag 'printf \"1\\n\\n2\\r3\\n%s\\n\" {{}}' ::: {ODD}", b""),
    ("--tag -N2 'printf x; : {}' ::: a b c", b""),
    ("--tag 'seq {1}; : {2}' ::: 0 30000 2 ::: a b", b""),
    ("--tag --line-buffer 'seq {}' ::: 30000 0 2", b""),
    ("--line-buffer 'seq {}; printf end' ::: 30000 0 2", b""),
    ("-j1 echo {%} {#} ::: a b", b""),
]


@pytest.mark.parametrize(
    ("line", "stdin"), CASES, ids=[line.replace(SHOW, "")[:30] for line, _ in CASES]
)
def test_the_same_output(user, line, stdin):
    user.write("letters", "x\ny\n")
    user.write("numbers", "1\n2\n3")
    user.write("pairs", "a b\tc/d\ne\tf\n")
    words = shlex.split(line)
    expected = user.run(parallel(user), "-k", *words, stdin=stdin).stdout
    assert expected
    assert user.swath("map", "-k", *words, stdin=stdin).stdout == expected


def parallel(user):
    user.environment.update(PARALLEL_HOME=str(user.config), PARALLEL_SHELL="bash")
    return program("parallel")


@pytest.fixture(params=["parallel", "swath"])
def either(request, user):
    if request.param == "parallel":
        return [parallel(user)]
    return [user.python, "-m", "swath", "map", "-q"]


def test_standard_error_is_tagged_too(user, either):
    assert user.run(*either, "--tag", "echo oh >&2; : {}", ":::", "a b").stderr == "a b\toh\n"


@pytest.mark.parametrize(("jobs", "wanted"), [("50%", 1), ("250%", 3), ("0", 7)])
def test_as_many_run_at_once_on_one_core(user, either, jobs, wanted):
    meet = (
        f"echo >> began; until [ $(wc -l < began) -ge {wanted} ]; do sleep 0.02; done; echo {{%}}"
    )
    bound = ("taskset", "-c", str(min(os.sched_getaffinity(0))))
    slots = user.run(*bound, *either, "-j", jobs, meet, ":::", *"abcdefg").lines
    assert set(slots) == {str(n + 1) for n in range(wanted)}


@pytest.mark.parametrize("keeps_order", [False, True])
def test_whole_lines_come_while_their_tasks_run(user, either, keeps_order):
    talk = "printf '%s1\\n%s' {} {}; until [ -e go ]; do sleep 0.02; done; echo 2"
    words = [*either, "-j2", *["-k"] * keeps_order, "--line-buffer", talk, ":::", "a", "b"]
    running = user.start("bash", "-c", f"{shlex.join(map(str, words))} > out")
    early = ["a1"] if keeps_order else ["a1", "b1"]
    until(lambda: len(user.lines_of("out")) >= len(early))
    assert sorted(user.lines_of("out")) == early
    user.write("go", "")
    user.finish(running)
    lines = user.lines_of("out")
    assert (lines if keeps_order else sorted(lines)) == ["a1", "a2", "b1", "b2"]


@pytest.mark.on("local", "slurm")
def test_line_buffer_prints_each_attempt_once_and_a_reused_task_too(site):
    words = ("--line-buffer", "-k", "--tag", "--resume", "--retries", "1", "--count", "2")
    command = "seq 20000; [ {} -lt $SWATH_ATTEMPT ]"
    first, second = ([f"{task}\t{n + 1}" for n in range(20000)] for task in (0, 1))
    assert site.map(*words, command).lines == first + second + second
    assert site.map(*words, command).lines == first + second


def test_as_many_values_as_fit_reach_one_program(user):
    values = [f"{n:040}" for n in range(5000)]
    done = user.swath("map", "-X", "/bin/echo --in={}", stdin="\n".join(values).encode())
    assert done.stdout.decode().split() == [f"--in={value}" for value in values]
    assert len(done.lines) < 4 + os.cpu_count()


@pytest.mark.on("lsf")
def test_on_a_scheduler_there_are_no_cores_to_take_a_share_of(site):
    assert "means nothing on lsf" in site.map("-j50%", "--count", "1", "true", code=2).stderr
    assert site.map("-j0", "--count", "2", "echo {}").lines == ["0", "1"]
