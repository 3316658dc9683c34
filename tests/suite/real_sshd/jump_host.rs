//! `--ssh-jump-host`.

use super::{Node, user};
use crate::{
    simulator::{Simulator, make_key, sshd},
    support::{process::Signal, *},
};

/// A real sshd that lets in `authorised`, and the flags that make it a provider's jump host.
fn jump_host(folder: &Folder, authorised: &str) -> (process::Process, String) {
    let port = fixed_port();
    let known_hosts = folder.write(
        "known_hosts",
        format!("[127.0.0.1]:{port} {}", make_key(folder, "key")),
    );
    let settings = "LogLevel DEBUG\nMaxStartups 2";
    let running = sshd(
        folder,
        ([127, 0, 0, 1], port).into(),
        &folder.read("key"),
        authorised,
        settings,
    );
    (
        running,
        format!(
            "--ssh-jump-host={}@127.0.0.1:{port} --ssh-jump-known-hosts={known_hosts}",
            user()
        ),
    )
}

#[tokio::test]
async fn a_jump_host_carries_every_session_and_must_show_its_own_key() {
    let jump = Folder::new();
    let mut running = None;
    let mut node = Node::unbuilt("", |simulator| {
        running
            .insert(jump_host(&jump, &simulator.cloud().public_key))
            .1
            .clone()
    })
    .await;
    node.provider
        .drive(&node.id, &[CallKind::Create, CallKind::Configure])
        .await;
    let forwarded = || jump.read("sshd.log").matches("target 127.79.0.1").count();
    let by_the_worker = forwarded();
    assert!(by_the_worker >= 3);
    assert_eq!(node.ssh("echo reached").await.out, "reached\n");
    assert!(forwarded() > by_the_worker);

    jump.write(
        "known_hosts",
        jump.read("known_hosts")
            .replace(&jump.read("key.pub"), &make_key(&jump, "another")),
    );
    node.provider.restart(Signal::TERM, "").await;
    node.provider.send(&node.id, CallKind::Drain).await;
    node.provider
        .waits_on(&node.id, "the jump host's key")
        .await;
    assert_eq!(node.folder.read("kubectl.log"), "");
}

#[tokio::test]
async fn a_burst_of_sessions_is_one_sign_in_at_the_jump_host() {
    let jump = Folder::new();
    let simulator = Simulator::start().await;
    let (_running, flags) = jump_host(&jump, &simulator.cloud().public_key);
    crate::healing::fleet::<16>(&simulator.provider(&flags).await, &[CallKind::Create]).await;
    let log = jump.read("sshd.log");
    assert_eq!(
        (
            log.matches("Accepted publickey").count(),
            log.contains("MaxStartups")
        ),
        (1, false)
    );
}

#[tokio::test]
async fn a_jump_host_that_refuses_us_is_not_asked_again_for_each_machine() {
    let jump = Folder::new();
    let simulator = Simulator::start().await;
    let (_running, flags) = jump_host(&jump, &make_key(&jump, "someone-else"));
    let provider = simulator.provider(&flags).await;
    let ids = provider.slots::<16>().await;
    futures::future::join_all(ids.iter().map(async |id| {
        provider.send(id, CallKind::Create).await;
        provider
            .waits_on(id, "the jump host did not accept our key")
            .await;
    }))
    .await;
    assert!(jump.read("sshd.log").matches("Failed publickey").count() < ids.len() / 2);
}

#[tokio::test]
async fn a_person_may_reach_a_server_through_a_jump_host_of_their_own() {
    let node = Node::with_hook("").await;
    let home = Folder::new();
    let port = fixed_port();
    let known_hosts = home.write(
        "known_hosts",
        format!("[127.0.0.1]:{port} {}", make_key(&home, "host")),
    );
    let authorised = node.simulator.cloud().public_key.clone();
    let place = ([127, 0, 0, 1], port).into();
    let _running = sshd(
        &home,
        place,
        &home.read("host"),
        &authorised,
        "LogLevel DEBUG",
    );
    until("the jump host to listen", async || {
        home.read("sshd.log").contains("listening")
    })
    .await;
    let config = format!(
        "Host 127.79.*\n ProxyJump bastion\nHost bastion\n HostName 127.0.0.1\n Port {port}\n UserKnownHostsFile {known_hosts}\n"
    );
    home.write(".ssh/config", config);

    let ran = node
        .ssh_command("echo reached")
        .env("HOME", &home.path(""))
        .run()
        .await;
    assert_eq!(ran.out, "reached\n", "{}", ran.err);
    assert_has(&home.read("sshd.log"), &["target 127.79.0.1"]);
}
