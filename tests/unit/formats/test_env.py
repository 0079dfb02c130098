"""Values of `env` that name other variables, and values that only seem to."""

import subprocess

import pytest

from swath.formats import env_values
from swath.model.errors import SwathError
from swath.model.settings import Settings, parse_layer

AROUND = {"PATH": "/usr/bin:/bin", "HOME": "/home/a b", "FLAGS": "-g", "DISK": "/big"}


def value_of(name, *layers):
    settings = Settings()
    for env in layers:
        settings = settings.with_layer(parse_layer({"env": env}, "here"))
    script = f'{env_values.exports(settings.env)}\nprintf %s "${name}"'
    return subprocess.check_output(["bash", "-uc", script], env=AROUND, text=True)


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [
        ("PATH", "/opt/bin:$PATH", "/opt/bin:/usr/bin:/bin"),
        ("PATH", "${PATH}:~/bin:$DISK/bin", "/usr/bin:/bin:/home/a b/bin:/big/bin"),
        ("PATH", "${HOME}/a:$PATH:/z", "/home/a b/a:/usr/bin:/bin:/z"),
        ("FLAGS", "-O2 $FLAGS -I$HOME/include", "-O2 -g -I/home/a b/include"),
        ("LIBS", "/lib:$LIBS", "/lib"),
        ("LIBS", "${HOME}/lib:${LIBS}", "/home/a b/lib"),
        ("LIBS", "$LIBS:/lib", "/lib"),
        ("LIBS", "/a:$LIBS:/z", "/a:/z"),
        ("LIBS", "/lib${LIBS:+:$LIBS}", "/lib"),
        ("LIBS", "/lib:${LIBS:-}", "/lib"),
        ("PATH", "/x${PATH:+:${PATH}}", "/x:/usr/bin:/bin"),
        ("TMP", "${SCRATCH:-$DISK/it's}", "/big/it's"),
        ("TMP", "$DISK", "/big"),
        ("TMP", "-Dtmp=$DISK", "-Dtmp=/big"),
        ("TMP", "-Dtmp=$DISK -Xmx1g", "-Dtmp=/big -Xmx1g"),
        ("TMP", "run_$HOME", "run_/home/a b"),
        ("TMP", "/x/$FLAGS.txt", "/x/-g.txt"),
        ("TEXT", "$$HOME/x and $${HOME}", "$HOME/x and ${HOME}"),
    ],
)
def test_variables_are_filled_in(name, typed, meant):
    assert value_of(name, {name: typed}) == meant
    assert not env_values.is_literal(name, typed)


@pytest.mark.parametrize(
    "text",
    [
        "pa$$WORD",
        "$ecret",
        "$5",
        "^a$",
        "$2b$12$Ab/C",
        "${name}",
        "~",
        "a~/b",
        "$ORIGIN/../lib",
        "",
    ],
)
def test_other_dollar_signs_are_text(text):
    assert value_of("TEXT", {"TEXT": text}) == text
    assert env_values.is_literal("TEXT", text)


def test_a_value_builds_on_earlier_layers_and_on_its_neighbours():
    layers = {"PATH": "/a:$PATH"}, ["PATH=/b${PATH:+:$PATH}", "PATH=$TOOLS/c:$PATH"]
    assert value_of("PATH", *layers, {"TOOLS": "$DISK/t"}) == "/big/t/c:/b:/a:/usr/bin:/bin"


@pytest.mark.parametrize(
    ("typed", "cure"),
    [
        ("$(pwd):$PATH", "in setup"),
        ("$(pwd)/lib", "in setup"),
        ("${x}/a:$PATH", "in setup"),
        ("a/$SWATH_INDEX", "the command"),
    ],
)
def test_what_only_a_shell_could_work_out_is_refused(typed, cure):
    with pytest.raises(SwathError, match=f"Export PATH in .*{cure[3:]}"):
        parse_layer({"env": {"PATH": typed}}, "here")


def test_a_task_and_its_replica_get_the_path_that_setup_left(user):
    flags = ("--setup", "PATH=/set/up:$PATH", "--env", "PATH=/given:$PATH", "--env=N=$SWATH_CPUS")
    command = "echo $N $PATH | cut -d: -f1,2; exit {}"
    assert user.swath("map", *flags, command, ":::", "3", code=1).lines == ["1 /given:/set/up"]
    assert user.swath("debug", code=1).lines == ["1 /given:/set/up"]


def test_a_variable_that_is_not_set_starts_no_task(user):
    done = user.swath("map", "--env", "REF=$GENOMES/hg38", "touch", ":::", "ran", code=2)
    assert "GENOMES: env names it in REF, but it is not set" in done.stderr
    assert not (user.folder / "ran").exists()
