"""Analyses the files of one folder: each program from its `main`, then the functions that no `main` reaches."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from fixer.engine.locating import finding_of, places_of
from fixer.engine.relevance import Relevance
from fixer.engine.runtime import COLLECTOR
from fixer.engine.scripts import inspect_script
from fixer.engine.time_limit import time_limit
from fixer.errors import CudafixError, UnreadableError
from fixer.ir.lowering import model_of
from fixer.ir.model import Model
from fixer.memory.analysis import analyse
from fixer.memory.objects import forget_classes
from fixer.memory.scenarios import forget_scenarios
from fixer.preprocess.unit import Sources
from fixer.program.declarations import FunctionDeclaration
from fixer.program.program import Library, Program, defines_main
from fixer.program.shelf import Shelf
from fixer.results import Coverage, Finding, Skipped
from fixer.rules.catalog import all_rules, selected_rules, wants_advice
from fixer.rules.rule import Fault, ParsedFile, Phase, Rule
from fixer.settings import Settings
from fixer.source.file import PYTHON_SUFFIX, UNIT_SUFFIXES, Range
from fixer.source.neighbours import COLLECTION_SIZE
from fixer.source.workspace import is_within
from fixer.symbolic.operations import intern_in

RECURSION_LIMIT = 5000
_INCLUDED = re.compile(rb'include\s*(["<][^">\n]+)')
Describer = Callable[[Rule, list[tuple[Fault, Model]], Settings], Finding]


class Inspection(Struct):
    findings: list[Finding]
    skipped: list[Skipped]
    coverage: Coverage
    unchecked_calls: int
    # By path, the bytes that did not parse.
    unparsed: dict[str, int]


def inspect(
    paths: Sequence[str],
    settings: Settings,
    sources: Sources,
    *,
    count_unchecked: bool = False,
    describe: Describer = finding_of,
    shelf: Shelf | None = None,
) -> Inspection:
    sys.setrecursionlimit(max(sys.getrecursionlimit(), RECURSION_LIMIT))
    try:
        return _Inspector(paths, settings, Library(sources, shelf), count_unchecked, describe).run()
    finally:
        intern_in({})
        forget_classes()
        forget_scenarios()


class _Inspector:
    def __init__(
        self, paths: Sequence[str], settings: Settings, library: Library, count_unchecked: bool, describe: Describer
    ) -> None:
        self.paths = [path for path in paths if not path.lower().endswith(PYTHON_SUFFIX)]
        self.scripts = [path for path in paths if path.lower().endswith(PYTHON_SUFFIX)]
        self.describe = describe
        self.settings = settings
        self.sources = library.sources
        self.rules = selected_rules(settings)
        every_rule = all_rules(settings.rule_folders).values() if count_unchecked else ()
        self.counted = [rule for rule in every_rule if rule.group == "checks" and rule not in self.rules]
        self.relevance = Relevance(settings)
        self.library = library
        self.coverage = Coverage(files=len(self.paths))
        self.models: list[Model] = []
        self.unread: set[FunctionDeclaration] = set()
        self.visited: set[tuple[str, int]] = set()
        self.faults: dict[tuple[Rule, Range], list[tuple[Fault, Model]]] = {}

    def run(self) -> Inspection:
        readable = [path for path in self.paths if self._read(path)]
        relevant = [path for path in readable if self.relevance.may_have_faults(self._data(path))]
        for path in self._programs(readable, [path for path in relevant if self._is_cuda(path)]):
            self._guarded(path, self._run_main)
        # Units come first, so that a header is read with the macros of a file that includes it.
        own_triggers = any(not rule.folder.startswith(_built_in()) for rule in self.rules)
        ordered = sorted(readable if own_triggers else relevant, key=lambda path: not path.endswith(UNIT_SUFFIXES))
        waiting = set(ordered)
        for path in ordered:
            self._retire_models(waiting)
            self._guarded(path, self._judge_file)
            waiting.remove(path)
        self._drop_repeated_advice()
        findings: list[Finding] = []
        for (rule, at), faults in self.faults.items():
            if rule not in self.counted and (at.path in self.paths or is_within(at.path, self.settings.root)):
                self._guarded(at.path, lambda _: findings.append(self.describe(rule, faults, self.settings)))  # noqa: B023
        unparsed: dict[str, int] = {}
        for view in self.library.parsed_views():
            self.coverage.bytes_parsed += len(view.file.data)
            unparsed[view.file.path] = max(unparsed.get(view.file.path, 0), view.unparsed_bytes)
        self.coverage.bytes_unparsed = sum(unparsed.values())
        self.coverage.functions_analysed = len(self.visited)
        self.coverage.functions_unread = len(self.unread)
        unchecked = sum(rule in self.counted for rule, _ in self.faults)
        inspection = Inspection(findings, [], self.coverage, unchecked, unparsed)
        for script in self.scripts:
            self._guarded(
                script, lambda path: inspect_script(path, self.settings, self.sources.workspace, inspection, inspect)
            )
        inspection.skipped += [Skipped(*each) for each in self.library.skipped.items()]
        return inspection

    def _read(self, path: str) -> bool:
        try:
            self.coverage.bytes_read += len(self.sources.workspace.file(path).data)
        except UnreadableError as error:
            self.library.skipped[path] = error.reason
            return False
        return True

    def _guarded(self, path: str, step: Callable[[str], None]) -> None:
        """One bad file never ends a run."""
        COLLECTOR.between_steps()
        try:
            with time_limit(path):
                step(path)
        except UnreadableError as error:
            self.library.skipped[error.path] = error.reason
        except RecursionError:
            self.library.skipped[path] = f"code nests deeper than the limit of {RECURSION_LIMIT} calls allows"
        except CudafixError:
            raise
        except Exception as error:
            if os.environ.get("CUDAFIX_DEBUG"):
                raise
            self.library.skipped[path] = f"internal error, please report it ({type(error).__name__}: {error})"

    def _data(self, path: str) -> bytes:
        try:
            return self.sources.workspace.file(path).data
        except UnreadableError:
            return b""

    def _is_cuda(self, path: str) -> bool:
        return self.relevance.mentions_cuda(self._data(path))

    def _has_main(self, path: str) -> bool:
        return b"main" in self._data(path) and defines_main(self.sources.scan(path).code)

    def _programs(self, readable: list[str], with_cuda: list[str]) -> list[str]:
        """The files whose `main` may reach CUDA code in the requested files."""
        if not any(rule.judge_run for rule in self.rules):
            return []
        units = [path for path in readable if path.endswith(UNIT_SUFFIXES)]
        working = [path for path in with_cuda if self._does_work(path)]
        if not working:
            return [path for path in units if self._may_call_cuda(path) and self._has_main(path)]
        if mains := [path for path in units if self._has_main(path)]:
            return mains
        folder = os.path.dirname(working[0])
        names = sorted(name for name in self.sources.workspace.listing(folder).files if name.endswith(UNIT_SUFFIXES))
        others = [path for name in names if (path := os.path.realpath(os.path.join(folder, name))) not in self.paths]
        return [path for path in others if self._has_main(path)] if len(others) <= COLLECTION_SIZE else []

    def _does_work(self, path: str) -> bool:
        """Memory work, or a kernel, in code that is not HIP."""
        code = self.sources.scan(path).code
        return "hipMalloc" not in code and ("__global__" in code or self.relevance.does_memory_work(code))

    def _may_call_cuda(self, path: str) -> bool:
        """Whether a file with no CUDA beside it includes a header that has some, or that a `.cu` file implements."""
        data, folder = self._data(path), os.path.dirname(path)
        if b"main" not in data or b"hip/hip_" in data or b"sycl" in data:
            return False
        flags = self.settings.unit_flags.get(path, self.settings.flags)
        for name in _INCLUDED.findall(data):
            header = self.sources.neighbours.header(
                os.fsdecode(name[1:]), name[:1] == b'"', folder, flags.include_folders
            )
            if header is not None:
                unit = os.path.splitext(header)[0] + ".cu"
                if (self._is_cuda(header) and self._does_work(header)) or self.sources.workspace.find(unit):
                    return True
        return False

    def _model_for(self, path: str) -> Model:
        model = next((model for model in self.models if path in model.program.inclusions), None)
        if model is None:
            model = model_of(Program(self.library, path, self.settings.unit_flags.get(path, self.settings.flags)))
            model.unread = self.unread
            self.models.append(model)
        intern_in(model.operations)
        return model

    def _retire_models(self, waiting: set[str]) -> None:
        """Keeps those that `_model_for` can still give, which bounds the memory of a large folder."""
        kept, unclaimed = [], waiting
        for model in self.models:
            if claimed := model.program.inclusions.keys() & unclaimed:
                kept.append(model)
                unclaimed = unclaimed - claimed
        self.models = kept
        forget_classes()

    def _run_main(self, path: str) -> None:
        model = self._model_for(path)
        index = model.program.index(path)
        for function in index.functions if index else ():
            if function.name == "main" and function.body is not None and function.owner is None:
                self._run(model, function)

    def _run(self, model: Model, definition: FunctionDeclaration) -> None:
        forget_scenarios()
        COLLECTOR.between_steps()
        run = analyse(model.function_defined_by(definition), self.settings)
        if run is None:
            return
        self.coverage.runs_cut_short += not run.is_complete
        self.visited.update(map(_identity, {frame.body.declaration for frame in run.frames}))
        claimed: dict[int, Phase] = {}
        for rule in self.rules:
            for fault in rule.judge_run(run) if rule.judge_run else ():
                if all(claimed.get(id(subject), rule.phase) >= rule.phase for subject in fault.subjects):
                    self._keep(rule, [fault], model)
                for subject in fault.subjects if rule.group == "bugs" and not fault.is_advice else ():
                    claimed.setdefault(id(subject), rule.phase)

    def _keep(self, rule: Rule, faults: Iterable[Fault], model: Model) -> None:
        for fault in faults:
            places = places_of(fault)
            asked_for = model.program.root.path in self.paths or any(place.path in self.paths for place in places)
            if asked_for and (not fault.is_advice or wants_advice(self.settings)):
                self.faults.setdefault((rule, places[0]), []).append((fault, model))

    def _drop_repeated_advice(self) -> None:
        """Advice may describe the cause of a fault that the same rule has proven."""
        found = [(rule, fault) for (rule, _), faults in self.faults.items() for fault, _ in faults]
        proven = {(rule, at) for rule, fault in found if not fault.is_advice for at in places_of(fault)}
        for (rule, at), faults in list(self.faults.items()):
            faults[:] = [
                (fault, model)
                for fault, model in faults
                if not fault.is_advice or proven.isdisjoint((rule, each) for each in places_of(fault))
            ]
            if not faults:
                del self.faults[rule, at]

    def _judge_file(self, path: str) -> None:
        code = self.sources.scan(path).code
        for rule in (*self.rules, *self.counted):
            if rule.judge_file and (hits := [match.start() for match in re.finditer(rule.trigger, code)]):
                model = self._model_for(path)
                if index := model.program.index(path):
                    self._keep(rule, rule.judge_file(ParsedFile(model, index, self.settings, hits, rule)), model)
        if any(rule.judge_run for rule in self.rules) and self.relevance.does_memory_work(code):
            model = self._model_for(path)
            index = model.program.index(path)
            for definition in self.relevance.entry_points(index) if index else ():
                if _identity(definition) not in self.visited:
                    with time_limit(path):
                        self._run(model, definition)


def _identity(definition: FunctionDeclaration) -> tuple[str, int]:
    """The same for a function in every program and pass that reads it."""
    return definition.view.file.path, definition.name_at.around.start


def _built_in() -> str:
    return str(sys.modules["fixer.patterns"].__path__[0])
