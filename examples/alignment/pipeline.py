"""Scatter and gather: align each sample, merge each patient's, and tabulate the coverage.

It needs minimap2 and samtools.

    python examples/alignment/make_data.py data
    swath run examples/alignment/pipeline.py samples=data/samples.csv genome=data/genome.fa
"""

from pathlib import Path

import swath


@swath.shell(output="genome.mmi")
def build_index(genome: swath.File):
    return 'minimap2 -x sr -d genome.mmi "$genome"'


@swath.shell(output={"bam": "{sample}.bam"}, memory=lambda attempt: f"{attempt} GB", retries=2)
def align(sample: str, r1: swath.File, r2: swath.File, index: swath.File):
    return """
        minimap2 -a -x sr -t "$SWATH_CPUS" "$index" "$r1" "$r2" |
            samtools sort -m 100M -o "$sample.bam"
    """


@swath.shell(output={"bam": "{patient}.bam", "bai": "{patient}.bam.bai"}, publish="results")
def merge(patient: str, bam: list[swath.File]):
    return """
        samtools merge -o "$patient.bam" "${bam[@]}"
        samtools index "$patient.bam"
    """


@swath.shell(output={"coverage": swath.STDOUT})
def measure(bam: swath.File, bai: swath.File):
    return 'samtools coverage --no-header "$bam"'


@swath.python(output="coverage.tsv", publish="results")
def tabulate(patients: list[dict]):
    with open("coverage.tsv", "w") as table:
        print("patient", "chromosome", "reads", "depth", sep="\t", file=table)
        for each in patients:
            for line in each["coverage"].splitlines():
                chromosome, _, _, reads, _, _, depth, *_ = line.split("\t")
                print(each["patient"], chromosome, reads, depth, sep="\t", file=table)


def main(samples: Path, genome: Path):
    aligned = align(swath.Channel.from_table(samples), index=build_index(genome=genome))
    return (aligned.group_by("patient") | merge | measure).collect() | tabulate
