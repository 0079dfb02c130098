"""Command lines that GNU parallel's users type give what `parallel -k` gives."""

import shlex

import pytest

from tests.support.needs import program

PATHS = "a.b.c /a /a/ a/ a//b //a / . .. .rc d.x/f d/.h a. 'a b/c d.e f' '' ../a.b/ '$x;*'"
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
]


@pytest.mark.parametrize(("line", "stdin"), CASES, ids=[line[:30] for line, _ in CASES])
def test_the_same_output(user, line, stdin):
    user.write("letters", "x\ny\n")
    user.write("numbers", "1\n2\n3")
    user.environment.update(PARALLEL_HOME=str(user.config), PARALLEL_SHELL="bash")
    words = shlex.split(line)
    expected = user.run(program("parallel"), "-k", *words, stdin=stdin).stdout
    assert expected
    assert user.swath("map", "-k", *words, stdin=stdin).stdout == expected
