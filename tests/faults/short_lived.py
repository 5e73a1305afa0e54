"""A party whose own server certificate lasts only seconds."""

import sys
from datetime import timedelta
from functools import partialmethod

from fedra.testbed.entrypoint import main
from fedra.trust.authority import Authority

LIFE = timedelta(seconds=40)

if __name__ == "__main__":
    Authority.issue = partialmethod(Authority.issue, valid_for=LIFE)
    main(*sys.argv[1:])
