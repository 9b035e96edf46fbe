"""Tree ensembles for the pooled baselines, stored in their libraries' own formats, not pickled."""

from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np

from fedfault.codec import Array, Payload
from fedfault.errors import InputError

TREES = ("random_forest", "xgboost", "lightgbm", "catboost")
_TREE_COUNT = 100
_ONE_THREAD_VALUES = 2**21  # up to this size threads gain little, and on a busy machine cost much
LEAST_CHANCE = 1e-4  # no tree may have voted for a class, and its score is a logarithm


def require_library(name: str) -> None:
    if name in ("lightgbm", "catboost") and find_spec(name) is None:
        raise InputError(f"The model {name} needs its library. Install the extra '.[{name}]'.")


class Forest(Payload):
    """scikit-learn's trees, which it can only pickle, as one table of nodes."""

    roots: Array
    children: Array  # (nodes, 2); a leaf points to itself
    features: Array
    thresholds: Array
    chances: Array

    @classmethod
    def of(cls, forest: Any) -> Forest:
        trees = [estimator.tree_ for estimator in forest.estimators_]
        roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
        children = []
        for root, tree in zip(roots, trees, strict=True):
            pairs = np.column_stack([tree.children_left, tree.children_right])
            children.append(root + np.where(pairs < 0, np.arange(len(pairs))[:, None], pairs))
        return cls(
            roots=roots,
            children=np.concatenate(children),
            features=np.concatenate([tree.feature.clip(min=0) for tree in trees]),
            thresholds=np.concatenate([tree.threshold for tree in trees]),
            chances=np.concatenate([tree.value[:, 0] for tree in trees]).astype(np.float32),
        )

    def __call__(self, table: Array) -> Array:
        nodes, before = np.tile(self.roots, (len(table), 1)), None
        while before is None or (nodes != before).any():
            values = np.take_along_axis(table, self.features[nodes], axis=1)
            before, nodes = nodes, self.children[nodes, (values > self.thresholds[nodes]) * 1]
        return np.asarray(self.chances[nodes].mean(1))


class Trees(Payload):
    kind: Literal["trees"] = "trees"
    name: str
    classes: int
    shown: Array  # the classes that were in training, which the ensemble numbers from 0
    content: Array  # bytes

    @classmethod
    def fit(cls, name: str, features: Array, labels: Array, classes: int, seed: int) -> Trees:
        shown, labels = np.unique(labels, return_inverse=True)
        content = _fit(name, _table(features), labels, len(shown), seed % 2**31)
        return cls(
            name=name, classes=classes, shown=shown, content=np.frombuffer(content, np.uint8)
        )

    def scores(self, features: Array) -> Array:
        chances = np.zeros((len(features), self.classes))
        chances[:, self.shown] = self.chances(features)
        return np.log(chances + LEAST_CHANCE)

    def chances(self, features: Array) -> Array:
        """Of the classes that were shown."""
        table, ensemble = _table(features), self.ensemble
        if self.name == "xgboost":
            return np.asarray(ensemble.inplace_predict(table))
        if self.name == "lightgbm":
            return np.asarray(ensemble.predict(table, num_threads=1))
        return np.asarray((ensemble.predict_proba if self.name == "catboost" else ensemble)(table))

    @cached_property
    def ensemble(self) -> Any:
        """As its library holds it."""
        require_library(self.name)
        content = self.content.tobytes()
        if self.name == "xgboost":
            import xgboost

            return xgboost.Booster({"nthread": 1}, model_file=bytearray(content))
        if self.name == "lightgbm":
            import lightgbm

            return lightgbm.Booster(model_str=content.decode())
        if self.name == "catboost":
            import catboost

            return catboost.CatBoostClassifier().load_model(blob=content)
        return Forest.from_bytes(content)


def _table(features: Array) -> Array:
    return features.reshape(len(features), -1).astype(np.float32)


def _fit(name: str, table: Array, labels: Array, classes: int, seed: int) -> bytes:
    """A hundred trees or boosting rounds, otherwise with the library's defaults."""
    threads = 1 if table.size <= _ONE_THREAD_VALUES else -1
    if name == "xgboost":
        import xgboost

        settings = {"objective": "multi:softprob", "num_class": classes, "seed": seed}
        rows = xgboost.DMatrix(table, labels, nthread=threads)
        return bytes(xgboost.train(settings | {"nthread": threads}, rows, _TREE_COUNT).save_raw())
    if name == "lightgbm":
        import lightgbm

        settings = {"objective": "multiclass", "num_class": classes, "seed": seed, "verbose": -1}
        settings |= {"deterministic": True, "force_col_wise": True, "n_jobs": threads}
        booster = lightgbm.train(settings, lightgbm.Dataset(table, labels), _TREE_COUNT)
        return str(booster.model_to_string()).encode()
    if name == "catboost":
        import catboost

        model = catboost.CatBoostClassifier(
            _TREE_COUNT, learning_rate=0.1, loss_function="MultiClass", random_seed=seed,
            verbose=False, allow_writing_files=False, thread_count=threads,
        )  # fmt: skip
        with TemporaryDirectory() as folder:
            model.fit(table, labels).save_model(f"{folder}/model")
            return Path(folder, "model").read_bytes()
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(_TREE_COUNT, random_state=seed, n_jobs=-1)
    return Forest.of(forest.fit(table, labels)).to_bytes()
