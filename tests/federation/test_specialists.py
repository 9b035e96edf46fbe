"""A model per class, trained as one."""

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

import fedfault
from fedfault import InputError
from fedfault.models import losses
from fedfault.models.flat_network import FlatNetwork
from fedfault.models.networks.specialists import one_specialist
from fedfault.models.neural import Architecture
from fedfault.models.schedule import Schedule
from fedfault.models.training import epochs
from fedfault.strategies.payloads import carries, unpacked
from fedfault.strategies.tiers.tiered import Envelopes
from tests.federation.tiers import dying
from tests.helpers import (
    WiretappedGrid,
    command,
    rows_of,
    run_config,
    simulated_nodes,
    weights_of,
    write_manifest,
)


@pytest.mark.parametrize(("length", "waveform"), [(6, False), (64, False), (512, True)])
def test_the_batch_learns_as_a_loop_over_the_specialists_would(length, waveform):
    shape = {"channels": 3, "length": length, "classes": 4, "waveform": waveform}
    architecture = Architecture(name="cnn1d", specialists=[0, 2, 3], **shape)
    batch, random = FlatNetwork(architecture, "cpu"), np.random.default_rng(0)
    features, labels = random.normal(size=(16, 3, length)), random.integers(4, size=16)

    expected = []
    for label, row in zip([0, 2, 3], batch.parameters.view(3, -1).clone(), strict=True):
        alone = one_specialist(architecture)
        torch.nn.utils.vector_to_parameters(row, alone.parameters())
        truth = torch.tensor(labels == label).float()
        binary_cross_entropy_with_logits(alone(batch.tensor(features))[:, 0], truth).backward()
        torch.nn.utils.clip_grad_norm_(alone.parameters(), 0.5)
        torch.optim.SGD(alone.parameters(), 0.1).step()
        expected.append(torch.nn.utils.parameters_to_vector(alone.parameters()).detach())

    class Table:
        def epochs(self, roles, shuffle):
            yield [(features, labels)]

    schedule = Schedule(learning_rate=0.1, max_gradient_norm=0.5)
    next(epochs(batch, Table(), schedule, random, losses.classification(batch)))
    np.testing.assert_allclose(batch.parameters, torch.cat(expected), atol=1e-5)


@pytest.mark.parametrize("within", ["fedavg", "fedadam"])
def test_the_model_does_not_depend_on_who_hosts_them(plants, tmp_path, within):
    models = []
    for anchors in (1, 4):
        grid = WiretappedGrid(simulated_nodes(plants.history, anchors))
        settings = ["rounds=3", f"anchors={anchors}", f"within={within}", "stacker=none"]
        grid.federate(run_config(tmp_path / str(anchors), "specialists", *settings))
        models.append(weights_of(fedfault.load(tmp_path / str(anchors))))
        sealed = [
            unpacked(r.content, Envelopes) for r in grid.replies if carries(r.content, Envelopes)
        ]
        assert [len(each.by_anchor) for each in sealed] == [anchors] * 5 * 3  # a message a round
    np.testing.assert_array_equal(*models)


def test_a_lost_anchors_specialists_go_on_at_the_others(plants, tmp_path):
    grid = WiretappedGrid(simulated_nodes(plants.history, 2), dying(105, 2))
    grid.federate(run_config(tmp_path, "specialists", "rounds=15", "stacker=none"))
    run = fedfault.load(tmp_path)
    hosts = [(each.status, len(each.classes)) for each in run.metrics.anchors]
    assert hosts == [("lost", 0), ("active", 6)]
    assert run.evaluate(plants.later).macro_f1 > 0.7


@pytest.fixture(scope="module")
def without_ball(plants, tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    rows = [row for row in rows_of(plants.history) if row["label"] != "ball"]
    manifest = write_manifest(folder / "m.csv", rows)
    settings = ["rounds=15", "keep_stack=always", "stacker=logistic"]
    return fedfault.train(manifest, folder / "run", strategy="specialists", settings=settings)


def test_a_new_class_trains_only_its_specialist_and_the_meta_learner(
    plants, without_ball, tmp_path
):
    done = command("train", plants.history, "--out", tmp_path, "--extend", without_ball.path)
    assert done.returncode == 0, done.stderr
    run = fedfault.load(tmp_path)
    assert run.model.classes == ["ball", *without_ball.model.classes]
    np.testing.assert_array_equal(
        weights_of(run).reshape(6, -1)[1:].ravel(), weights_of(without_ball)
    )
    sent = [each.metrics.sites[0].traffic.sent for each in (run, without_ball)]
    assert sent[0] < 0.3 * sent[1]
    assert run.evaluate(plants.later).per_class["ball"].f1 > 0.7
    more = fedfault.train(plants.history, tmp_path, settings=["rounds=16"], resume=True)
    np.testing.assert_array_equal(
        weights_of(more).reshape(6, -1)[1:].ravel(), weights_of(without_ball)
    )


def test_what_cannot_be_extended_is_refused(plants, without_ball, exact_run, tmp_path):
    def refused(message, manifest=plants.history, earlier=without_ball, **options):
        with pytest.raises(InputError, match=message):
            fedfault.train(manifest, tmp_path / "run", extend=earlier.path, **options)
        assert not (tmp_path / "run").exists()

    refused("only a run of specialists", earlier=exact_run)
    refused("another bands", settings=["bands=32"])
    refused("no class that the extended run lacks", without_ball.path.parent / "m.csv")
    rows = [row for row in rows_of(plants.history) if row["label"] != "imbalance"]
    refused("No site has recordings of imbalance", write_manifest(tmp_path / "m.csv", rows))
