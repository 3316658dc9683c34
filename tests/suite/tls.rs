//! TLS, and which shard a certificate lets a caller be.

use std::cell::Cell;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, SanType, date_time_ymd,
};
use tonic::Code;

use crate::{
    simulator::Simulator,
    support::{provider::dial, *},
};

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    pub folder: Folder,
    /// Of its own certificate.
    pub path: String,
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, uuid::Uuid::new_v4().to_string());
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let folder = Folder::new();
        Self {
            path: folder.write("ca.pem", issuer.pem()),
            issuer,
            folder,
        }
    }

    /// The paths of a certificate for 127.0.0.1 and these URIs, and of its key.
    pub fn issue(&self, name: &str, uris: &[&str]) -> (String, String) {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        let key = KeyPair::generate().unwrap();
        params.subject_alt_names.extend(
            uris.iter()
                .map(|uri| SanType::URI((*uri).try_into().unwrap())),
        );
        if name == "expired" {
            params.not_after = date_time_ymd(2020, 1, 1);
        }
        if name == "a-week" {
            params.not_after =
                (std::time::SystemTime::now() + std::time::Duration::from_hours(7 * 24)).into();
        }
        if name == "brief" {
            params.not_after =
                (std::time::SystemTime::now() + std::time::Duration::from_secs(6)).into();
        }
        let certificate = params.signed_by(&key, &self.issuer).unwrap();
        (
            self.folder.write(&format!("{name}.pem"), certificate.pem()),
            self.folder
                .write(&format!("{name}.key"), key.serialize_pem()),
        )
    }

    pub async fn provider(&self, flags: &str) -> Provider {
        let (certificate, key) = self.issue("provider", &[]);
        Provider::fake(&format!("--tls-cert={certificate} --tls-key={key} {flags}")).await
    }

    pub fn client(&self, provider: &Provider, identity: Option<(String, String)>) -> Client {
        let (tls_cert, tls_key) = identity
            .map(|(certificate, key)| (certificate.into(), key.into()))
            .unzip();
        Client::new(
            DialFlags {
                addr: provider.addr.clone(),
                tls_ca: Some(self.path.clone().into()),
                tls_cert,
                tls_key,
                tls_server_name: None,
            }
            .channel()
            .unwrap(),
        )
    }
}

const SLOT: &str = "ovh-public-b2-7-gra-000-g1";

async fn create(client: &Client, shard: &str, epoch: i64) -> Code {
    let call = Call {
        machine: MachineId::new(SLOT),
        token: Token::new(shard.into(), epoch, 0),
        request: Request::Create,
    };
    client
        .call(call)
        .await
        .map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test]
async fn only_the_shard_that_a_certificate_names_may_mutate_and_only_shards_may_read() {
    let authority = Authority::new();
    let provider = authority
        .provider(&format!("--tls-ca={}", authority.path))
        .await;
    let holder =
        |name: &str, uris: &[&str]| authority.client(&provider, Some(authority.issue(name, uris)));

    let another = holder("another", &["bigfleet://shard/b"]);
    assert_eq!(
        (
            create(&another, "a", 9).await,
            create(&another, "", 0).await
        ),
        (Code::PermissionDenied, Code::PermissionDenied)
    );
    another.get(SLOT).await.unwrap();
    for uris in [
        &["bigfleet://cluster/a"][..],
        &[],
        &["bigfleet://shard/a", "bigfleet://shard/b"],
        &["bigfleet://shard/"],
    ] {
        let client = holder("no-shard", uris);
        assert_eq!(
            create(&client, "a", 9).await,
            Code::PermissionDenied,
            "{uris:?}"
        );
        assert_eq!(
            client.get(SLOT).await.unwrap_err().code(),
            Code::PermissionDenied
        );
        assert_eq!(
            client
                .list(wire::ListFilter::default())
                .await
                .unwrap_err()
                .code(),
            Code::PermissionDenied
        );
    }
    let outsider = Authority::new();
    let strangers = [
        holder("expired", &["bigfleet://shard/a"]),
        authority.client(
            &provider,
            Some(outsider.issue("a", &["bigfleet://shard/a"])),
        ),
        authority.client(&provider, None),
        dial(&provider.addr),
    ];
    for stranger in strangers {
        assert!(stranger.get(SLOT).await.is_err());
        assert_ne!(create(&stranger, "a", 9).await, Code::Ok);
    }
    provider.logs("refused a TLS handshake").await;
    assert_eq!(
        create(&holder("a", &["bigfleet://shard/a"]), "a", 1).await,
        Code::Ok,
        "no refusal moved the fence"
    );

    let (certificate, key) = authority.issue("cli", &["bigfleet://shard/by-hand"]);
    let flags = format!(
        "--tls-ca={} --tls-cert={certificate} --tls-key={key}",
        authority.path
    );
    assert_has(
        &provider
            .order(&format!("create {SLOT} --wait {flags}"))
            .await,
        &["is IDLE"],
    );
}

#[tokio::test]
async fn older_certificates_pass_with_the_check_off_and_one_way_tls_needs_none() {
    let authority = Authority::new();
    let lenient = authority
        .provider(&format!(
            "--tls-ca={} --tls-check-shard-id=false",
            authority.path
        ))
        .await;
    assert_eq!(
        create(
            &authority.client(&lenient, Some(authority.issue("old", &[]))),
            "a",
            1
        )
        .await,
        Code::Ok
    );
    assert!(authority.client(&lenient, None).get(SLOT).await.is_err());
    let one_way = authority.provider("").await;
    assert_eq!(
        create(&authority.client(&one_way, None), "a", 1).await,
        Code::Ok
    );
}

#[tokio::test]
async fn tls_1_2_is_refused() {
    let authority = Authority::new();
    let provider = authority.provider("").await;
    let client = reqwest::Client::builder()
        .no_proxy()
        .danger_accept_invalid_certs(true)
        .max_tls_version(reqwest::tls::Version::TLS_1_2);
    assert!(
        client
            .build()
            .unwrap()
            .get(format!("https://{}", provider.addr))
            .send()
            .await
            .is_err()
    );
    provider.logs("Tls12NotOfferedOrEnabled").await;
}

#[tokio::test]
async fn certificates_rotate_under_load_with_no_failed_call() {
    let old = Authority::new();
    let new = Authority::new();
    let both = old.folder.write(
        "both.pem",
        old.folder.read("ca.pem") + &new.folder.read("ca.pem"),
    );
    let provider = old.provider(&format!("--tls-ca={both}")).await;
    let identity = old.issue("a", &["bigfleet://shard/a"]);
    let trusting_both = Authority {
        path: both,
        ..Authority::new()
    };
    let steady = trusting_both.client(&provider, Some(identity.clone()));
    let is_over = Cell::new(false);
    let rounds = Cell::new(0);
    let load = async {
        while !is_over.get() {
            rounds.set(rounds.get() + 1);
            assert_eq!(create(&steady, "a", rounds.get()).await, Code::Ok);
            trusting_both
                .client(&provider, Some(identity.clone()))
                .get(SLOT)
                .await
                .unwrap();
        }
    };
    let rotation = async {
        new.issue("provider", &[]);
        // For a while the new certificate lies beside the old key.
        for file in ["provider.pem", "provider.key"] {
            old.folder.write(file, new.folder.read(file));
            let before = rounds.get();
            until("more load", async || rounds.get() > before + 5).await;
        }
        is_over.set(true);
    };
    tokio::join!(load, rotation);
    new.client(&provider, Some(new.issue("a", &["bigfleet://shard/a"])))
        .get(SLOT)
        .await
        .unwrap();
    assert!(
        old.client(&provider, Some(identity))
            .get(SLOT)
            .await
            .is_err()
    );
}

#[tokio::test]
async fn a_connection_is_closed_when_its_certificate_expires() {
    let authority = Authority::new();
    let provider = authority
        .provider(&format!("--tls-ca={}", authority.path))
        .await;
    let client = authority.client(
        &provider,
        Some(authority.issue("brief", &["bigfleet://shard/a"])),
    );
    client.get(SLOT).await.unwrap();
    until("its calls to fail", async || {
        client.get(SLOT).await.is_err()
    })
    .await;
}

#[tokio::test]
async fn the_real_backend_wants_mutual_tls_even_on_loopback_and_bad_files_are_named() {
    let simulator = Simulator::start().await;
    let authority = Authority::new();
    let (certificate, key) = authority.issue("provider", &[]);
    let one_way = format!("--tls-cert={certificate} --tls-key={key}");
    for flags in ["", &one_way] {
        let said = simulator
            .launch(flags)
            .without("--allow-unauthenticated")
            .refusal()
            .await;
        assert_has(
            &said,
            &[
                "any user of this machine",
                "--tls-ca",
                "bigfleet-ovh init",
                "--allow-unauthenticated",
            ],
        );
    }
    simulator
        .launch(&format!("{one_way} --tls-ca={}", authority.path))
        .without("--allow-unauth")
        .start()
        .await;
    assert_has(
        &simulator.launch("doctor --addr=:9000").run().await.out,
        &["warning  gRPC is plain text on :9000"],
    );

    let (certificate, _) = authority.issue("one", &[]);
    let (_, key) = authority.issue("two", &[]);
    assert_has(
        &simulator
            .launch(&format!("--tls-cert={certificate} --tls-key={key}"))
            .refusal()
            .await,
        &["--tls-key does not fit --tls-cert"],
    );
    assert_has(
        &simulator
            .launch(&format!("--tls-cert={key} --tls-key={key}"))
            .refusal()
            .await,
        &["holds no whole PEM certificate"],
    );
}
