"""Which members a round can count on. It lives in memory, and its caller does the locking."""

from collections.abc import Set
from dataclasses import dataclass

from fedra.aggregator import audit
from fedra.aggregator.members import Members
from fedra.v1.federation_pb2 import Refusal

_MAX_REASON = 300
_LONGEST_BENCH = 64


@dataclass(frozen=True)
class Attendance:
    """Each set holds the one after it."""

    willing: Set[str]
    """The active members that have not refused the run. The default quorum is a majority of these."""
    present: Set[str]
    """Those that have called since they joined, and since they last missed a deadline."""
    prompt: Set[str]
    """Those that are not benched for missing deadlines again and again."""


@dataclass
class _Presence:
    last_seen: str = ""
    absence: str = "has not called yet"
    refusal: str = ""
    refused_run: int = 0
    misses: int = 0
    benched_for: int = 0
    """Rounds. It doubles with each miss in a row, so that stalling costs a run only a few deadlines."""

    def refuses(self, run_id: int) -> bool:
        return bool(self.refusal) and self.refused_run in (0, run_id)


class Roster:
    def __init__(self, members: Members) -> None:
        self._members = members
        # After a restart all count as present, or the quickest would have a round to themselves.
        self._presences = {member.name: _Presence(absence="") for member in members}

    def called(self, site: str, refusal: Refusal) -> bool:
        """Note a site's call, and say whether it may have changed the attendance."""
        seen, reason = self._of(site), refusal.reason[:_MAX_REASON]
        changed = bool(seen.absence) or (seen.refusal, seen.refused_run) != (reason, refusal.run)
        seen.last_seen, seen.absence, seen.refusal, seen.refused_run = audit.now(), "", reason, refusal.run
        return changed

    def round_closed(self, number: int, answered: Set[str], missed: Set[str]) -> None:
        for site, seen in self._presences.items():
            seen.benched_for = max(seen.benched_for - 1, 0)
            if site in answered:
                seen.misses = seen.benched_for = 0
            elif site in missed:
                seen.absence = f"missed the deadline of round {number}"
                seen.benched_for = min(2**seen.misses, _LONGEST_BENCH) if seen.misses else 0
                seen.misses += 1

    def attendance(self, run_id: int) -> Attendance:
        willing = {site for site in self._members.active() if not self._of(site).refuses(run_id)}
        present = {site for site in willing if not self._of(site).absence}
        return Attendance(willing, present, {site for site in present if not self._of(site).benched_for})

    def last_seen(self, site: str) -> str:
        return self._of(site).last_seen

    def sitting_out(self, site: str) -> str:
        seen = self._of(site)
        benched = (
            f"missed {seen.misses} deadlines in a row, and is left out of {seen.benched_for} more rounds"
        )
        return seen.refusal or seen.absence or (benched if seen.benched_for else "")

    def _of(self, site: str) -> _Presence:
        return self._presences.get(site) or self._presences.setdefault(site, _Presence())
