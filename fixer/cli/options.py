"""The options that every analysing command shares, and the run that they describe."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable

from fixer import api
from fixer.cli.analysis import Analysis
from fixer.cli.streams import say
from fixer.config.excludes import anchored_at_root
from fixer.config.project import Configuration, cuda_version_of, find_configuration, find_database, load_configuration
from fixer.config.reading import resolved
from fixer.errors import CudafixError
from fixer.settings import BuildFlags, Settings
from fixer.source.workspace import is_within


def add_analysis_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="files and folders (default: the working directory)")

    add = parser.add_argument_group("rules").add_argument
    for flag, purpose in (
        ("--select", "run only these rules or groups, separated by commas (default: bugs)"),
        ("--extend-select", "also run these"),
        ("--ignore", "leave these out"),
    ):
        add(flag, action="extend", type=_names, default=[], metavar="RULES", help=purpose)
    add_rule_folder_option(add)
    add("--unsafe-fixes", action=argparse.BooleanOptionalAction, help="also use fixes that rest on a likely reading")
    add("--sync-checks", action=argparse.BooleanOptionalAction, help="also synchronise when checking a launch")

    add = parser.add_argument_group("the build").add_argument
    add("-I", action="append", default=[], dest="include_dirs", metavar="DIR", help="search here for headers")
    add("-D", action="append", default=[], dest="defines", metavar="NAME[=VALUE]", help="define a macro")
    add("--compile-commands", metavar="PATH", help="a compile_commands.json (default: in the root or in build/)")
    add("--cuda-version", metavar="X.Y", help="the toolkit to write fixes for (default: 13.0)")

    add = parser.add_argument_group("what counts").add_argument
    add("--exclude", action="append", default=[], metavar="PATTERN", help="leave out paths, in .gitignore syntax")
    add("--baseline", metavar="FILE", help="leave out the findings that this file lists")
    add("--diff-base", metavar="REF", help="only findings that touch a line changed since this git commit or branch")

    add = parser.add_argument_group("the run").add_argument
    add("--config", metavar="FILE", help="read this, not the nearest cudafix.toml or pyproject.toml")
    add("--isolated", action="store_true", help="look for no configuration file")
    add("-j", "--jobs", type=_positive, metavar="N", help="processes to use (default: one for each core)")
    add("--no-cache", action="store_true", help="neither read nor write cached results")


def add_rule_folder_option(add: Callable[..., object]) -> None:
    add("--rules-dir", action="append", type=_folder, default=[], metavar="DIR", help="load and run a team's own rules")


def analysis_of(args: argparse.Namespace) -> Analysis:
    paths: list[str] = args.paths or [os.curdir]
    root = api.project_root(paths)
    file = os.path.abspath(args.config) if args.config else None if args.isolated else _nearest_configuration(paths)
    configuration = load_configuration(file) if file else Configuration()
    home = os.path.realpath(os.path.dirname(file)) if file else root
    if not args.config and is_within(root, home):
        # With no repository to mark the project's top, its configuration does.
        root = home
    exclude = [anchored_at_root(pattern, home, root) for pattern in configuration.exclude]
    exclude += [anchored_at_root(pattern, os.getcwd(), root) for pattern in args.exclude]
    return Analysis(
        paths,
        _settings(args, configuration, home, root),
        exclude=exclude,
        jobs=args.jobs,
        cache=not args.no_cache,
        baseline=_chosen_path(args.baseline, configuration.baseline, home),
        diff_base=args.diff_base,
    )


def _nearest_configuration(paths: list[str]) -> str | None:
    folders = [os.path.realpath(path if os.path.isdir(path) else os.path.dirname(path)) for path in paths]
    return find_configuration(os.path.commonpath(folders))


def _settings(args: argparse.Namespace, configuration: Configuration, home: str, root: str) -> Settings:
    """Flags win over the configuration, and lists from the two are joined."""
    version = configuration.cuda_version if args.cuda_version is None else args.cuda_version
    flags = BuildFlags(
        (*map(os.path.realpath, args.include_dirs), *(resolved(home, path) for path in configuration.include_dirs)),
        (*configuration.defines, *args.defines),
        cuda_version_of(version) if version else BuildFlags().cuda_version,
    )
    asked_for = (*args.select, *args.extend_select)
    database = _chosen_path(args.compile_commands, configuration.compile_commands, home)
    return Settings(
        root=root,
        select=asked_for if args.select else (*configuration.select, *configuration.extend_select, *asked_for),
        ignore=(*(name for name in configuration.ignore if name not in asked_for), *args.ignore),
        rule_folders=tuple(args.rules_dir),
        unsafe_fixes=configuration.unsafe_fixes if args.unsafe_fixes is None else args.unsafe_fixes,
        sync_checks=configuration.sync_checks if args.sync_checks is None else args.sync_checks,
        flags=flags,
        unit_flags=_unit_flags(database, (home, root), flags),
        host_memory=configuration.host_memory,
        allocators=configuration.allocators,
        check_macro=configuration.check_macro,
    )


def _chosen_path(flag: str | None, configured: str, home: str) -> str | None:
    """An empty flag turns the configured path off."""
    if flag is not None:
        return os.path.realpath(flag) if flag else None
    return resolved(home, configured) if configured else None


def _unit_flags(named: str | None, folders: tuple[str, ...], flags: BuildFlags) -> dict[str, BuildFlags]:
    database = named or find_database(*folders)
    if database is None:
        return {}
    from fixer.config.compile_commands import read_database

    try:
        return read_database(database, flags)
    except CudafixError as error:
        if named:
            raise
        say(f"cudafix: warning: {error}; going on without it")
        return {}


def _names(text: str) -> list[str]:
    if not (names := text.replace(",", " ").split()):
        raise argparse.ArgumentTypeError("expected the names of rules or groups")
    return names


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"`{text}` is not a whole number above 0")
    return int(text)


def _folder(text: str) -> str:
    if not os.path.isdir(text):
        raise argparse.ArgumentTypeError(f"`{text}` is not a folder")
    return os.path.realpath(text)
