import importlib.metadata
import re
import tomllib

from packaging.requirements import Requirement

from tests.support.environment import PROJECT_ROOT

PROJECT = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())["project"]


def test_every_declared_licence_has_its_text():
    files = {path.stem for pattern in PROJECT["license-files"] for path in PROJECT_ROOT.glob(pattern)}
    assert files == {"LICENSE"} | set(PROJECT["license"].split(" AND ")) - {"MIT"}


def test_model_terms_name_every_bundled_model():
    terms = (PROJECT_ROOT / "LICENSES/LicenseRef-Fivesight-Models.txt").read_text()
    assert [card.parent.name for card in PROJECT_ROOT.glob("models/*/card.json") if card.parent.name not in terms] == []


def test_no_direct_dependency_declares_the_gpl():
    for requirement in map(Requirement, PROJECT["dependencies"]):
        metadata = importlib.metadata.metadata(requirement.name)
        licence = metadata.get("License-Expression") or metadata.get("License") or ""
        assert not re.search(r"\bA?GPL", licence), requirement.name
