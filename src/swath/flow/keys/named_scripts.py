"""Finds the project's own scripts that a task names, and those that they name or import in turn.

No shell is parsed. Any word that leads to a script of the user's counts, wherever it stands, since
one too many costs no more than a rerun.
"""

import ast
import glob
import os
import re
import stat
import warnings
import zlib
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from functools import cache, lru_cache
from shlex import join, quote

from swath.flow.keys.modules import Modules, imports_in
from swath.flow.keys.project import is_software, workflow_files
from swath.flow.keys.usage import LOADERS, LONGEST_NAME
from swath.flow.keys.watching import Watch
from swath.flow.results.listings import Listings
from swath.flow.workers.snapshot import EDITED, IS_DEBUG_TASK

_Variables = MutableMapping[str, tuple[str, ...]]  # every value that each may have
_Assigned = tuple[tuple[str, tuple[str, ...]], ...]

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
_MAKEFILES = ("Makefile", "makefile", "GNUmakefile")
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
_REVERSED_BITS = bytes(int(f"{n:08b}"[::-1], 2) for n in range(256))
_MOST_CHOICES = 64  # of what one word may expand to


class _Reading:
    """What some text says so far. Its paths are absolute, with unknown variables left in."""

    def __init__(self, variables: _Variables, bases: Iterable[str]) -> None:
        self.variables = variables
        self.bases = tuple(bases)  # the folders that it may be in
        self.named: dict[str, bool] = {}  # and whether each is surely run
        self.written: set[str] = set()


class NamedScripts:
    """For one process in one run. Its methods return the scripts' paths, in order."""

    def __init__(
        self,
        modules: Modules,
        watch: Watch,
        process: str,
        env: Mapping[str, str],
        setup: Iterable[str],
    ) -> None:
        self._modules = modules
        self._watch = watch
        self._process = process
        self._project = sorted({os.getcwd(), *map(os.path.dirname, workflow_files())})
        self._run: set[str] = set()  # those that are surely run, and not only mentioned
        self._listings = Listings()
        self._names_in = self._listings.names_in
        self._scripts_at = lru_cache(4096)(self._find_at)
        self._is_suspect = lru_cache(4096)(self._may_lead_to_script)
        self._paths_of = lru_cache(4096)(self._find_paths)
        self._search_path = lru_cache(256)(_own_folders)
        self._is_folder = lru_cache(4096)(os.path.isdir)
        self._in_text = lru_cache(256)(self._find)
        self._with_nested = lru_cache(256)(self._add_nested)
        self.guard = lru_cache(256)(self._guard)
        self._checksum = cache(lambda path: _cksum(modules.read(path) or b""))
        self._variables: _Variables = {name: (value,) for name, value in os.environ.items()}
        for name, value in env.items():
            self._variables[name] = tuple(_expanded(value, self._variables))
        reading = self._read("\n".join(setup), _Reading(self._variables, [os.getcwd()]))
        self.in_setup = self._add_nested(self._scripts(reading), (), reading.bases)
        for path in self.in_setup:  # what these set holds for the tasks
            text = os.fsdecode(modules.read(path) or b"")
            self._read(text, _Reading(self._variables, [os.path.dirname(path)]))

    def paths_in(self, script: str, arguments: Mapping[str, object]) -> tuple[set[str], set[str]]:
        """Return the paths that a script may read and those that it writes, as patterns."""
        given = {n: (str(v),) if type(v) is int else _texts_of(v) for n, v in arguments.items()}
        reading = self._read(script, _Reading(ChainMap(given, self._variables), ()))
        read = reading.named.keys() - reading.written
        return set(map(_pattern, read)), set(map(_pattern, reading.written))

    def in_script(self, script: str, arguments: Mapping[str, object]) -> tuple[str, ...]:
        given = tuple(
            (name, texts)
            for name, value in arguments.items()
            if type(value) is not int and name in script and (texts := _texts_of(value))
        )
        return self._in_text(script, given, ()) if self._may_name_any(script, given) else ()

    def in_texts(self, texts: list[str]) -> tuple[str, ...]:
        """Return those that a function with these texts may start."""
        places = (os.path.join(each, text) for each in self._project for text in ["", *texts])
        existing = filter(self._listings.may_exist, dict.fromkeys(map(os.path.normpath, places)))
        folders = tuple(filter(self._is_folder, existing))
        lines = [f"{quote(text)} {quote(text.replace('*/', '').lstrip('/'))}" for text in texts]
        lines += (f"python -m {quote(text)}" for text in texts if "-m" in texts)
        return self._in_text("\n".join(lines), (), folders)

    def used_by(self, path: str) -> tuple[str, ...]:
        """Return those that a script uses which counts already, being an input."""
        real = os.path.realpath(path)
        return tuple(each for each in self._in_text(quote(real), (), ()) if each != real)

    def _guard(self, paths: tuple[str, ...]) -> str:
        """Return the start of a line of bash that fails if a script is not as its key has it.

        One that the node does not have is passed over.
        """
        run = [path for path in paths if path in self._run and path.isprintable()]
        if not (run := [path for path in run if not self._watch.changed_last_time(path)]):
            return ""
        known = join(word for path in run for word in ("-e", f"{self._checksum(path)} {path}"))
        return (
            f"[[ ${{{IS_DEBUG_TASK}-}} ]] || "
            f"! swath_edited=$({{ command -p cksum {join(run)} || :; }} 2>/dev/null | "
            f"command -p grep -vxF {known} 2>/dev/null) || "
            f'{{ echo "/${{swath_edited#*/}} {EDITED}" >&2; exit 1; }}; '
        )

    def _may_name_any(self, script: str, given: _Assigned) -> bool:
        """A quick test that spares most scripts a close reading."""
        texts = [script, *(text for _, values in given for text in values)]
        for plain, braced, _ in _VARIABLE.findall(script):
            texts += self._variables.get(plain or braced, ())
        text = " ".join(texts).replace("/dev/", "")
        if "~" in text or "python" in text or "PATH" in script:
            return True
        if "/" in text and not self._has_only_data(script, given):
            return True
        folders = self._search_path(self._variables.get("PATH", ()))
        return any(not self._names_in(f).isdisjoint(_PIECE.findall(text)) for f in folders)

    def _has_only_data(self, script: str, given: _Assigned) -> bool:
        """Whether its paths are all spelt out, and none of them is a script."""
        if "$" in script:
            script, *others = _expanded(script, ChainMap(dict(given), self._variables))
            if others or "=" in script or any(" " in e for _, values in given for e in values):
                return False
        return not any(map(self._is_suspect, _WORD.findall(script)))

    def _may_lead_to_script(self, whole: str) -> bool:
        word, is_plain, is_interpreter, _ = _kind_of(whole)
        if is_interpreter or word in _ENTERS or word in ("make", "-f", "--file"):
            return True
        if not is_plain and _NOT_SPELT_OUT.search(word):
            return True
        paths = [word] if is_plain else [word, *_PIECE.findall(word)]
        return any(e[:1] == "/" and self._find_at(os.path.normpath(e), False) for e in paths)

    def _find(self, text: str, given: _Assigned, folders: tuple[str, ...]) -> tuple[str, ...]:
        own = dict(given)
        reading = self._read(text, _Reading(ChainMap(own, self._variables), folders))
        if not (named := self._scripts(reading)):
            return ()
        exported = tuple((name, values) for name, values in own.items() if name.isupper())
        return self._with_nested(named, exported, reading.bases)

    def _add_nested(
        self, named: tuple[str, ...], exported: _Assigned, bases: tuple[str, ...]
    ) -> tuple[str, ...]:
        variables = ChainMap(dict(exported), self._variables)
        found, written = sorted(named), set[str]()
        roots = list(map(os.path.dirname, found))
        for path in found:
            data = self._modules.read(path) or b""
            if b"\0" in data:  # a compiled program
                continue
            own = [os.path.dirname(os.path.realpath(path)), os.path.dirname(path)]
            reading = self._read(os.fsdecode(data), _Reading(variables, [*own, *bases]))
            more = list(self._scripts(reading))
            written |= reading.written
            if path.endswith(".py") or b"python" in data.partition(b"\n")[0]:
                imported = self._imported(data, [*own, *roots, *self._import_path(variables, own)])
                self._run.update(imported if path in self._run else ())
                more += imported
            found += sorted(set(more) - set(found))
        kept = tuple(sorted(set(found) - (written - set(named))))
        for path in kept:
            self._watch.add_script(self._process, path)
        return kept

    def _scripts(self, reading: _Reading) -> tuple[str, ...]:
        named = (each for each in reading.named.items() if each[0] not in reading.written)
        found = {path for each in named for path in self._scripts_at(*each)}
        return tuple(sorted(found - reading.written))

    def _read(self, text: str, reading: _Reading) -> _Reading:
        variables, named = reading.variables, reading.named
        search_path = variables.get("PATH", ())
        before = command = ""
        is_run = is_output = False
        copied: list[str] = []
        words = [*filter(None, _WORD.findall(text)), ";"]
        for n, whole in enumerate(words):
            word, is_plain, is_interpreter, precedes_output = _kind_of(whole)
            if word in _ENDS:
                before, command, is_run, is_output, copied = "", "", False, False, []
                continue
            choices = [word]
            if not is_plain:
                choices = _expanded(word, variables)
                name, equals, value = word.partition("=")
                if equals and name.isidentifier():
                    values = (*_expanded(value, variables), *variables.get(name, ()))
                    variables[name] = tuple(dict.fromkeys(values))[:_MOST_CHOICES]
                    search_path = variables.get("PATH", ())
                if equals and _BEFORE_OUTPUT.fullmatch(name):
                    choices, is_output = _expanded(value, variables), True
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
            named |= {f"{each}/{n}": False for each in reading.bases for n in _MAKEFILES}
        if "python" in text:
            names = (
                f"{module}.{member.strip() or '__main__'}"
                for module, members in _IMPORT.findall(text)
                for member in members.split(",")
            )
            imported = _module_files(names, self._import_path(variables, reading.bases))
            named |= dict.fromkeys(imported, True)
        return reading

    def _read_within(self, whole: str, word: str, reading: _Reading) -> None:
        inner = word.replace("$(", " ").replace(")", " ")
        if " " in inner and inner != whole:  # a command within quotes
            self._read(inner, reading)
        elif "*" not in word and (pieces := _PIECE.findall(word)) != [word]:
            search_path = reading.variables.get("PATH", ())
            for each in (each for piece in pieces for each in _expanded(piece, reading.variables)):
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

    def _find_at(self, path: str, is_run: bool) -> list[str]:
        paths = [path] if self._listings.may_exist(path) else []
        if path.endswith(ENDINGS) and "*" in (pattern := _pattern(path)):
            paths += (p for p in glob.glob(pattern) if os.path.realpath(p) not in workflow_files())
        return [each for each in paths if self._looks_like_script(each, is_run)]

    def _at(self, word: str, bases: Iterable[str]) -> list[str]:
        """Return where a word may lead. An unknown start may be any folder that is known."""
        found = []
        if word.startswith(("/", "~")):
            found, bases = [os.path.normpath(os.path.expanduser(word))], ()
        if unknown := _UNKNOWN.match(word):
            word, bases = word[unknown.end() :], [*bases, *self._project]
        return found + [os.path.normpath(os.path.join(base, word)) for base in bases]

    def _looks_like_script(self, path: str, is_run: bool) -> bool:
        try:
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode) or is_software(os.path.dirname(path)):
                return False
            is_inside = any(os.path.realpath(path).startswith(f"{f}/") for f in self._project)
            if not is_inside and status.st_uid != os.getuid():
                return False
            if status.st_mode & 0o111 and not is_run:
                with open(path, "rb") as file:
                    is_run = file.read(4).startswith((b"#!", b"\x7fELF") if is_inside else b"#!")
        except (OSError, ValueError):
            return False
        if is_run:
            self._run.add(path)
        return is_run or path.endswith((*ENDINGS, *_MAKEFILES))

    def _import_path(self, variables: _Variables, bases: Sequence[str]) -> list[str]:
        given = (folder for value in variables.get("PYTHONPATH", ()) for folder in value.split(":"))
        folders = [*bases, *(path for each in given if each for path in self._at(each, bases))]
        return [each for each in folders if not is_software(each)]

    def _imported(self, source: bytes, folders: list[str]) -> list[str]:
        """Return the files that a Python script may import. The first folder is its own."""
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source)
        except (SyntaxError, ValueError):
            return []
        words = set(re.findall(r"sys\.path|\w+", os.fsdecode(source)))
        files = list(self._modules.python_files(folders[0])) if words & LOADERS else []
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.level:
                start = os.path.normpath(os.path.join(folders[0], *[".."] * (node.level - 1)))
                near = (f"{node.module or ''}.{each.name}".lstrip(".") for each in node.names)
                files += _module_files(near, [start])
        if "sys.path" in words:
            every = (path for each in self._project for path in self._modules.python_files(each))
            folders = [*folders, os.path.dirname(folders[0]), *map(os.path.dirname, every)]
        names = list(imports_in(tree, None))
        files += _module_files(names, list(dict.fromkeys(folders)))
        files += (each.path for name in names for each in self._modules.reached(name).values())
        return [path for path in files if os.path.realpath(path) not in workflow_files()]


def _expanded(word: str, variables: _Variables) -> list[str]:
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
    """Whether no argument of its command follows a word."""
    following = at + 1 + (words[at + 1] == "2")
    return words[following] in _ENDS or words[following] == ">"


def _pattern(path: str) -> str:
    return _VARIABLE.sub("*", path)


def _texts_of(value: object) -> tuple[str, ...]:
    if isinstance(value, dict):
        value = list(value.values())
    members = value if isinstance(value, list | tuple) else [value]
    return tuple(each for each in members if isinstance(each, str))


def _own_folders(search_paths: tuple[str, ...]) -> list[str]:
    """Return the folders on these values of PATH, but for those of installed software."""
    given = (each for value in search_paths for each in value.split(":") if each)
    folders = dict.fromkeys(os.path.abspath(os.path.expanduser(each)) for each in given)
    hidden = [each for each in folders if "/." in each.removeprefix(os.getcwd())]  # as pyenv's is
    return [each for each in folders if each not in hidden and not is_software(each)]


def _module_files(names: Iterable[str], folders: list[str]) -> Iterator[str]:
    """Yield the files of these modules and of the packages above them."""
    for parts in (name.split(".") for name in names):
        for stem in ("/".join(parts[: n + 1]) for n in range(len(parts))):
            paths = (f"{each}/{stem}{end}" for each in folders for end in (".py", "/__init__.py"))
            yield from filter(os.path.isfile, paths)


def _cksum(data: bytes) -> str:
    """Return what POSIX cksum prints, whose CRC is zlib's with the bits in the other order."""
    length = len(data).to_bytes((len(data).bit_length() + 7) // 8, "little")
    crc = zlib.crc32((data + length).translate(_REVERSED_BITS), 0xFFFFFFFF)
    return f"{int(f'{crc:032b}'[::-1], 2)} {len(data)}"
