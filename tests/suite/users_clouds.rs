//! Accounts that are less tidy than the lab. `tests/e2e/test_users_clouds.py` has those that the
//! lab can be made to show.

use std::sync::Arc;

use serde_json::json;
use tokio::net::{TcpListener, TcpStream};

use crate::{
    healing::{TO_CONFIGURED, fleet},
    simulator::{Image, Simulator},
    support::{process::Signal, *},
    tls::Authority,
};

#[tokio::test]
async fn an_image_that_can_boot_is_found_but_a_community_one_only_by_id() {
    let simulator = Simulator::start().await;
    let images = [
        Image {
            is_hidden: true,
            ..Image::named("hidden")
        },
        Image {
            is_community: true,
            ..Image::named("anyone's")
        },
        Image::named("k8s:1.34"),
    ];
    simulator.cloud().images = images.to_vec();
    for name in [&images[0].id, &images[1].id, "hidden", "k8s:1.34"] {
        let doctor = simulator
            .launch(&format!("doctor --image={name}"))
            .run()
            .await;
        assert_eq!(doctor.status, 0, "{}", doctor.out);
    }
    assert_has(
        &simulator.launch("--image=\"anyone's\"").refusal().await,
        &["not found in GRA11"],
    );
}

#[tokio::test]
async fn a_network_that_is_renamed_is_still_known() {
    let offering = json!({ "flavor": "b2-7", "count": 2, "networks": ["Ext-Net", "private"], "ssh_network": "private" });
    let (simulator, provider) = stage_offering(json!([offering]), "").await;
    let [before, after] = provider.slots().await;
    simulator.cloud().build_time = FOREVER;
    provider.send(&before, CallKind::Create).await;
    provider.waits_on(&before, "is in BUILD").await;
    simulator.cloud().network("private")["name"] = "renamed".into();
    simulator.cloud().build_time = std::time::Duration::ZERO;
    provider.reaches(&before, Idle).await;
    provider.drive(&after, TO_CONFIGURED).await;

    simulator.cloud().network("renamed")["name"] = "again".into();
    simulator.cloud().servers[0].become_("SHUTOFF");
    provider.drive(&before, &[CallKind::Configure]).await;
}

#[tokio::test]
async fn what_nova_would_refuse_is_told_by_doctor_and_at_start_up() {
    let simulator = Simulator::start().await;
    {
        let mut cloud = simulator.cloud();
        cloud
            .security_groups
            .push(json!({ "id": "3", "name": "nodes" }));
        cloud.images.push(Image {
            min_disk: 80,
            ..Image::named("wide")
        });
        cloud.images.push(Image {
            min_ram: 8000,
            ..Image::named("hungry")
        });
        cloud.network("private")["port_security_enabled"] = false.into();
        cloud
            .networks
            .push(json!({ "id": "id-bare", "name": "bare", "subnets": [] }));
    }
    for (fields, words) in [
        (
            "security_groups: [nodes]",
            "2 security groups in GRA11 are named \"nodes\", so give an id: 2, 3",
        ),
        (
            "image: wide",
            "needs a disk of 80 GB, and flavor b2-7 has 50",
        ),
        (
            "image: wide, boot_volume: {size_gb: 60}",
            "and the offering's boot_volume has 60",
        ),
        ("image: hungry", "needs 8000 MiB, and flavor b2-7 has 7000"),
        (
            "networks: [private], security_groups: [default]",
            "network \"private\" in GRA11 has no port security",
        ),
        (
            "networks: [bare]",
            "network \"bare\" in GRA11 has no subnet",
        ),
    ] {
        let offerings = simulator.folder.write(
            "offerings.yaml",
            format!("[{{flavor: b2-7, count: 1, {fields}}}]"),
        );
        let launch = simulator.launch(&format!("--offerings={offerings}"));
        assert_has(&launch.refusal().await, &[words]);
        assert_has(&launch.with("doctor").run().await.out, &["PROBLEM", words]);
    }
}

#[tokio::test]
async fn a_message_lists_names_in_one_order_whatever_order_the_cloud_gives() {
    let simulator = Simulator::start().await;
    simulator
        .cloud()
        .security_groups
        .push(json!({ "id": "3", "name": "nodes" }));
    simulator.cloud().security_groups.reverse();
    simulator.cloud().networks.reverse();
    let offering =
        "[{flavor: b2-7, count: 1, security_groups: [nodes], availability_zone: nowhere}]";
    let offerings = simulator.folder.write("offerings.yaml", offering);
    let doctor = simulator
        .launch(&format!("doctor --network= --offerings={offerings}"))
        .run()
        .await;
    assert_has(
        &doctor.out,
        &[
            "those in GRA11: Ext-Net, private",
            "give an id: 2, 3",
            "has nova, par-a, par-b, quote-me",
        ],
    );
}

#[tokio::test]
async fn a_compute_url_with_no_version_is_discovered() {
    let simulator = Simulator::start().await;
    simulator.cloud().lists_compute_bare = true;
    fleet::<1>(&simulator.provider("").await, &[CallKind::Create]).await;
}

#[tokio::test]
async fn the_shared_poll_sees_changes_whatever_novas_clock_says() {
    for hours in [-1, 1, -48] {
        let simulator = Simulator::start().await;
        simulator.cloud().clock_ahead = jiff::SignedDuration::from_hours(hours);
        let provider = simulator
            .provider("--reconcile-interval=1h --lost-after=1h")
            .await;
        let [(id, server)] = fleet(&provider, &[CallKind::Create]).await;
        // Only the poll can bring the reconciler back so soon, and only the deleted row can then
        // confirm the loss.
        simulator.cloud().server(&server).delete_behind_our_back();
        provider.reaches(&id, Failed).await;
    }
}

#[tokio::test]
async fn the_shared_poll_sees_what_changed_while_nobody_polled() {
    // At this interval, a Create that the poll does not wake sleeps for longer than the test waits.
    let (simulator, mut provider) =
        stage("--time-scale=10 --reconcile-interval=0 --cool-down=1h").await;
    simulator.cloud().build_time = FOREVER;
    let ids = provider.slots::<2>().await;
    for id in &ids {
        provider.send(id, CallKind::Create).await;
        provider.waits_on(id, "is in BUILD").await;
    }
    provider.process.end(Signal::TERM).await;
    simulator
        .cloud()
        .servers
        .iter_mut()
        .for_each(|server| server.break_down("no valid host"));
    simulator.cloud().servers[0].updated -= jiff::SignedDuration::from_mins(2);
    provider.restart(Signal::TERM, "").await;
    for id in &ids {
        provider.reaches(id, Failed).await;
    }
}

/// The simulator's Keystone, behind TLS with this certificate.
async fn behind_tls(simulator: &Simulator, (certificate, key): (String, String)) -> String {
    use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
    let chain = vec![CertificateDer::from_pem_file(certificate).unwrap()];
    let config = rustls::ServerConfig::builder_with_provider(crypto().into())
        .with_safe_default_protocol_versions();
    let config = config
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(key).unwrap());
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let behind = simulator.url.replace("http://", "");
    let url = format!("https://{}/v3", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            if let Ok(mut stream) = acceptor.accept(stream).await {
                let mut behind = TcpStream::connect(&behind).await.unwrap();
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(&mut stream, &mut behind).await
                });
            }
        }
    });
    url
}

#[tokio::test]
async fn a_private_ca_is_named_as_the_cause_and_cacert_as_the_cure() {
    let simulator = Simulator::start().await;
    let authority = Authority::new();
    let url = behind_tls(&simulator, authority.issue("keystone", &[])).await;
    let with = |more: &str| {
        let auth = format!(
            "auth_url: '{url}', username: user-lab, password: lab-password, project_id: project"
        );
        let clouds = simulator.folder.write(
            "clouds.yaml",
            format!("clouds: {{mine: {{auth: {{{auth}}}, {more}}}}}"),
        );
        simulator
            .launch("--os-cloud=mine")
            .env("OS_CLIENT_CONFIG_FILE", &clouds)
    };
    let untrusted = [
        "the TLS certificate of Keystone at 127.0.0.1",
        "no CA that we know signed it",
        "cacert",
    ];
    assert_has(&with("").refusal().await, &untrusted);
    assert_has(
        &with("verify: false").refusal().await,
        &[&untrusted[..], &["say not to verify it"]].concat(),
    );
    with(&format!("cacert: {}", authority.path)).start().await;
    with("").env("SSL_CERT_FILE", &authority.path).start().await;
}

#[tokio::test]
async fn a_list_that_makes_no_progress_fails_at_its_second_page() {
    let (simulator, provider) = stage("").await;
    fleet::<2>(&provider, &[CallKind::Create]).await;
    simulator.cloud().page_limit = 1;
    simulator.cloud().ignores_markers = true;
    provider.logs("list of servers does not end").await;
    let cloud = simulator.cloud();
    assert!(cloud.count("marker=") <= cloud.count("servers/detail") / 2);
}

#[tokio::test]
async fn a_region_that_is_enabled_later_needs_no_restart() {
    let (simulator, mut provider) =
        stage_offering(json!([{ "flavor": "b2-7", "count": 1 }]), "").await;
    simulator.cloud().regions.push("DE1");
    simulator.folder.write(
        "offerings.json",
        r#"[{"flavor": "b2-7", "region": "DE1", "count": 1}]"#,
    );
    let id = "ovh-public-b2-7-de1-000-g1";
    until("its slot", async || {
        provider.process.signal(Signal::HUP);
        provider.client.get(id).await.is_ok()
    })
    .await;
    provider.drive(id, &[CallKind::Create]).await;
}

#[tokio::test]
async fn a_quota_that_nova_meets_after_it_has_accepted_a_server_is_called_one() {
    let (simulator, provider) = stage("--cool-down=1h --offering-back-off=0").await;
    simulator.cloud().build_time = FOREVER;
    let faults = [
        (
            "Exceeded maximum number of retries. Last exception: Maximum number of ports exceeded",
            "over-quota",
        ),
        (
            "Build of instance aborted: VolumeSizeExceedsAvailableQuota: Requested 50G, quota is 10G",
            "over-quota",
        ),
        (
            "Build of instance aborted: VolumeLimitExceeded: Maximum number of volumes allowed (10) exceeded",
            "over-quota",
        ),
        (
            "Exceeded maximum number of retries. Exhausted all hosts available",
            "server-error",
        ),
    ];
    for (id, (fault, code)) in provider.slots::<4>().await.iter().zip(faults) {
        provider.send(id, CallKind::Create).await;
        provider.waits_on(id, "is in BUILD").await;
        simulator
            .cloud()
            .servers
            .last_mut()
            .unwrap()
            .break_down(fault);
        assert_has(
            &provider.reaches(id, Failed).await.last_error,
            &[&format!("[{code}: ")],
        );
    }
}

#[tokio::test]
async fn a_lost_store_is_not_rebuilt_while_a_cell_is_down() {
    let simulator = Simulator::start().await;
    let mut provider = simulator.provider("").await;
    let [_, (_, server)] = fleet(&provider, TO_CONFIGURED).await;
    provider.process.end(Signal::KILL).await;
    simulator.cloud().server(&server).is_in_down_cell = true;
    simulator.cloud().requests.clear();
    let cell_returns = async {
        simulator
            .until("a second look", |cloud| {
                cloud.count("GRA11.*servers/detail") > 1
            })
            .await;
        simulator.cloud().server(&server).is_in_down_cell = false;
    };
    tokio::join!(provider.restart(Signal::KILL, ""), cell_returns);
    assert_eq!(provider.ids(Configured).await.len(), 2);
    assert_has(&provider.log(), &["a cell of Nova in GRA11 is down"]);
}
