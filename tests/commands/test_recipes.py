import re
import tomllib

import pytest

from fedfault import InputError, __version__
from fedfault.strategies.recipe import Recipe, as_assignments, read_recipe, resolve, shipped_recipes
from tests.helpers import ROOT


def test_a_recipe_file_builds_on_its_strategys_own(tmp_path):
    (tmp_path / "mine.toml").write_text('strategy = "fedavg"\nrounds = 7\n', encoding="utf-8-sig")
    recipe = resolve(read_recipe(str(tmp_path / "mine.toml")), ["batch-size=8"], "mine")
    assert (recipe.model, recipe.rounds, recipe.batch_size) == ("cnn1d", 7, 8)


@pytest.mark.parametrize("text", ['["*DE*", "*FE*"]', "[*DE*,*FE*]", "*DE*,*FE*"])
def test_lists_survive_the_shell(text):
    assert resolve({}, [f"channels={text}"], "").channels == ["*DE*", "*FE*"]


def test_settings_from_python_arrive_unchanged():
    bearing = {"elements": 9, "element_diameter": 8, "pitch_diameter": 39, "contact_angle": 0}
    settings = {"healthy": "0", "features": ["orders", "stats"], "bearing": bearing}
    recipe = resolve({}, as_assignments(settings), "")
    assert recipe.model_dump(include=set(settings)) == settings


@pytest.mark.parametrize(
    ("keys", "assignment", "message"),
    [
        ({"ronds": 3}, "bands=8", "Recipe r.toml: unknown key 'ronds'. Did you mean 'rounds'"),
        ({}, "bearing.element=9", "--set: unknown key 'bearing.element'. Did you mean 'elements'"),
        ({}, "rounds=0", "--set: rounds = 0: Input should be greater than or equal to 1"),
        ({}, "features=spectra", "features = 'spectra': Input should be 'spectrum'"),
        ({}, "features=raw,stats", "raw cannot be combined"),
        ({}, "rounds", "write it as KEY=VALUE"),
    ],
)
def test_a_bad_key_or_value_is_named(keys, assignment, message):
    with pytest.raises(InputError, match=re.escape(message)):
        resolve(keys, [assignment], "r.toml")


def test_the_docs_name_every_recipe_and_key():
    page = (ROOT / "docs" / "recipes.md").read_text()
    assert [
        name for name in (*shipped_recipes(), *Recipe.model_fields) if f"`{name}`" not in page
    ] == []


def test_the_version_is_the_packages():
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"] == __version__
