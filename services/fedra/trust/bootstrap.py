"""Making the keys of a new federation, each party's in a folder of its own."""

from pathlib import Path

from fedra.errors import TrustError
from fedra.files import write_atomically
from fedra.trust.authority import AUTHORITY_FILE, Authority
from fedra.trust.credentials import write_identity
from fedra.trust.identity import Identity, Role, check_name
from fedra.trust.keys import chain_pem
from fedra.trust.signing import SIGNER_FILE, SIGNER_KEY_FILE

OPERATOR_PARTIES = ("root", "aggregator", "defense", "operator")


def create_federation_keys(folder: Path, federation: str) -> None:
    """Fill `root`, which can then go offline, and `aggregator`, `defense` and `operator`."""
    for party in OPERATOR_PARTIES:
        if (folder / party).is_dir() and any((folder / party).iterdir()):
            raise TrustError(f"{folder / party} is not empty: new keys there would lock everyone out")
    root = Authority.create_root(check_name(federation), "root")
    issuer = root.create_issuer()
    signer = root.create_release_signer()
    root.write(folder / "root")
    issuer.write(folder / "aggregator")
    signer.write(folder / "aggregator" / SIGNER_KEY_FILE)
    for role in (Role.DEFENSE, Role.OPERATOR):
        write_identity(folder / role, issuer.issue(Identity(federation, role, role.value)))
    write_atomically(folder / "operator" / SIGNER_FILE, chain_pem(signer.certificate))


def replace_issuer(root_folder: Path, aggregator_keys: Path) -> None:
    """Give the aggregator a new issuing CA. Certificates from the old one work until they are renewed."""
    root = Authority.read(root_folder)
    if len(root.pair.chain) > 1 or root.root != Authority.read(aggregator_keys).root:
        raise TrustError(f"{root_folder / AUTHORITY_FILE} is not this federation's root")
    root.create_issuer().write(aggregator_keys)
