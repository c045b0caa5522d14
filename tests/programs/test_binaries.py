"""Programs that were built elsewhere. One source is compiled once, and linked in each way."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from gpusync.checker.settings import Settings
from gpusync.checker.source import source_line
from gpusync.loading import fat_binaries
from gpusync.loading.compilers.nvcc import find_nvcc
from gpusync.programs.choices import Choices
from gpusync.programs.device import queue
from gpusync.programs.process import toolkits
from gpusync.programs.runner import run_binary
from tests.programs.test_command import run as run_command
from tests.support import slow

PTX = ["-gencode=arch=compute_80,code=compute_80", "-DOFFSET=36"]


class Workshop:
    def __init__(self, sources, folder):
        self.source, self.folder = sources / "built.cu", folder
        include = toolkits.types_header(None).parent
        (self.libraries,) = {each.resolve().parent for each in include.parent.glob("lib*/libcudart_static.a")}
        self.static = [self.libraries / "libcudart_static.a", "-lstdc++", "-ldl", "-lrt", "-lpthread"]
        self.main = self.make("main.o", "cc", "-c", "-fPIC", sources / "built_main.c")
        self.unit = self.nvcc("unit.o", "-c", "-g", "-lineinfo", "-Xcompiler=-fPIC", *PTX)
        self.program = self.make("program", "cc", self.main, self.unit, *self.static)
        self.library = self.make("libunit.so", "cc", "-shared", self.unit, *self.static)
        self.opener = self.make("opener", "cc", self.main, "-ldl")

    def make(self, name, *command):
        subprocess.run([*command, "-o", self.folder / name], check=True)
        return self.folder / name

    def nvcc(self, name, *words):
        return self.make(name, find_nvcc(), self.source, f"-L{self.libraries}", *words)

    def script(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)
        return self.folder / name


@pytest.fixture(scope="module")
def shop(sources, tmp_path_factory):
    return Workshop(sources, tmp_path_factory.mktemp("built"))


def run(*command, gpu=None):
    return run_binary([*map(str, command)], gpu, Settings(), Choices())


def comments(finding):
    return {source_line(at.file, at.line).partition("// ")[2].strip() for at in finding.locations} - {""}


def linked(shop, way):
    """The command, less its scene and then what follows that."""
    if way == "static runtime":
        return [shop.program]
    if way == "opened twice":
        return [shop.opener, shop.library, shop.library]
    if way == "library":
        return [shop.make("user", "cc", shop.main, "-Wl,--no-as-needed", shop.library)]
    if way == "fixed address":
        return [shop.make("fixed", "cc", "-no-pie", shop.main, shop.unit, *shop.static)]
    if way == "script":
        return [shop.script("wrapper", f'#!/bin/sh\nexec 3>/dev/null\nls >&3\n"{shop.program}" "$@"\n')]
    shared = min(shop.libraries.glob("libcudart.so.*"))  # It is not on the loader's path, and need not be.
    return [shop.make("shared", "cc", "-s", "-Wl,-z,now", shop.main, shop.unit, shared, "-lstdc++")]


WAYS = ["static runtime", "opened twice", "script", "stripped, with a shared runtime"]


@pytest.mark.parametrize(
    "way", [*WAYS, *(pytest.param(way, marks=slow) for way in ("library", "fixed address"))]
)
def test_each_way_of_linking_is_checked(shop, capfd, way):
    program, *rest = linked(shop, way)
    report, status = run(program, "clean", *rest)
    assert report.ok and status == 0 and report.launches[0].target == "sm_80", report
    assert capfd.readouterr().out == "900\n" * max(1, len(rest))
    assert any("add `-g`" in note for note in report.notes) == ("stripped" in way)

    report, status = run(program, "stream", *rest)
    assert status is None and report.findings, report
    assert comments(report.findings[0]) == ({"read"} if "stripped" in way else {"read", "copy"})


@pytest.mark.parametrize("copy", ["download", "upload"])
def test_a_copy_between_two_launches_does_not_hide_a_missing_fence(shop, monkeypatch, copy):
    monkeypatch.setattr(queue, "MOST_HELD_BYTES", 0)  # Every upload is now too large to hold back.
    report, _ = run(shop.program, copy)
    assert [comments(each) for each in report.findings] == [{"send", "receive"}], report
    assert run(shop.program, f"fenced {copy}").report.ok


@slow
def test_without_lineinfo_a_finding_quotes_the_ptx(shop):
    unit = shop.nvcc("bare.o", "-c", "-Xcompiler=-fPIC", *PTX)
    report, _ = run(shop.make("bare", "cc", shop.main, unit, *shop.static), "stream")
    quoted = [at.text for at in report.findings[0].locations if at.file.startswith("<PTX")]
    assert quoted and all(".global" in text for text in quoted), report


def test_a_scripts_programs_are_checked_in_turn(shop):
    both = shop.script("both", f'#!/bin/sh\n"{shop.program}" clean\nexec "{shop.program}" "$1"\n')
    report, status = run(both, "skip")
    assert (len(report.launches), report.limit, status) == (2, "the program exited with status 77", 77)


def test_what_is_not_checked_is_never_clean(shop):
    report, status = run(shop.program, "texture")
    assert status is None and "calls cudaDestroyTextureObject at " in report.limit
    report, status = run(shop.program, "clean", gpu="sm_75")
    assert status is None and "no PTX that sm_75 can run; give `--target sm_80`" in report.limit
    report, status = run("true")
    assert (report.limit, status) == ("the program launched no kernel", 0)


@pytest.mark.parametrize("flag, why", [("-s", "is stripped"), ("-nostartfiles", "without the C start files")])
def test_a_library_that_cannot_be_redirected_stops_the_run(shop, flag, why):
    handle = shop.script("handle.c", "void* __dso_handle __attribute__((weak));")
    library = shop.make("libhidden.so", "cc", "-shared", flag, handle, shop.unit, *shop.static)
    report, status = run(shop.opener, "clean", shop.library, library)
    assert status is None and why in report.limit and "-cudart shared" in report.limit, report


def test_what_cannot_work_is_refused_with_the_remedy(shop):
    setuid = Path(shutil.copy(shop.opener, shop.folder / "setuid"))
    setuid.chmod(0o4755)
    cut = shop.script("cut", "")
    cut.write_bytes(shop.program.read_bytes()[:5000])
    refusals = {
        shop.make("stripped", "strip", shop.program): "is stripped.*-cudart shared",
        shop.library: "is a library, or is fully static",
        setuid: "setuid",
        cut: "cut short",
        shop.script("bare", "echo"): "starts with #!",
        shop.main.with_name("absent"): "there is no program",
    }
    for program, complaint in refusals.items():
        with pytest.raises(ValueError, match=complaint):
            run(program)


def test_as_a_launcher_it_keeps_the_status_and_aborts_on_a_finding(shop):
    done = run_command("--ctest", "--gpus", "1", shop.program, "skip")
    assert (done.returncode, done.stdout) == (77, "900\n")
    done = run_command("--ctest", shop.program, "--", "stream")
    assert done.returncode == -signal.SIGABRT and "error[race]" in done.stderr


@slow
def test_a_program_keeps_its_arguments_folder_and_environment(shop, monkeypatch):
    monkeypatch.setenv("GREETING", "a b")
    shop.script("tell", '#!/bin/sh\necho "$@" "$GREETING" "$PWD"')
    done = run_command("./tell", "--json", "--help", "--", "x.cu", cwd=shop.folder)
    assert (done.returncode, done.stdout) == (3, f"--json --help -- x.cu a b {shop.folder}\n")


@pytest.mark.parametrize("mode", ["none", "speed", "size"])
def test_the_newest_ptx_that_a_gpu_runs_is_unpacked(sources, tmp_path, mode):
    words = []
    for arch in ("80", "90", "90a", "100f"):
        (tmp_path / arch).write_text(f".version 8.8\n.target sm_{arch}\n.address_size 64\n" + "\n" * 500)
        words.append(f"--image3=kind=ptx,sm={arch},file={arch}")
    tool = toolkits.types_header(None).parent.parent / "bin" / "fatbinary"
    tool = tool if tool.exists() else tool.parents[3] / "bin" / "fatbinary"
    command = [tool, "--create=out", f"--compress-mode={mode}", "--compress-all", *words]
    subprocess.run(command, cwd=tmp_path, check=True)
    images = list(fat_binaries.images((tmp_path / "out").read_bytes()))
    assert fat_binaries.best_image(images, "sm_75") is None
    for gpu, arch in {"86": "80", "90": "90a", "103": "100f", "120": "90"}.items():
        image = fat_binaries.best_image(images, f"sm_{gpu}")
        assert f".target sm_{arch}\n" in image.text() and image.release == 12


@slow
def test_a_fix_is_compiled_only_from_the_source_that_gave_the_ptx(shop):
    listing = shop.folder / "compile_commands.json"
    for offset, is_compiled in ((36, True), (37, False)):
        folder = shop.folder / str(offset)
        folder.mkdir()
        command = f"nvcc -DOFFSET={offset} -x cu -c {shop.source} -o unit.o"
        entry = {"directory": str(folder), "file": str(shop.source), "command": command}
        (folder / listing.name).write_text(json.dumps([entry]))
        (finding,) = run(shutil.copy(shop.program, folder), "barrier").report.findings
        assert comments(finding) == {"write", "read"} and "__syncthreads" in finding.fix
        assert ("no source at hand" not in str(finding)) == is_compiled, finding


@slow
def test_machine_code_alone_is_refused(shop):
    unit = shop.nvcc("real.o", "-c", "-Xcompiler=-fPIC", "-gencode=arch=compute_80,code=sm_80", "-DOFFSET=0")
    with pytest.raises(ValueError, match=r"holds no PTX.*code=compute_90"):
        run(shop.make("real", "cc", shop.main, unit, *shop.static))
    report, _ = run(shop.opener, "clean", shop.make("libreal.so", "cc", "-shared", unit, *shop.static))
    assert "`reverse` in libreal.so has no PTX" in report.limit


@slow
@pytest.mark.parametrize("flags", [[], ["-rdc=true"], ["-G", "-cudart=shared"]])
def test_as_nvcc_builds_it_a_program_prints_what_an_h100_does(shop, sources, capfd, flags):
    files = [sources / "calls.cu", sources / "elsewhere.cu", f"-L{shop.libraries}"]
    report, _ = run(shop.make("calls", find_nvcc(), *files, "-arch=sm_90", *flags))
    assert report.ok and capfd.readouterr().out == (sources / "calls.txt").read_text(), report
