"""A real MPI program, built with Open MPI, as tasks on two nodes each."""

from collections import Counter

import pytest

from tests.support.needs import program

# Each rank adds its share of 1 to N. Rank 0 prints the sum, and then every rank's host.
SOURCE = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **words) {
  int rank, ranks, length;
  long part = 0, sum;
  char host[MPI_MAX_PROCESSOR_NAME] = "", hosts[16][MPI_MAX_PROCESSOR_NAME];
  MPI_Init(&count, &words);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  for (long n = rank + 1; n <= atol(words[1]); n += ranks) part += n;
  MPI_Reduce(&part, &sum, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
  MPI_Get_processor_name(host, &length);
  MPI_Gather(host, sizeof host, MPI_CHAR, hosts, sizeof host, MPI_CHAR, 0, MPI_COMM_WORLD);
  if (rank == 0) {
    printf("%ld", sum);
    for (int each = 0; each < ranks; each++) printf(" %s", hosts[each]);
    printf("\n");
  }
  return MPI_Finalize();
}
"""

WORKFLOW = """
import swath

@swath.shell(nodes=2, output="sum.txt")
def add(n: int, program: swath.File):
    return 'srun --mpi=pmix "./$program" $n > sum.txt'

def main(program: swath.File):
    return add(n=100, program=program).view(lambda file: file.read_text().strip())
"""


@pytest.fixture(autouse=True)
def built(user):
    user.write("add.c", SOURCE)
    user.run(program("mpicc"), "-o", "add", "add.c")


def sums_and_ranks(done):
    """Each task's sum, and how many ranks it had on each of its nodes."""
    rows = map(str.split, done.lines)
    return [(int(total), list(Counter(hosts).values())) for total, *hosts in rows]


@pytest.mark.parametrize("launcher", ["srun --mpi=pmix", "mpirun"])
def test_each_task_has_a_rank_for_each_core_of_two_nodes(cluster, launcher):
    options = ("--nodes", "2", "--cpus", "2")
    done = cluster.map(*options, f"{launcher} ./add {{}}", ":::", "100", "1000")
    assert sums_and_ranks(done) == [(5050, [2, 2]), (500500, [2, 2])]


def test_the_other_nodes_see_a_workflow_tasks_folder(user):
    user.write("flow.py", WORKFLOW)
    done = user.swath("run", "--on", "slurm", "flow.py", "program=add")
    assert sums_and_ranks(done) == [(5050, [1, 1])]
