"""Reads a shell script's words for the paths that it may run, read or write.

No shell is parsed. Any word that may be a path counts as one, wherever it stands, since one too
many costs no more than a rerun.
"""

import os
import re
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from functools import lru_cache
from itertools import accumulate

from msgspec import Struct

from swath.flow.keys.clues import LONGEST_NAME
from swath.flow.keys.project import Listings, is_software

Variables = MutableMapping[str, tuple[str, ...]]  # every value that each may have

ENDINGS = (
    *(".sh", ".bash", ".zsh", ".py", ".R", ".r", ".Rmd", ".pl", ".pm", ".rb", ".jl", ".js", ".lua"),
    *(".awk", ".sed", ".jq", ".sql", ".m", ".tcl", ".do", ".php", ".ipynb", ".mk", ".jar"),
)
_INTERPRETER = re.compile(
    r"(?:.*/)?(?:\.|source|(?:ba|da|z|k)?sh|python[\d.]*|Rscript|perl|ruby|julia|node)"
)
_BEFORE_OUTPUT = re.compile(r">|-[oO]|of|--?(?:out|log)[\w-]*|--?(?:dest|target)[\w-]*")
_COPIES = {"cp", "mv", "rsync", "ln", "install"}
_WRITERS = {"tee", "mkdir", "touch", "rm", "rmdir"}
_TESTS = {"[", "[[", "test"}
_TAKE_PROGRAMS = {"awk", "gawk", "mawk", "sed", "jq", "make", "psql", "gnuplot"}  # after -f
_COMMANDS = _COPIES | _WRITERS | _TESTS | _TAKE_PROGRAMS
MAKEFILES = ("Makefile", "makefile", "GNUmakefile")
_ENTERS = {"cd", "pushd", "-C"}
_ENDS = {";", "|", "&", "\n"}  # of a command
_PLAIN = re.compile(r"[\w.+@%/-]+|[>;&|\n]")
_NOT_SPELT_OUT = re.compile(r"[*,]|\$.*/|\s.*/|/.*\s")
_CHOICES = re.compile(r"(?<!\$)\{([^{}\s]*,[^{}\s]*)\}")
_WORD = re.compile(  # a comment is an empty one
    r"""(?<!\S)#(?!!).*|((?:[^\s;&|()<>`'"\\$]+|'[^'\n]*'|"[^"\n]*"|\$\([^()\n]*\)|\\.|\$)+|[>;&|\n])"""
)
_QUOTING = re.compile(r"""["']|\\(?=.)""")
_PIECE = re.compile(r"[\w.+@%~/${}-]+")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?:\[[@*]\])?(?::?[-=?]([^}]*))?\}")
_UNKNOWN = re.compile(r".*[$})`][^/]*/")
_IMPORT = re.compile(r"(?:\bimport|\bfrom|\s-m)\s+([\w.]+)(?: +import +([\w, ]+))?")
_MOST_CHOICES = 64  # of what one word may expand to


class Reading(Struct):
    """Holds what a script has said so far. Paths are absolute, with unknown variables left in."""

    variables: Variables
    bases: tuple[str, ...]  # the folders that it may be in
    named: dict[str, bool] = {}  # and whether each is surely run
    written: set[str] = set()


class ScriptReader:
    """Goes through a script word by word, and notes its variables, folders and paths."""

    def __init__(self, project: Sequence[str], listings: Listings) -> None:
        self._project = project
        self._names_in = listings.names_in
        self._paths_of = lru_cache(4096)(self._find_paths)
        self._search_path = lru_cache(256)(_own_folders)

    def names_program(self, text: str, variables: Variables) -> bool:
        """Say whether a word of the text names a file in one of the user's PATH folders."""
        words = _PIECE.findall(text)
        folders = self._search_path(variables.get("PATH", ()))
        return any(not self._names_in(each).isdisjoint(words) for each in folders)

    def read(self, text: str, reading: Reading) -> Reading:
        variables, named = reading.variables, reading.named
        search_path = variables.get("PATH", ())
        before = command = ""
        is_run = is_output = False
        copied: list[str] = []
        words = [*words_in(text), ";"]
        for n, whole in enumerate(words):
            word, is_plain, is_interpreter, precedes_output = _kind_of(whole)
            if word in _ENDS:
                before, command, is_run, is_output, copied = "", "", False, False, []
                continue
            choices = [word]
            if not is_plain:
                choices = expanded(word, variables)
                name, equals, value = word.partition("=")
                if equals and name.isidentifier():
                    values = (*expanded(value, variables), *variables.get(name, ()))
                    variables[name] = tuple(dict.fromkeys(values))[:_MOST_CHOICES]
                    search_path = variables.get("PATH", ())
                if equals and _BEFORE_OUTPUT.fullmatch(name):
                    choices, is_output = expanded(value, variables), True
            if before in _ENTERS:
                entered = (path for each in choices for path in self._at(each, reading.bases))
                reading.bases = tuple(dict.fromkeys((*reading.bases, *entered)))[:_MOST_CHOICES]
            if command in _COPIES and _is_last(words, n):
                choices += [f"{each}/{os.path.basename(one)}" for each in choices for one in copied]
                is_output = True
            elif command in _COPIES:
                copied += choices
            if is_output or command in _WRITERS:
                reading.written.update(p for each in choices for p in self._at(each, reading.bases))
            elif command not in _TESTS or "$(" in word or word.endswith(ENDINGS):
                for each in choices:
                    for path in self._paths_of(each, reading.bases, search_path):
                        named[path] = is_run or named.get(path, False)
                if not is_plain:
                    self._read_within(whole, word, reading)
            if word in _COMMANDS and not command:
                command = word
            is_output = precedes_output and command not in _TESTS
            is_run = (
                is_interpreter
                or (is_run and word.startswith("-") and word != "-")
                or (command in _TAKE_PROGRAMS and word in ("-f", "--file"))
            )
            before = word
        if "make" in words:
            named |= {f"{each}/{n}": False for each in reading.bases for n in MAKEFILES}
        if "python" in text:
            names = (
                f"{module}.{member.strip() or '__main__'}"
                for module, members in _IMPORT.findall(text)
                for member in members.split(",")
            )
            imported = module_files(names, self.import_path(variables, reading.bases))
            named |= dict.fromkeys(imported, True)
        return reading

    def _read_within(self, whole: str, word: str, reading: Reading) -> None:
        inner = word.replace("$(", " ").replace(")", " ")
        if " " in inner and inner != whole:  # a command within quotes
            self.read(inner, reading)
        elif "*" not in word and (pieces := _PIECE.findall(word)) != [word]:
            search_path = reading.variables.get("PATH", ())
            for each in (each for piece in pieces for each in expanded(piece, reading.variables)):
                for path in self._paths_of(each, reading.bases, search_path):
                    reading.named.setdefault(path, False)

    def _find_paths(
        self, word: str, bases: tuple[str, ...], search_path: tuple[str, ...]
    ) -> list[str]:
        if not 0 < len(word) <= LONGEST_NAME or "\0" in word:
            return []
        if "/" in word or "*" in word or ("$" in word and "." in word):
            return self._at(word, bases)
        folders = (*bases, *self._search_path(search_path))
        return [os.path.normpath(f"{e}/{word}") for e in folders if word in self._names_in(e)]

    def _at(self, word: str, bases: Iterable[str]) -> list[str]:
        """Return where a word may lead. An unknown start may be any folder that is known."""
        found = []
        if word.startswith(("/", "~")):
            found, bases = [os.path.normpath(os.path.expanduser(word))], ()
        if unknown := _UNKNOWN.match(word):
            word, bases = word[unknown.end() :], [*bases, *self._project]
        return found + [os.path.normpath(os.path.join(base, word)) for base in bases]

    def import_path(self, variables: Variables, bases: Sequence[str]) -> list[str]:
        given = (folder for value in variables.get("PYTHONPATH", ()) for folder in value.split(":"))
        folders = [*bases, *(path for each in given if each for path in self._at(each, bases))]
        return [each for each in folders if not is_software(each)]


def expanded(word: str, variables: Variables) -> list[str]:
    """Return all that a word may become. Unknown variables stay as they are."""
    starts, done = [""], 0
    for use in _VARIABLE.finditer(word) if "$" in word else ():
        name = use[1] or use[2]
        values = [*variables.get(name, ()), *filter(None, [use[3]])] or [f"${{{name}}}"]
        between, done = word[done : use.start()], use.end()
        starts = [start + between + each for start in starts[:_MOST_CHOICES] for each in values]
    words = [start + word[done:] for start in starts]
    for each in words:  # as in `{a,b}.sh`
        if (found := _CHOICES.search(each)) and len(words) < _MOST_CHOICES:
            words += (each.replace(found[0], choice, 1) for choice in found[1].split(","))
    return words


@lru_cache(4096)
def _kind_of(whole: str) -> tuple[str, bool, bool, bool]:
    """Return a word unquoted, and whether it is plain, an interpreter, or precedes an output."""
    word = whole if (is_plain := bool(_PLAIN.fullmatch(whole))) else _QUOTING.sub("", whole)
    return word, is_plain, bool(_INTERPRETER.fullmatch(word)), bool(_BEFORE_OUTPUT.fullmatch(word))


def _is_last(words: list[str], at: int) -> bool:
    """Say whether a word is the last argument of its command."""
    following = at + 1 + (words[at + 1] == "2")
    return words[following] in _ENDS or words[following] == ">"


def as_pattern(path: str) -> str:
    return _VARIABLE.sub("*", path)


def _own_folders(search_paths: tuple[str, ...]) -> list[str]:
    """Return the folders on these values of PATH, but for those of installed software."""
    given = (each for value in search_paths for each in value.split(":") if each)
    folders = dict.fromkeys(os.path.abspath(os.path.expanduser(each)) for each in given)
    hidden = [each for each in folders if "/." in each.removeprefix(os.getcwd())]  # as pyenv's is
    return [each for each in folders if each not in hidden and not is_software(each)]


def module_files(names: Iterable[str], folders: list[str]) -> Iterator[str]:
    """Yield the files of these modules and of the packages above them."""
    for name in names:
        for stem in accumulate(name.split("."), "{}/{}".format):
            paths = (f"{each}/{stem}{end}" for each in folders for end in (".py", "/__init__.py"))
            yield from filter(os.path.isfile, paths)


def words_in(script: str) -> list[str]:
    return list(filter(None, _WORD.findall(script)))


def variables_in(script: str) -> list[str]:
    return [plain or braced for plain, braced, _ in _VARIABLE.findall(script)]


def paths_spelt_in(whole: str) -> list[str] | None:
    """Return the absolute paths in a word, or None if only a close reading tells where it leads."""
    word, is_plain, is_interpreter, _ = _kind_of(whole)
    if is_interpreter or word in _ENTERS or word in ("make", "-f", "--file"):
        return None
    if not is_plain and _NOT_SPELT_OUT.search(word):
        return None
    paths = [word] if is_plain else [word, *_PIECE.findall(word)]
    return [os.path.normpath(each) for each in paths if each[:1] == "/"]
