import ast
from collections import defaultdict

from tests.support.manual import ROOT


def test_no_two_source_classes_share_a_name():
    places = defaultdict(list)
    for folder in ("app", "analysis", "cluster", "cube", "zarr_store"):
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.ClassDef):
                    places[node.name].append(path.relative_to(ROOT).as_posix())
    assert len(places) > 100
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
