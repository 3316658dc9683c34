//! Keystone's tokens are revoked, expire, and outlive the secret that got them.

use std::time::Duration;

use futures::future::join_all;

use crate::{simulator::Simulator, support::*};

#[tokio::test]
async fn one_new_sign_in_serves_fifty_operations_after_a_token_is_revoked() {
    // An operation that lost its lease would abandon the sign-in that it had begun.
    let (simulator, provider) = stage("--seed-count=50 --lease=30s").await;
    let ids = provider.ids(Speculative).await;
    // A slow start signs in twice, since the search of other regions needs a fresh catalogue.
    let sign_ins_at_start = simulator.cloud().count("auth/tokens");
    simulator.cloud().tokens.clear();
    join_all(ids.iter().map(|id| provider.drive(id, &[CallKind::Create]))).await;
    assert_eq!(
        simulator.cloud().count("auth/tokens"),
        sign_ins_at_start + 1
    );
    assert_eq!(simulator.live().len(), 50);
}

#[tokio::test]
async fn a_token_is_renewed_early_with_a_secret_that_was_rotated_meanwhile() {
    let simulator = Simulator::start().await;
    simulator.cloud().token_life = Duration::from_secs(2);
    simulator
        .folder
        .write("secret/OS_PASSWORD", "lab-password\n");
    let provider = simulator
        .launch(&format!(
            "--os-credentials={}",
            simulator.folder.path("secret")
        ))
        .env("OS_PASSWORD", "")
        .start()
        .await;
    simulator.folder.write("secret/OS_PASSWORD", "rotated\n");
    simulator.cloud().password = "rotated".into();
    simulator
        .until("two renewals", |cloud| cloud.tokens.len() >= 3)
        .await;
    let [id] = provider.slots().await;
    provider.drive(&id, &[CallKind::Create]).await;
}
