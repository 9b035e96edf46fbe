"""No message holds per-window data or a file name."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import fedfault
from fedfault import InputError
from fedfault.strategies.payloads import Census, SiteValidation, unpacked
from tests.helpers import (
    WiretappedGrid,
    deployed_nodes,
    open_nodes,
    rows_of,
    run_config,
    simulated_nodes,
    write_manifest,
)

pytestmark = pytest.mark.privacy
RECIPES = ["exact", "fedavg refit=true alignment=site", "scaffold", "fednova"]


def opened(message):
    """All text and all arrays in a message, taken apart without the product's codec."""
    if message.has_error():
        return message.error.reason, []
    text, arrays = "", []
    for record in message.content.values():
        for key, value in record.items():
            if isinstance(value, bytes):
                tensors = safetensors.numpy.load(value)
                header = json.loads(tensors.pop("header").tobytes())
                text += json.dumps(header)
                arrays += [tensors[name] for name in sorted(tensors)]
            elif hasattr(value, "numpy"):
                arrays.append(value.numpy())
            else:
                text += f"{key}={value}"
    return text, arrays


def listen(nodes, out, recipe):
    grid = WiretappedGrid(nodes).federate(
        run_config(out, *recipe.split(), "rounds=2", "window=1024")
    )
    return [opened(message) for message in grid.messages + grid.replies]


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("nodes", [simulated_nodes, deployed_nodes])
def test_messages_do_not_grow_with_the_windows_and_name_no_file(plants, tmp_path, recipe, nodes):
    recipe = recipe.removesuffix(" alignment=site") if nodes is deployed_nodes else recipe
    rows = rows_of(plants.history)
    for number, row in enumerate(rows):
        row["path"] = shutil.copy(row["path"], tmp_path / f"confidential-{number}.npz")
        row["group"] = f"confidential-machine-{number}"
    everything = write_manifest(tmp_path / "all.csv", rows)
    fewer = write_manifest(tmp_path / "fewer.csv", [r for n, r in enumerate(rows) if n % 4])

    many, few = (listen(nodes(m), tmp_path / m.stem, recipe) for m in (everything, fewer))

    assert len(many) >= 2 * 5 * 4
    for (text, arrays), (less_text, fewer_arrays) in zip(many, few, strict=True):
        assert [a.shape for a in arrays] == [a.shape for a in fewer_arrays]
        assert abs(len(text) - len(less_text)) < 100
        for secret in ("confidential", tmp_path.name, ".npz", ".csv"):
            assert secret not in text
            assert not any(secret.encode() in array.tobytes() for array in arrays)


def test_no_array_holds_a_windows_features(plants, tmp_path):
    cache = tmp_path / "cache"
    messages = listen(deployed_nodes(plants.history, cache=str(cache)), tmp_path / "run", "exact")
    scaler = fedfault.load(tmp_path / "run").model.scaler
    stored = [np.fromfile(file, np.float32) for file in cache.glob("*/features/*")]
    windows = np.concatenate(stored).reshape(-1, 3, 65)[..., :64]
    secrets = np.concatenate([windows, scaler(windows)]).reshape(-1, 192)
    rows = [a.reshape(-1, 192) for _, arrays in messages for a in arrays if a.size % 192 == 0]
    for row in np.unique(np.concatenate(rows), axis=0):
        assert np.abs(secrets - row).max(1).min() > 0.1


def test_an_error_reply_names_no_file_but_the_sites_log_does(plants, tmp_path, caplog):
    rows = rows_of(plants.history)
    rows[0]["path"] = "confidential.npz"
    grid = WiretappedGrid(deployed_nodes(write_manifest(tmp_path / "m.csv", rows)))
    with pytest.raises(InputError) as error:
        grid.federate(run_config(tmp_path / "run"))
    assert "confidential" not in str(error.value) + str([opened(each) for each in grid.replies])
    assert "confidential.npz: no such file" in caplog.text


def test_the_run_cannot_choose_a_sites_data(plants, tmp_path, caplog):
    config = run_config(tmp_path) | {"manifest": str(plants.history)}
    with pytest.raises(InputError):
        WiretappedGrid([{"partition-id": 0, "num-partitions": 5}]).federate(config)
    assert "This node has no manifest" in caplog.text


def test_a_deployed_site_withholds_a_scarce_class_and_simulation_reports_it(
    plants, tmp_path, caplog
):
    rows = rows_of(plants.history)
    rows.append({**rows_of(plants.later)[2], "label": "rare", "site": "plant-1"})  # four windows
    rows.append({**rows[-1], "site": "plant-6"})
    manifest = write_manifest(tmp_path / "m.csv", rows)

    WiretappedGrid(open_nodes(manifest, tmp_path)).federate(run_config(tmp_path / "deployed"))
    deployed = fedfault.load(tmp_path / "deployed").metrics
    assert "rare" not in deployed.classes
    assert (deployed.sites[0].scarce, deployed.sites[0].withheld) == (["rare"], True)
    assert deployed.sites[5].windows == {}
    assert "The class rare stays out" in caplog.text
    assert "Withheld" in fedfault.report(tmp_path / "deployed").read_text()

    simulated = fedfault.train(manifest, tmp_path / "simulated").metrics
    assert "rare" in simulated.classes
    assert (simulated.sites[0].scarce, simulated.sites[0].withheld) == (["rare"], False)

    lenient = deployed_nodes(manifest, **{"min-windows": 2})
    WiretappedGrid(lenient).federate(run_config(tmp_path / "lenient"))
    assert "rare" in fedfault.load(tmp_path / "lenient").model.classes


def test_the_run_folder_names_no_recording(plants, exact_run):
    content = b"".join(file.read_bytes() for file in exact_run.path.rglob("*") if file.is_file())
    for row in rows_of(plants.history):
        assert Path(row["path"]).name.encode() not in content


def test_a_lone_window_under_its_own_condition_is_in_no_difference_of_sums(plants, tmp_path):
    rows = [{**row, "condition": "usual"} for row in rows_of(plants.history)]
    lone = {"condition": "odd", "start": 0, "stop": 4096 / 12_000}
    rows.append({**rows_of(plants.later)[0], **lone})
    grid = WiretappedGrid(open_nodes(write_manifest(tmp_path / "m.csv", rows), tmp_path))
    grid.federate(
        run_config(tmp_path / "run", "fedavg", "rounds=1", "holdout=0", "alignment=condition")
    )
    summary = unpacked(grid.replies[5].content, Census).summary
    whole = summary.spread.by_class
    rest = whole.counts - sum(totals.counts for totals in summary.domains.values())
    assert rest[rest > 0].min() > 8
    np.testing.assert_allclose(summary.spread.explained_by_cells, whole.explained())


def test_a_deployed_site_scores_no_lone_held_out_window(plants, tmp_path):
    rows = rows_of(plants.history)
    rows[0] |= {"start": 0, "stop": 4096 / 12_000, "split": "validation"}
    grid = WiretappedGrid(open_nodes(write_manifest(tmp_path / "m.csv", rows), tmp_path))
    grid.federate(run_config(tmp_path / "run", "exact", "holdout=0"))
    assert not unpacked(grid.replies[-10].content, SiteValidation).federated.confusion.any()
