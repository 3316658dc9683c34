//! Bootstrap tokens as a cluster keeps them, and the `cluster-info` in which kubeadm says how to
//! reach it.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{api::ObjectMeta, config::Kubeconfig};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use sha2::{Digest, Sha256};

use crate::domain::{
    ids::MachineId,
    join_token::{self, Discovery, JoinToken},
};

pub const NAMESPACE: &str = "kube-system";

pub fn secret_name(token_id: &str) -> String {
    format!("bootstrap-token-{token_id}")
}

pub fn secret(token: &JoinToken, machine: &MachineId) -> Secret {
    let expiration = (Timestamp::now() + join_token::LIFETIME)
        .strftime("%Y-%m-%dT%H:%M:%SZ")
        .to_string();
    let description = format!("Made by bigfleet-ovh for {machine}");
    let fields = [
        ("description", description.as_str()),
        ("token-id", token.id()),
        ("token-secret", token.secret()),
        ("expiration", &expiration),
        ("usage-bootstrap-authentication", "true"),
        ("usage-bootstrap-signing", "true"),
        (
            "auth-extra-groups",
            "system:bootstrappers:kubeadm:default-node-token",
        ),
    ];
    Secret {
        metadata: ObjectMeta {
            name: Some(secret_name(token.id())),
            ..ObjectMeta::default()
        },
        type_: Some("bootstrap.kubernetes.io/token".into()),
        string_data: Some(BTreeMap::from(
            fields.map(|(name, value)| (name.into(), value.into())),
        )),
        ..Secret::default()
    }
}

/// Our own kubeconfig may reach the API server by a route that the nodes lack, so we read
/// `cluster-info` instead.
pub fn discovery(cluster_info: &ConfigMap) -> Option<Discovery> {
    let yaml = cluster_info.data.as_ref()?.get("kubeconfig")?;
    let kubeconfig = Kubeconfig::from_yaml(yaml).ok()?;
    let cluster = kubeconfig.clusters.into_iter().next()?.cluster?;
    let server = url::Url::parse(&cluster.server?).ok()?;
    let pem = BASE64_STANDARD
        .decode(cluster.certificate_authority_data?)
        .ok()?;
    let hashes =
        CertificateDer::pem_slice_iter(&pem).map(|certificate| public_key_hash(&certificate.ok()?));
    Some(Discovery {
        api_server: format!("{}:{}", server.host_str()?, server.port_or_known_default()?),
        ca_cert_hashes: hashes.collect::<Option<_>>()?,
    })
}

fn public_key_hash(certificate: &CertificateDer<'_>) -> Option<String> {
    let public_key = webpki::EndEntityCert::try_from(certificate)
        .ok()?
        .subject_public_key_info();
    Some(format!(
        "sha256:{}",
        hex::encode(Sha256::digest(public_key))
    ))
}
