"""Placeholders, checked by running the script in real bash."""

import os
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from swath.commands.template import CommandTemplate, Spread
from swath.model.errors import SwathError

SHELL_SYNTAX = [*" \t\n'\"`$\\(){}[];&|<>*?!#~=-", "$(echo run)", "{}", "é", os.fsdecode(b"\xff")]


def bash(script):
    done = subprocess.run(["bash", "-c", script], capture_output=True, stdin=subprocess.DEVNULL)
    assert not done.stderr
    return os.fsdecode(done.stdout)


def output(command, *row, columns=()):
    return bash(CommandTemplate(command, len(row), columns).expand(row, 7)[1])


def shown(command, *row, columns=()):
    return CommandTemplate(command, len(row), columns).expand(row, 7)[0]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(SHELL_SYNTAX), max_size=8).map("".join))
@example("")
@example("'; echo run; '")
@example("a\nEND\necho run")
def test_a_value_arrives_unchanged_wherever_its_placeholder_stands(value):
    command = (
        "printf '<%s>' {} \"{}\" '{}' $'{}' \"$(printf '%s.' {})\" \"`printf '%s.' {}`\" "
        "${none:-{}} \"it's {}\"; v={}; cat <<< \"$v\" # it's {}\ncat <<END\n'{}'\nEND"
    )
    words = [*[value] * 4, *[f"{value}."] * 2, value, f"it's {value}"]
    assert output(command, value) == "".join(f"<{w}>" for w in words) + f"{value}\n'{value}'\n"


@settings(max_examples=30)
@given(st.lists(st.sampled_from(SHELL_SYNTAX), max_size=8).map("".join))
def test_the_command_that_is_shown_can_be_pasted_into_a_shell(value):
    assert bash(shown("printf '<%s>' {} \"{}\" '{}' $'{}'", value)) == f"<{value}>" * 4


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("gzip", "gzip a/b.c d"),
        ("x {.} {/} {//} {/.}", "x a/b d b.c d a . b d"),
        ("x {2} {1/.} {-1} {#}", "x d b d 7"),
        ("awk '{print $1}' {1}", "awk '{print $1}' a/b.c"),
        ("x ${HOME} ${1} {a,b} {1..3} {0} {2}", "x ${HOME} ${1} {a,b} {1..3} {0} d"),
        ("x {{}} {{1}} {{{.Id}}} {2}", "x {} {1} {{.Id}} d"),
    ],
)
def test_placeholders_are_filled_and_other_braces_left_alone(command, expected):
    assert shown(command, "a/b.c", "d") == expected


def test_a_dollar_before_a_placeholder_does_not_act_on_the_value():
    assert output('echo ${} "${}"', "HOME") == "$HOME $HOME\n"


def test_a_column_is_found_whatever_its_case_and_spacing():
    command = "x {sample_id} {Sample ID} {reads/.} {2}"
    assert shown(command, "007", "a/b.fq", columns=["Sample ID", "READS"]) == "x 007 007 b a/b.fq"


def repeated(command, *row, spread=Spread.WORDS):
    return CommandTemplate(command, 9, spread=spread).expand(row, 7)


@settings(max_examples=30)
@given(st.lists(st.lists(st.sampled_from(SHELL_SYNTAX), max_size=4).map("".join), max_size=3))
def test_each_of_several_values_stays_text(values):
    command = 'show() { for x; do printf "<%s>" "$x"; done; }; show -{}. "a {}: b" "$0/"{}"";'
    words = [f"-{each}." for each in values or [""]]
    words += ["a " + " ".join(f"{each}:" for each in values or [""]) + " b"]
    words += [f"bash/{each}" for each in values or [""]]
    for text in repeated(command, *values):
        assert bash(text) == "".join(f"<{word}>" for word in words)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("x {}; y {.}|z >{1}", "x a.b c; y a c|z >a.b"),
        ("x {.}={}:{#} {{}} {3} # {}", "x a=a.b:7 c=c:7 {}  # {}"),
        ('x "my dir"/{} "-{}" ${d}/{}', 'x "my dir"/a.b "my dir"/c "-a.b" "-c" ${d}/a.b ${d}/c'),
        ("""sh -c 'wc in/{}' "$(ls d/{})" """, """sh -c 'wc in/a.b in/c' "$(ls d/a.b d/c)" """),
    ],
)
def test_the_word_around_a_placeholder_is_repeated(command, expected):
    assert repeated(command, "a.b", "c")[0] == expected


@pytest.mark.parametrize(
    "word", ["$(pwd)/{}", "{}$(date)", '"`pwd`/{}"', 'x"{} y"', "{}.$((1 + 2))"]
)
def test_a_word_that_cannot_be_repeated_whole_is_refused(word):
    with pytest.raises(SwathError, match="unclear where that word begins"):
        repeated(f"ls {word}", "a", "b")
    assert "a b" in repeated(f"ls {word}", "a", "b", spread=Spread.VALUES)[0]


def test_the_slot_is_filled_wherever_the_shell_can():
    script = CommandTemplate("""echo {%} "{%}" '{%}' $(({%} - 1)) {{%}}""", 1).expand(["a"], 7)[1]
    assert bash(f"SWATH_SLOT=3; {script}") == "3 3 3 2 {%}\n"


def test_a_staged_path_is_repeated_for_each_value():
    path = CommandTemplate("in/{.} {#}", 9, append=False, is_path=True, spread=Spread.VALUES)
    assert path.paths(["a.b", "c"], 7) == ["in/a 7", "in/c 7"]


SUMS = {
    "echo $(( {} + 1 ))": "3",
    "echo $[{}]": "2",
    "for ((i=0; i<{}; i++)); do printf .; done": "..",
    "[[ {} -eq 2 ]] && echo yes": "yes",
    '[[ -n x && 1 -lt "0{}" ]] && echo yes': "yes",
    'a=(p q r); echo "${a[{}]}"': "r",
    "a=(p q r); b=(0); echo ${a[b[0]+{}]}": "r",
    "a[{}]=x; echo ${!a[@]}": "2",
    "a=([{}]=x); echo ${!a[@]}": "2",
    "s=hello; echo ${s:{}}": "llo",
    "s=hello t=x; echo ${s:${#t}:{}}": "el",
    "echo {1..{}}": "1 2",
    "echo {{}..{}}": "2",
}


@pytest.mark.parametrize("command", SUMS)
def test_where_bash_calculates_only_whole_numbers_are_let_in(command):
    assert output(command, "2").strip() == SUMS[command]
    with pytest.raises(SwathError, match="must be a whole number"):
        output(command, "a[$(echo run)]")


@pytest.mark.parametrize(
    "command",
    [
        "[[ $(echo {} | wc -w) -gt 1 ]] && echo {}",
        "[[ 1 -lt $(wc -w <<< {}) && -n {} ]] && echo {}",
        "echo $(( $(wc -w <<< {}) )) >/dev/null; echo {}",
        ": 'a[{}]=1 ${a[{}]}'; echo ${none:-{}}",
    ],
)
def test_text_near_a_sum_is_not_taken_for_one(command):
    assert output(command, "a b") == "a b\n"


def test_a_quoted_here_document_takes_only_plain_values():
    command = "cat <<'END'\n$x {}\nEND"
    assert output(command, "a/b.c") == "$x a/b.c\n"
    with pytest.raises(SwathError, match="Take the quotes off"):
        output(command, "\nEND\necho run")


@pytest.mark.parametrize(
    ("command", "columns", "message"),
    [
        ("x {3}", (), r"only 1 value\. For literal braces write \{\{3\}\}"),
        ("x {smaple}", ["sample"], "no such column. Did you mean 'sample'"),
        ("cat <<'END'\n{%}\nEND", (), "known only once the task's shell runs"),
        ("x {= s/a/b/ =}", (), "GNU parallel's"),
    ],
)
def test_a_placeholder_that_means_nothing_is_refused(command, columns, message):
    with pytest.raises(SwathError, match=message):
        CommandTemplate(command, 1, columns)
