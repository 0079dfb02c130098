"""Chooses the names of a task's inputs in its folder.

Inputs lie side by side under their own names. Those that would clash go in numbered subfolders,
a family at a time, since a tool finds `x.bam.bai` only by looking beside `x.bam`.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence

from swath.flow.files import Content, File, Given, Names, content_of
from swath.flow.mistakes import Mistake
from swath.flow.results.contents import Produced

# These are of no use but beside one very file. They follow its name, or take its ending's place.
_INDEX_ENDINGS = frozenset(
    ".bai .crai .csi .tbi .pbi .fai .gzi .idx .index .dict .amb .ann .bwt .pac .sa .md5".split()  # noqa: SIM905
)


def choose_names(
    files: Iterable[File], reserved: Collection[str], arguments: Iterable[object] = ()
) -> dict[File, str]:
    """Return the name of each input in the task's folder.

    `reserved` has the names of outputs: writing to a link of that name would ruin the input.
    `arguments` are the task's. A file that is one by itself has no order to be paired by.
    """
    by_folder: dict[Hashable, list[File]] = {}
    for file in dict.fromkeys(files):
        by_folder.setdefault(content_of(file).family, []).append(file)
    names = {file: file.name for family in by_folder.values() for file in family}
    taken = {*reserved, *names.values()}
    if len(taken) == len(reserved) + len(names):
        return names
    next_levels = dict.fromkeys(reserved, 1)
    for family in _families(by_folder, {each for each in arguments if isinstance(each, File)}):
        level = max(next_levels.get(file.name, 0) for file in family)
        while level and str(level) in taken:
            level += 1
        for file in family:
            next_levels[file.name] = level + 1
            names[file] = f"{level}/{file.name}" if level else file.name
    return names


def accompanied(output: str, inputs: Names) -> Content | None:
    """Return the one input that an output's name makes it a companion of, if there is one."""
    name = os.path.basename(output)
    found = {content_of(file) for file in inputs if _accompanies(name, file.name)}
    if not found:  # it may be an index that was passed on
        same = (content_of(file) for file in inputs if file.name == name)
        found = {each.made_for for each in same if isinstance(each, Produced) and each.made_for}
    longest = max((len(each.name) for each in found), default=0)
    nearest = [each for each in found if len(each.name) == longest]
    return nearest[0] if len(nearest) == 1 else None


def _families(by_folder: Mapping[Hashable, list[File]], alone: set[File]) -> Iterable[list[File]]:
    """Group the files by folder. A companion from elsewhere joins the family of its file."""
    family_of = {file: key for key, family in by_folder.items() for file in family}
    by_name: dict[str, list[File]] = defaultdict(list)
    by_stem: dict[str, dict[str, None]] = defaultdict(dict)
    for file in family_of:
        by_name[file.name].append(file)
        by_stem[file.stem][file.name] = None
    by_content = {content_of(file).sameness: file for file in family_of}
    held = {(key, file.name) for file, key in family_of.items()}
    for file in sorted(family_of, key=lambda file: len(file.name)):  # a companion may have its own
        names = [*_fronts(file.name), *by_stem[file.stem]]
        groups = [by_name[n] for n in names if n in by_name and _accompanies(file.name, n)]
        if not groups or any((family_of[file], group[0].name) in held for group in groups):
            continue
        content = content_of(file)
        made_for = content.made_for if isinstance(content, Produced) else None
        main = made_for and by_content.get(made_for.sameness)
        if not main and file.suffix in _INDEX_ENDINGS:
            main = _only_choice(file, groups[0], by_name[file.name], alone)
        if main and (family_of[main], file.name) not in held:
            held.discard((family_of[file], file.name))
            family_of[file] = family_of[main]
            held.add((family_of[file], file.name))
    families: dict[Hashable, list[File]] = {key: [] for key in by_folder}
    for file, key in family_of.items():
        families[key].append(file)
    return filter(None, families.values())


def _only_choice(
    index: File, mains: Sequence[File], rivals: Sequence[File], alone: set[File]
) -> File:
    """Return the file of an index that neither came from its folder nor was made from it."""
    if len(mains) == len(rivals) == 1:
        return mains[0]
    # As in bams/T/x.bam and indexes/T/x.bam.bai.
    own = _folders(index).difference(*(_folders(each) for each in rivals if each != index))
    if len(near := [each for each in mains if own & _folders(each)]) == 1:
        return near[0]
    if len(mains) == len(rivals) and alone.isdisjoint([*mains, *rivals]):  # lists, side by side
        return mains[rivals.index(index)]
    raise Mistake(
        f"inputs have the same name, and nothing tells which {index.name} belongs to which "
        f"{mains[0].name}. Give them different names, or have each index come from the same task "
        "or folder as its file."
    )


def _accompanies(name: str, main: str) -> bool:
    if name.startswith(f"{main}."):
        return True
    (stem, ending), (main_stem, main_ending) = os.path.splitext(name), os.path.splitext(main)
    return stem == main_stem and ending in _INDEX_ENDINGS and main_ending not in _INDEX_ENDINGS


def _fronts(name: str) -> Iterator[str]:
    """Yield the name without one ending, then without two, and so on."""
    while name := name.rpartition(".")[0]:
        yield name


def _folders(file: File) -> set[str]:
    content = content_of(file)
    return set(content.path.split("/")[:-1]) if isinstance(content, Given) else set()
