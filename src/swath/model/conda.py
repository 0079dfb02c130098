"""Reads the setting `conda`: packages, an environment.yml, or an existing environment's folder."""

import os
import re
import shlex
import sys
from typing import Any

from msgspec import Struct, json

from swath.model import slips
from swath.model.errors import SwathError, explaining
from swath.model.settings import Settings, expand_here

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_PIPS_PATH = re.compile(r"(-[rce]\s*|--(?:requirement|constraint|editable)[\s=]+|(?=\.))([^:]+)")


class Conda(Struct, frozen=True):
    """This is the environment that a process asks for. It has either a `recipe` or a `folder`."""

    text: str  # as the user gave it
    identity: bytes  # what it counts as in a key
    recipe: bytes = b""  # the text of an environment.yml
    folder: str = ""
    for_calls: bool = False  # its Python, if it has one, makes Python calls


def read_conda(settings: Settings, *, for_calls: bool = False) -> Conda | None:
    """Read what `conda` names, or raise an error that says what is wrong with it."""
    if not (text := (settings.conda or "").strip()):
        return None
    if settings.container:
        raise SwathError(
            f"conda = {text} and container = {settings.container} cannot be used together. "
            "Install the packages in the image, or give each only to the processes that need it."
        )
    with explaining("conda"):
        if text.lower().endswith((".yml", ".yaml")):
            path = expand_here("conda", text)
            recipe = _read_file(path)
            counted = [json.encode(recipe, order="sorted")]
            counted += _anchor_pips_paths(recipe, os.path.dirname(os.path.abspath(path)))
        elif _names_folder(text):
            return _existing(text, for_calls, is_remote=bool(settings.host))
        else:
            recipe = {"dependencies": _packages(text)}
            counted = [json.encode(recipe)]
    names = (each for each in recipe["dependencies"] if isinstance(each, str))
    if for_calls and not any(re.match(r"(.*::)?python\s*[=<>~\d]", each) for each in names):
        recipe["dependencies"].append(f"python={PYTHON}")  # calls travel as this version's bytecode
    return Conda(text, b"\0".join(counted), json.encode(recipe), "", for_calls)


def _names_folder(text: str) -> bool:
    is_path = text.startswith(("~", "$", ".")) or ("/" in text and "::" not in text)
    return is_path or os.path.isdir(f"{text}/conda-meta")


def _existing(text: str, for_calls: bool, *, is_remote: bool) -> Conda:
    if is_remote:
        if not os.path.isabs(text):
            raise ValueError(f"with a host, give the whole path of {text} there, starting with /")
        return Conda(text, os.fsencode(text), folder=text, for_calls=for_calls)
    folder = os.path.abspath(expand_here("conda", text))
    try:
        installed = sorted(n for n in os.listdir(f"{folder}/conda-meta") if n.endswith(".json"))
    except OSError:
        why = "it has no conda-meta" if os.path.exists(folder) else "it does not exist"
        raise ValueError(
            f"{text} is not an environment's folder: {why}. Give such a folder, "
            "a file that ends in .yml, or packages"
        ) from None
    # With its name, since two with the same packages may differ in what pip has added.
    identity = os.fsencode("\0".join([os.path.basename(folder), *installed, *_from_pip(folder)]))
    return Conda(text, identity, folder=folder, for_calls=for_calls)


def _from_pip(folder: str) -> list[str]:
    import glob

    return sorted(
        {*map(os.path.basename, glob.glob("lib/py*/site-packages/*-info", root_dir=folder))}
    )


def _packages(text: str) -> list[str]:
    """Split a list of packages as people type it, also with commas, and spaces around versions."""
    text = re.sub(r"\s*([=<>!~]=?)\s*", r"\1", slips.refuse_pasted_shell(text))
    packages = {word.strip(",") for word in shlex.split(re.sub(r",(?=[A-Za-z_])", " ", text))}
    for word in sorted(packages):
        if word.startswith("-"):
            raise ValueError(f"{word} is not a package. Name a channel as in bioconda::samtools")
        if word.endswith(".txt"):
            raise ValueError(f"{word} is not a package. List the packages in an environment.yml")
    return sorted(packages - {""})


def _read_file(path: str) -> dict[str, Any]:
    import yaml

    try:
        # This loader leaves all as text, so that a version 3.10 does not become 3.1.
        document = yaml.load(_bytes_of(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    packages = document.get("dependencies") if isinstance(document, dict) else None
    if not (packages and isinstance(packages, list)):
        raise ValueError(f"{path} lists no packages. Put each after a hyphen, under dependencies:")
    for key in document.keys() - {"name", "prefix", "channels", "dependencies", "variables"}:
        raise ValueError(f"{path} has the unknown key {key!r}. Did you mean channels or variables?")
    return {key: each for key, each in document.items() if each and key not in ("name", "prefix")}


def _anchor_pips_paths(recipe: dict[str, Any], folder: str) -> list[bytes]:
    """Make the paths under `pip:` absolute, and return the contents of those that are files."""
    contents = []
    for section in (each for each in recipe["dependencies"] if isinstance(each, dict)):
        for n, line in enumerate(section.get("pip", ())):
            if match := _PIPS_PATH.fullmatch(str(line)):
                path = os.path.join(folder, match[2])
                section["pip"][n] = match[1] + (shlex.quote(path) if match[1] else path)
                contents += [_bytes_of(path)] if os.path.isfile(path) else []
    return contents


def _bytes_of(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
