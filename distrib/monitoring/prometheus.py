"""The learner's read-only metrics port."""

import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from distrib import isv
from distrib.errors import DistribError
from distrib.monitoring.status import Status


class Metrics(Collector):
    """Serves the latest `status`. A scrape never touches the device or holds up the learner."""

    def __init__(self, run: str, host: str, port: int) -> None:
        self.status: Status | None = None
        self.restarts: Mapping[str, int] = {}
        self._run = run
        registry = CollectorRegistry()
        registry.register(self)
        try:
            self._server, _ = start_http_server(port, host, registry)
        except OSError as error:
            raise DistribError(
                f"Cannot serve metrics on {host} port {port}: {error.strerror}. "
                "Give another --metrics-port, or 0 for a free one."
            ) from None
        self.port: int = self._server.server_port

    def close(self) -> None:
        with suppress(OSError):  # this wakes the server's thread, which otherwise looks up twice a second
            self._server.socket.shutdown(socket.SHUT_RDWR)
        self._server.shutdown()
        self._server.server_close()

    def collect(self) -> Iterator[Metric]:
        if (status := self.status) is None:
            return
        for name, value in isv.named(status.isv).items():
            yield self._metric("gauge", f"isv_{name}", isv.BY_NAME[name].help, value)
        for field in fields(status):
            if field.metadata and (reading := getattr(status, field.name)) is not None:
                yield self._metric(field.metadata["kind"], field.name, field.metadata["help"], reading)
        for name, episodes, measures in (
            ("episode", "about the last 100 training episodes", status.measures),
            ("eval", "the latest evaluation's episodes", status.eval_measures),
        ):
            help = f"Mean of a number in the last info of {episodes}"
            family = GaugeMetricFamily(f"distrib_{name}_measure", help, labels=["run", "key"])
            for key, mean in measures.items():
                family.add_metric([self._run, key], mean)  # a label's value may be any text, and a name may not
            yield family
        restarts = CounterMetricFamily("distrib_restarts", "Workers that were replaced", labels=["run", "role"])
        for role, count in self.restarts.items():
            restarts.add_metric([self._run, role], count)
        yield restarts

    def _metric(self, kind: str, name: str, help: str, value: float) -> Metric:
        family = (CounterMetricFamily if kind == "counter" else GaugeMetricFamily)(
            f"distrib_{name}", help, labels=["run"]
        )
        family.add_metric([self._run], value)
        return family
