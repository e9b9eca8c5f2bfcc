"""`lint-imports` orders the packages. This orders the modules within them."""

from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and for type checking count too. A `CycleError` lists the circle."""
    graph = grimp.build_graph("trainers", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("trainers.specs") < order.index("trainers.cli.learn")
