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
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from functools import cache, lru_cache
from itertools import pairwise
from shlex import join, quote

from swath.flow.modules import Modules, imports_in
from swath.flow.project import is_software, workflow_files
from swath.flow.snapshot import EDITED, IS_REPLICA
from swath.flow.usage import LOADERS, LONGEST_NAME

_Variables = MutableMapping[str, tuple[str, ...]]  # every value that each may have
_Assigned = tuple[tuple[str, tuple[str, ...]], ...]

ENDINGS = (
    *(".sh", ".bash", ".zsh", ".py", ".R", ".r", ".Rmd", ".pl", ".pm", ".rb", ".jl", ".js", ".lua"),
    *(".awk", ".sed", ".jq", ".sql", ".m", ".tcl", ".do", ".php", ".ipynb", ".mk", ".jar"),
)
_INTERPRETER = re.compile(
    r"(?:.*/)?(?:\.|source|(?:ba|da|z|k)?sh|python[\d.]*|Rscript|perl|ruby|julia|node)"
)
_BEFORE_OUTPUT = {">", "-o", "--output", "tee"}
_COPIES = {"cp", "mv"}
_ENDS = {";", "|", "&", "\n"}  # of a command
_WORD = re.compile(r"""(?:'[^'\n]*'|"[^"\n]*"|\$\([^()\n]*\)|\\.|[^\s;&|()<>`'"\\])+|[>;&|\n]""")
_QUOTING = re.compile(r"""["']|\\(?=.)""")
_PIECE = re.compile(r"[\w.+@%~/${}-]+")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?:\[[@*]\])?(?::?[-=?]([^}]*))?\}")
_UNKNOWN = re.compile(r".*[$})`][^/]*/")
_IMPORT = re.compile(r"(?:\bimport|\bfrom|\s-m)\s+([\w.]+)(?: +import +([\w, ]+))?")
_REVERSED_BITS = bytes(int(f"{n:08b}"[::-1], 2) for n in range(256))
_MOST_CHOICES = 64  # of what one word may expand to


class NamedScripts:
    """For one process in one run. Its methods return the scripts' paths, in order."""

    def __init__(self, modules: Modules, env: Mapping[str, str], setup: Iterable[str]) -> None:
        self._modules = modules
        self._project = sorted({os.getcwd(), *map(os.path.dirname, workflow_files())})
        self._run: set[str] = set()  # those that are surely run, and not only mentioned
        self._is_script = lru_cache(4096)(self._looks_like_script)
        self._names_in = lru_cache(256)(_names_in)
        self._search_path = lru_cache(256)(_own_folders)
        self._in_text = lru_cache(256)(self._find)
        self._with_nested = lru_cache(256)(self._add_nested)
        self.guard = lru_cache(256)(self._guard)
        self._checksum = cache(lambda path: _cksum(modules.read(path) or b""))
        self._variables: _Variables = {name: (value,) for name, value in os.environ.items()}
        for name, value in env.items():
            self._variables[name] = tuple(_expanded(value, self._variables))
        bases = [os.getcwd()]
        named = dict.fromkeys(self._named("\n".join(setup), self._variables, bases, set()))
        self.in_setup = self._add_nested(tuple(named), (), tuple(bases))
        for path in self.in_setup:  # what these set holds for the tasks
            text = os.fsdecode(modules.read(path) or b"")
            list(self._named(text, self._variables, [os.path.dirname(path)], set()))

    def in_script(self, script: str, arguments: Mapping[str, object]) -> tuple[str, ...]:
        given = tuple(
            (name, texts)
            for name, value in arguments.items()
            if type(value) is not int and name in script and (texts := _texts_of(value))
        )
        return self._in_text(script, given, ()) if self._may_name_any(script, given) else ()

    def in_texts(self, texts: list[str]) -> tuple[str, ...]:
        """Return those that a function with these texts may start."""
        folders = (*self._project, *filter(os.path.isdir, filter(os.path.isabs, texts)))
        lines = [f"{quote(text)} {quote(text.lstrip('/'))}" for text in texts]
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
        if not (run := [path for path in paths if path in self._run and path.isprintable()]):
            return ""
        known = join(word for path in run for word in ("-e", f"{self._checksum(path)} {path}"))
        return (
            f"[[ ${{{IS_REPLICA}-}} ]] || "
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
        if "/" in text or "~" in text or "python" in text or "PATH" in script:
            return True
        folders = self._search_path(self._variables.get("PATH", ()))
        return any(not self._names_in(f).isdisjoint(_PIECE.findall(text)) for f in folders)

    def _find(self, text: str, given: _Assigned, folders: tuple[str, ...]) -> tuple[str, ...]:
        own, bases, written = dict(given), list(folders), set[str]()
        named = dict.fromkeys(self._named(text, ChainMap(own, self._variables), bases, written))
        if not named:
            return ()
        exported = tuple((name, values) for name, values in own.items() if name.isupper())
        return self._with_nested(
            tuple(p for p in named if p not in written), exported, tuple(bases)
        )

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
            more = list(self._named(os.fsdecode(data), variables, [*own, *bases], written))
            if path.endswith(".py") or b"python" in data.partition(b"\n")[0]:
                imported = self._imported(data, [*own, *roots, *self._import_path(variables, own)])
                self._run.update(imported if path in self._run else ())
                more += imported
            found += sorted(set(more) - set(found))
        return tuple(sorted(set(found) - (written - set(named))))

    def _named(
        self, text: str, variables: _Variables, bases: list[str], written: set[str]
    ) -> Iterator[str]:
        """Its assignments, the folders that it enters and its outputs are added to those given."""
        before, is_copy, words = "", False, _WORD.findall(text)
        for whole, after in pairwise([*words, ";"]):
            word = _QUOTING.sub("", whole)
            is_copy = word in _COPIES or (is_copy and word not in _ENDS)
            name, equals, value = word.partition("=")
            if equals and name.isidentifier():
                values = dict.fromkeys((*_expanded(value, variables), *variables.get(name, ())))
                variables[name] = tuple(values)[:_MOST_CHOICES]
            choices = _expanded(word, variables)
            if before in ("cd", "pushd", "-C"):
                bases += {path: 0 for each in choices for path in self._at(each, bases)}
                del bases[_MOST_CHOICES:]
            elif before in _BEFORE_OUTPUT or (is_copy and after in _ENDS):
                written.update(path for each in choices for path in self._at(each, bases))
            is_run = bool(_INTERPRETER.fullmatch(before))
            for each in choices:
                yield from self._scripts_at(each, variables, bases, is_run)
            inner = word.replace("$(", " ").replace(")", " ")
            if " " in inner and inner != whole:  # a command within quotes
                yield from self._named(inner, variables, bases, written)
            elif (pieces := _PIECE.findall(word)) != [word]:
                for each in (each for piece in pieces for each in _expanded(piece, variables)):
                    yield from self._scripts_at(each, variables, bases, False)
            before = before if is_run and word.startswith("-") and word != "-" else word
        if "python" in text:
            names = (
                f"{module}.{member.strip() or '__main__'}"
                for module, members in _IMPORT.findall(text)
                for member in members.split(",")
            )
            imported = list(_module_files(names, self._import_path(variables, bases)))
            self._run.update(imported)
            yield from imported

    def _scripts_at(
        self, word: str, variables: _Variables, bases: list[str], is_run: bool
    ) -> Iterator[str]:
        if not 0 < len(word) <= LONGEST_NAME or "\0" in word:
            return
        if "/" in word:
            paths = self._at(word, bases)
        else:
            folders = (*bases, *self._search_path(variables.get("PATH", ())))
            paths = [f"{each}/{word}" for each in folders if word in self._names_in(each)]
        if word.endswith(ENDINGS) and ("*" in word or "$" in os.path.basename(word)):
            patterns = (_VARIABLE.sub("*", path) for path in self._at(word, bases))
            paths += (path for pattern in patterns for path in sorted(glob.glob(pattern)))
        yield from (path for path in paths if self._is_script(path, is_run))

    def _at(self, word: str, bases: list[str]) -> list[str]:
        """Return where a word may lead. An unknown start may be any folder that is known."""
        if unknown := _UNKNOWN.match(word):
            word, bases = word[unknown.end() :], [*bases, *self._project]
        elif word.startswith(("/", "~")):
            word, bases = os.path.expanduser(word), ["/"]
        return [os.path.normpath(os.path.join(base, word)) for base in dict.fromkeys(bases)]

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
        return is_run or path.endswith(ENDINGS)

    def _import_path(self, variables: _Variables, bases: list[str]) -> list[str]:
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
        values = [*variables.get(use[1] or use[2], ()), *filter(None, [use[3]])] or [use[0]]
        between, done = word[done : use.start()], use.end()
        starts = [start + between + each for start in starts[:_MOST_CHOICES] for each in values]
    return [start + word[done:] for start in starts]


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


def _names_in(folder: str) -> frozenset[str]:
    try:
        return frozenset(os.listdir(folder))
    except (OSError, ValueError):
        return frozenset()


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
