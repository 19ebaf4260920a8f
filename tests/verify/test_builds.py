"""Real builds. The programs that run make no CUDA call, so they need no GPU."""

import json
import shutil
import subprocess

import pytest
from verifying_stage import DATA

from fixer.settings import Settings
from fixer.verify.grouping import Grouping

MAIN = '#include "value.h"\nint main() { return value(); }\n'
nvcc = pytest.mark.nvcc


def spy_on_nvcc(stage):
    log = stage.folder / "nvcc.log"
    stage.tool("nvcc", f'#!/bin/sh\necho "$*" >> {log}\nexec {shutil.which("nvcc")} "$@"\n')
    return lambda: [line for line in log.read_text().splitlines() if " -c " in line]


def programs(stage, *touched):
    found = Grouping(Settings(root=str(stage.root)), {}).programs(
        [str(stage.root)], [str(stage.root / name) for name in touched]
    )
    return [sorted(source.path.removeprefix(f"{stage.root}/") for source in program) for program in found]


def test_programs_are_told_apart(stage):
    stage.write(
        {
            "common/value.h": "int value();\nextern int scale;\n",
            "common/impl.cu": "int value() { return 0; }\n",
            "common/globals.cpp": "int scale = 2;\n",
            "common/unused.cu": "int other() { return 0; }\n",
            "one/main.cu": MAIN,
            "two/main.cu": '#include "part.cu"\nvoid help();\nint main() { help(); }\n',
            "two/part.cu": "int part() { return 1; }\n",
            "two/help.cu": "void help() {}\n",
            "two/help_v2.cu": "void help() {}\n",
            "two/second.cu": "int main() {}\n",
        }
    )
    one = ["common/globals.cpp", "common/impl.cu", "one/main.cu"]
    assert programs(stage) == [one, ["two/help.cu", "two/main.cu"], ["two/second.cu"]]
    assert programs(stage, "common/value.h") == programs(stage, "common/impl.cu") == [one]
    assert programs(stage, "common/unused.cu") == [["common/unused.cu"]]


@nvcc
def test_loose_sources_are_built_once_and_run(stage):
    compiled = spy_on_nvcc(stage)
    stage.write(
        {"app/main.cpp": MAIN, "include/value.h": "int value();\n", "src/value.cpp": "int value() { return 1; }\n"}
    )
    entry = stage.verify(*stage.propose({"src/value.cpp": "int value() { return 0; }\n"}))
    assert (entry["program"], entry["verdict"], entry["before"]["exit_code"]) == ("app/main.cpp", "fixed", 1)
    assert [sum(name in line for line in compiled()) for name in ("main.cpp", "value.cpp")] == [1, 2]
    assert all("code=sm_90" in line for line in compiled())


@nvcc
def test_a_patch_may_add_and_delete_units(stage):
    stage.write({"main.c": MAIN, "value.h": "int value();\n", "old.c": "int value() { return 1; }\n"})
    assert stage.verify(*stage.propose({"old.c": None, "new.c": "int value() { return 0; }\n"}))["verdict"] == "fixed"


@nvcc
def test_programs_share_the_gpus_and_a_bad_change_is_dropped_for_all(stage):
    main = '#include <stdio.h>\n#include <stdlib.h>\n#include "value.h"\nint main() { fputs(getenv("CUDA_VISIBLE_DEVICES"), stderr); return %s; }\n'  # noqa: E501
    stage.write({"a.c": main % "A", "b.c": main % "B", "value.h": "#define A 1\n\n#define B 0\n"})
    entries = stage.verify_all(*stage.propose({"value.h": "#define A 0\n\n#define B 1\n"}), "--bisect")
    assert [(each["verdict"], each["after"]["stderr"], each["dropped"][0]["line"]) for each in entries] == [
        ("fixed", "GPU-aaaa", 3),
        ("passes", "GPU-bbbb", 3),
    ]


@nvcc
def test_device_calls_across_units_get_relocatable_code(stage):
    kernel = "__device__ int value();\n__global__ void k(int* p) { *p = value(); }\nint main() {}\n"
    stage.without_gpu().write({"main.cu": kernel, "value.cu": "__device__ int value() { return 1; }\n"})
    assert stage.verify()["verdict"] == "compiled"


@nvcc
def test_odd_names_never_reach_a_shell(stage, monkeypatch):
    monkeypatch.setenv("MARK", str(stage.folder / "mark"))
    folder, name = "a,b $(touch $MARK)", '-it\'s "`touch $MARK`".c'
    stage.write({f"{folder}/{name}": MAIN, f"{folder}/include/value.h": "#define value() 1\n"})
    entry = stage.verify(*stage.propose({f"{folder}/include/value.h": "#define value() 0\n"}))
    assert (entry["verdict"], entry["before"]["exit_code"]) == ("fixed", 1)
    assert not (stage.folder / "mark").exists()


@nvcc
def test_a_library_is_compiled_and_the_error_has_its_line(stage):
    stage.write({"lib.cpp": "int f() { return 1; }\n"})
    assert "no `main`" in stage.verify(*stage.propose({"lib.cpp": "int f() { return 2; }\n"}))["summary"]
    entry = stage.verify(*stage.propose({"lib.cpp": "int f() { return nothing; }\n"}))
    assert entry["verdict"] == "regressed"
    assert entry["after"]["compiler_errors"].startswith("lib.cpp:1:")


@nvcc
def test_a_database_compiles_the_affected_units_alone(stage):
    compiled = spy_on_nvcc(stage)
    stage.write({"src/a.cpp": MAIN, "src/b.cpp": "#error unaffected\n", "inc/value.h": "int value(int);\n"})
    command = "nvcc --options-file flags.rsp -MD -MF x.d -c ../src/{0} -o {1}/build/{0}.o"
    entries = [
        {"directory": f"{stage.root}/build", "file": f"../src/{name}", "command": command.format(name, stage.root)}
        for name in ("a.cpp", "b.cpp")
    ]
    stage.write({"build/compile_commands.json": json.dumps(entries), "build/flags.rsp": "-I../inc -DTYPE=int"})
    entry = stage.verify(*stage.propose({"inc/value.h": "TYPE value();\n"}))
    assert (entry["verdict"], entry["before"]["built"], entry["notes"]) == ("compiled", False, ["Compiled: src/a.cpp."])
    assert len(compiled()) == 2


@pytest.mark.parametrize(
    ("build", "run"), [("make", "./app"), ("cmake --build build", "build/app"), ("cmake --build ninja", "ninja/app")]
)
def test_an_existing_build_is_redone_in_the_copy(stage, build, run):
    tool = "ninja" if "ninja" in build else "make"
    if not all(map(shutil.which, (build.split()[0], tool, "cc"))):
        pytest.skip(f"needs {build.split()[0]}, {tool} and a C compiler")
    project = "cmake_minimum_required(VERSION 3.18)\nset(CMAKE_C_COMPILER_FORCED ON)\nproject(p C)\n"
    stage.write(
        {
            "main.c": "int value(void);\nint main() { return value(); }\n",
            "lib/value.c": '#include "answer.h"\nint value(void) { return ANSWER; }\n',
            "lib/answer.h": "#define ANSWER 1\n",
            "CMakeLists.txt": project
            + "add_library(value SHARED lib/value.c)\nadd_executable(app main.c)\ntarget_link_libraries(app value)\n",
            "Makefile": f"app: main.o {stage.root}/lib/value.o\n\tcc $^ -o $@\n",
        }
    )
    configure = {"build/app": "cmake -B build && ", "ninja/app": "cmake -G Ninja -B ninja && "}.get(run, "")
    subprocess.run(configure + build, shell=True, check=True, capture_output=True)
    entry = stage.verify(*stage.propose({"lib/answer.h": "#define ANSWER 0\n"}), "--build-cmd", build, "--run-cmd", run)
    assert (entry["verdict"], entry["before"]["exit_code"]) == ("fixed", 1)


@nvcc
def test_a_cuda_project_compiles_without_a_gpu(stage):
    shutil.copytree(DATA / "project", stage.without_gpu().root, dirs_exist_ok=True)
    entry = stage.verify("--patch", DATA / "project.diff")
    assert (entry["program"], entry["verdict"], entry["toolkit"][:6]) == ("app/main.cpp", "compiled", "CUDA 1")


@nvcc
@pytest.mark.parametrize(("declaration", "queues"), [("", "1"), ("struct cudaStream_st* stream;", "unset")])
def test_only_a_program_without_streams_gets_one_work_queue(stage, monkeypatch, declaration, queues):
    monkeypatch.delenv("CUDA_DEVICE_MAX_CONNECTIONS", raising=False)
    program = (
        "#include <cstdio>\n#include <cstdlib>\n"
        'int main() { char* set = getenv("CUDA_DEVICE_MAX_CONNECTIONS"); fputs(set ? set : "unset", stderr); }\n'
    )
    stage.write({"main.cpp": program})
    entry = stage.verify(*stage.propose({"main.cpp": f"{program}{declaration}\n"}))
    assert entry["before"]["stderr"] == entry["after"]["stderr"] == queues
