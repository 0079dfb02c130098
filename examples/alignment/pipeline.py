"""From paired reads to one file of variants: align, sort, index, call and merge.

It needs minimap2, samtools and bcftools. The swath.toml beside it has the resources.

    python examples/alignment/make_data.py data
    swath run examples/alignment/pipeline.py samples=data/samples.csv genome=data/genome.fa
"""

from pathlib import Path

import swath


@swath.shell(output="genome.mmi", label="big")
def index_genome(genome: swath.File):
    return 'minimap2 -x sr -t "$SWATH_CPUS" -d genome.mmi "$genome"'


@swath.shell(output="{genome.name}.fai", on="local")
def list_contigs(genome: swath.File):
    return 'samtools faidx "$genome"'


@swath.shell(output={"unsorted": "{sample}.unsorted.bam"}, temporary=True, label="big")
def align(sample: str, r1: swath.File, r2: swath.File, mmi: swath.File):
    return r"""
        minimap2 -a -x sr -t "$SWATH_CPUS" -R "@RG\tID:$sample\tSM:$sample" "$mmi" "$r1" "$r2" |
            samtools view -1 -o "$sample.unsorted.bam"
    """


@swath.shell(output={"bam": "{sample}.bam"}, publish="results/bam")
def sort(sample: str, unsorted: swath.File):
    return 'samtools sort -m "$((SWATH_MEMORY_MB / 2))M" -o "$sample.bam" "$unsorted"'


@swath.shell(output={"bai": "{bam.name}.bai"}, publish="results/bam")
def index(bam: swath.File):
    return 'samtools index "$bam"'


# An index is an argument too, so that it lies beside its file in the task's folder.
@swath.shell(output={"bcf": "{sample}.bcf", "csi": "{sample}.bcf.csi"}, temporary=True)
def call(sample: str, bam: swath.File, bai: swath.File, genome: swath.File, fai: swath.File):
    return """
        bcftools mpileup -Ou -a AD,DP -f "$genome" "$bam" | bcftools call -mv -Ob -o "$sample.bcf"
        bcftools index "$sample.bcf"
    """


@swath.shell(output=["variants.vcf.gz*"], publish="results")
def merge(bcf: list[swath.File], csi: list[swath.File]):
    return """
        bcftools merge -Oz -o variants.vcf.gz "${bcf[@]}"
        bcftools index --tbi variants.vcf.gz
    """


def main(samples: Path, genome: Path):
    """Call the variants of two or more samples.

    `samples` is a sheet with the columns sample, r1 and r2, and `genome` is plain FASTA.
    """
    rows = swath.Channel.from_table(samples)
    indexed = align(rows, mmi=index_genome(genome=genome)) | sort | index
    called = call(indexed, genome=genome, fai=list_contigs(genome=genome))
    return merge(
        bcf=called.map(lambda row: row["bcf"]).collect(),
        csi=called.map(lambda row: row["csi"]).collect(),
    )
