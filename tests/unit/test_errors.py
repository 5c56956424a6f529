import ast
import re
import tomllib

from tests.support.environment import PROJECT_ROOT


def test_only_interface_modules_mention_routes_and_query_parameters():
    contracts = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (http_contract,) = (contract for contract in contracts if "fastapi" in contract.get("protected_modules", ()))
    interface_patterns = tuple(name.replace("*", "[a-z_]+") for name in http_contract["allowed_importers"])
    checked_count = 0
    for path in (PROJECT_ROOT / "app").rglob("*.py"):
        if not re.match("|".join(interface_patterns), ".".join(path.relative_to(PROJECT_ROOT).parts)):
            constants = (node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant))
            assert not [constant for constant in constants if re.search(r"/v[12]\b|\?\w+=", str(constant))], path
            checked_count += 1
    assert checked_count > 40
