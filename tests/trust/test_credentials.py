from datetime import timedelta

import pytest
from cryptography import x509
from hypothesis import given
from hypothesis import strategies as st

from fedra.errors import TrustError
from fedra.trust.authority import Authority, lifetime
from fedra.trust.credentials import IDENTITY_FILE, Credentials, write_identity
from fedra.trust.identity import Identity, Role, alternative_names
from fedra.trust.invitation import Invitation
from fedra.trust.keys import chain_pem, key_pem, new_key, requested_key

ROOT = Authority.create_root("test", "root")
ISSUER = ROOT.create_issuer()
DEFENSE = Identity("test", Role.DEFENSE, "defense")
INVITATION = Invitation.create(
    ISSUER, ROOT.create_release_signer().certificate, "host:443", "a", timedelta(1)
)

names = st.from_regex(r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?", fullmatch=True)


@given(st.builds(Identity, names, st.sampled_from(Role), names, st.none() | names))
def test_a_certificate_carries_its_identity(identity):
    assert Identity.of(ISSUER.issue(identity).certificate) == identity


def test_a_site_cannot_pose_as_a_server():
    certificate = ISSUER.issue(Identity("test", Role.SITE, "aggregator"), hosts=["fedra.example"]).certificate
    assert not alternative_names(certificate).get_values_for_type(x509.DNSName)


@pytest.mark.parametrize("damage", ["empty", "other key", "gone"])
def test_a_bad_read_keeps_the_last_good_pair(tmp_path, damage):
    write_identity(tmp_path, good := ISSUER.issue(DEFENSE))
    credentials, path = Credentials(tmp_path), tmp_path / IDENTITY_FILE
    path.unlink()
    if damage != "gone":
        path.write_bytes(b"" if damage == "empty" else key_pem(new_key()) + chain_pem(*good.chain))
    assert credentials.pair().certificate == good.certificate
    write_identity(tmp_path, better := ISSUER.issue(DEFENSE))
    assert credentials.pair().certificate == better.certificate


@pytest.mark.parametrize(("valid_for", "renewed"), [(timedelta(days=1), False), (timedelta(0), True)])
def test_renewal_comes_when_due_with_a_new_key_and_the_same_names(tmp_path, valid_for, renewed):
    write_identity(tmp_path, old := ISSUER.issue(DEFENSE, valid_for, hosts=["host"]))
    credentials = Credentials(tmp_path)
    credentials.renew_if_due(
        lambda request: chain_pem(*ISSUER.renew(old.certificate, requested_key(request)))
    )
    new = credentials.pair().certificate
    assert (new.public_key() != old.certificate.public_key()) == renewed
    assert (alternative_names(new), lifetime(new)) == (alternative_names(old.certificate), valid_for)


@given(st.integers(1, 200), st.sampled_from(["\n", "\r\n", " "]))
def test_an_invitation_survives_being_wrapped(width, gap):
    text = INVITATION.encode()
    wrapped = gap.join(text[start : start + width] for start in range(0, len(text), width))
    assert Invitation.decode(wrapped).encode() == text


@given(st.integers(0, len(INVITATION.encode()) - 5))
def test_an_invitation_cut_short_is_refused(length):
    with pytest.raises(TrustError, match="cut short"):
        Invitation.decode(INVITATION.encode()[:length])
