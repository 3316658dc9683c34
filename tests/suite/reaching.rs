//! `logs`, through a worker.

use std::process::Stdio;

use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout},
};

use crate::support::{process::Signal, *};

fn follow_kubelet_log(provider: &Provider, id: &str) -> (Child, Lines<BufReader<ChildStdout>>) {
    let follow = provider.command(&format!("logs {id} --source=kubelet --follow"));
    let mut command = tokio::process::Command::from(follow.command());
    let mut following = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let lines = BufReader::new(following.stdout.take().unwrap()).lines();
    (following, lines)
}

#[tokio::test]
async fn a_front_end_with_no_key_shows_each_log_and_then_what_was_saved_of_it() {
    let (simulator, mut worker, redis) = stage_with_redis("--cool-down=1h").await;
    let front_end = redis
        .shared_by(simulator.launch("--role=api").without("--ssh-key"))
        .start()
        .await;
    let [id] = front_end.slots().await;
    let server = server_of(&front_end.drive(&id, &[CallKind::Create]).await);
    assert_has(
        &front_end.cli(&format!("logs {id} --source=hook")).await.err,
        &["no hook has run"],
    );
    assert_has(
        &front_end.cli(&format!("logs {id}")).await.err,
        &["The end of the console log, as it is now"],
    );

    simulator.cloud().hook_status = 1;
    simulator.cloud().server(&server).guest.kubelet_log =
        "token abcdef.0123456789abcdef is refused".into();
    front_end.fails(&id, configure("prod")).await;
    let hook = front_end.cli(&format!("logs {id} --follow")).await;
    assert_eq!(hook.out, "joining with [redacted]\n");
    let job = simulator
        .cloud()
        .server(&server)
        .guest
        .commands
        .iter()
        .find_map(|command| {
            Some(
                command
                    .strip_prefix("start ")?
                    .split(' ')
                    .next()?
                    .to_owned(),
            )
        });
    assert_has(
        &hook.err,
        &[&format!(
            "bigfleet-ovh ssh {id} -- sudo cat {}/output",
            job.unwrap()
        )],
    );

    let (_following, mut lines) = follow_kubelet_log(&front_end, &id);
    assert_eq!(
        lines.next_line().await.unwrap().unwrap(),
        "token [redacted] is refused"
    );
    simulator.cloud().server(&server).guest.kubelet_log += "\nit gives up";
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "it gives up");

    front_end.waits_on(&id, "for diagnosis").await;
    worker.process.end(Signal::TERM).await;
    let saved = front_end.cli(&format!("logs {id} --source=kubelet")).await;
    assert_has(&saved.out, &["is refused"]);
    assert_has(&saved.err, &["as it was saved at", "no worker is alive"]);
}

#[tokio::test]
async fn a_followed_log_ends_with_its_server_and_the_next_server_begins_afresh() {
    let (simulator, provider) = stage("").await;
    let [id] = provider.slots().await;
    let life = [CallKind::Create, CallKind::Configure, CallKind::Drain];
    let server = server_of(&provider.drive(&id, &life).await);
    simulator.cloud().server(&server).guest.kubelet_log = "it starts".into();
    let (mut following, mut lines) = follow_kubelet_log(&provider, &id);
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "it starts");
    provider.drive(&id, &[CallKind::Delete]).await;
    assert!(following.wait().await.unwrap().success());

    provider.drive(&id, &[CallKind::Create]).await;
    assert_has(
        &provider.cli(&format!("logs {id}")).await.err,
        &["The end of the console log, as it is now"],
    );
}

#[tokio::test]
async fn a_followed_log_outlasts_a_read_that_fails() {
    let (simulator, provider) = stage("").await;
    let [id] = provider.slots().await;
    let server = server_of(&provider.drive(&id, &[CallKind::Create]).await);
    simulator.cloud().hook_status = 1;
    simulator.cloud().server(&server).guest.kubelet_log = "it starts".into();
    provider.fails(&id, configure("prod")).await;
    provider.waits_on(&id, "for diagnosis").await;
    let (mut following, mut lines) = follow_kubelet_log(&provider, &id);
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "it starts");

    simulator.cloud().server(&server).guest.refuses_logins = true;
    let mut remarks = BufReader::new(following.stderr.take().unwrap()).lines();
    assert_has(
        &remarks.next_line().await.unwrap().unwrap(),
        &["trying again"],
    );
    simulator.cloud().server(&server).guest.kubelet_log += "\nit goes on";
    simulator.cloud().server(&server).guest.refuses_logins = false;
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "it goes on");
}
