"""The service's Prometheus metrics. No label takes its value from a client."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_ITEMS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "absa_fl_requests", "Requests that have ended.", ["path", "status"], registry=registry
        )
        self.request_seconds = Histogram(
            "absa_fl_request_seconds",
            "The time from a request's head to its answer, if that was 200.",
            ["path"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.queued_requests = Gauge(
            "absa_fl_queued_requests",
            "Requests that wait for the model, or are being computed.",
            registry=registry,
        )
        self.batch_items = Histogram(
            "absa_fl_batch_items", "The items in a batch.", buckets=_ITEMS, registry=registry
        )
        self.batch_seconds = Histogram(
            "absa_fl_batch_seconds",
            "The model's time for a batch.",
            buckets=_SECONDS,
            registry=registry,
        )

    def count_request(self, path: str, status: int, seconds: float) -> None:
        self.requests.labels(path, status).inc()
        if status == 200:  # Refusals are quick, and would make an overloaded service look fast.
            self.request_seconds.labels(path).observe(seconds)
