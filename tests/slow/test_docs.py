"""Runs the code examples in the docs. A trailing comment is text that the output of its line must contain."""

import contextlib
import re
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
from fastapi.testclient import TestClient

from app.main import create_app
from app.runtime.classifier import Options
from app.settings import Settings
from app.vision.decode import open_picture
from app.vision.preprocessors import Photo
from tests.support.commands import capture_output
from tests.support.environment import PROJECT_ROOT, STARTUP_KEY, write_file
from tests.support.few_shot import draw_pattern
from tests.support.images import encode_image
from tests.support.loaders import open_classifier
from tests.support.processes import BIN, build_environment, find_free_port, start_fivesight
from training import recipes
from training.build import ModelBuilder
from training.methods.contract import Run

PAGES = [PROJECT_ROOT / "README.md", *sorted(PROJECT_ROOT.glob("docs/**/*.md"))]
INTERPRETERS = {"sh": ["bash", "-euc"], "python": [sys.executable, "-c"], "js": ["node", "--input-type=module", "-e"]}

EXPECTATION_LINE = re.compile(r"^(?P<indent> *).*?\S +(?:#|//) (?P<expected>.+)$", re.M)
DELIMITER = "@@delimiter@@"
PRINT_DELIMITER = {"sh": f"echo {DELIMITER}", "python": f"print('{DELIMITER}')", "js": f"console.log('{DELIMITER}');"}


def run_in_subprocess(language, code, cwd=None, env=None):
    result = subprocess.run([*INTERPRETERS[language], code], capture_output=True, text=True, cwd=cwd, env=env)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_in_process(language, code, cwd, env):
    """Run the Python `code` in this process, which has imported torch and scikit-learn already."""
    with contextlib.chdir(cwd), capture_output(env) as (stdout, _):
        exec(code, {})
    return stdout.getvalue()


def assert_example_output(language, code, **run_options):
    """Run `code`, and assert that each line with a trailing comment prints that comment's text itself.

    A delimiter is printed before and after each such line, which must therefore be a complete statement.
    """
    statement = PRINT_DELIMITER[language]
    delimited_code = EXPECTATION_LINE.sub(rf"\g<indent>{statement}\n\g<0>\n\g<indent>{statement}", code)
    run = run_in_process if language == "python" and "from training" in code else run_in_subprocess
    line_outputs = run(language, delimited_code, **run_options).split(DELIMITER)[1::2]
    for line, output in zip(EXPECTATION_LINE.finditer(code), line_outputs, strict=True):
        assert line["expected"] in output, line[0]


def find_code_blocks(page, languages):
    """Return (language, code) for each fenced block of Markdown file `page` in one of `languages`."""
    return re.findall(rf"^```({'|'.join(languages)})\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.fixture
def checkout(tmp_path):
    """A directory with the files that the examples use: samples, models, the venv and two labelled image sets."""
    for name in ("samples", "models", "README.md"):
        (tmp_path / name).symlink_to(PROJECT_ROOT / name)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    for label in ("rings", "bars"):
        for seed in range(8):
            write_file(
                tmp_path / ("pets" if seed < 6 else "more-pets") / label / f"{seed}.png",
                encode_image(draw_pattern(label, seed)),
            )
    return tmp_path


@pytest.mark.parametrize(
    "page", [page for page in PAGES if find_code_blocks(page, INTERPRETERS)], ids=lambda page: page.name
)
def test_code_examples_succeed_and_print_expected_output(page, checkout, request):
    pack = request.getfixturevalue("face_pack") if "people/enroll" in page.read_text() else None
    if find_code_blocks(page, ["js"]) and not shutil.which("node"):
        pytest.skip("node is not on the PATH")
    env = build_environment(checkout / "home", face_pack=pack, use_class_names=False) | {"HF_HUB_OFFLINE": "0"}
    env["PATH"] = f"{BIN}:{env['PATH']}"
    port = find_free_port()
    server_context = start_fivesight(checkout / "home", port=port, workers=1, face_pack=pack)
    needs_server = any("localhost" in code or "keys show" in code for _, code in find_code_blocks(page, INTERPRETERS))
    with server_context if needs_server else contextlib.nullcontext():
        for language, code in find_code_blocks(page, INTERPRETERS):
            assert_example_output(language, code.replace("localhost:8000", f"127.0.0.1:{port}"), cwd=checkout, env=env)


@pytest.mark.parametrize("code", ["echo cat  # cat\necho dog  # cat\n", "echo cat\necho dog  # cat\necho cat\n"])
def test_output_of_another_line_does_not_satisfy_expectation(code):
    with pytest.raises(AssertionError, match="echo dog"):
        assert_example_output("sh", code)


def test_example_method_and_recipe_train_a_model(checkout):
    (_, method_source), (_, recipe_source) = find_code_blocks(
        PROJECT_ROOT / "docs/architecture.md", ["python", "text"]
    )[2:]
    (checkout / "nearest_mean.py").write_text(method_source)
    module = type("Module", (), runpy.run_path(str(checkout / "nearest_mean.py")))
    recipe = eval(recipe_source, vars(recipes) | {"nearest_mean": module})
    ModelBuilder(recipe, "photos", checkout / "mean", Run(), with_examples=False).build_from_directory(
        checkout / "pets"
    )
    model = open_classifier(checkout / "mean")
    assert model.card.preprocessing == Photo(side=16)
    assert model.predict(open_picture(encode_image(draw_pattern("bars", 0))), Options(threshold=0))["label"] == "bars"


def test_example_route_returns_mean_color(tmp_path):
    (_, code), *_ = find_code_blocks(PROJECT_ROOT / "docs/architecture.md", ["python"])
    namespace = {}
    exec(code, namespace)
    app = create_app(Settings(home=tmp_path, api_key=STARTUP_KEY, device="cpu"))
    app.include_router(namespace["router"])
    red_image = encode_image(np.full((80, 80, 3), (255, 0, 0), np.uint8))
    assert TestClient(app).post("/v1/colours/mean", content=red_image, headers={"X-API-Key": STARTUP_KEY}).json() == [
        255,
        0,
        0,
    ]


def test_settings_page_matches_generator_output():
    assert (
        runpy.run_path(str(PROJECT_ROOT / "docs/write_settings.py"))["page"]()
        == (PROJECT_ROOT / "docs/settings.md").read_text()
    )


def test_commands_page_matches_generator_output():
    render_page = runpy.run_path(str(PROJECT_ROOT / "docs/write_commands.py"))["render_page"]
    assert render_page() == (PROJECT_ROOT / "docs/commands.md").read_text()


def test_relative_links_and_anchors_resolve():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target_path = page.parent / target if target else page
            assert target_path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.+)", target_path.read_text(), re.M)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
