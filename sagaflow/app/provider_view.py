"""What a terminal or a web page says of a provider, and of a pause or a resume."""

from sagaflow.operations.providers import ProviderStatus


def remarks_on(each: ProviderStatus) -> list[str]:
    remarks = (
        each.detail,
        each.error and f"{each.name} last failed with {each.error}",
        not each.known and f"{each.name} is not in this code",
    )
    return [f"{remark}." for remark in remarks if remark]


def now_paused(changed: bool, now: ProviderStatus) -> str:
    said = f"Paused {now.name}." if changed else f"Nothing was changed: {now.detail}."
    return f"{said} No new call begins, but calls that were already claimed go on."


def now_resumed(changed: bool, now: ProviderStatus) -> str:
    if not changed:
        return f"Nothing was changed: {now.name} is neither paused nor down."
    if now.down:
        return f"Resumed {now.name}. It is down, so one call is tried first."
    return f"Resumed {now.name}. The runs that it held go on."
