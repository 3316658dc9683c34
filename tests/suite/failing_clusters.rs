//! A cluster that nobody can join costs a few servers, and stops no other.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use serde_json::json;

use crate::{
    simulator::Simulator,
    support::{process::Signal, *},
};

const HELD_BACK: &str = "Configures in a row, so the rest wait";

/// Five Configures for `prod` have failed, and those of these machines wait.
async fn stage_waiting<const N: usize>(flags: &str) -> (Simulator, Provider, Redis, [String; N]) {
    let (simulator, provider, redis) =
        stage_with_redis(&format!("--cluster-back-off=1h {flags}")).await;
    simulator.cloud().hook_status = 1;
    let slots = provider.ids(Speculative).await;
    join_all(
        slots[..5 + N]
            .iter()
            .map(|id| provider.drive(id, &[CallKind::Create])),
    )
    .await;
    for id in &slots[..5] {
        assert!(
            provider
                .findings()
                .await
                .iter()
                .all(|finding| finding["code"] != "cluster-not-joining")
        );
        provider.fails(id, configure("prod")).await;
    }
    let finding = provider.finding("cluster-not-joining").await;
    assert_eq!(
        finding["subjects"],
        json!([{ "kind": "cluster", "id": "prod" }])
    );
    let waiting: [String; N] = std::array::from_fn(|at| slots[5 + at].clone());
    for id in &waiting {
        provider.send(id, CallKind::Configure).await;
        provider.waits_on(id, HELD_BACK).await;
    }
    (simulator, provider, redis, waiting)
}

fn hook_runs(simulator: &Simulator) -> usize {
    simulator
        .cloud()
        .servers
        .iter()
        .map(|server| server.guest.hook_runs.len())
        .sum()
}

/// By default the third probe comes after ten and a half minutes. Failing at once is the dearest
/// way to fail.
#[tokio::test]
async fn a_shard_that_wants_three_nodes_buys_at_most_a_dozen_servers_before_the_third_probe() {
    let provider = Provider::fake("--seed-count=100 --cluster-back-off=1h").await;
    let mut shard = provider.shard("shard");
    let demand = BTreeMap::from([("fault-error", 3), ("web", 2)]);
    for probes in 0..=2 {
        let waiting = until(
            "three Configures to wait, and the other cluster to be served",
            async || {
                shard.reconcile().await.unwrap();
                shard.act(&demand).await;
                let findings = provider.findings().await;
                let finding = findings
                    .iter()
                    .find(|finding| finding["code"] == "cluster-not-joining")?;
                let failed = format!(
                    "has failed {} Configures",
                    shard.in_state(Failed, None).len()
                );
                let is_settled =
                    finding["count"] == 3 && finding["cause"].as_str()?.contains(&failed);
                let is_served = shard.in_state(Configured, Some("web")).len() == 2;
                (is_settled && is_served)
                    .then(|| finding["subjects"][0]["id"].as_str().unwrap().to_owned())
            },
        )
        .await;
        if probes < 2 {
            let failed = provider.ids(Failed).await.len();
            provider.order(&format!("retry {waiting} --yes")).await;
            until("the probe to fail", async || {
                provider.ids(Failed).await.len() > failed
            })
            .await;
        }
    }
    let bought = shard
        .history
        .iter()
        .filter(|call| call.kind == CallKind::Create)
        .count()
        - 2;
    assert!(
        (10..=12).contains(&bought),
        "{bought} servers were bought for the cluster that fails"
    );
    assert!(
        provider
            .admin("offerings")
            .await
            .as_array()
            .unwrap()
            .iter()
            .all(|offering| offering["withdrawn"] == 0)
    );
    let stuck = provider.cli("stuck").await.out;
    assert_has(
        &stuck,
        &[
            "cluster-not-joining: 3 machines",
            "The usual cause: the hook exited with status 1",
        ],
    );
    assert_eq!(stuck.matches("cluster-not-joining").count(), 1, "{stuck}");
}

#[tokio::test]
async fn one_probe_runs_at_a_time_across_a_kill_and_its_success_lets_them_all_go() {
    let (simulator, mut provider, redis, waiting) = stage_waiting::<3>("").await;
    simulator.cloud().hook_status = 0;
    simulator.cloud().hook_time = FOREVER;
    provider.restart(Signal::KILL, "--cluster-back-off=0").await;
    until("two to wait for the third", async || {
        let finding = provider.finding("cluster-not-joining").await;
        finding["count"] == 2
            && finding["cause"].as_str().unwrap().contains("tries it now")
            && hook_runs(&simulator) > 5
    })
    .await;
    provider.reconciles(2).await;
    assert_eq!(hook_runs(&simulator), 6);

    simulator.cloud().hook_time = Duration::ZERO;
    for id in &waiting {
        provider.reaches(id, Configured).await;
    }
    assert!(
        provider
            .findings()
            .await
            .iter()
            .all(|finding| finding["code"] != "cluster-not-joining")
    );
    assert!(
        !redis
            .ask::<bool>(&format!("EXISTS {PREFIX}failing-clusters"))
            .await
    );
}

#[tokio::test]
async fn a_configure_that_gets_its_turn_has_its_whole_time_and_a_held_or_cancelled_probe_makes_way()
{
    let (simulator, provider, redis, [first, second]) =
        stage_waiting("--configure-timeout=1h").await;
    simulator.cloud().hook_time = FOREVER;
    provider
        .order(&format!("hold {second} --yes --why=later"))
        .await;
    let waited = provider.describe(&first).await["operations"][1]["position"]["since"]
        .as_u64()
        .unwrap();
    let now = async || provider.describe(&first).await["now"].as_u64().unwrap();
    until("it to have waited for two seconds", async || {
        now().await > waited + 2000
    })
    .await;
    assert_has(
        &provider.order(&format!("retry {first} --yes")).await,
        &["ends its cluster's back-off"],
    );
    provider.waits_on(&first, "the hook is running").await;
    assert!(redis.time_allowed(&first, CallKind::Configure).await > Duration::from_secs(3602));

    provider
        .order(&format!("hold {first} --yes --why=debugging"))
        .await;
    provider.order(&format!("release {second} --yes")).await;
    provider
        .waits_on(&second, &format!("{first} tries it now"))
        .await;
    provider.order(&format!("retry {second} --yes")).await;
    provider.waits_on(&second, "the hook is running").await;

    provider.order(&format!("cancel {second} --yes")).await;
    let finding = provider.finding("cluster-not-joining").await;
    assert_has(
        finding["cause"].as_str().unwrap(),
        &["failed 5 Configures", "one tries it after each back-off"],
    );
}

#[tokio::test]
async fn a_configure_whose_turn_never_comes_goes_back_to_idle_untouched() {
    let (simulator, provider, redis, [id]) = stage_waiting("").await;
    let first = provider.send(&id, CallKind::Configure).await.operation_id;
    let repeat = format!("configure {id} --cluster=prod --blob-file=/dev/null --wait");
    let acknowledged = async || {
        provider
            .metric("grpc_requests_total{method=\"Configure\"")
            .await
    };
    let before = acknowledged().await;
    let (waited, ()) = tokio::join!(provider.cli(&repeat), async {
        until("the repeat to be acknowledged", async || {
            acknowledged().await > before
        })
        .await;
        redis.end_time(&provider, &id, HELD_BACK).await;
    });
    assert_eq!(
        (waited.status, waited.err.contains("it did not join")),
        (1, true)
    );
    let machine = provider.reaches(&id, Idle).await;
    assert_eq!((&*machine.cluster, &*machine.last_error), ("", ""));
    assert!(
        simulator
            .cloud()
            .server(&server_of(&machine))
            .guest
            .commands
            .is_empty()
    );
    assert_has(
        &provider.order(&format!("describe {id}")).await,
        &["IDLE again with its server untouched"],
    );

    simulator.cloud().hook_status = 0;
    let second = provider
        .call(&id, configure_with("staging", b"a fresh blob"))
        .await
        .unwrap()
        .operation_id;
    provider.reaches(&id, Configured).await;
    assert_ne!(first, second);
    assert_eq!(
        simulator
            .cloud()
            .server(&server_of(&machine))
            .guest
            .hook_runs,
        [b"a fresh blob"]
    );
}

#[tokio::test]
async fn a_cluster_that_nobody_asks_for_any_more_is_forgotten() {
    let (_simulator, provider, redis, []) = stage_waiting("").await;
    redis
        .run(&format!(
            r#"HSET {PREFIX}failing-clusters prod '{{"failures": 5, "latest_at": 1}}'"#
        ))
        .await;
    until("the finding to go", async || {
        provider
            .findings()
            .await
            .iter()
            .all(|finding| finding["code"] != "cluster-not-joining")
    })
    .await;
}
