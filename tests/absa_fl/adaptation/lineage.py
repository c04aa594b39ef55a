"""Copies of a model that record another history."""

import shutil

from absa_fl.config.manifest import Manifest, PrivateRun


def with_lineage(model, folder, change):
    copy = shutil.copytree(model, folder / "model")
    manifest = Manifest.read(copy)
    manifest.model_copy(update={"lineage": change(manifest.lineage[-1])}).write(copy)
    return copy


def after_a_private_run(start):
    privacy = PrivateRun(epsilon=3, delta=1e-5, by_person=False, every_node=True, start=start)
    return lambda run: [run.model_copy(update={"privacy": privacy, "sample": False})]
