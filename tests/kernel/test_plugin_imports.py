"""No plugin has an import cycle. Imports inside functions and under TYPE_CHECKING count."""

from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[2]
MANIFESTS = [*ROOT.glob("plugins/*/pyproject.toml"), *ROOT.glob("contrib/*/pyproject.toml")]
PACKAGES = sorted(f"seamline_{manifest.parent.name}" for manifest in MANIFESTS)


@pytest.fixture(scope="module")
def graph():
    """One graph of all the packages, so that a cycle through another package is found too."""
    return grimp.build_graph(*PACKAGES, cache_dir=None)


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_has_no_import_cycle(graph, package):
    cycles = []
    for module in sorted({package, *graph.find_descendants(package)}):
        for imported in sorted(graph.find_modules_directly_imported_by(module) - {module}):
            way_back = graph.find_shortest_chain(importer=imported, imported=module)
            if way_back:
                cycles.append(" -> ".join([module, *way_back]))
    assert not cycles, "\n".join(cycles)
