from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from trainer.cameras import Lens
from trainer.errors import InputError, reading
from trainer.hub import REVISIONS, fetch_model_file
from trainer.validation import parse_record

REPOSITORY = "timm/resnet18.a1_in1k"


@dataclass
class Record:
    lens: Lens
    span: tuple[float, float] | None = None


@pytest.mark.parametrize("error_type", [TypeError, AttributeError])
def test_programming_errors_are_not_blamed_on_the_file(error_type):
    with pytest.raises(error_type), reading(Path("a.json"), "JSON"):
        raise error_type


def test_low_memory_is_not_blamed_on_the_file():
    with pytest.raises(InputError, match="not enough memory to read a.las"), reading(Path("a.las"), "a cloud"):
        np.empty(2**60, np.uint8)


def test_records_are_built_and_their_faults_named():
    data = {"lens": [4, 3, 2, 2, 2, 1.5], "span": [0, 1.5], "unknown": 1}
    assert parse_record(Record, data) == Record(Lens(4, 3, 2, 2, 2, 1.5), (0, 1.5))
    for change, cause in [
        ({"span": [1]}, "span must have 2 items"),
        ({"span": [1, True]}, r"span\[1\] must be a number"),
        ({"lens": {"width": 4}}, "lens has no 'cx'"),
        ({"lens": None}, "lens must be an object"),
    ]:
        with pytest.raises(ValueError, match=cause):
            parse_record(Record, data | change)


def test_the_pinned_revision_is_read_from_the_cache_unless_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=f"Cannot fetch {REPOSITORY}"):
        fetch_model_file(REPOSITORY)
    path = tmp_path / "models--timm--resnet18.a1_in1k" / "snapshots" / REVISIONS[REPOSITORY] / "model.safetensors"
    path.parent.mkdir(parents=True)
    save_file({"weight": np.zeros(100)}, path)
    assert fetch_model_file(REPOSITORY) == path
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(InputError, match="is damaged. Delete"):
        fetch_model_file(REPOSITORY)
