"""This module writes the part of a job script that gets the runner from a bucket, and starts it."""

import ast
import inspect
import re
from functools import cache
from shlex import join

from swath.buckets import client
from swath.formats.causes import COULD_NOT_START
from swath.runner import boot
from swath.store.volumes.bucket import BucketVolume


def opening(bucket: BucketVolume, logs: str, manifest: str, choose_python: list[str]) -> list[str]:
    """Return lines that define `swath_start RUNNER`. With '' it only sends the script's output."""
    return [
        f'swath_tmp=$(mktemp -d) && mkdir "$swath_tmp/work" || exit {COULD_NOT_START}',
        'exec 7>&2 >"$swath_tmp/out" 2>&1',
        """trap 'cat "$swath_tmp/out" >&7; rm -rf "$swath_tmp"' EXIT""",
        "swath_start() {",
        *choose_python,
        f'command -v "$swath_python" >/dev/null || exit {COULD_NOT_START}',
        f'exec "$swath_python" -c {_quoted(_program())} "$swath_tmp" {join(bucket.address())} "$1" '
        f'"$BASH" {join([bucket.url, logs, manifest])} 0 "$swath_index" "$swath_job"',
        "}",
    ]


def _quoted(source: str) -> str:
    """Put it in double quotes, since `ast` writes so many single ones."""
    return '"' + re.sub(r'["$`\\]', r"\\\g<0>", source) + '"'


class _Shrink(ast.NodeTransformer):
    """This drops what only readers need. AWS Batch takes a command of at most 8,192 characters."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST | None:
        return None if node.level or node.module in ("__future__", "typing") else node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)


@cache
def _program() -> str:
    """Return Python source that takes the arguments of `runner.boot.boot`."""
    source = "\n".join(
        [
            "import sys",
            "sys.path = list(filter(None, sys.path))",  # the caller's modules must not hide any
            f"COULD_NOT_START = {COULD_NOT_START}",
            inspect.getsource(client),
            inspect.getsource(boot),
            "sys.exit(boot(*sys.argv[1:]))",
        ]
    )
    return (
        ast.unparse(_Shrink().visit(ast.parse(source))).replace("    ", " ").replace("\n\n", "\n")
    )
