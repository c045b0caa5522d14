"""A build comes from the cache only while the compiler would read just what it read before."""

import os
import re
import shutil

import pytest

from gpusync.loading.compilers.builds import including
from gpusync.loading.compilers.nvcc import Build, listed_includes
from tests.support import slow

SOURCE = """
#include "parts/value.h"
#if __has_include("extra.h")
#define EXTRA 1000
#else
#define EXTRA 0
#endif
__device__ int x = VALUE + EXTRA;
"""


class Preprocessed(Build):
    """Stands in for a whole compilation, which would take ten times as long."""

    def value(self, source):
        def preprocess():
            runs.append(source)
            unit, listing, output = (source.parents[1] / name for name in ("unit.cpp", "files", "output"))
            unit.write_text(including(source))
            self.run(["-M", str(unit), "-o", str(listing)], unit.parent, source)
            self.run(["-E", "-Xcompiler=-P", str(unit), "-o", str(output)], unit.parent, source)
            value, extra = re.findall(r"x =\s+(\d+)\s+\+ (\d+);", output.read_text())[0]
            return int(value) + int(extra), listed_includes(listing)

        runs = []
        return self.cached(source, preprocess)[0], len(runs)


def define(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#define VALUE {value}\n")


@pytest.fixture
def built(tmp_path, monkeypatch):
    """The folder `first` is searched before `second`, and does not exist yet."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (source := tmp_path / "own/k.cu").parent.mkdir()
    source.write_text(SOURCE)
    define(tmp_path / "second/parts/value.h", 1)
    build = Preprocessed(includes=(tmp_path / "first", tmp_path / "second"))
    assert build.value(source) == (1, 1)
    return lambda: build.value(source)


def test_files_that_nothing_looks_for_change_nothing(built, tmp_path):
    (tmp_path / "own/results.txt").touch()
    (tmp_path / "second/parts/value.h").touch()
    assert built() == (1, 0)


def test_a_header_changes_though_its_size_and_time_do_not(built, tmp_path):
    before = (header := tmp_path / "second/parts/value.h").stat()
    define(header, 2)
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert built() == (2, 1)


@pytest.mark.parametrize("folder", ["own", "first"])
def test_a_new_header_hides_the_old_one(built, tmp_path, folder):
    (tmp_path / folder / "parts").mkdir(parents=True)
    assert built()[0] == 1
    define(tmp_path / folder / "parts/value.h", 3)
    assert built() == (3, 1)
    shutil.rmtree(tmp_path / folder / "parts")
    assert built() == (1, 1)


def test_a_header_that_is_only_asked_about_counts(built, tmp_path):
    (tmp_path / "second/extra.h").touch()
    assert built() == (1001, 1)
    (tmp_path / "second/extra.h").unlink()
    assert built() == (1, 1)


@pytest.fixture
def source(tmp_path, monkeypatch):
    """The folders `1` and `2` each have a header with that value."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (path := tmp_path / "own/k.cu").parent.mkdir()
    path.write_text(SOURCE)
    for value in (1, 2):
        define(tmp_path / f"{value}/parts/value.h", value)
    return path


def test_a_relative_folder_follows_the_working_directory(source, tmp_path, monkeypatch):
    for value in (1, 2):
        monkeypatch.chdir(tmp_path / str(value))
        assert Preprocessed(includes=(".",)).value(source) == (value, 1)


@slow
def test_nvccs_environment_counts(source, tmp_path, monkeypatch):
    for value in (1, 2):
        monkeypatch.setenv("INCLUDES", f"-I{tmp_path / str(value)}")
        assert Preprocessed().value(source) == (value, 1)


@slow
def test_a_link_to_a_system_folder_is_moved(source, tmp_path):
    build = Preprocessed(flags=(f"-isystem={tmp_path / 'current'}",))
    for value in (1, 2):
        (link := tmp_path / "current").symlink_to(str(value))
        assert [build.value(source), build.value(source)] == [(value, 1), (value, 0)]
        link.unlink()


@slow
def test_a_new_header_hides_one_that_a_macro_names(source, tmp_path):
    source.write_text(SOURCE.replace('"parts/value.h"', "HEADER"))
    build = Preprocessed(defines=('HEADER="parts/value.h"',), includes=(tmp_path / "1",))
    assert build.value(source) == (1, 1)
    define(tmp_path / "own/parts/value.h", 3)
    assert build.value(source) == (3, 1)


@slow
@pytest.mark.parametrize("variable", ["PATH", "CUDA_HOME"])
def test_a_wrapper_is_led_to_another_nvcc(source, tmp_path, monkeypatch, nvcc, variable):
    """As with ccache's link, which runs the next nvcc on the PATH, and with conda's script."""

    def script(folder, command):
        (folder / "nvcc").write_text(f'#!/bin/sh\n{command} "$@"\n')
        (folder / "nvcc").chmod(0o700)

    script(source.parent, "PATH=${PATH#*:} nvcc" if variable == "PATH" else "$CUDA_HOME/nvcc")
    usual = os.environ["PATH"]
    for value in (1, 2):
        script(toolkit := tmp_path / str(value), f"{nvcc} -I{toolkit}")
        monkeypatch.setenv(variable, str(toolkit))
        monkeypatch.setenv("PATH", f"{source.parent}:{f'{toolkit}:' * (variable == 'PATH')}{usual}")
        assert Preprocessed().value(source) == (value, 1)
