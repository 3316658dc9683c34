//! The log lines and metrics that runbooks and dashboards look for, and traces.

use std::sync::{Arc, Mutex};

use crate::support::{launch::Launch, process::Signal, *};

#[tokio::test]
async fn logs_and_metrics_keep_the_go_providers_names() {
    let provider = Provider::fake("").await;
    let [id] = provider.slots().await;
    provider.drive(&id, &KINDS).await;
    let stale = || {
        provider.client.call(Call {
            machine: MachineId::new(&id),
            token: Token::new("s".into(), 1, 1),
            request: Request::Create,
        })
    };
    assert!(stale().await.is_ok() && stale().await.is_err());
    provider.reaches(&id, Idle).await;
    provider.fails(&id, configure("fault-error")).await;
    provider
        .logs("level=WARN msg=\"operation failed\" code=hook-failed")
        .await;
    provider.reconciles(1).await;

    let lines = [
        "level=WARN msg=\"running on the FAKE",
        "ovh_backend=fake",
        "level=INFO msg=rpc method=Create code=OK dur_ms=",
        "code=FailedPrecondition",
    ];
    assert_has(&provider.log(), &lines);
    assert_has(
        &provider.log(),
        &[&format!("state=CONFIGURED machine={id} operation=op-")],
    );
    let ops = [
        "CreateServer",
        "DeleteServer",
        "DescribeManaged",
        "Configure",
        "Drain",
        "Flavors",
    ];
    let by_op = ops.into_iter().flat_map(|op| {
        [
            format!("api_calls_total{{op=\"{op}\",outcome=\"success\"}}"),
            format!("api_duration_seconds_count{{op=\"{op}\"}}"),
        ]
    });
    let others = [
        "api_calls_total{op=\"Configure\",outcome=\"error\"}",
        "grpc_requests_total{method=\"Create\",code=\"FailedPrecondition\"}",
        "grpc_request_duration_seconds_count{method=\"List\"}",
        "reconcile_total{outcome=\"success\"}",
        "machines{offering=\"ovh-public-b2-15-sbg\",state=\"FAILED\"}",
        "stuck{reason=\"hook-failed\"}",
        "step_duration_seconds_count{workflow=\"create\",step=\"launch\"}",
        "workers",
    ];
    for series in by_op.chain(others.map(String::from)) {
        assert!(provider.metric(&series).await >= 1.0, "{series}");
    }
    let (_, text) = provider.probe("metrics").await;
    assert_has(
        &text,
        &[
            "bigfleet_ovh_panics_total 0",
            "op=\"StartServer\"",
            "bigfleet_ovh_price_refresh_total{",
            "bigfleet_ovh_price_last_success_timestamp_seconds",
        ],
    );
    assert!(!text.contains(&id));
}

#[tokio::test]
async fn each_json_log_line_is_one_object_whatever_a_caller_sends() {
    let provider = Provider::fake("--log-format=json").await;
    provider.client.get("a\"}\n{\x1b").await.unwrap_err();
    provider.logs("NotFound").await;
    let lines: Vec<serde_json::Value> = provider
        .log()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let rpc = lines.iter().find(|line| line["msg"] == "rpc").unwrap();
    assert!(
        rpc["method"] == "Get" && rpc["dur_ms"].is_u64() && rpc["level"] == "INFO",
        "{rpc}"
    );
}

#[tokio::test]
async fn one_trace_follows_a_call_from_the_front_end_into_a_worker() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let received = Arc::<Mutex<Vec<bytes::Bytes>>>::default();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let batches = received.clone();
    let collect =
        axum::routing::post(async move |batch: bytes::Bytes| batches.lock().unwrap().push(batch));
    tokio::spawn(async {
        axum::serve(listener, axum::Router::new().route("/v1/traces", collect)).await
    });

    let redis = Redis::start("").await;
    let launch = |role: &str| {
        redis
            .shared_by(Launch::quick())
            .with(role)
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint)
            .start()
    };
    let mut api = launch("--role=api").await;
    let mut worker = launch("--role=worker").await;
    let [id] = api.slots().await;
    let mut request = tonic::Request::new(wire::CreateRequest {
        machine_id: id.clone(),
        ..Default::default()
    });
    let trace = b"a-trace-of-16-by";
    request.metadata_mut().insert(
        "traceparent",
        format!("00-{}-0102030405060708-01", hex::encode(trace))
            .parse()
            .unwrap(),
    );
    let channel = DialFlags {
        addr: api.addr.clone(),
        ..DialFlags::default()
    }
    .channel()
    .unwrap();
    wire::capacity_provider_client::CapacityProviderClient::new(channel)
        .create(request)
        .await
        .unwrap();
    api.reaches(&id, Idle).await;
    // Each sends what it still has as it stops.
    tokio::join!(
        api.process.end(Signal::TERM),
        worker.process.end(Signal::TERM)
    );

    let batches: Vec<_> = received
        .lock()
        .unwrap()
        .iter()
        .map(|batch| String::from_utf8_lossy(batch).into_owned())
        .collect();
    let spans_beside = |word: &str| {
        batches
            .iter()
            .filter(|batch| batch.contains(word))
            .map(|batch| batch.matches("a-trace-of-16-by").count())
            .sum::<usize>()
    };
    assert_eq!(
        (spans_beside("Create"), spans_beside("reachable") > 0),
        (1, true)
    );
}
