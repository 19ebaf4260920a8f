"""The entry point: picks a command, and turns failures into one line and an exit status."""

from __future__ import annotations

import argparse
import gc
import os
import sys
from importlib import import_module
from typing import NoReturn

from fixer.errors import CudafixError
from fixer.version import VERSION

# Each module gives `add_arguments(command, parser)` and `execute(command, args)`, and is imported only when used.
_COMMANDS = {
    "check": ("checking", "show faults, with the chain of events behind each"),
    "fix": ("fixing", "print a diff that repairs the faults, or apply it"),
    "verify": ("verifying", "build and run a program before and after its fixes"),
    "diagnose": ("verifying", "run a program and explain how it fails"),
    "review": ("reviewing", "suggest fixes on a GitHub pull request or a GitLab merge request"),
    "rules": ("describing", "list the rules"),
    "explain": ("describing", "describe one rule"),
    "doctor": ("verifying", "show which CUDA tools and GPUs were found"),
}
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_ERROR = 2
# What a shell reports for a process ended by SIGINT or SIGPIPE.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CudafixError(f"{message} (see `{self.prog} --help`)")


def run() -> NoReturn:
    # Start-up makes many objects and no garbage, and the system takes them all back at the end.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = main(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def main(arguments: list[str]) -> int:
    try:
        return _dispatch(arguments)
    except KeyboardInterrupt:
        return _fail("interrupted", _INTERRUPTED)
    except BrokenPipeError:
        _discard_output()
        return _PIPE_CLOSED
    except CudafixError as error:
        return _fail(f"error: {error}")
    except OSError as error:
        subject = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        return _fail(f"error: {subject}{error.strerror or error}")
    except Exception:
        # Python's own status for a crash is 1, which would read as "there are findings".
        sys.excepthook(*sys.exc_info())
        return _fail("internal error: this is a bug in cudafix; please report it with the traceback above")


def _dispatch(arguments: list[str]) -> int:
    if not arguments or arguments[0] not in _COMMANDS:
        return _answer_without_command(arguments)
    command, *rest = arguments
    module_name, purpose = _COMMANDS[command]
    module = import_module(f"fixer.cli.{module_name}")
    wants_help = "--help" in rest or "-h" in rest
    parser = _Parser(
        prog=f"cudafix {command}",
        description=f"{purpose[0].upper()}{purpose[1:]}.",
        allow_abbrev=False,
        # Given no width, argparse imports shutil and the compression libraries to ask the terminal for one.
        formatter_class=lambda prog: argparse.HelpFormatter(prog, width=None if wants_help else 80),
    )
    module.add_arguments(command, parser)
    if command in ("fix", "review") and (wants_help or "--verify" in rest):
        import_module("fixer.cli.verifying").add_arguments("fix", parser)
    args, unparsed = parser.parse_known_args(rest)
    if unparsed:
        # Paths on both sides of an option, or a mistake.
        args = parser.parse_intermixed_args(rest)
    status: int = module.execute(command, args)
    sys.stdout.flush()
    return status


def _answer_without_command(arguments: list[str]) -> int:
    listing = "".join(f"  {name:<10}{purpose}\n" for name, (_, purpose) in _COMMANDS.items())
    parser = _Parser(
        prog="cudafix",
        usage="cudafix COMMAND [OPTION...] [PATH...]",
        description=f"Find and repair host/device faults in CUDA programs.\n\ncommands:\n{listing}",
        epilog="`cudafix COMMAND --help` lists a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("-V", "--version", action="version", version=f"cudafix {VERSION}")
    parser.parse_known_args(arguments[:1])
    if arguments:
        parser.error(f"unknown command `{arguments[0]}`; the commands are {', '.join(_COMMANDS)}")
    parser.print_help(sys.stderr)
    return _ERROR


def _fail(message: str, status: int = _ERROR) -> int:
    from fixer.cli.streams import say

    say(f"cudafix: {message}")
    try:
        sys.stdout.flush()
    except OSError:
        _discard_output()
    return status


def _discard_output() -> None:
    """Python flushes standard output as it exits, and would print a second complaint."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
