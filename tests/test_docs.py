"""The examples in the manual run as they are written, and its commands, names and links are real.

The blocks of a page are taken in order, in one empty folder:

    a file     Its first line is a comment with its name, as in `// app.cu`. It is written to the folder,
               and a later block must use it.
    python     It runs, with the names that the earlier ones have left.
    console    Each `$ command` runs in bash and must print what follows it, where `...` stands for anything.
               A command that is shown with no output must succeed.
    diff       It starts with `--- name`, and is applied to that file.

Only these are not run:

    sh         Commands that install, need the reader's own project, or take minutes. Their subcommands,
               options, extras and make targets must exist.
    yaml       A CI workflow. Its `run` steps are checked like an `sh` block.
    text       A diagram, or a quoted piece of output.

A block that follows `<!-- slow -->`, `<!-- needs torch -->` or `<!-- needs a GPU -->` runs in a test of its
own, after the unmarked blocks before it. `make test-slow` runs the first two kinds.
"""

import doctest
import importlib.util
import os
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer.main
import yaml

import gpusync as gs
from gpusync.cli.main import app
from tests import manual
from tests.manual import PAGES, ROOT
from tests.support import NVCC, needs_nvcc, slow

RUN = ("python", "console", "diff")
NOT_RUN = ("sh", "yaml", "text")
FOUND_BY_TOOLS = re.compile(r"pyproject\.toml|CMakeLists\.txt|conftest\.py|test_\w+\.py|.*\.ya?ml")
OTHERS_PROGRAMS = {"apt", "apt-get", "cd", "cmake", "conda", "ctest", "export", "git", "nvcc", "patch"}
MARKS = {
    None: (),
    "slow": slow,
    "needs torch": pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch"),
    "needs a GPU": pytest.mark.skipif("not any(each.is_gpu for each in gs.devices())", reason="needs a GPU"),
}
MAPS = {
    "architecture.md": ["src/gpusync"],
    "engine.md": ["src/gpusync", "src/gpusync/checker", "tests/engine"],
    "sweep.md": ["src/gpusync/checker/sweep"],
}
"""The pages that describe the source, and the folders that their paths start from."""
PAGE_NAME = re.compile(r"\bdocs/\w+\.md(?:#[\w-]+)?")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def examples():
    for page in PAGES:
        marks = {block.mark for block in manual.blocks(page) if block.kind in RUN and not block.file_name}
        for mark in sorted(marks, key=str):
            yield pytest.param(page, mark, marks=MARKS[mark], id=f"{page.name}-{mark}" if mark else page.name)


def users_environment():
    """The tests' own Python, gpusync and nvcc come first, and a nested pytest is no worker of this one."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    nvcc_folder = Path(NVCC).parent
    environment["PATH"] = f"{Path(sys.executable).parent}:{nvcc_folder}:{os.environ['PATH']}"
    # The nvcc of NVIDIA's wheel does not find the wheel's libraries by itself.
    environment.setdefault("LIBRARY_PATH", str(nvcc_folder.parent / "lib"))
    return environment


def run_session(text):
    assert text.startswith("$ "), "a console block starts with a command"
    for command, shown in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
        done = subprocess.run(
            ["bash", "-c", command],
            env=users_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        said = f"$ {command}\n{done.stdout}"
        assert done.returncode in (range(4) if shown.strip(" .\n") else [0]), said
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(shown.strip() or "...", done.stdout, flags), said


def apply_diff(text):
    """The manual's diffs have one hunk, and need no line numbers."""
    header, *lines = text.splitlines(keepends=True)
    path = Path(header.removeprefix("--- ").strip())
    lines = [line for line in lines if not line.startswith(("+++ ", "@@"))]
    old, new = ("".join(line[1:] or "\n" for line in lines if line[0] != other) for other in "+-")
    source = path.read_text(encoding="utf-8")
    assert source.count(old) == 1, f"{path} must hold this once:\n{old}"
    path.write_text(source.replace(old, new), encoding="utf-8")


@needs_nvcc
@pytest.mark.filterwarnings("ignore:.*Grid size")
@pytest.mark.parametrize(("page", "mark"), list(examples()))
def test_the_examples_run(page, mark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = manual.blocks(page)
    last = max(block.line for block in blocks if block.mark == mark)
    names = {}
    for block in blocks:
        path = tmp_path / (block.file_name or f"line_{block.line}.py")
        if block.file_name:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(block.text, encoding="utf-8")
        elif block.mark not in (None, mark) or block.line > last:
            continue
        elif block.kind == "python":
            path.write_text(block.text, encoding="utf-8")
            names = runpy.run_path(str(path), names, run_name="example")
        elif block.kind == "console":
            run_session(block.text)
        elif block.kind == "diff":
            apply_diff(block.text)


@each_page
def test_every_block_is_run_or_is_no_example(page):
    blocks = manual.blocks(page)
    for number, block in enumerate(blocks):
        where = f"{page.name}:{block.line}"
        if not block.file_name:
            assert block.kind in RUN + NOT_RUN, f"{where} is never run"
        elif not FOUND_BY_TOOLS.fullmatch(Path(block.file_name).name):
            users = [each.text for each in blocks[number + 1 :] if each.kind in RUN or each.file_name]
            path = Path(block.file_name)
            uses = path.name, f"import {path.stem}", f"from {path.stem} "
            assert any(use in text for use in uses for text in users), f"{where} is never used"


def commands(script):
    """The words of each command in a shell script, from its program's name on."""
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars="&|;")
        lexer.whitespace_split = True
        words = []
        for word in [*lexer, ";"]:
            if word in ("&&", "||", "|", ";"):
                yield from filter(None, [words])
                words = []
            elif words or not re.fullmatch(r"sudo|\w+=.*", word):
                words.append(word)


def check_gpusync(words, pytestconfig):
    command = typer.main.get_command(app)
    if words and not words[0].startswith("-"):
        assert words[0] in command.commands, f"gpusync has no command {words[0]}"
        command, words = command.commands[words[0]], words[1:]
    options = {name: each for each in command.params for name in each.opts + each.secondary_opts}
    remaining = iter(words)
    for word in remaining:
        name = word.partition("=")[0] if word.startswith("--") else word[:2]
        if word in ("--", "--help"):
            return
        if word.startswith("-"):
            assert name in options, f"gpusync {command.name} has no option {name}"
            if word == name and not options[name].is_flag:
                next(remaining, None)
        elif command.name == "run":  # What follows the program is the program's, or its compiler's.
            return check_pytest(remaining, pytestconfig)


def check_pytest(words, pytestconfig):
    for word in words:
        if word.startswith("--gpusync"):
            pytestconfig.getoption(word.partition("=")[0])


def check_command(program, words, pytestconfig):
    if program == "gpusync":
        check_gpusync(words, pytestconfig)
    elif program == "pytest":
        check_pytest(words, pytestconfig)
    elif program == "pip":
        project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        for extras in re.findall(r"(?:\.|gpusync)\[(.*?)\]", " ".join(words)):
            assert set(extras.split(",")) <= set(project["optional-dependencies"])
    elif program == "make":
        targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(encoding="utf-8"), re.MULTILINE)
        assert {word for word in words if "=" not in word} <= set(targets)
    elif program == "python" and words[0] == "-m":
        assert importlib.util.find_spec(words[1]), f"there is no module {words[1]}"
        check_pytest(words, pytestconfig)
    elif program == "python":
        assert "/" not in words[0] or (ROOT / words[0]).exists()
    else:
        assert program in OTHERS_PROGRAMS, f"nothing checks the command {program}"


@each_page
def test_the_commands_that_are_not_run_are_real(page, pytestconfig):
    scripts = [
        span for span in manual.code_spans(page) if re.match(r"(gpusync|pytest|make) \S|--gpusync-", span)
    ]
    for block in manual.blocks(page):
        if block.kind == "sh":
            scripts.append(block.text)
        elif block.kind == "yaml":
            jobs = yaml.safe_load(block.text)["jobs"].values()
            scripts += [step["run"] for job in jobs for step in job["steps"] if "run" in step]
    for script in scripts:
        for program, *words in commands(f"pytest {script}" if script.startswith("--") else script):
            check_command(program, words, pytestconfig)


def test_the_report_in_the_readme_is_the_one_that_the_tutorial_gets():
    (quoted,) = (block.text for block in manual.blocks(ROOT / "README.md") if block.kind == "text")
    session = next(
        block.text for block in manual.blocks(ROOT / "docs/tutorial.md") if block.kind == "console"
    )
    assert set(quoted.splitlines()) <= set(session.splitlines())


@each_page
def test_the_names_exist(page):
    names = re.findall(r"\bgs\.(\w+)", manual.prose(page))
    assert [name for name in names if not hasattr(gs, name)] == []


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in manual.anchors(target))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    assert [link for link in manual.links(page) if not leads_somewhere(page, link)] == []


@pytest.mark.parametrize(("name", "folders"), MAPS.items(), ids=list(MAPS))
def test_the_source_files_that_a_map_names_exist(name, folders):
    paths = [
        span for span in manual.code_spans(ROOT / "docs" / name) if re.fullmatch(r"[\w/]+(\.py|/)", span)
    ]
    assert paths
    assert [
        path for path in paths if not any((ROOT / each / path).exists() for each in [".", *folders])
    ] == []


def test_the_pages_that_the_code_names_exist():
    files = (path for folder in ("src", "tests", "examples") for path in (ROOT / folder).rglob("*.py"))
    links = {link for path in files for link in PAGE_NAME.findall(path.read_text(encoding="utf-8"))}
    assert links
    assert [link for link in links if not leads_somewhere(ROOT / "README.md", link)] == []
