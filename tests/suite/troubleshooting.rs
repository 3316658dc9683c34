//! Stages each symptom of `docs/troubleshooting.md`, and checks that the product says what the page
//! says.

use crate::{
    simulator::Simulator,
    support::{launch::Launch, process::Signal, *},
};

const PAGE: &str = include_str!("../../docs/troubleshooting.md");

/// The product's words must match the `text` block under the heading, where `…` stands for
/// anything.
#[track_caller]
fn page_quotes(heading: &str, said: &str) {
    let section = PAGE
        .split("\n#")
        .find(|section| {
            section
                .trim_start_matches('#')
                .trim_start()
                .starts_with(heading)
        })
        .expect(heading);
    let quoted = section
        .split("```text\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    assert_has(
        said,
        &quoted.split(['…', '\n']).map(str::trim).collect::<Vec<_>>(),
    );
}

async fn stuck(provider: &Provider, code: &str) -> String {
    let finding = provider.finding(code).await;
    assert_has(PAGE, &[&format!("| `{code}` |")]);
    assert!(
        finding["next_step"]
            .as_str()
            .is_some_and(|next| !next.is_empty())
    );
    provider.cli("stuck").await.out
}

#[test]
fn the_page_has_every_reason_code_with_its_next_step() {
    for code in <ReasonCode as strum::VariantArray>::VARIANTS {
        let row = PAGE
            .lines()
            .find(|line| line.starts_with(&format!("| `{code}` |")))
            .unwrap_or_else(|| panic!("{code} has no row"));
        assert!(
            row.ends_with(&format!("| {} |", code.cure().replace('<', "\\<"))),
            "{row}"
        );
    }
}

#[tokio::test]
async fn symptoms_at_start_up() {
    page_quotes("No real server appears", &Provider::fake("").await.log());
    let simulator = Simulator::start().await;
    page_quotes(
        "No SSH key",
        &Launch {
            flags: Launch::quick().with("--region=GRA11").flags,
            ..simulator.launch("")
        }
        .refusal()
        .await,
    );
    page_quotes(
        "Network not found",
        &simulator.launch("--network=ext-net").refusal().await,
    );
    simulator.cloud().flavors.remove("b2-7");
    page_quotes("Unknown flavor", &simulator.launch("").refusal().await);
}

#[tokio::test]
async fn stuck_in_creating() {
    let (simulator, provider) = stage("--time-scale=0.01").await;
    simulator.cloud().boot_time = FOREVER;
    provider
        .send(&provider.slots::<1>().await[0], CallKind::Create)
        .await;
    page_quotes(
        "Stuck in CREATING",
        &stuck(&provider, "ssh-unreachable").await,
    );
}

#[tokio::test]
async fn failed_after_configure() {
    let (simulator, provider, redis) = stage_with_redis("").await;
    simulator.cloud().hook_status = 1;
    let symptoms = [
        "The key is not authorised",
        "Host key mismatch",
        "No passwordless sudo",
        "The hook failed",
    ];
    futures::future::join_all(provider.slots::<4>().await.iter().zip(symptoms).map(
        async |(id, symptom)| {
            let server = server_of(&provider.drive(id, &[CallKind::Create]).await);
            {
                let mut cloud = simulator.cloud();
                let guest = &mut cloud.server(&server).guest;
                guest.refuses_logins = symptom == symptoms[0];
                guest.ignores_host_key = symptom == symptoms[1];
                guest.has_no_sudo = symptom == symptoms[2];
                guest.halt();
            }
            provider.send(id, CallKind::Configure).await;
            let last_error = match symptom {
                "The key is not authorised" => {
                    redis
                        .times_out(&provider, id, "did not accept our key")
                        .await
                }
                "No passwordless sudo" => {
                    redis
                        .times_out(&provider, id, "a password is required")
                        .await
                }
                _ => provider.reaches(id, Failed).await.last_error,
            };
            page_quotes(symptom, &last_error);
        },
    ))
    .await;
}

#[tokio::test]
async fn never_ready_and_a_slow_drain() {
    let redis = Redis::start("").await;
    let provider = redis.shared_by(Launch::quick()).start().await;
    let [unready, draining] = provider.slots().await;
    provider.drive(&unready, &[CallKind::Create]).await;
    provider
        .call(&unready, configure("fault-readiness-block"))
        .await
        .unwrap();
    page_quotes(
        "The node is never Ready",
        &redis.times_out(&provider, &unready, "not Ready").await,
    );
    provider.drive(&draining, &[CallKind::Create]).await;
    provider
        .call(&draining, configure("fault-drain-block"))
        .await
        .unwrap();
    provider.reaches(&draining, Configured).await;
    provider.send(&draining, CallKind::Drain).await;
    page_quotes("A slow drain", &stuck(&provider, "drain-blocked").await);
}

#[tokio::test]
async fn machines_stay_in_configuring() {
    let provider = Provider::fake("").await;
    for id in provider.slots::<5>().await {
        provider.drive(&id, &[CallKind::Create]).await;
        provider.fails(&id, configure("fault-error")).await;
    }
    page_quotes(
        "Machines stay in CONFIGURING",
        &stuck(&provider, "cluster-not-joining").await,
    );
}

#[tokio::test]
async fn a_shard_that_lost_its_epoch() {
    let provider = Provider::fake("").await;
    let [id] = provider.slots().await;
    provider
        .order(&format!("create {id} --wait --shard-id=shard-0 --epoch=7"))
        .await;
    let reborn = format!("delete {id} --shard-id=shard-0 --epoch=1");
    page_quotes("`FailedPrecondition`", &provider.cli(&reborn).await.err);
    provider
        .order(
            PAGE.lines()
                .find_map(|line| line.strip_prefix("bigfleet-ovh reset-fence"))
                .map(|rest| format!("reset-fence{rest} --yes"))
                .unwrap()
                .as_str(),
        )
        .await;
    provider.order(&reborn).await;
}

#[tokio::test]
async fn wrong_inventory_after_a_restart() {
    let (simulator, mut provider) = stage("").await;
    provider
        .drive(&provider.slots::<1>().await[0], &[CallKind::Create])
        .await;
    provider
        .restart(
            Signal::TERM,
            &format!("--state={}", simulator.folder.path("a-new-volume")),
        )
        .await;
    page_quotes(
        "Wrong inventory after a restart",
        &stuck(&provider, "store-unavailable").await,
    );
}
