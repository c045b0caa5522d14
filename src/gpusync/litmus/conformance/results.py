"""What a conformance check finds, and its forms for other programs: JSON and JUnit XML."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any
from xml.etree import ElementTree


class Status(StrEnum):
    PASSED = "passed"
    POWERLESS = "no power"
    """It passed, but so did each of its faulty variants."""
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Twin:
    """A faulty variant of a check, which is run in the same way."""

    name: str
    instances: int
    caught: int
    """The instances that showed the fault."""
    seconds_to_catch: float | None = None


@dataclass(frozen=True)
class Result:
    group: str = ""
    name: str = ""
    instances: int = 0
    failure: str | None = None
    skipped: str | None = None
    twins: tuple[Twin, ...] = ()
    seconds: float = 0

    @property
    def status(self) -> Status:
        if self.failure:
            return Status.FAILED
        if self.skipped:
            return Status.SKIPPED
        return (
            Status.POWERLESS if self.twins and not any(twin.caught for twin in self.twins) else Status.PASSED
        )

    def as_json(self) -> dict[str, Any]:
        return {"status": self.status.value, **asdict(self)}


def junit(device: str, results: Sequence[Result]) -> str:
    """A pass with no power counts as a pass, and says so in its properties."""
    statuses = [result.status for result in results]
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=f"gpusync conform on {device}",
        tests=str(len(results)),
        failures=str(statuses.count(Status.FAILED)),
        errors="0",
        skipped=str(statuses.count(Status.SKIPPED)),
        time=f"{sum(result.seconds for result in results):.3f}",
    )
    for result in results:
        case = ElementTree.SubElement(
            suite, "testcase", classname=result.group, name=result.name, time=f"{result.seconds:.3f}"
        )
        facts = {"status": result.status.value, "instances": str(result.instances)}
        facts |= {f"twin: {twin.name}": f"{twin.caught} of {twin.instances}" for twin in result.twins}
        properties = ElementTree.SubElement(case, "properties")
        for name, value in facts.items():
            ElementTree.SubElement(properties, "property", name=name, value=value)
        if message := result.failure or result.skipped:
            ElementTree.SubElement(case, "failure" if result.failure else "skipped", message=message)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"
