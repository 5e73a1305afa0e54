"""Finding what is wrong with a site's set-up. A check returns what it saw, or raises what is wrong."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property

from fedra.data.labels import is_boolean
from fedra.data.schema import SCHEMA_VERSION
from fedra.errors import DataError, FedraError, StoreError, TrustError
from fedra.learning.plan import parse_plan
from fedra.rpc.aggregator_client import AggregatorClient
from fedra.rpc.channel import Channel
from fedra.rpc.extractor_client import ExtractorClient
from fedra.site import connectivity, membership, threshold
from fedra.site.importing.watcher import unread_tables
from fedra.site.releases import declined_release
from fedra.site.settings import SiteSettings
from fedra.site.store.opening import open_store
from fedra.site.store.samples import SampleStore
from fedra.site.training import TaskLimits, held_back, local_data
from fedra.trust.authority import Authority, lifetime
from fedra.trust.credentials import IDENTITY_FILE
from fedra.trust.identity import Role, server_name
from fedra.trust.issuing import self_issued
from fedra.v1.federation_pb2 import DescribeResponse

_SECONDS = 10
_CLOCK_TOLERANCE = timedelta(minutes=1)


@dataclass(frozen=True)
class CheckResult:
    """What one check saw, or what it found wrong."""

    check: str
    ok: bool
    detail: str


def examine(settings: SiteSettings) -> Iterator[CheckResult]:
    """Run all checks. Each chain stops at its first failure, since the rest would only repeat it."""
    with open_store(settings) as store:
        doctor = _Doctor(settings, store)
        outbound = (
            doctor.certificate,
            doctor.reachability,
            doctor.tls,
            doctor.membership,
            doctor.clock,
            doctor.run,
        )
        yield from _run_chain(*outbound)
        yield from _run_chain(doctor.extractor)
        yield from _run_chain(doctor.store)
        yield from _run_chain(doctor.data, doctor.release)


def _run_chain(*checks: Callable[[], str]) -> Iterator[CheckResult]:
    for check in checks:
        try:
            yield CheckResult(check.__name__, True, check())
        except (FedraError, OSError) as error:
            yield CheckResult(check.__name__, False, str(error))
            return


class _Doctor:
    """The checks. Each is a method under the name that users see."""

    def __init__(self, settings: SiteSettings, store: SampleStore) -> None:
        self._settings, self._store = settings, store

    @cached_property
    def _aggregator(self) -> AggregatorClient:
        return membership.connect(self._settings, self._store)

    @cached_property
    def _description(self) -> DescribeResponse:
        with closing(self._aggregator):
            return self._aggregator.describe(_SECONDS)

    def certificate(self) -> str:
        if not (self._settings.membership / IDENTITY_FILE).exists():
            raise TrustError("the site has not joined: run `fedra join`")
        certificate = self._aggregator.channel.credentials.pair().certificate
        now = datetime.now(UTC)
        expiry = certificate.not_valid_after_utc
        if now < certificate.not_valid_before_utc:
            raise TrustError(f"the certificate is not valid yet: this machine's clock, {now}, is behind")
        if now > expiry:
            raise TrustError(f"the certificate expired at {expiry}: join again with a new invitation")
        if expiry - now < lifetime(certificate) / 4:
            raise TrustError(
                f"the certificate expires at {expiry} and is overdue for renewal: start the site"
            )
        return f"valid until {expiry}"

    def reachability(self) -> str:
        connectivity.connect(self._aggregator.channel.address, self._settings.proxy).close()
        route = " through the proxy" if self._settings.proxy else ""
        return f"{self._aggregator.channel.address} answers{route}"

    def tls(self) -> str:
        connectivity.check_tls(
            self._aggregator.channel.address, self._settings.proxy, self._settings.membership
        )
        return "the aggregator's certificate is from the pinned authority"

    def membership(self) -> str:
        if self._description.suspended:
            raise TrustError("the operator has suspended the site: it gets releases, but does not train")
        return f"{self._aggregator.channel.credentials.identity} is active"

    def clock(self) -> str:
        offset = datetime.now(UTC) - datetime.fromtimestamp(self._description.unix_time, UTC)
        remark = f"this machine's clock is {offset.total_seconds():+.0f} s from the aggregator's"
        if abs(offset) > _CLOCK_TOLERANCE:
            raise TrustError(f"{remark}: set it right")
        return remark

    def run(self) -> str:
        theirs = self._description.schema_version
        if theirs != SCHEMA_VERSION:
            raise DataError(
                f"the aggregator has field schema {theirs} and the site {SCHEMA_VERSION}: upgrade"
            )
        if self._settings.scan_only or not self._description.plan_json:
            return "there is no run for the site to train in"
        plan = parse_plan(self._description.plan_json)
        limits = TaskLimits(self._settings.limits)
        limits.check_plan(plan)
        data = local_data(self._settings, self._store, plan)
        limits.check_work(plan, len(data.training))
        if reasons := held_back(data):
            raise DataError(f"the site holds back {'; '.join(reasons)}")
        return f"{len(data.training) + len(data.held_out)} samples fit the latest run's fields and classes"

    def extractor(self) -> str:
        settings = self._settings
        credentials = self_issued(Authority.read(settings.keys), Role.SCANNER, settings.home / "doctor")
        name = server_name(Role.EXTRACTOR, settings.extractor_name)
        with closing(Channel(settings.extractor, credentials, name)) as channel:
            list(ExtractorClient(channel).extract([b""]))
        return f"{settings.extractor} answers"

    def store(self) -> str:
        self._store.records.verify()
        if threshold.is_damaged(self._store.records):
            raise StoreError(
                "the site's threshold is damaged, and the release's holds: run `fedra threshold fit` again"
            )
        kinds = Counter(kind for kind, _ in self._store.records.damaged())
        if kinds:
            counts = ", ".join(f"{count:,} {kind}" for kind, count in sorted(kinds.items()))
            raise StoreError(
                f"records are damaged, and left out ({counts}): import the samples again, "
                "then drop the rest with `fedra samples forget --damaged`"
            )
        return "every record is intact"

    def data(self) -> str:
        if self._settings.scan_only:
            return "the site only scans"
        if problems := unread_tables(self._store):
            raise DataError(f"when the site last looked, it could not import: {'; '.join(problems[:3])}")
        for name, table in self._store.tables().items():
            if any(map(is_boolean, table.counts)):
                raise DataError(
                    f"the table {name} was stored with true and false as families, and is held back: "
                    "import it again, so that its column's name can tell which is clean"
                )
        if self._store.is_empty():
            places = ", ".join(self._settings.data)
            raise DataError(f"the site has no samples: put labelled files in {places}, and start the site")
        return "the store opens and has samples"

    def release(self) -> str:
        if declined := declined_release(self._store):
            raise DataError(declined)
        return "the site has declined no current release"
