"""No module is in a cycle of imports, not even by an import that is made late."""

import graphlib

import pytest


def test_there_is_no_import_cycle():
    grimp = pytest.importorskip("grimp")
    graph = grimp.build_graph("trtbench", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)
