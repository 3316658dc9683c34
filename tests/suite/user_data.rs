//! User data as people write it either reaches cloud-init, or start-up says why it would not.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{simulator::Simulator, support::*};

fn in_mime(kind: &str, text: &str) -> String {
    format!(
        "Content-Type: multipart/mixed; boundary=\"b\"\nMIME-Version: 1.0\n\n--b\nContent-Type: {kind}\n\
         Content-Transfer-Encoding: base64\n\n{}\n--b--\n",
        BASE64_STANDARD.encode(text)
    )
}

#[tokio::test]
async fn comments_and_blank_lines_above_the_header_do_not_hide_it() {
    let simulator = Simulator::start().await;
    for (typed, part) in [
        (
            "# Our nodes\n\n#cloud-config\npackages: [a]\n",
            "text/cloud-config\n\n#cloud-config\npackages: [a]\n",
        ),
        (
            "\r\n \r\n#Cloud-Config # v2\r\npackages: [a]\r\n",
            "text/cloud-config\n\n#Cloud-Config # v2\npackages: [a]\n",
        ),
        (
            "---\n#cloud-config\npackages: [a]\n",
            "text/cloud-config\n\n#cloud-config\npackages: [a]\n",
        ),
        (
            "# Copyright\n#!/bin/sh\necho a\n",
            "text/x-shellscript\n\n#!/bin/sh\necho a\n",
        ),
        (
            "# a\n## template: jinja\n#cloud-config\n",
            "text/plain\n\n## template: jinja\n#cloud-config\n",
        ),
    ] {
        let provider = simulator
            .provider(&format!(
                "--provider=p{} --base-user-data={}",
                typed.len(),
                simulator.folder.write("data", typed)
            ))
            .await;
        let server = server_of(
            &provider
                .drive(&provider.slots::<1>().await[0], &[CallKind::Create])
                .await,
        );
        assert_has(&simulator.cloud().server(&server).user_data(), &[part]);
    }
}

#[tokio::test]
async fn what_cloud_init_would_ignore_stops_start_up() {
    let simulator = Simulator::start().await;
    for (typed, words) in [
        (
            "# cloud-config\npackages: [a]\n".to_owned(),
            "does not begin with #cloud-config",
        ),
        (
            "# Our nodes\npackages: [a]\n".into(),
            "does not begin with #cloud-config",
        ),
        (
            "# Our nodes\n#cloud-config\npackages:\n\t- a\n".into(),
            "line 4 is indented with a tab",
        ),
        (
            "#cloud-config\nntp:\n  enabled:\u{a0}true\n  pools: [a]\n".into(),
            "line 3 has a no-break space",
        ),
        (
            in_mime("text/plain", "# Our nodes\n#cloud-config\n"),
            "has a text/plain part that cloud-init would ignore",
        ),
    ] {
        let flag = format!("--base-user-data={}", simulator.folder.write("data", typed));
        assert_has(&simulator.launch(&flag).refusal().await, &[words]);
    }
}

#[tokio::test]
async fn start_up_says_that_a_files_own_host_keys_are_replaced() {
    let folder = Folder::new();
    let keys = "#cloud-config\n\"ssh_keys\": {rsa_private: a-private-key}\n";
    let base = folder.write("base", keys);
    let own = folder.write("own", in_mime("text/cloud-config", keys));
    let other = folder.write(
        "other",
        "#cloud-config\nssh_authorized_keys: [a]\n# ssh_keys: {}\n",
    );
    let offerings = serde_json::json!([
        { "flavor": "b2-7", "count": 1, "user_data": own },
        { "flavor": "b2-15", "count": 1, "user_data": other },
    ]);
    let log = stage_offering(offerings, &format!("--base-user-data={base}"))
        .await
        .1
        .log();
    assert_has(
        &log,
        &[
            &format!("{base} has ssh_keys, which are replaced"),
            &format!("{own} has ssh_keys"),
        ],
    );
    assert!(
        !log.contains(&other) && !log.contains("a-private-key"),
        "{log}"
    );
}

#[tokio::test]
async fn the_printed_user_data_is_taken_as_it_is_and_a_wrong_version_is_refused() {
    let simulator = Simulator::start().await;
    let printed = cli("user-data --kubernetes 1.34").await.out;
    assert!(printed.ends_with("runcmd:\n  - [/opt/bigfleet/prepare, v1.34]\n"));
    let provider = simulator
        .provider(&format!(
            "--base-user-data={}",
            simulator.folder.write("data", &printed)
        ))
        .await;
    let server = server_of(
        &provider
            .drive(&provider.slots::<1>().await[0], &[CallKind::Create])
            .await,
    );
    assert_has(&simulator.cloud().server(&server).user_data(), &[&printed]);

    assert_has(
        &cli("user-data --kubernetes v1.34.2").await.err,
        &["no patch number, such as v1.34"],
    );
    assert_has(
        &cli("user-data --kubernetes v1.30").await.err,
        &["v1.31 or newer"],
    );
    assert_has(
        &simulator.launch("--join-tokens=mint").refusal().await,
        &["set --kubeconfig-dir"],
    );
}
