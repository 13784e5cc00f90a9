"""The shape that docs/extending.md describes."""

import ast
import re
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "bnnrun"
LAYERS = [
    {"__main__"},
    {"cli", "estimators"},
    {"api"},
    {"commands"},
    {"reporting", "exporting"},
    {"runs"},
    {"training"},
    {"evaluation"},
    {"fitted"},
    {"config"},
    {"methods", "models", "likelihoods", "data"},
    {"nn"},
    {"own_code"},
    {"arithmetic", "console", "devices", "errors", "files", "lists", "options", "ranks", "__init__", "__version__"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
SOURCES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path.read_text(encoding="utf-8")
    for path in PACKAGE.rglob("*.py")
}


def imports_of(source):
    """Those inside functions too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom | ast.Import):
            assert not getattr(node, "level", 0), "a relative import would escape this check"
            for alias in node.names:
                name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                if name.startswith("bnnrun."):
                    name = name.removeprefix("bnnrun.")
                    yield name if name in SOURCES else name.rpartition(".")[0] or name


def test_no_import_points_up():
    upward = [
        (module, imported)
        for module, source in SOURCES.items()
        for imported in imports_of(source)
        if DEPTH[imported.split(".")[0]] < DEPTH[module.split(".")[0]]
    ]
    assert len(SOURCES) > 50 and upward == []


def test_no_modules_import_each_other():
    remaining = {module: set(imports_of(source)) for module, source in SOURCES.items()}
    while leaves := [module for module, imported in remaining.items() if not imported & remaining.keys()]:
        remaining = {module: imported for module, imported in remaining.items() if module not in leaves}
    assert remaining == {}


def test_only_likelihoods_tell_classes_from_numbers():
    branch = re.compile(
        r"classes is (not )?None|if [\w.]*classes\b|\.task\s*(==|!=|in)|\[\"task\"\]|\"(classification|regression)\""
        r"|\"(accuracy|rmse|log_probs)\" (not )?in |isinstance\(.*(Gaussian|Categorical)\)|y\.is_floating_point"
    )
    branching = {module for module, source in SOURCES.items() if branch.search(source)}
    assert {module.split(".")[0] for module in branching} == {"likelihoods", "estimators"}
