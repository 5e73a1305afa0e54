"""A testbed of real processes, one per service."""

from contextlib import closing, suppress

from fedra.errors import RefusedError, UnavailableError
from fedra.testbed import provisioning
from fedra.testbed.demo import Processes
from fedra.testbed.trial import Trial


def provisioned(folder, **choices):
    testbed = Trial(**choices)
    provisioning.provision(folder, testbed, testbed.layout(print), "127.0.0.1:1")
    return Processes(folder, testbed.names)


def current_run(processes):
    """The run, or None while the aggregator is away or has not started one."""
    operator = processes.operator()
    with closing(operator), suppress(UnavailableError, RefusedError):
        return operator.run()


def committed(processes):
    run = current_run(processes)
    return run.committed_rounds if run else 0
