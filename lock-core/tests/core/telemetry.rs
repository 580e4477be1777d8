use std::time::Duration;

use lock_core::{Locks, Memory};
use metrics_exporter_prometheus::PrometheusBuilder;
use tracing_subscriber::fmt::format::FmtSpan;

/// The subscriber is global, because tracing remembers across threads which spans nobody wanted.
#[tokio::test(start_paused = true)]
async fn waiting_holding_renewal_and_loss_are_measured_and_traced() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let log = tempfile::NamedTempFile::new().unwrap();
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::DEBUG)
        .with_span_events(FmtSpan::CLOSE)
        .with_ansi(false)
        .with_writer(log.reopen().unwrap())
        .init();

    let service = Memory::new();
    let locks = Locks::connect(service.clone()).await.unwrap();
    let _kept = locks.lock("kept").await.unwrap();
    let guard = locks.lock("traced").await.unwrap();
    let grant = guard.token().grant().to_string();
    locks.lock_timeout("traced", Duration::from_secs(25)).await.unwrap_err();
    service.expire("traced");
    guard.lost().await;
    drop(guard);

    let page = recorder.handle().render();
    for line in [
        r#"fenced_lock_wait_seconds_count{outcome="granted"} 2"#,
        r#"fenced_lock_wait_seconds_sum{outcome="busy"} 25"#,
        r#"fenced_lease_renewals_total{outcome="ok"} 2"#,
        r#"fenced_locks_lost_total{reason="removed"} 1"#,
        "fenced_lock_hold_seconds_sum 25",
        "fenced_locks_held 1",
    ] {
        assert!(page.lines().any(|shown| shown == line), "no {line} in:\n{page}");
    }

    let text = std::fs::read_to_string(&log).unwrap();
    for part in [
        r#"lock.wait{names=["traced"]}"#,
        r#"lock.hold{name="traced" number=2}"#,
        r#"lock lost name="traced" reason="removed""#,
        "lease.renew",
    ] {
        assert!(text.contains(part), "no {part} in:\n{text}");
    }
    assert!(!text.contains(&grant), "the log holds a usable token");
}
