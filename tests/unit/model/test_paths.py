"""`~` and variables in the settings that are paths."""

import pytest

from swath.model.configuration import Configuration
from swath.model.settings import expand_here, parse_layer


def test_the_store_and_the_nodes_python_are_where_their_variables_say(user, home):
    user.environment |= {"DISK": str(home / "big $disk"), "HOME": str(home)}
    user.write("../bin/python", f'#!/bin/sh\nCHOSEN=yes exec {user.python} "$@"').chmod(0o755)
    user.write(
        "swath.toml",
        'store = "${DISK}/runs"\n'
        'backend.local.python = "~/bin/python"\n'
        'backend.slurm.python = "$ONLY_ON_THE_CLUSTER/python"\n',
    )
    assert user.swath("map", "echo $CHOSEN", ":::", "a").lines == ["yes a"]
    assert user.status()["tasks"]["done"] == 1
    assert (home / "big $disk/runs/runs").is_dir()
    assert [path.name for path in user.folder.iterdir()] == ["swath.toml"]


@pytest.mark.parametrize("name", ["store", "container", "backend.local.python"])
def test_a_variable_that_is_not_set_is_an_error_and_makes_nothing(user, name):
    user.write("swath.toml", f'{name} = "$NOT_SET/x"')
    said = user.swath("map", "echo", ":::", "a", code=2).stderr
    assert f"{name.split('.')[-1]}: '$NOT_SET/x' has the variable NOT_SET, which is not" in said
    assert [path.name for path in user.folder.iterdir()] == ["swath.toml"]


def test_each_layers_image_is_filled_in_once(monkeypatch):
    monkeypatch.setenv("IMAGES", "/all/$IMAGES")
    document = {"container": "$IMAGES/a.sif", "process": {"c": {"container": "$IMAGES/c.sif"}}}
    configuration = Configuration.from_documents([("file", document)], None)
    for _ in range(2):
        configuration.expand_images_with(expand_here)
    decorated = parse_layer({"container": "$IMAGES/b.sif"}, "here")
    for name, layer in {"a": {}, "b": decorated, "c": decorated}.items():
        assert configuration.for_process(name, layer).container == f"/all/$IMAGES/{name}.sif"
