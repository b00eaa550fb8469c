"""Queries on the contents of report.json."""


def list_blocker_codes(report):
    return {blocker["code"] for blocker in report["pass_blockers"]}


def is_unseen(report, depth_mm):
    """Return whether an `unseen_wall` blocker covers `depth_mm`."""
    ranges = [blocker["depth_range_mm"] for blocker in report["pass_blockers"] if blocker["code"] == "unseen_wall"]
    return any(top < depth_mm < bottom for top, bottom in ranges)
