"""Chooses the names of a task's inputs in its folder."""

from collections.abc import Collection, Hashable, Iterable

from swath.flow.files import File, content_of


def choose_names(files: Iterable[File], reserved: Collection[str]) -> dict[File, str]:
    """Each under its own name, side by side. Those that would clash go in numbered subfolders.

    Files from one folder move together, so that an index stays beside what it indexes.
    `reserved` has the names of outputs: writing to a link of that name would ruin the input.
    """
    families: dict[Hashable, list[File]] = {}
    for file in dict.fromkeys(files):
        families.setdefault(content_of(file).family, []).append(file)
    taken = {*reserved, *(file.name for family in families.values() for file in family)}
    next_levels = dict.fromkeys(reserved, 1)
    names = {}
    for family in families.values():
        level = max(next_levels.get(file.name, 0) for file in family)
        while level and str(level) in taken:
            level += 1
        for file in family:
            next_levels[file.name] = level + 1
            names[file] = f"{level}/{file.name}" if level else file.name
    return names
