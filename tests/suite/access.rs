//! We find out that we are locked out, or soon will be, before an operation does.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::{
    simulator::{Simulator, make_key},
    support::{launch::Launch, process::Signal, *},
    tls::Authority,
};

async fn doctor(launch: &Launch) -> launch::Ran {
    launch.clone().with("doctor").run().await
}

fn in_days(days: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_hours(24 * days)
}

#[tokio::test]
async fn a_change_of_key_that_locks_us_out_is_found_and_the_advice_cures_it() {
    let (simulator, mut provider) = stage("--time-scale=0.005").await;
    simulator.cloud().checks_keys = true;
    let [id] = provider.slots().await;
    provider
        .drive(&id, &[CallKind::Create, CallKind::Configure])
        .await;

    let new_key = make_key(&simulator.folder, "new-key");
    simulator.cloud().key_pairs.insert("new".into(), new_key);
    let old_key = format!("--ssh-key={}", simulator.folder.path("ssh-key"));
    provider.launch = provider.launch.clone().without("--ssh-key");
    provider
        .restart(
            Signal::TERM,
            &format!(
                "--key-name=new --ssh-key={}",
                simulator.folder.path("new-key")
            ),
        )
        .await;
    let advice = ["built with key pair \"lab\"", "as a further --ssh-key"];
    provider.names("ssh-denied", &id).await;
    assert_has(&provider.cli("stuck").await.out, &advice);
    let locked_out = doctor(&provider.launch).await;
    assert_eq!(locked_out.status, 1);
    assert_has(&locked_out.out, &advice);

    provider.restart(Signal::TERM, &old_key).await;
    provider.is_untroubled().await;
    assert_has(
        &doctor(&provider.launch).await.out,
        &["ok       signing in to 1 of 1 server"],
    );
}

#[tokio::test]
async fn a_cluster_that_stops_answering_is_found_with_no_operation_and_no_watch() {
    let (simulator, provider) =
        stage_with_clusters(&["prod"], "--time-scale=0.001 --reconcile-interval=0").await;
    let [id] = provider.slots().await;
    provider
        .drive(&id, &[CallKind::Create, CallKind::Configure])
        .await;
    simulator.cloud().clusters_away.insert("prod".into());
    provider.names("cluster-unavailable", "prod").await;
    assert_has(
        &doctor(&provider.launch).await.out,
        &["PROBLEM  cluster prod: "],
    );
    simulator.cloud().clusters_away.clear();
    provider.is_untroubled().await;
}

#[tokio::test]
async fn an_order_makes_the_workers_sign_in_again_and_says_when_the_old_credential_can_go() {
    let simulator = Simulator::start().await;
    let write_credentials = |lines: &str| {
        simulator.folder.write(
            "openrc",
            format!("OS_AUTH_URL={}/v3\n{lines}\n", simulator.url),
        )
    };
    let path =
        write_credentials("OS_USERNAME=user-lab\nOS_PASSWORD=lab-password\nOS_PROJECT_ID=project");
    let mut launch = simulator.launch(&format!("--os-credentials={path}"));
    launch.env.clear();
    let provider = launch.start().await;
    until("the credential to show", async || {
        provider
            .order("status")
            .await
            .contains("user user-lab, signed in")
    })
    .await;

    let too_early = provider.cli("reauthenticate").await;
    assert_eq!(too_early.status, 1);
    assert_has(
        &too_early.out,
        &["unchanged since its start", "Do not revoke"],
    );

    write_credentials(
        "OS_APPLICATION_CREDENTIAL_ID=application\nOS_APPLICATION_CREDENTIAL_SECRET=mistyped",
    );
    let refused = provider.cli("reauthenticate").await;
    assert_eq!(refused.status, 1);
    assert_has(
        &refused.out,
        &["user user-lab", "could not sign in again", "Do not revoke"],
    );
    provider.finding("bad-credentials").await;
    provider
        .drive(&provider.slots::<1>().await[0], &[CallKind::Create])
        .await;

    simulator.cloud().credential_expiry =
        Some(in_days(13).strftime("%Y-%m-%dT%H:%M:%S.000000").to_string());
    write_credentials(
        "OS_APPLICATION_CREDENTIAL_ID=application\nOS_APPLICATION_CREDENTIAL_SECRET=application-secret",
    );
    let done = provider.order("reauthenticate").await;
    assert_has(
        &done,
        &[
            "application credential fleet (application)",
            "can be revoked",
        ],
    );
    provider
        .names(
            "credential-expiring",
            "the cloud credential of application credential fleet (application)",
        )
        .await;
    assert!(
        !provider
            .order("status --json")
            .await
            .contains("application-secret")
    );

    // A third credential may have been written, and not have reached the worker yet.
    let unchanged = provider.cli("reauthenticate").await;
    assert_eq!(unchanged.status, 1);
    assert_has(&unchanged.out, &["Do not revoke"]);
}

#[tokio::test]
async fn with_no_worker_alive_no_credential_can_be_revoked() {
    let (simulator, mut worker, redis) = stage_with_redis("").await;
    let front_end = redis
        .shared_by(simulator.launch("--role=api"))
        .start()
        .await;
    worker.process.end(Signal::TERM).await;
    let ran = front_end.cli("reauthenticate").await;
    assert_eq!(ran.status, 1);
    assert_has(&ran.out, &["No worker is alive"]);
}

#[tokio::test]
async fn a_password_a_certificate_or_a_kubeconfig_is_a_finding_in_its_last_two_weeks() {
    let simulator = Simulator::start().await;
    simulator.cloud().credential_expiry = Some(in_days(3).to_string());
    let certificate = |days: i64| {
        let key = rcgen::KeyPair::generate().unwrap();
        let mut parameters = rcgen::CertificateParams::new(["localhost".into()]).unwrap();
        parameters.not_after =
            (std::time::UNIX_EPOCH + in_days(days).as_duration().unsigned_abs()).into();
        let pem = parameters.self_signed(&key).unwrap().pem() + &key.serialize_pem();
        simulator.folder.write(&format!("{days}.pem"), pem)
    };
    let token = format!(
        "header.{}.signature",
        BASE64_URL_SAFE_NO_PAD.encode(json!({ "exp": in_days(-1).as_second() }).to_string())
    );
    let (near, far) = (certificate(13), certificate(15));
    for (name, user) in [
        (
            "near",
            json!({ "client-certificate": near, "client-key": near }),
        ),
        (
            "far",
            json!({ "client-certificate": far, "client-key": far }),
        ),
        ("past", json!({ "token": token })),
    ] {
        let kubeconfig = json!({
            "clusters": [{ "name": name, "cluster": { "server": "https://127.0.0.1:1" } }],
            "users": [{ "name": name, "user": user }],
            "contexts": [{ "name": name, "context": { "cluster": name, "user": name } }],
        });
        simulator
            .folder
            .write(&format!("kubeconfigs/{name}.yaml"), kubeconfig.to_string());
    }
    let provider = simulator
        .provider(&format!(
            "{} --tls-cert={near} --tls-key={near}",
            simulator.with_clusters(&[])
        ))
        .await;
    provider.finding("credential-expiring").await;
    for said in [
        provider.cli("stuck").await.out,
        doctor(&provider.launch).await.out,
    ] {
        assert_has(
            &said,
            &[
                "user user-lab expires at",
                "near.yaml expires at",
                "past.yaml expired at",
                "--tls-cert ",
            ],
        );
        assert!(
            !said.contains("far.yaml expires") && !said.contains(&token),
            "{said}"
        );
    }
}

#[tokio::test]
async fn a_shards_certificate_is_a_finding_until_the_shard_connects_with_a_newer_one() {
    let authority = Authority::new();
    let provider = authority
        .provider(&format!("--tls-ca={} --time-scale=0.005", authority.path))
        .await;
    let connect_with = async |name| {
        let identity = authority.issue(name, &["bigfleet://shard/s1"]);
        peek(&authority.client(&provider, Some(identity))).await
    };
    connect_with("a-week").await;
    provider
        .names("credential-expiring", "the certificate of shard s1")
        .await;
    connect_with("renewed").await;
    provider.is_untroubled().await;
}
