"""Writes a run's cloud and mesh, or its weights."""

from pathlib import Path

from trainer.data.dataparsers.transforms import read_transforms
from trainer.errors import InputError
from trainer.runs import Run

RULES = 3  # Raised when a shaft's evidence becomes safer, so that no new verdict rests on the earlier kind.


def export(folder: Path, max_points: int = 4_000_000, depth: str = "median") -> list[Path]:
    """Returns the cloud's and the mesh's paths, or a toy model's weights file. The same export is not made twice."""
    run, inputs = Run.open(folder), {"points": max_points, "depth": depth, "rules": RULES}

    if run.of_toys:
        from trainer.training.weights import export_weights

        export_weights(run)
        return [run.weights]

    def work() -> None:
        if run.deep:
            from trainer.export.deep import Deep

            return Deep.open(run).write_cloud(max_points)
        from trainer.export.objects import export_object
        from trainer.export.shaft import export_shaft
        from trainer.training.trained import Trained

        trained = Trained.open(folder)
        (export_shaft if trained.data.scene.survey else export_object)(trained, max_points, depth)

    if run.deep and depth != "median":
        raise InputError(f"--depth is for one segment at a time, such as {run.segment(0).folder}.")
    if run.deep:
        files, needed = [run.wall], []
    elif read_transforms(run.scene / "transforms.json").survey:
        files, needed = [run.wall, run.mesh], [run.evidence]
    else:
        files, needed = [run.cloud, run.mesh], []
    whole = all(file.exists() for file in files + needed)
    run.stage("export", inputs, work, again=run.inputs("export") != inputs or not whole)
    return files


def is_current(run: Run) -> bool:
    """Whether a shaft has an export that a verdict may rest on."""
    whole = run.wall.exists() and (run.deep or run.evidence.exists())
    return whole and run.finished("export") and run.inputs("export").get("rules") == RULES
