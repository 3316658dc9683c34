//! The host key in a server's user data serves only the first contact.

use crate::{
    healing::{TO_CONFIGURED, fleet},
    simulator::{Mischief, Simulator},
    support::{process::Signal, *},
};

const PIN: &str = "^POST .*/metadata$";

/// As a pod could, with the key that it has read from the metadata service.
fn pose_as(simulator: &Simulator, server: &str) {
    let mut cloud = simulator.cloud();
    let guest = &mut cloud.server(server).guest;
    assert!(
        std::mem::take(&mut guest.uses_own_key),
        "the server still shows the key that it was given"
    );
    guest.halt();
}

#[tokio::test]
async fn whoever_has_the_key_from_the_user_data_gets_no_join_secret() {
    let (simulator, provider) = stage("--cool-down=1h").await;
    let [(id, server)] = fleet(&provider, &[CallKind::Create]).await;
    pose_as(&simulator, &server);
    assert_has(
        &provider.fails(&id, configure("prod")).await,
        &["host key mismatch"],
    );
    assert!(simulator.cloud().server(&server).guest.hook_runs.is_empty());
}

#[tokio::test]
async fn a_rebuilt_store_does_not_trust_that_key_again_once_pods_have_run() {
    let simulator = Simulator::start().await;
    let mut provider = simulator.provider("--cool-down=1h").await;
    let [(id, server)] = fleet(
        &provider,
        &[CallKind::Create, CallKind::Configure, CallKind::Drain],
    )
    .await;
    provider.restart(Signal::KILL, "").await;
    pose_as(&simulator, &server);
    assert_has(
        &provider.fails(&id, configure("prod")).await,
        &["host key mismatch"],
    );
    assert_eq!(simulator.cloud().server(&server).guest.hook_runs.len(), 1);
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    KeyIsMade,
    NovaHasIt,
    RecordHasIt,
    SshdShowsIt,
}

async fn kill_at(moment: Moment, keeps_store: bool) {
    let simulator = Simulator::start().await;
    let state = if keeps_store {
        format!("--state={}", simulator.folder.path("state"))
    } else {
        String::new()
    };
    let mut provider = simulator.provider(&format!("--lease=500ms {state}")).await;
    let [id] = provider.slots().await;
    simulator.cloud().boot_time = FOREVER;
    provider.send(&id, CallKind::Create).await;
    provider.waits_on(&id, "SSH to").await;
    {
        let mut cloud = simulator.cloud();
        match moment {
            Moment::KeyIsMade => cloud.misbehave(PIN, 1, Mischief::Delay(FOREVER)),
            Moment::NovaHasIt => cloud.misbehave(PIN, 1, Mischief::ActThenHang),
            Moment::RecordHasIt => cloud.servers[0].guest.keeps_given_key = true,
            Moment::SshdShowsIt => {}
        }
        cloud.boot_time = std::time::Duration::ZERO;
    }
    match moment {
        Moment::KeyIsMade | Moment::NovaHasIt => {
            simulator
                .until("the pin", |cloud| cloud.count(PIN) > 0)
                .await
        }
        Moment::RecordHasIt => provider.waits_on(&id, "the SSH session").await,
        Moment::SshdShowsIt => {
            simulator
                .until("the new key", |cloud| cloud.servers[0].guest.uses_own_key)
                .await
        }
    }
    provider.process.end(Signal::KILL).await;
    simulator.cloud().servers[0].guest.keeps_given_key = false;
    provider.restart(Signal::KILL, "--cool-down=1h").await;

    provider.reaches(&id, Idle).await;
    let server = server_of(
        &provider
            .drive(&id, &[CallKind::Configure, CallKind::Drain])
            .await,
    );
    pose_as(&simulator, &server);
    assert_has(
        &provider.fails(&id, configure("prod")).await,
        &["host key mismatch"],
    );
}

#[tokio::test]
async fn a_kill_or_a_lost_store_at_any_point_leaves_a_key_that_works() {
    for moment in [
        Moment::KeyIsMade,
        Moment::NovaHasIt,
        Moment::RecordHasIt,
        Moment::SshdShowsIt,
    ] {
        println!("{moment:?}");
        tokio::join!(kill_at(moment, true), kill_at(moment, false));
    }
}

#[tokio::test]
async fn a_server_of_an_earlier_version_replaces_its_key_before_its_next_join() {
    let simulator = Simulator::start().await;
    let mut provider = simulator.provider("").await;
    let [(id, server)] = fleet(&provider, &[CallKind::Create]).await;
    provider.process.end(Signal::KILL).await;
    {
        let mut cloud = simulator.cloud();
        let marks = &mut cloud.server(&server).metadata;
        let given = marks.remove("bigfleet-old-host-key-fp").unwrap();
        marks.insert("bigfleet-host-key-fp".into(), given);
    }
    pose_as(&simulator, &server);
    provider.restart(Signal::KILL, "").await;
    provider.drive(&id, &TO_CONFIGURED[1..]).await;
    assert!(simulator.cloud().server(&server).guest.uses_own_key);
}

#[tokio::test]
async fn a_refused_sign_in_is_not_tried_again_soon_enough_to_be_banned() {
    let (simulator, provider) = stage("--time-scale=1").await;
    let [(id, server)] = fleet(&provider, &[CallKind::Create]).await;
    simulator.cloud().server(&server).guest.refuses_logins = true;
    provider.send(&id, CallKind::Configure).await;
    let (refused_at, due) = until("a refusal", async || {
        let operation = provider.describe(&id).await["operations"][1].clone();
        let refusal = operation["history"]
            .as_array()?
            .iter()
            .rfind(|event| event["what"] == "retrying")?;
        refusal["at"]
            .as_u64()
            .zip(operation["due"].as_u64())
            .filter(|_| operation["worker"].is_null())
    })
    .await;
    assert!(
        due > refused_at + 5000,
        "sshd charges 5 s for each, and the next is due in {} ms",
        due - refused_at
    );
}
