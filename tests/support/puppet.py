"""A member site played by hand, to send what the real one never would."""

import numpy as np

from fedra.learning.plan import parse_plan
from fedra.learning.reports import EDGES
from fedra.rpc.blobs import Reader, stream
from fedra.rpc.channel import Channel
from fedra.trust.credentials import Credentials
from fedra.v1 import federation_pb2 as pb
from fedra.v1.federation_pb2_grpc import FederationServiceStub

EMPTY_REPORT = pb.Report(clean=[0] * (len(EDGES) + 1), ransomware=[0] * (len(EDGES) + 1))


class Puppet:
    def __init__(self, federation, name, **joining_options):
        self.name, self.notice = name, pb.ReleaseNotice()
        self.channel = Channel(
            federation.address, Credentials(federation.join(name, **joining_options).membership)
        )
        federation.callback(self.channel.close)

    def pull(self, seconds=30, **fields):
        """The next task, or None. Its weights and network are kept."""
        with self.channel.calling(FederationServiceStub) as aggregator:
            response = Reader(
                aggregator.PullTask(
                    pb.PullTaskRequest(notice_sequence=self.notice.sequence, **fields), timeout=2 * seconds
                )
            )
            if response.head.HasField("notice"):
                self.notice = response.head.notice
            if not response.head.HasField("task"):
                return None
            self.task = response.head.task
            self.network = parse_plan(self.task.plan_json).network
            self.weights = self.network.load(response.blob(1 << 28))
            response.finish()
            return self.task

    def appear(self):
        """Make the aggregator count on this site."""
        self.pull(seconds=0.25)
        return self

    def push(self, change=0.0, samples=100, content=None, task=None, report=EMPTY_REPORT):
        blob = self.network.dump(self.weights + np.float32(change)) if content is None else content
        fields = {"task_id": (task or self.task).id, "samples": samples, "report": report}
        with self.channel.calling(FederationServiceStub) as aggregator:
            return aggregator.PushUpdate(stream(pb.PushUpdateRequest, [blob], **fields), timeout=60)

    def answer(self, *arguments, **options):
        assert self.pull() or self.pull()  # the first answer may be a notice alone
        return self.push(*arguments, **options)
