"""Pretrained models from the Hugging Face hub, at the revisions that our weights and figures were made with."""

import json
from pathlib import Path

from trainer.errors import InputError, is_out_of_memory

WEIGHTS_FILE = "model.safetensors"
REVISIONS = {
    "facebook/sam2.1-hiera-tiny": "de431c4043854a71d8101e17995dfe596bf101a5",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    "timm/vit_base_patch16_224.augreg2_in21k_ft_in1k": "063c6c38a5d8510b2e57df480445e94b231dad2c",
    "timm/vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
}


def fetch_model_file(repository: str, filename: str = WEIGHTS_FILE) -> Path:
    """Return the path of a safetensors or JSON file of a model in `REVISIONS`. A cached file needs no network."""
    from huggingface_hub import hf_hub_download
    from safetensors import SafetensorError, safe_open

    revision = REVISIONS[repository]
    try:
        path = Path(hf_hub_download(repository, filename, revision=revision))
    except (TypeError, AttributeError):
        raise
    except Exception as error:  # The hub's HTTP and Xet clients share no base class.
        if is_out_of_memory(error):
            raise
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise InputError(
            f"Cannot fetch {repository} from huggingface.co, and it is not in the local cache: {cause}. "
            "Connect and run the command again, or set HF_HOME to a copy of a cache that has it."
        ) from error
    try:
        if path.suffix == ".json":
            json.loads(path.read_bytes())
        else:
            with safe_open(path, "numpy"):
                pass
    except (SafetensorError, ValueError) as error:
        raise InputError(
            f"The cached download of {repository} is damaged. Delete {path.resolve()} and run the command again."
        ) from error
    return path
