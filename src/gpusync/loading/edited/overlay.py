"""Have clang read edited text in place of the user's files, by whatever path it comes to them."""

from __future__ import annotations

import json
import os
from pathlib import Path

from gpusync.loading.edited.files import Files


def overlay_options(files: Files, scratch: Path) -> list[str]:
    """Write the files to `scratch`, and give the options that lay them over the file system."""
    entries = []
    for number, file in enumerate(files):
        copy = scratch / f"edited-{number}"
        copy.write_bytes(os.fsencode(file.aliased))
        entries.append({"type": "file", "name": os.path.abspath(file.path), "external-contents": str(copy)})
    # Under its own name, an edited file still finds the headers that lie beside it.
    overlay = {"version": 0, "use-external-names": False, "roots": entries}
    (scratch / "overlay").write_bytes(os.fsencode(json.dumps(overlay, ensure_ascii=False)))
    return ["-ivfsoverlay", str(scratch / "overlay")]
