"""Downloads the pretrained models that the tests load, with retries, so that no test depends on a first download."""

import sys
import time

from trainer.models.asnerf.backbone import WIDTHS, load_vit
from trainer.models.pixelnerf.model import encoder_weights
from trainer.toys.cutout import load_sam

ATTEMPT_COUNT = 4
RETRY_DELAY_S = 2


def call_with_retries(load_model, *arguments):
    for attempt in range(1, ATTEMPT_COUNT):
        try:
            return load_model(*arguments)
        except Exception as error:  # The HTTP client raises errors of many types, OverflowError among them.
            print(f"{load_model.__name__}: attempt {attempt} of {ATTEMPT_COUNT} failed: {error!r}", file=sys.stderr)
            time.sleep(RETRY_DELAY_S * attempt)
    return load_model(*arguments)


if __name__ == "__main__":
    for name in WIDTHS:
        call_with_retries(load_vit, name)
    call_with_retries(encoder_weights)
    call_with_retries(load_sam)
