"""The names below a folder. Nearer ones come first, so a cut listing still shows the shape of the tree."""

import os
from contextlib import suppress

from seamline import ToolError
from seamline_workspace._names import show
from seamline_workspace._report import Report
from seamline_workspace._root import Place, Root
from seamline_workspace._walk import is_one_file, walk

MAX_ENTRIES = 500


def list_names(root: Root, place: Place) -> str:
    if is_one_file(place):
        with root.file(parts := root.parts(place.target)):
            return root.label + show("/".join(parts))
    report = Report(MAX_ENTRIES, "entries, nearest first", root.label)
    for folder in walk(root, place, report):
        for name in [*(f"{name}/" for name in folder.folders), *folder.files]:
            if report.over():
                break
            report.add(folder.prefix + name)
        for name in folder.links:
            if report.over():
                break
            with suppress(ToolError):
                target = root.locate(show(folder.prefix + name)).target
                if root.holds(target) and os.path.exists(target):
                    report.add(folder.prefix + name + "/" * os.path.isdir(target))
                else:
                    report.pass_over("Links that lead outside the workspace, or to nothing", folder.prefix + name)
    return report.render("No files.")
