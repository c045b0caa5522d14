"""Run many checks at once, on this machine's cores or on a Dask cluster.

Each check has its own process, so a crash, or a script that changes its process, affects no other check.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from pathlib import Path
from typing import Any, NamedTuple

from gpusync.checker.report.report import Report
from gpusync.checker.settings import Progress
from gpusync.cli.project import Job, project_jobs
from gpusync.cli.session import Status, print_error
from gpusync.runtime.cores import share_of_cores, usable_cores
from gpusync.supervision import termination

_REPORTING = termination.GRACE - 1
"""The seconds for which an interrupted project waits for the reports of its running checks."""
_TELL_EVERY = 0.1


class Outcome(NamedTuple):
    job: Job
    status: int | None
    """None if the cluster lost the check."""
    output: str
    errors: str

    @property
    def report(self) -> Report:
        """A check that gave no report is unfinished, and never clean."""
        with contextlib.suppress(ValueError):
            return Report.from_json(self.output)
        if self.status is None or self.status < 0:
            ending = "its worker died" + (f" of signal {-self.status}" if self.status else "")
        elif self.status == Status.BAD_INPUT:
            ending = "it was refused"
        else:
            ending = f"it ended with status {self.status}"
        return Report.unfinished(f"`{self.job}` gave no result: {ending}")


def check_project(
    overrides: dict[str, Any], workers: int | None, scheduler: str | None, progress: Progress
) -> tuple[Report, bool]:
    """The report of all that the project lists, and whether any check was refused."""
    jobs = project_jobs(Path.cwd(), overrides)
    outcomes, why_stopped = run_jobs(jobs, workers, scheduler, progress)
    for outcome in outcomes:
        if outcome.errors and not outcome.report.launches and not why_stopped:
            print_error(RuntimeError(f"in `{outcome.job}`:\n{outcome.errors.rstrip()}"))
    refused = any(outcome.status == Status.BAD_INPUT for outcome in outcomes)
    reports = [outcome.report for outcome in outcomes]
    if why_stopped:
        reports.append(Report.unfinished(why_stopped))
        if left := len(jobs) - len(outcomes):
            reports.append(Report.unfinished(f"{left} of {len(jobs)} checks gave no result"))
    return Report.merge(reports), refused


_running: dict[subprocess.Popen[str], str] = {}
"""The checks that this process is running, each with its batch's id. A Dask worker may serve several."""


def run_job(job: Job, batch: str, at_once: int) -> Outcome:
    """`at_once` is how many jobs share this machine's cores."""
    command = [sys.executable, "-P", "-m", "gpusync", "check", "--json", *job.words]
    with subprocess.Popen(
        command,
        cwd=job.folder,
        env=os.environ | share_of_cores(at_once),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as process:
        _running[process] = batch
        try:
            output, errors = process.communicate()
        finally:
            del _running[process]
    return Outcome(job, process.returncode, output, errors)


def _stop_jobs(batch: str) -> None:
    """Terminate a batch's running checks. Each then writes its report so far."""
    for process, owner in list(_running.items()):
        if owner == batch:
            process.terminate()


class _Workers(NamedTuple):
    run: Callable[[Job], Outcome]
    stop: Callable[[], object]


def run_jobs(
    jobs: Sequence[Job], workers: int | None, scheduler: str | None, progress: Progress
) -> tuple[list[Outcome], str]:
    """The outcomes that came, in the order of `jobs`, and why the run was interrupted, if it was."""
    at_once = max(1, min(len(jobs), workers or (len(jobs) if scheduler else usable_cores())))
    batch, why_stopped, futures = os.urandom(16).hex(), "", []
    here = _Workers(lambda job: run_job(job, batch, at_once), lambda: _stop_jobs(batch))
    with _on_cluster(scheduler, batch) if scheduler else contextlib.nullcontext(here) as (run, stop):
        threads = ThreadPoolExecutor(at_once)
        try:
            for job in jobs:
                futures.append(threads.submit(run, job))
            for number, _ in enumerate(as_completed(futures), 1):
                progress(f"{number} of {len(jobs)} checks", number / len(jobs))
        except KeyboardInterrupt as error:
            why_stopped, deadline = termination.why_stopped(error), time.monotonic() + _REPORTING
            futures = [future for future in futures if not future.cancel()]
            # A check may be just about to start, so they are stopped repeatedly.
            while wait(futures, _TELL_EVERY).not_done and time.monotonic() < deadline:
                stop()
        finally:
            threads.shutdown(wait=False)
        return [future.result() for future in futures if future.done()], why_stopped


def _run_on_worker(job: Job, batch: str) -> Outcome:
    """A cluster's scheduler gives a worker a job for each of its cores, so each job gets one."""
    return run_job(job, batch, usable_cores())


@contextlib.contextmanager
def _on_cluster(address: str, batch: str) -> Iterator[_Workers]:
    """Each job is its own future, so that one that fails costs no other result."""
    try:
        import distributed
    except ImportError:
        raise ValueError("--scheduler needs Dask: pip install 'gpusync[dask]'") from None

    def run(job: Job) -> Outcome:
        try:
            outcome: Outcome = client.submit(_run_on_worker, job, batch, pure=False).result()
        except Exception as error:
            return Outcome(job, None, "", f"{type(error).__name__}: {error}")
        return outcome

    with distributed.Client(address) as client:
        yield _Workers(run, lambda: client.run(_stop_jobs, batch))
