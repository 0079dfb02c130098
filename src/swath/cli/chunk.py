"""This module defines `swath chunk`."""

import os
from typing import Any

import click

from swath.cli import options
from swath.commands.chunk.cuts import Cutting
from swath.model.errors import SwathError
from swath.model.settings import Scope
from swath.model.units import parse_count, parse_size


@click.command(
    "chunk", cls=options.OptionsFirst, short_help="Pipe a large file through a command, in parts."
)
@click.argument("words", nargs=-1, metavar="COMMAND...")
@click.option(
    "-i", "--input", "input_path", metavar="FILE", help="Plain or packed; default a pipe."
)
@click.option("-o", "--output", "output_path", metavar="FILE", help="Default standard output.")
@click.option("--lines", metavar="N", help="Parts of N lines.")
@click.option("--chunks", metavar="N", help="At most N parts, of about equal size.")
@click.option("--size", metavar="BYTES", help="Parts of about this size: 65536, 100M.")
@click.option("--record-lines", metavar="N", help="Keep records of N lines whole: 4 for FASTQ.")
@click.option("--record-start", metavar="TEXT", help="Cut only before such a line: '>' for FASTA.")
@click.option("--header", is_flag=True, help="Give every part the first row, and print it once.")
@click.option("--resume", is_flag=True, help="Skip what has succeeded, and take over live jobs.")
@options.quiet_flag
@options.run_flags
@options.setting_flags(options.settings_in(Scope.RUN, Scope.TASKS))
def chunk_command(
    words: tuple[str, ...],
    input_path: str | None,
    output_path: str | None,
    lines: str | None,
    chunks: str | None,
    size: str | None,
    record_lines: str | None,
    record_start: str | None,
    header: bool,
    resume: bool,
    quiet: bool,
    name: str | None,
    dry_run: bool,
    **flags: Any,
) -> int:
    """Pipe each part of a file through a command, and merge the outputs in order.

    \b
      swath chunk --on sge --lines 5000 -i corpus.txt -o parsed.txt 'parser --model en'
      zcat reads.fq.gz | swath chunk --size 100M --record-lines 4 'trim --stdin' > trimmed.fq

    {#} is the part's number, from 1. The file of -o appears only when every part has succeeded. A
    --check command sees a part's input and output as the files $SWATH_IN and $SWATH_OUT.
    """
    from swath.api.session import Work, open_site
    from swath.cli.running import Exit, run_to_end, show_dry_run
    from swath.commands.chunk.input import ChunkInput
    from swath.commands.chunk.output import ChunkOutput
    from swath.commands.chunk.source import ChunkSource

    configuration = options.configure(flags)
    command = " ".join(words).strip()
    if not command:
        raise SwathError("there is no command. Try: swath chunk --lines 1000 -i in.txt 'wc -w'")
    cutting = _choose_cutting(lines, chunks, size, record_lines, header)
    if record_start is not None:
        cutting = _with_record_start(cutting, record_start)
    site = open_site(configuration)
    whole = ChunkInput(input_path, site.folder, site.project)
    if header:
        whole.check_header()
    if cutting.record_start:
        whole.check_record_start(cutting.record_start)
    output = ChunkOutput(output_path, whole.status)
    target = None if dry_run else output
    source = ChunkSource(
        command,
        whole,
        cutting,
        target,
        configuration,
        site.folder,
        resume=resume,
        project=site.project,
    )
    identity = os.fsencode("\0".join(["chunk", command, whole.name]))
    work = Work(f"chunk {command}", os.path.basename(command.split()[0]), identity, name, resume)
    if dry_run and whole.needs_spool:
        raise SwathError(f"--dry-run would have to copy {whole.name}. Try it on a plain file.")
    if dry_run:
        return show_dry_run(site, source, work)
    if whole.needs_spool:
        whole.spool(site.files)
    try:
        status = run_to_end(configuration, site, source, work, source.finish_output, quiet=quiet)
    finally:
        output.discard()
    if status is Exit.OK or whole.is_a_pipe:
        whole.remove_spool()
    return status


def _choose_cutting(
    lines: str | None, chunks: str | None, size: str | None, record_lines: str | None, header: bool
) -> Cutting:
    if [lines, chunks, size].count(None) != 2:
        raise SwathError("say how to cut the input, with one of --lines, --chunks and --size.")
    cutting = Cutting(
        options.parse_flag("--lines", lines, parse_count),
        options.parse_flag("--chunks", chunks, parse_count),
        options.parse_flag("--size", f"{size}B" if size and size.isdigit() else size, parse_size),
        options.parse_flag("--record-lines", record_lines, parse_count) or 1,
        header,
    )
    if cutting.lines and cutting.lines % cutting.record_lines:
        raise SwathError(
            f"--lines {lines} would cut a record in two. Give a multiple of {record_lines}."
        )
    return cutting


def _with_record_start(cutting: Cutting, text: str) -> Cutting:
    if cutting.record_lines > 1 or cutting.header:
        raise SwathError("--record-start cannot go with --record-lines or --header. Give one.")
    if not text or "\n" in text:
        raise SwathError("--record-start needs the text that a record's first line starts with.")
    return cutting._replace(record_start=os.fsencode(text))
