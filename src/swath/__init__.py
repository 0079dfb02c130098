"""Run very many tasks on the scheduler you already have, as a few job arrays and a few files."""

__all__: list[str] = []
