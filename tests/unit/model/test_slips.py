"""Settings with characters from a web page, or with placeholders that nothing fills."""

import pytest

from swath.model.errors import SwathError
from swath.model.settings import Settings, parse_layer, refuse_placeholders


def accept(**values):
    settings = Settings().with_layer(parse_layer(values, "here"))
    refuse_placeholders(settings, {"sample"}.__contains__, in_check=True)
    return settings


@pytest.mark.parametrize(
    ("name", "typed", "named"),
    [
        ("setup", "module\xa0load bwa", r"no-break space \(U\+00A0\)"),
        ("setup", "export A=\u201cb c\u201d", "left double quotation mark"),
        ("check", "test \u2013s out", "en dash"),
        ("cluster_options", "--qos=long\u200b", "zero width space"),
        ("container_options", "-B\u202f/data", "narrow no-break space"),
        ("store", "/big/swath\xa0", "no-break space"),
        ("publish", "\u202aresults", "left-to-right embedding"),
        ("setup", "mkdir -p out/{}", "setup has {}"),
        ("setup", 'cd "runs/{sample/.}"', "setup has {sample/.}"),
        ("check", "! grep error {sample}.log", "check has {sample}"),
        ("env", "SEED={#}", "env has {#}"),
        ("cluster_options", "--output={1}.log", "cluster_options has {1}"),
        ("queue", "{sample}", "queue has {sample}"),
    ],
)
def test_a_slip_is_named(name, typed, named):
    with pytest.raises(SwathError, match=named.replace("{1}", "[{]1[}]")):
        accept(**{name: typed})


@pytest.mark.parametrize(
    "command",
    [
        "export A='b\xa0c' # it\u2019s \u201cfine\u201d",
        ". /home/Bob\u2019s/env.sh",
        "cat <<END\n\u201ca\u201d {}\nEND",
        "find . -name '*.tmp' -exec rm {} +",
        "echo '{}' \"{}\" ${sample} ${#} {a,b} {other} | grep -E a{2}",
        "f() { true; }",
    ],
)
def test_what_a_shell_reads_as_meant_is_kept(command):
    assert accept(setup=command).setup == (command,)


def test_braces_in_text_are_kept():
    env = {"A": '{"a": {}}', "B": "{} of {}", "C": "{name}", "D": "{{sample}}"}
    assert accept(env=env).env == env


def test_braces_in_a_programs_code_are_no_placeholder():
    accept(setup='python -c "d={}"', check='sed -E "s/.{1}/x/" log')
