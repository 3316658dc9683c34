//! `init`, and the folder that it leaves. `tests/e2e/test_readme.py` follows the README itself.

use std::{os::unix::fs::PermissionsExt, process::Command};

use crate::{
    simulator::Simulator,
    support::{launch::Launch, process::Process, *},
};

/// With the credentials in variables, and nothing else made yet.
fn init(simulator: &Simulator, flags: &str) -> Launch {
    let bare = simulator
        .launch("init")
        .without("--allow-unauth --seed-count --image --key-name --ssh-key --addr --admin-addr");
    bare.with(flags)
}

/// From a shell that has no variable of ours.
fn script(path: &str, arguments: &str) -> Command {
    let mut command = Command::new(path);
    command
        .args(arguments.split_whitespace())
        .env_clear()
        .env("PATH", std::env::var("PATH").unwrap());
    command
}

async fn printed(path: &str, arguments: &str) -> String {
    let output = tokio::process::Command::from(script(path, arguments))
        .output()
        .await
        .unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[tokio::test]
async fn init_leaves_a_folder_from_which_one_command_starts_a_safe_provider() {
    let simulator = Simulator::start().await;
    let folder = Folder::new();
    let port = fixed_port();
    simulator.cloud().open_default_group();
    simulator.cloud().password = "it's $ecret; \"é\" \\".into();
    let name = format!("p{:x}", rand::random::<u32>());
    let flags = format!(
        "--dir={} --kubernetes=v1.34 --make-key-pair --make-security-group --addr=127.0.0.1:{port} --provider={name}",
        folder.path("made")
    );
    let password = simulator.cloud().password.clone();
    let ran = init(&simulator, &flags)
        .env("OS_PASSWORD", &password)
        .run()
        .await;
    assert!(
        ran.status == 0 && !ran.out.contains("PROBLEM") && !ran.out.contains("$ecret"),
        "{}{}",
        ran.out,
        ran.err
    );
    assert_has(&ran.out, &["ok       the quota", "Start it:"]);
    assert_eq!(
        std::fs::metadata(folder.path("made/secrets"))
            .unwrap()
            .permissions()
            .mode()
            & 0o077,
        0
    );

    std::fs::rename(folder.path("made"), folder.path("it's moved")).unwrap();
    let provider = folder.path("it's moved/provider");
    let shard = folder.path("it's moved/shard");
    let _running = Process::spawn(&mut script(&provider, ""), &folder.path("log"));
    until("it to serve", async || {
        folder.read("log").contains("msg=serving")
    })
    .await;
    let machine = ran
        .out
        .split_whitespace()
        .find(|word| word.ends_with("-000-g1"))
        .unwrap();
    assert_has(
        &printed(&shard, &format!("create {machine} --wait")).await,
        &["is IDLE"],
    );
    assert_has(
        &printed(
            &shard,
            &format!("configure {machine} --cluster=prod --wait"),
        )
        .await,
        &["is CONFIGURED"],
    );
    assert_has(
        &printed(&provider, "status").await,
        &[&name, "1 CONFIGURED"],
    );
    assert!(
        provider::dial(&format!("127.0.0.1:{port}"))
            .get(machine)
            .await
            .is_err()
    );

    let cloud = simulator.cloud();
    assert_eq!(
        cloud.servers[0].request["server"]["security_groups"][0]["name"],
        "bigfleet"
    );
    assert_has(
        &cloud.servers[0].user_data(),
        &["/opt/bigfleet/prepare, v1.34"],
    );
}

#[tokio::test]
async fn init_refuses_two_shards_whose_certificates_would_share_a_file() {
    let simulator = Simulator::start().await;
    let folder = Folder::new();
    let flags = format!("--dir={} --shard-id=a,shard-a", folder.path(""));
    let refusal = init(&simulator, &flags).refusal().await;
    assert_has(&refusal, &["a and shard-a", "shard-a.crt"]);
    assert_eq!(folder.all_text(), "");
}

#[tokio::test]
async fn init_makes_nothing_in_the_project_unasked_and_overwrites_no_file() {
    let simulator = Simulator::start().await;
    let folder = Folder::new();
    let launch = init(&simulator, &format!("--dir={}", folder.path(""))).without("--readiness");
    let ran = launch.run().await;
    assert_eq!(
        (
            ran.status,
            simulator.cloud().count("^POST /(compute|network)")
        ),
        (0, 0)
    );
    assert_has(
        &ran.out,
        &[
            "PROBLEM  the real backend needs --ssh-key",
            "A stock image cannot join",
        ],
    );

    let before = folder.all_text();
    assert_has(&launch.run().await.out, &["Kept", "offerings.json"]);
    assert_eq!(folder.all_text(), before);
    launch.with("--shard-id=second").run().await;
    assert_has(&folder.read("secrets/shard-second.crt"), &["CERTIFICATE"]);
    assert_eq!(
        ["secrets", "kubeconfigs"].map(|name| folder.read(&format!("{name}/.gitignore"))),
        ["*\n"; 2]
    );
}
