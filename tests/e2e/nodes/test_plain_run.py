"""A healthy run on several nodes."""

from tests.support.clusters.nodes import NODES


def test_every_output_comes_once_and_in_order_from_three_nodes(cluster):
    all_began = " && ".join(f"[ -e on-{node} ]" for node in NODES)
    meet = f"[ -e on-$HOSTNAME ] || touch on-$HOSTNAME; until {all_began}; do sleep 0.2; done"
    done = cluster.map("--count", "500", f"{meet}; echo {{}} $(({{}} * 7)) $HOSTNAME")
    rows = [line.split() for line in done.lines]
    assert [row[:2] for row in rows] == [[str(n), str(n * 7)] for n in range(500)]
    assert {row[2] for row in rows} == set(NODES)
    assert not cluster.queued(states="pending")
