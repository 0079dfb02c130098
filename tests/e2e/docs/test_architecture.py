"""docs/architecture.md must stay true."""

import re
from pathlib import Path

import swath
from swath.state.tasks import OPEN, TRANSITIONS

PAGE = (Path(__file__).parents[3] / "docs" / "architecture.md").read_text()


def test_every_file_that_it_names_exists():
    named = re.findall(r"`((?:\w+/)+(?:\w+\.py)?)`", PAGE.replace("`src/swath/`", ""))
    assert len(named) > 30
    assert [name for name in named if not (Path(swath.__file__).parent / name).exists()] == []


def test_its_state_table_is_the_one_in_the_code():
    table = PAGE.partition("| move | from | to | when |\n")[2].partition("\n\n")[0]
    rows = [[cell.strip() for cell in row.split("|")[1:4]] for row in table.splitlines()[1:]]
    assert rows == [
        [
            move.name.lower().replace("_", " "),
            "open" if sources == OPEN else ", ".join(state.word for state in sources),
            target.word,
        ]
        for move, (sources, target, _) in TRANSITIONS.items()
    ]
