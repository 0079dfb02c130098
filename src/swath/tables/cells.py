"""Both kinds of workbook turn their cells into text, and refuse cells, by these rules."""

import datetime
from decimal import Decimal

MOST_CELLS = 20_000_000
SHOWS_AN_ERROR = "it shows {}. Mend it or clear it."
HAS_NO_RESULT = (
    "its formula has no stored result. "
    "Open the workbook in a spreadsheet program, and save it again."
)


def as_text(cell: object) -> str:
    """Return a cell's value as it was most likely typed."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):  # every number is one, and 12 was not typed as 12.0
        digits = f"{cell:.0f}" if cell.is_integer() else f"{cell:.15g}"
        return f"{Decimal(digits):f}" if 1e-9 <= abs(cell) < 1e21 else f"{cell:.15g}"
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(cell)
