"""Upgrades the fields of profile.npz (formats 1 to 3) and evidence.npz (without a format) to the current ones."""

from typing import Any

from trainer.shaft.blockers import BlockerCode, PassBlocker

LEGACY_CLOUD_SCALE_SOURCE = "the cloud's own"


def migrate_caveat(caveat: str) -> list[dict[str, Any]]:
    """Return the stored form of the pass blockers that a free-text `caveat` stood for."""
    if not caveat:
        return []
    if caveat.startswith("Training was shorter"):
        code = BlockerCode.SHORT_TRAINING
    elif caveat.startswith("An earlier version posed"):
        code = BlockerCode.UNBOUNDED_SCALE_DRIFT
    else:
        code = BlockerCode.UNSUPPORTED_MODEL
    return [PassBlocker(code, caveat).to_json()]


def migrate_profile_fields(fields: dict[str, Any], stored_format: int) -> dict[str, Any]:
    """Return the `fields` of a profile.npz of `stored_format` in the current format."""
    fields = dict(fields)
    if stored_format < 4:
        fields["pass_blockers"] = migrate_caveat(fields.pop("caveat"))
        fields["from_footage"] = not fields["survey"]["scale_source"].startswith(LEGACY_CLOUD_SCALE_SOURCE)
    return fields


def migrate_evidence_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the `fields` of an evidence.npz in the current format."""
    fields = dict(fields)
    if "pass_blockers" not in fields:
        fields["pass_blockers"] = migrate_caveat(str(fields.pop("caveat", "")))
    return fields
