//! `bigfleet-ovh ssh`.

use super::Node;
use crate::support::*;

#[tokio::test]
async fn a_person_reaches_a_server_with_their_own_key_and_only_if_it_shows_the_pin() {
    let node = Node::with_hook("seq 100; exit 1").await;
    node.provider.fails(&node.id, configure("prod")).await;
    let advice = node.provider.cli(&format!("logs {}", node.id)).await.err;
    let command = advice
        .split(" -- ")
        .nth(1)
        .unwrap()
        .split('`')
        .next()
        .unwrap();
    let whole = node.ssh(command).await;
    assert_eq!(whole.out.lines().count(), 100, "{advice}{}", whole.err);
    assert_eq!(node.ssh("exit 7").await.status, 7);

    let with_no_key = node.provider.cli(&format!("ssh {} -- true", node.id)).await;
    assert_eq!(with_no_key.status, 255, "{}", with_no_key.err);
    assert!(
        !node
            .provider
            .admin(&format!("ssh/{}", node.id))
            .await
            .to_string()
            .contains("PRIVATE")
    );

    let server = server_of(&node.provider.get(&node.id).await);
    {
        let mut cloud = node.simulator.cloud();
        let guest = &mut cloud.server(&server).guest;
        guest.ignores_host_key = true;
        guest.sshd_folder = None;
        guest.halt();
    }
    until("the impostor to be refused", async || {
        let ran = node.ssh("echo reached").await;
        ran.out.is_empty() && ran.err.contains("Host key verification failed")
    })
    .await;
}
