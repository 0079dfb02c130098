"""What a backend cannot do is refused before anything is submitted, at every front door."""

import pytest

import swath

DOORS = [("map",), ("map", "--dry-run"), ("submit",), ("submit", "--dry-run")]


def refusals(site, *flags):
    for door in DOORS:
        yield site.user.swath(*door, "--on", site.on, *flags, "touch", ":::", "ran", code=2).stderr
    assert not (site.queued() or list(site.user.folder.glob(".swath/runs/*/manifest-*")))


def test_several_nodes_need_a_scheduler_that_has_them(site):
    assert all("local cannot give one task 2 nodes" in each for each in refusals(site, "--nodes=2"))


def test_so_do_calls(here):
    with pytest.raises(swath.SwathError, match="cannot give one task 2 nodes"):  # noqa: SIM117
        with swath.Executor(nodes=2) as executor:
            executor.submit(int).result()


@pytest.mark.on("slurm")
@pytest.mark.parametrize("name", ["pack", "group"])
def test_a_task_on_several_nodes_shares_no_element(site, name):
    for each in refusals(site, "--nodes=2", f"--{name}=3"):
        assert f"so {name} cannot be 3" in each


@pytest.mark.on("aws")
def test_a_whole_node_needs_a_scheduler_that_gives_them(site):
    assert all("cannot ask aws for a whole node" in each for each in refusals(site, "--pack=node"))


@pytest.mark.on("htcondor")
def test_checkpoints_need_a_store_that_the_nodes_reach(site, user):
    user.write("swath.toml", "[backend.htcondor]\ntransfer = true\n")
    assert all("Give a bucket" in each for each in refusals(site, "--checkpoint"))
