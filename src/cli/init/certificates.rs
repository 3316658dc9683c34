//! A CA of this installation's own, and the certificates of its provider and shards.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow, bail};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, SanType,
};

use super::folder::{Folder, SECRETS};
use crate::{activities::files, cli::output::say, domain::shards::BY_HAND};

const DAY: Duration = Duration::from_hours(24);
const VALID_DAYS: u32 = 5 * 365;

/// The id goes into a file's name, and into a URI.
pub fn shard_id(id: &str) -> Result<String, String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    if id.is_empty() || !id.chars().all(is_allowed) {
        return Err("use letters, digits, dots, dashes and underscores".into());
    }
    Ok(id.into())
}

/// Returns the name of a shard's certificate and key, without the extension.
fn shard_file(id: &str) -> String {
    format!("shard-{}", id.trim_start_matches("shard-"))
}

pub fn ensure_distinct_files(shards: &[String]) -> Result<()> {
    let mut shard_of_file = HashMap::new();
    for id in shards {
        if let Some(other) = shard_of_file.insert(shard_file(id), id)
            && other != id
        {
            bail!(
                "the shards {other} and {id} would share the file {}.crt; rename one of them",
                shard_file(id)
            );
        }
    }
    Ok(())
}

/// If the folder already has a CA, that CA signs the missing certificates.
pub fn make(
    folder: &mut Folder,
    address: &str,
    more_names: &[String],
    shards: &[String],
) -> Result<()> {
    let key = load_or_make_ca_key(folder)?;
    let mut authority = parameters("bigfleet-ovh CA", Vec::new())?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let ca = folder.add_secret("ca.crt", &authority.self_signed(&key)?.pem())?;
    let issuer = Issuer::new(authority, key);

    let issue = |file: &str, parameters: &CertificateParams| {
        let key = KeyPair::generate()?;
        folder.add_secret(&format!("{file}.key"), &key.serialize_pem())?;
        folder.add_secret(
            &format!("{file}.crt"),
            &parameters.signed_by(&key, &issuer)?.pem(),
        )
    };
    let mut server = parameters("bigfleet-ovh", provider_names(address, more_names))?;
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let certificate = issue("tls", &server)?;
    for id in shards {
        issue(&shard_file(id), &shard_parameters(id)?)?;
    }
    issue(BY_HAND, &shard_parameters(BY_HAND)?)?;
    folder.set_path("tls-ca", &ca)?;
    folder.set_path("tls-key", &certificate.with_extension("key"))?;
    folder.set_path("tls-cert", &certificate)?;
    let secrets = folder.path(SECRETS);
    let shards = shards.join(", ");
    say!(
        "{} has a CA, and certificates for five years: the provider's, and one for {shards}.",
        secrets.display()
    );
    Ok(())
}

fn load_or_make_ca_key(folder: &Folder) -> Result<KeyPair> {
    let path = folder.add_secret("ca.key", &KeyPair::generate()?.serialize_pem())?;
    let pem = files::read_text(&path).map_err(|why| anyhow!(why))?;
    KeyPair::from_pem(&pem).with_context(|| {
        format!(
            "{} holds no key of ours; choose another --dir",
            path.display()
        )
    })
}

fn shard_parameters(id: &str) -> Result<CertificateParams> {
    let mut client = parameters(id, Vec::new())?;
    client.subject_alt_names = vec![SanType::URI(format!("bigfleet://shard/{id}").try_into()?)];
    client.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    Ok(client)
}

fn provider_names(address: &str, more: &[String]) -> Vec<String> {
    let host = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    let (bound, _port) = address.rsplit_once(':').unwrap_or_default();
    let bound = bound.trim_matches(['[', ']']);
    let mut names: Vec<_> = ["localhost", "127.0.0.1", "::1", &host, bound]
        .map(String::from)
        .into();
    names.retain(|name| !matches!(name.as_str(), "" | "0.0.0.0" | "::"));
    names.extend_from_slice(more);
    names.sort();
    names.dedup();
    names
}

fn parameters(common_name: &str, names: Vec<String>) -> Result<CertificateParams> {
    let mut parameters = CertificateParams::new(names)
        .context("a --tls-name is neither a host's name nor an address")?;
    parameters
        .distinguished_name
        .push(DnType::CommonName, common_name);
    // A shard's clock may be behind ours.
    parameters.not_before = (SystemTime::now() - DAY).into();
    parameters.not_after = (SystemTime::now() + DAY * VALID_DAYS).into();
    Ok(parameters)
}
