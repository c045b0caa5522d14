"""Have clang read edited text in place of the user's files."""

from __future__ import annotations

import json
import os
from pathlib import Path

from gpusync.loading.edited.files import Files


def overlay_options(files: Files, scratch: Path) -> list[str]:
    """Write the edited files to `scratch`, and return the options that overlay them on the originals."""
    entries: list[dict[str, str]] = []
    for number, file in enumerate(files):
        copy = scratch / f"edited-{number}"
        copy.write_bytes(os.fsencode(file.aliased))
        names = dict.fromkeys([os.path.abspath(file.path), os.path.realpath(file.path)])
        entries += ({"type": "file", "name": name, "external-contents": str(copy)} for name in names)
    # Under its own name, an edited file still finds the headers that lie beside it.
    overlay = {"version": 0, "use-external-names": False, "roots": entries}
    (scratch / "overlay").write_bytes(os.fsencode(json.dumps(overlay, ensure_ascii=False)))
    return ["-ivfsoverlay", str(scratch / "overlay")]
