"""Finding what is wrong with a site's set-up. A check returns what it saw, or raises what is wrong."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property

from fedra.data.labels import UNMAPPED_TARGET
from fedra.data.schema import SCHEMA_VERSION
from fedra.errors import DataError, FedraError, TrustError
from fedra.learning.plan import parse_plan
from fedra.rpc.channel import Channel
from fedra.rpc.extractor_client import ExtractorClient
from fedra.rpc.server import self_issued
from fedra.site.membership import aggregator_channel, check_tls, connect
from fedra.site.settings import SiteSettings
from fedra.site.store.encrypted import EncryptedStore, record_egress
from fedra.site.store.samples import SampleStore
from fedra.site.training import TaskLimits
from fedra.trust.authority import Authority, lifetime
from fedra.trust.credentials import IDENTITY_FILE
from fedra.trust.identity import Role, server_name
from fedra.v1.federation_pb2 import DescribeRequest, DescribeResponse
from fedra.v1.federation_pb2_grpc import FederationServiceStub

_SECONDS = 10
_CLOCK_TOLERANCE = timedelta(minutes=1)


@dataclass(frozen=True)
class CheckResult:
    check: str
    ok: bool
    detail: str


def examine(settings: SiteSettings) -> Iterator[CheckResult]:
    """Each chain of checks stops at its first failure, since the rest would only repeat it."""
    with closing(EncryptedStore(settings.home, settings.store_key_path)) as vault:
        doctor = _Doctor(settings, SampleStore(vault))
        outbound = (
            doctor.certificate,
            doctor.reachability,
            doctor.tls,
            doctor.membership,
            doctor.clock,
            doctor.run,
        )
        chains: list[tuple[Callable[[], str], ...]] = [
            outbound,
            (doctor.extractor,),
            (doctor.data, doctor.release),
        ]
        for chain in chains:
            for check in chain:
                try:
                    yield CheckResult(check.__name__, True, check())
                except (FedraError, OSError) as error:
                    yield CheckResult(check.__name__, False, str(error))
                    break


class _Doctor:
    def __init__(self, settings: SiteSettings, store: SampleStore) -> None:
        self._settings, self._store = settings, store

    @cached_property
    def _link(self) -> Channel:
        return aggregator_channel(self._settings)

    @cached_property
    def _description(self) -> DescribeResponse:
        record_egress(self._store.vault, "Describe")
        with closing(self._link), self._link.calling(FederationServiceStub) as aggregator:
            return aggregator.Describe(DescribeRequest(), timeout=_SECONDS)

    def certificate(self) -> str:
        if not (self._settings.membership / IDENTITY_FILE).exists():
            raise TrustError("the site has not joined: run `fedra join`")
        certificate, now = self._link.credentials.pair().certificate, datetime.now(UTC)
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
        connect(self._link.address, self._settings.proxy).close()
        return f"{self._link.address} answers{' through the proxy' if self._settings.proxy else ''}"

    def tls(self) -> str:
        check_tls(self._link.address, self._settings.proxy, self._settings.membership)
        return "the aggregator's certificate is from the pinned authority"

    def membership(self) -> str:
        if self._description.suspended:
            raise TrustError("the operator has suspended the site: it gets releases, but does not train")
        return f"{self._link.credentials.identity} is active"

    def clock(self) -> str:
        offset = datetime.now(UTC) - datetime.fromtimestamp(self._description.unix_time, UTC)
        remark = f"this machine's clock is {offset.total_seconds():+.0f} s from the aggregator's"
        if abs(offset) > _CLOCK_TOLERANCE:
            raise TrustError(f"{remark}: set it right")
        return remark

    def run(self) -> str:
        if (theirs := self._description.schema_version) != SCHEMA_VERSION:
            raise DataError(
                f"the aggregator has field schema {theirs} and the site {SCHEMA_VERSION}: upgrade"
            )
        if self._settings.scan_only or not self._description.plan_json:
            return "there is no run for the site to train in"
        plan, consent = parse_plan(self._description.plan_json), TaskLimits(self._settings.limits)
        consent.check_plan(plan)
        labels = self._store.samples(plan.fields).labels
        unmapped = plan.classes.targets(labels) == UNMAPPED_TARGET
        consent.check_work(plan, int((~unmapped).sum()))
        if unmapped.any():
            raise DataError(f"the latest run has no class for: {', '.join(sorted(set(labels[unmapped])))}")
        return f"{len(labels)} samples fit the latest run's fields and classes"

    def extractor(self) -> str:
        settings = self._settings
        credentials = self_issued(Authority.read(settings.keys), Role.SCANNER, settings.home / "doctor")
        name = server_name(Role.EXTRACTOR, settings.extractor_name)
        with closing(Channel(settings.extractor, credentials, name)) as link:
            list(ExtractorClient(link).extract([b""]))
        return f"{settings.extractor} answers"

    def data(self) -> str:
        if self._settings.scan_only:
            return "the site only scans"
        if self._store.is_empty():
            places = ", ".join(self._settings.data)
            raise DataError(f"the site has no samples: put labelled files in {places}, and start the site")
        return "the store opens and has samples"

    def release(self) -> str:
        if declined := self._store.vault.get("state", "declined"):
            raise DataError(declined.decode())
        return "the site has declined no current release"
