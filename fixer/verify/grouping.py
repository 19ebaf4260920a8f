"""Works out which loose sources form a program."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from itertools import chain

from fixer.errors import UnreadableError
from fixer.preprocess.unit import Sources, Unit
from fixer.program.program import MAX_SIBLINGS
from fixer.settings import Settings
from fixer.source.file import HEADER_SUFFIXES, UNIT_SUFFIXES
from fixer.source.workspace import Workspace, is_within
from fixer.verify.proposal import Overlay
from fixer.verify.units import Needs, Source


class Grouping:
    """The programs of one version of the project. Each is a list of sources, with its `main` first."""

    def __init__(self, settings: Settings, overlay: Overlay) -> None:
        self._settings = settings
        self._workspace = Workspace(settings.root, {path: data or b"" for path, data in overlay.items()})
        self._sources = Sources(self._workspace)
        self.source = cache(self._read)
        self.program = cache(self._link)

    def _read(self, path: str) -> Source | None:
        try:
            return Source(Unit(self._sources, path, self._settings.unit_flags.get(path, self._settings.flags)))
        except UnreadableError:
            return None

    def programs(self, paths: Iterable[str], touched: Collection[str]) -> list[list[Source]]:
        """Those that hold a touched file, or with none touched, those that `paths` name."""
        named = [unit for path in paths for unit in self._units_in(path)]
        wanted = touched or [path for path in paths if os.path.isfile(path)]
        found = {
            main.path: self.program(main.path)
            for main in self._mains(named)
            if not touched or self._is_near(main, touched)
        }
        if touched:
            found = {main: program for main, program in found.items() if _reads_any(program, touched)}
        for path in sorted(wanted):
            if path.endswith(UNIT_SUFFIXES + HEADER_SUFFIXES) and not any(
                path in source.files for program in found.values() for source in program
            ):
                found |= {program[0].path: program for program in self._programs_around(path)}
        return [found[main] for main in sorted(found)]

    def everything(self, paths: Sequence[str]) -> list[list[Source]]:
        """The programs that `paths` name, and each unit there that belongs to none, as in a library."""
        programs = self.programs(paths, ())
        taken = {path for program in programs for source in program for path in source.files}
        rest = (unit for path in paths for unit in self._units_in(path) if unit not in taken)
        return programs + [[source] for source in filter(None, map(self.source, rest))]

    def _is_near(self, main: Source, touched: Collection[str]) -> bool:
        """Spares linking up the hundreds of programs in a collection that have nothing to do with the changes."""
        homes = {os.path.dirname(path) for path in main.files}
        homes |= {os.path.dirname(home) for home in homes if os.path.basename(home) in ("include", "inc")}
        return any(is_within(path, home) for path in touched for home in homes)

    def _programs_around(self, path: str) -> list[list[Source]]:
        """The nearest programs that hold the file, else the nearest units that do, else the file alone."""
        rings = [self._units_below(folder) for folder in self._workspace.ancestors(os.path.dirname(path))]
        rings = [ring for ring in rings if len(ring) <= MAX_SIBLINGS]
        for ring in rings:
            programs = [self.program(main.path) for main in self._mains(ring)]
            if holders := [each for each in programs if any(path in source.files for source in each)]:
                return holders
        for ring in [] if path.endswith(UNIT_SUFFIXES) else rings:
            if users := [[source] for source in filter(None, map(self.source, ring)) if path in source.files]:
                return users
        alone = self.source(path)
        return [[alone]] if alone else []

    def _units_in(self, path: str) -> list[str]:
        if not os.path.isdir(path):
            return [path] if path.endswith(UNIT_SUFFIXES) else []
        listing = self._workspace.listing(path)
        if "pyvenv.cfg" in listing.files or os.path.basename(path) == "CMakeFiles":
            return []
        names = (*sorted(listing.files - listing.links), *listing.folders)
        return [unit for name in names for unit in self._units_in(os.path.join(path, name))]

    def _units_below(self, folder: str) -> list[str]:
        below = self._sources.neighbours.subtree(folder)
        paths = (path for name in below if name.endswith(UNIT_SUFFIXES) for path in below[name])
        return sorted({os.path.realpath(path) for path in paths if "/CMakeFiles/" not in path})

    def _mains(self, paths: Iterable[str]) -> list[Source]:
        return [source for source in map(self.source, filter(self._mentions_main, paths)) if source and source.has_main]

    def _mentions_main(self, path: str) -> bool:
        try:
            return "main" in self._workspace.file(path).text
        except UnreadableError:
            return False

    def _link(self, main: str) -> list[Source]:
        program = list(filter(None, [self.source(main)]))
        rings = [self._units_below(folder) for folder in self._workspace.ancestors(os.path.dirname(main))[:3]]
        rings = [ring for ring in rings if len(ring) <= MAX_SIBLINGS]
        nearest_first = dict.fromkeys(
            path for ring in rings for path in sorted(ring, key=lambda path: path.count(os.sep))
        )
        sources = list(filter(None, map(self.source, nearest_first)))
        home = os.path.dirname(main)
        homes = [os.path.dirname(source.path) for source in sources if source.has_main]
        # A unit beside or below another `main` belongs to that program, unless this one includes a header from there.
        foreign = {folder for folder in homes if not is_within(home, folder)}
        while True:
            files = {path for source in program for path in source.files}
            closed = tuple(folder + os.sep for folder in foreign if not any(is_within(path, folder) for path in files))
            spare = [
                each for each in sources if not (each.has_main or each.path in files or each.path.startswith(closed))
            ]
            beside = [each for each in spare if os.path.dirname(each.path) == home and homes.count(home) == 1]
            needs = Needs(program)
            additions = chain(
                filter(needs.has_header_of, spare), filter(needs.are_met_by, spare), filter(needs.suit, beside)
            )
            if (addition := next(additions, None)) is None:
                return program
            program.append(addition)


def _reads_any(program: list[Source], paths: Collection[str]) -> bool:
    return any(not source.files.isdisjoint(paths) for source in program)
