//! Flags, the choice of backend, and what stops a start.

use std::net::TcpListener;

use crate::{
    simulator::{Mischief, Simulator},
    support::{
        launch::Launch,
        process::{Process, Signal},
        provider::dial,
        *,
    },
};

#[tokio::test]
async fn flags_come_in_gos_spellings_and_from_variables() {
    let flags = "-provider acme --seed-count=1 -seed-count 6 -region-a=de1 --region-b bhs5 -use-fake-backend=true \
     -reflection \
                 -reconcile-interval 1h30m --transition-timeout=1.5m --state= -image '' -flavor-price \
                 b2-7=0.03,custom=0.5, -metrics-addr=";
    let provider = Launch::plain()
        .with(flags)
        .env("BIGFLEET_OVH_EUR_USD", "2")
        .env("BIGFLEET_OVH_PROVIDER", "outranked")
        .env("BIGFLEET_OVH_OFFERINGS", "");
    let provider = provider.start().await;
    let expected = [
        "b2-15-bhs5-000",
        "b2-7-de1-000",
        "b2-7-de1-001",
        "c2-15-de1-000",
        "c2-15-de1-001",
        "c2-7-bhs5-000",
    ]
    .map(|slot| format!("acme-{slot}-g1"));
    assert_eq!(provider.ids(Speculative).await, expected);
    assert_eq!(
        [
            provider.get(&expected[1]).await,
            provider.get(&expected[5]).await
        ]
        .map(|machine| machine.price_per_hour.to_string()),
        ["0.03", "0.2036"]
    );
    assert!(!provider.log().contains("metrics_addr"));
}

#[tokio::test]
async fn a_wrong_flag_names_its_cause_and_its_fix() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    for (flags, words) in [
        ("--seed-cuont=3", "--seed-count"),
        ("--create-timeout=90", "with its unit, such as 90s"),
        ("--addr=9000", "write host:port"),
        ("--flavor-price=b2-7=0", "a number above 0"),
        ("--role=api", "needs --redis-url"),
        ("--ovh-backend=ovh --use-fake-backend", "contradict"),
        ("--ovh-backend=ovh", "needs --region"),
        ("--region=GRA11", "needs --ssh-key"),
        ("--region=GRA11", "OS_AUTH_URL is not set"),
        ("--offerings=/nowhere.json", "cannot read /nowhere.json"),
        (
            "--state=/proc/nowhere/state",
            "give --state a writable place",
        ),
        (
            &format!("--addr={}", taken.local_addr().unwrap()),
            "choose another --addr",
        ),
        (
            &format!("--metrics-addr={}", taken.local_addr().unwrap()),
            "choose another --metrics-addr",
        ),
    ] {
        assert_has(&Launch::quick().with(flags).refusal().await, &[words]);
    }
    let said = Launch::quick()
        .with("--redis-url=http://:hunter2@redis")
        .refusal()
        .await;
    assert!(said.contains("redis://") && !said.contains("hunter2"));
}

#[tokio::test]
async fn real_settings_with_no_region_never_run_on_the_fake_by_accident() {
    for launch in [
        Launch::quick().env("OS_AUTH_URL", "http://127.0.0.1:1"),
        Launch::quick().with("--image=x"),
        Launch::quick().with("--ssh-key=x"),
    ] {
        assert_has(
            &launch.refusal().await,
            &["but no --region", "--use-fake-backend"],
        );
        launch.with("--ovh-backend=fake").start().await;
    }
}

#[tokio::test]
async fn a_missing_program_names_its_package() {
    let said = Simulator::start()
        .await
        .launch("")
        .env("PATH", "/nowhere")
        .refusal()
        .await;
    assert_has(
        &said,
        &[
            "install the redis-server package",
            "install the openssh-client package",
        ],
    );
}

#[tokio::test]
async fn an_unreachable_cloud_stops_only_a_provider_that_has_no_state() {
    let simulator = Simulator::start().await;
    let launch = simulator.launch(&format!("--state={}", simulator.folder.path("state")));
    simulator
        .cloud()
        .misbehave("", usize::MAX, Mischief::Refuse(503));
    assert_has(&launch.refusal().await, &["Keystone answered 503"]);
    simulator.cloud().behave();
    let mut provider = launch.start().await;
    assert_has(&provider.log(), &["msg=serving ovh_backend=ovh"]);

    simulator
        .cloud()
        .misbehave("", usize::MAX, Mischief::Refuse(503));
    provider.restart(Signal::TERM, "").await;
    let [id] = provider.slots().await;
    provider.send(&id, CallKind::Create).await;
    provider.finding("cloud-unavailable").await;
    simulator.cloud().behave();
    provider.reaches(&id, Idle).await;
}

#[tokio::test]
async fn a_setting_that_nova_is_too_old_for_stops_start_up() {
    let simulator = Simulator::start().await;
    simulator.cloud().newest_microversion = "2.60";
    let offerings = simulator.folder.write(
        "offerings.yaml",
        "[{flavor: b2-7, count: 1, security_groups: [node], boot_volume: {size_gb: 9, type: fast}}]",
    );
    assert_has(
        &simulator
            .launch(&format!("--offerings={offerings}"))
            .refusal()
            .await,
        &[
            "needs microversion 2.67",
            "security group \"node\" not found",
        ],
    );
}

#[tokio::test]
async fn an_open_port_means_ready_and_a_taken_default_side_port_is_only_a_warning() {
    // If this fails, something else holds the port, which serves the test as well.
    let _taken = TcpListener::bind("127.0.0.1:9091");
    let folder = Folder::new();
    let addr = format!("127.0.0.1:{}", fixed_port());
    let launch = Launch::default().with(&format!(
        "--addr={addr} --provider=certify --use-fake-backend --seed-count=2000 --metrics-addr="
    ));
    let _provider = Process::spawn(&mut launch.command(), &folder.path("log"));
    until("the port to open", async || {
        std::net::TcpStream::connect(&addr).is_ok()
    })
    .await;
    assert_eq!(
        dial(&addr)
            .list(wire::ListFilter::default())
            .await
            .unwrap()
            .machines
            .len(),
        2000
    );
    assert_has(
        &folder.read("log"),
        &["level=WARN msg=\"cannot listen on 127.0.0.1:9091, so --admin-addr is on a free port\""],
    );
}

#[tokio::test]
async fn the_demo_shows_machines_moving_and_failing_and_serves_until_ctrl_c() {
    let folder = Folder::new();
    let mut demo = Process::spawn(
        &mut Launch::default()
            .with("demo --addr=127.0.0.1:0 --admin-addr=127.0.0.1:0")
            .command(),
        &folder.path("out"),
    );
    let said = until("the demo", async || {
        Some(folder.read("out")).filter(|said| said.contains("Still serving"))
    })
    .await;
    assert_has(
        &said,
        &[
            "→ IDLE",
            "→ CONFIGURED",
            "→ SPECULATIVE",
            "FAILED: the hook exited with status 1",
            "Operator's page  http://127.0.0.1:",
        ],
    );
    let hints: Vec<_> = said
        .lines()
        .filter_map(|line| line.trim().strip_prefix(launch::BINARY))
        .collect();
    assert_has(
        &cli(hints[0]).await.out,
        &[
            "hook-failed",
            "server-error",
            "node-not-ready",
            "drain-blocked",
        ],
    );
    assert_has(&cli(hints[2]).await.out, &["is IDLE"]);
    assert!(demo.end(Signal::INT).await.success());
}

#[tokio::test]
async fn the_version_the_completions_and_the_manual_are_printed() {
    assert_has(
        &cli("--version").await.out,
        &[concat!("bigfleet-ovh ", env!("CARGO_PKG_VERSION"), " (")],
    );
    assert_has(
        &cli("completions bash").await.out,
        &["reset-fence", "--redis-url"],
    );
    assert_has(&cli("man").await.out, &[".TH bigfleet-ovh"]);
}

#[tokio::test]
async fn a_worker_ends_by_itself_when_its_process_is_told_to_stop() {
    let mut provider = Provider::fake("").await;
    let [id] = provider.slots().await;
    provider.drive(&id, &[CallKind::Create]).await;
    provider
        .call(&id, configure("fault-timeout"))
        .await
        .unwrap();
    provider.process.signal(Signal::TERM);
    let has_stopped =
        async || provider.log().contains("msg=stopped") || provider.log().contains("any longer");
    until("it to stop", has_stopped).await;
    assert!(!provider.log().contains("any longer"), "{}", provider.log());
}
