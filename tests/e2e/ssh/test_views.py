import pytest

HOST = ("--host", "cluster")


@pytest.mark.on("slurm")
def test_a_run_on_a_host_is_reported_and_cleaned(server, laptop):
    laptop.swath("map", *HOST, "false", ":::", "1", code=1)
    assert b"map: 1 task failed" in laptop.swath("report", *HOST, "-o", "-").stdout
    assert "swath debug --host cluster" in laptop.swath("status", *HOST).lines[-1]
    laptop.swath("clean", *HOST, "--all")
    assert not list(server.home.glob(".swath/runs/*"))
