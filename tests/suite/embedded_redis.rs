//! The embedded Redis on a disk that has failed it.

use std::{fs, io::Write, path::PathBuf};

use crate::support::{process::Signal, *};

/// A provider that has stopped, with its data's folder and the file that Redis appends to.
async fn stopped(folder: &Folder) -> (Provider, String, PathBuf) {
    let mut provider = Provider::fake(&format!("--state={}", folder.path("state"))).await;
    provider
        .drive(&provider.slots::<1>().await[0], &[CallKind::Create])
        .await;
    provider.process.end(Signal::TERM).await;
    let home = folder.path("state.redis");
    let logs = ["appendonlydir/appendonly.aof.1.incr.aof", "appendonly.aof"]
        .map(|log| PathBuf::from(&home).join(log));
    (
        provider,
        home,
        logs.into_iter().find(|log| log.exists()).unwrap(),
    )
}

#[tokio::test]
async fn a_full_disk_is_named_with_its_folder() {
    let folder = Folder::new();
    let (provider, home, log) = stopped(&folder).await;
    fs::remove_file(&log).unwrap();
    std::os::unix::fs::symlink("/dev/full", &log).unwrap();
    let said = match provider.launch.clone().try_start().await {
        Ok(provider) => {
            until("the cause", async || {
                Some(provider.probe("readyz").await.1).filter(|body| body.contains("disk"))
            })
            .await
        }
        Err(log) => log,
    };
    assert_has(
        &said,
        &[&format!(
            "the disk that holds {home} is full; free some space"
        )],
    );
}

#[tokio::test]
async fn a_log_that_ends_in_zeros_is_named_with_a_cure_that_works() {
    let folder = Folder::new();
    let (provider, home, log) = stopped(&folder).await;
    fs::File::options()
        .append(true)
        .open(log)
        .unwrap()
        .write_all(&[0; 4096])
        .unwrap();
    let said = provider.launch.refusal().await;
    assert_has(&said, &[&format!("the data in {home} is damaged")]);
    let cure = said.lines().last().unwrap().split('`').nth(1).unwrap();
    let cured = std::process::Command::new("sh")
        .args(["-c", &format!("echo y | {cure}")])
        .output()
        .unwrap();
    assert!(cured.status.success(), "{cured:?}");
    assert_eq!(
        provider.launch.clone().start().await.ids(Idle).await.len(),
        1
    );
}

#[tokio::test]
async fn an_empty_secret_key_is_refused() {
    let folder = Folder::new();
    let (provider, home, _) = stopped(&folder).await;
    fs::write(format!("{home}/secret.key"), "").unwrap();
    assert_has(
        &provider.launch.refusal().await,
        &[&format!("{home}/secret.key is empty or cut short")],
    );
}
