import numpy as np
import pytest
import scipy.signal

import fedfault
from fedfault import InputError, RunError
from tests.helpers import (
    WiretappedGrid,
    deployed_nodes,
    rows_of,
    run_config,
    simulated_nodes,
    weights_of,
    write_manifest,
)


def rewritten(rows, folder, site, change):
    """The rows, with one site's files saved again after `change`."""
    for number, row in enumerate(rows):
        if row["site"] == site:
            with np.load(row["path"]) as file:
                np.savez(folder / f"{number}.npz", **change(dict(file)))
            row["path"] = folder / f"{number}.npz"
    return write_manifest(folder / "m.csv", rows)


def test_channel_order_serial_numbers_and_label_spelling_do_not_matter(plants, exact_run, tmp_path):
    rows = rows_of(plants.history)
    for row in rows[-12:]:
        row["label"] = f" {row['label'].upper()} "
    manifest = rewritten(
        rows,
        tmp_path,
        "plant-5",
        lambda arrays: {
            name if name == "sample_rate" else f"X042_{name.title()}": arrays[name]
            for name in reversed(arrays)
        },
    )
    run = fedfault.train(manifest, tmp_path / "run", strategy="exact")
    assert [name.lower() for name in run.model.classes] == exact_run.model.classes
    np.testing.assert_allclose(weights_of(run), weights_of(exact_run), atol=1e-8)


def test_a_faster_site_is_resampled_to_the_lowest_rate(plants, exact_run, tmp_path):
    def faster(arrays):
        del arrays["sample_rate"]
        doubled = {name: scipy.signal.resample(x, 2 * len(x)) for name, x in arrays.items()}
        return {"sample_rate": 24_000, **doubled}

    manifest = rewritten(rows_of(plants.history), tmp_path, "plant-2", faster)
    model = fedfault.train(manifest, tmp_path / "run", strategy="exact").model
    assert model.plan == exact_run.model.plan
    np.testing.assert_allclose(
        model.scaler.mean[:, :61], exact_run.model.scaler.mean[:, :61], atol=0.01
    )


def test_test_rows_are_never_read_and_are_the_ones_evaluated(plants, exact_run, tmp_path):
    later = [{**row, "split": "Test"} for row in rows_of(plants.later)]
    absent = {**later[0], "path": "absent.npz", "site": "elsewhere"}
    manifest = write_manifest(tmp_path / "m.csv", [*rows_of(plants.history), *later, absent])
    run = fedfault.train(manifest, tmp_path / "run", strategy="exact")
    np.testing.assert_array_equal(weights_of(run), weights_of(exact_run))
    write_manifest(manifest, rows_of(plants.history) + later)
    assert run.evaluate(manifest) == run.evaluate(plants.later)


def test_a_class_of_one_site_is_not_validated(plants, tmp_path):
    rows = [r for r in rows_of(plants.history) if (r["label"], r["site"]) != ("ball", "plant-2")]
    metrics = fedfault.train(write_manifest(tmp_path / "m.csv", rows), tmp_path / "run").metrics
    assert metrics.not_validated == ["ball"]
    assert metrics.sites[0].gained["ball"] is None


def test_a_one_class_site_is_not_flattered(plants, tmp_path):
    rows = [{**row, "site": f"{row['site']}-{row['label']}"} for row in rows_of(plants.history)]
    manifest = write_manifest(tmp_path / "m.csv", rows)
    assert max(s.alone for s in fedfault.train(manifest, tmp_path / "a").metrics.sites) < 0.5
    WiretappedGrid(deployed_nodes(manifest)).federate(run_config(tmp_path / "b"))
    assert {site.alone for site in fedfault.load(tmp_path / "b").metrics.sites} == {None}


def test_two_nodes_of_one_name_are_refused(plants, tmp_path):
    with pytest.raises(InputError, match="2 nodes call themselves plant-1"):
        WiretappedGrid(deployed_nodes(plants.history)[:1] * 2).federate(run_config(tmp_path))


def test_a_simulation_with_too_few_nodes_drops_no_site(plants, tmp_path, caplog):
    nodes = [{**node, "num-partitions": 2} for node in simulated_nodes(plants.history)[:2]]
    with pytest.raises(InputError):
        WiretappedGrid(nodes).federate(run_config(tmp_path))
    assert "num-supernodes=5" in caplog.text


def test_nothing_waits_forever_for_a_missing_site(plants, tmp_path):
    config = run_config(tmp_path, "exact", "timeout=0.1", sites=6)
    with pytest.raises(RunError, match="Only 5 of 6 sites connected"):
        WiretappedGrid(deployed_nodes(plants.history)).federate(config)


def test_a_stray_low_rate_is_named(plants, tmp_path, caplog):
    rows = rows_of(plants.history)
    rows[3]["sample_rate"] = 3000
    fedfault.train(write_manifest(tmp_path / "m.csv", rows), tmp_path / "run")
    assert f"{rows[3]['path']} is sampled at 3000 Hz" in caplog.text


@pytest.mark.parametrize(("column", "value"), [("site", "plant-3"), ("label", "ball")])
def test_a_network_refuses_a_site_or_class_with_nothing_to_train_on(
    plants, tmp_path, column, value
):
    rows = [{**r, "split": "validation" * (r[column] == value)} for r in rows_of(plants.history)]
    with pytest.raises(InputError, match=f"{value} is marked validation"):
        fedfault.train(
            write_manifest(tmp_path / "m.csv", rows), tmp_path / "run", strategy="fedavg"
        )


def test_keys_that_exact_does_not_read_are_named(plants, tmp_path, caplog):
    fedfault.train(plants.history, tmp_path, settings=["refit=true", "bands=32", "title=2027"])
    assert "no effect on blend: refit." in caplog.text
