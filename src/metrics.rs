//! Every Prometheus metric. No label holds a key, a tenant, a path or a member.

use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;
use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge,
    IntGaugeVec, Opts, Registry, TextEncoder,
};

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let registry = Registry::new_custom(Some("picket".into()), None).expect("the prefix is valid");
    registry.register(Box::new(ProcessCollector::for_self())).expect("the registry is new");
    registry
});

const SECONDS: [f64; 12] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0];

pub fn render() -> String {
    TextEncoder::new().encode_to_string(&REGISTRY.gather()).expect("gathered metrics encode")
}

fn register<M: Collector + Clone + 'static>(metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("the metric's name is valid");
    REGISTRY.register(Box::new(metric.clone())).expect("the metric's name is unique");
    metric
}

type Lazy<M> = LazyLock<M>;

fn counters(name: &str, labels: &[&str], help: &str) -> IntCounterVec {
    register(IntCounterVec::new(Opts::new(name, help), labels))
}

fn gauges(name: &str, labels: &[&str], help: &str) -> IntGaugeVec {
    register(IntGaugeVec::new(Opts::new(name, help), labels))
}

fn seconds(name: &str, help: &str) -> HistogramOpts {
    HistogramOpts::new(name, help).buckets(SECONDS.into())
}

fn durations(name: &str, labels: &[&str], help: &str) -> HistogramVec {
    register(HistogramVec::new(seconds(name, help), labels))
}

// Ownership

pub static SHARDS: Lazy<IntGaugeVec> =
    Lazy::new(|| gauges("shards", &["lease"], "Shards that the lease has."));
pub static SHARDS_HELD: Lazy<IntGaugeVec> =
    Lazy::new(|| gauges("shards_held", &["lease"], "Shards that this member holds."));
pub static SESSION_TIME_LEFT: Lazy<Gauge> = Lazy::new(|| {
    register(Gauge::new("session_time_left_seconds", "Time until this member's deadline."))
});
pub static RENEWAL_SECONDS: Lazy<Histogram> = Lazy::new(|| {
    register(Histogram::with_opts(seconds("renewal_seconds", "Time that confirmed renewals took.")))
});
pub static RENEWAL_FAILURES: Lazy<IntCounter> = Lazy::new(|| {
    register(IntCounter::new(
        "renewal_failures_total",
        "Attempts to open or renew a session that failed.",
    ))
});
pub static GRANTS: Lazy<IntCounterVec> =
    Lazy::new(|| counters("grants_total", &["lease"], "Tenures that this member began."));
pub static REVOCATIONS: Lazy<IntCounterVec> =
    Lazy::new(|| counters("revocations_total", &["lease", "reason"], "Tenures that ended."));
pub static HANDOFF_SECONDS: Lazy<HistogramVec> = Lazy::new(|| {
    durations("handoff_seconds", &["lease"], "Time that graceful handoffs waited for live work.")
});
pub static AWAITING_REJOIN: Lazy<IntGaugeVec> = Lazy::new(|| {
    gauges(
        "awaiting_rejoin",
        &["lease"],
        "1 while this member stays out until it is told to rejoin.",
    )
});
pub static APP_HEALTHY: Lazy<IntGauge> = Lazy::new(|| {
    register(IntGauge::new("app_healthy", "0 while the application fails its health check."))
});

// Traffic

pub static STAMPED: Lazy<IntCounterVec> = Lazy::new(|| {
    counters("requests_stamped_total", &["resource"], "Requests stamped with a fence.")
});
pub static REFUSED: Lazy<IntCounterVec> =
    Lazy::new(|| counters("requests_refused_total", &["code"], "Requests refused."));
pub static ADMITTED: Lazy<IntCounterVec> =
    Lazy::new(|| counters("invocations_total", &["lease"], "Invocations admitted on this member."));
pub static FORWARDED: Lazy<IntCounterVec> = Lazy::new(|| {
    counters("requests_forwarded_total", &["lease"], "Requests forwarded to their owner.")
});
pub static QUEUE_DEPTH: Lazy<IntGaugeVec> = Lazy::new(|| {
    gauges("queue_depth", &["lease"], "Requests that wait for their turn or for an owner.")
});
pub static QUEUE_WAIT_SECONDS: Lazy<HistogramVec> = Lazy::new(|| {
    durations("queue_wait_seconds", &["lease"], "Time waited by the requests that had to wait.")
});
pub static STUCK: Lazy<IntGaugeVec> = Lazy::new(|| {
    gauges(
        "stuck_invocations",
        &["lease"],
        "Ended invocations that still run after their cleanup time.",
    )
});

// Proofs

pub static REQUIREMENTS_PROVEN: Lazy<GaugeVec> = Lazy::new(|| {
    let opts = Opts::new("requirements_proven", "Requirements proven at startup.");
    register(GaugeVec::new(opts, &["requirement", "basis"]))
});

// The gate

pub static GATE_PASSED: Lazy<IntCounterVec> = Lazy::new(|| {
    counters("gate_passed_total", &["resource"], "Stamped requests that the gate passed on.")
});
pub static GATE_OBSERVED: Lazy<IntCounterVec> = Lazy::new(|| {
    counters(
        "gate_observed_total",
        &["code"],
        "Requests that an observing gate would have refused.",
    )
});
pub static GATE_WAITING: Lazy<IntGauge> = Lazy::new(|| {
    register(IntGauge::new(
        "gate_waiting",
        "Requests that wait for the store or for earlier writes.",
    ))
});
pub static GATE_UNANSWERED: Lazy<IntCounter> = Lazy::new(|| {
    register(IntCounter::new(
        "gate_unanswered_total",
        "Writes whose outcome the gate did not learn.",
    ))
});
pub static GATE_STORE_READS: Lazy<IntCounter> = Lazy::new(|| {
    register(IntCounter::new("gate_store_reads_total", "Rounds in which the gate read the store."))
});
pub static GATE_STORE_UP: Lazy<IntGauge> = Lazy::new(|| {
    register(IntGauge::new("gate_store_up", "0 where the gate's last read of the store failed."))
});
pub static GATE_EFFECT_BYTES: Lazy<IntGauge> = Lazy::new(|| {
    register(IntGauge::new("gate_effect_bytes", "Disk that the records of effects take."))
});
pub static GATE_REPLAYED: Lazy<IntCounterVec> = Lazy::new(|| {
    counters("gate_replayed_total", &["resource"], "Repeated effects that got their first answer.")
});
