//! Takes OpenStack credentials from the one place where their owner keeps them.
//!
//! Files are read again for each sign-in, so a secret can be rotated while we run.
//! No message here quotes a file.

mod clouds_yaml;
mod identity;
pub mod openrc;
mod settings;
mod source;

use std::path::{self, Path};

use rustls::pki_types::CertificateDer;
use serde_json::Value;
use url::Url;

use self::settings::{Settings, variable_name};
pub use self::source::CredentialSource;
use crate::{
    activities::{expiry, files},
    domain::{Millis, access::Expiry, ids::Region},
};

/// The settings whose value is the path of a file.
const FILE_SETTINGS: [&str; 3] = ["cacert", "cert", "key"];

pub struct Credentials {
    pub tokens_url: Url,
    /// Keystone's request body. It holds the secret.
    pub request: Value,
    /// With this, `request` has only the scope, and the account must first get a token.
    pub service_account: Option<ServiceAccount>,
    pub interface: String,
    /// Where the credentials came from, for a person to read.
    pub origin: String,
    /// Whether `--os-credentials` holds every setting.
    pub is_one_file: bool,
    settings: Settings,
}

/// An OpenID Connect client, whose token Keystone takes in place of a password.
pub struct ServiceAccount {
    pub client_id: String,
    pub client_secret: String,
    pub token_endpoint: TokenEndpoint,
    pub scope: String,
    /// The field of the endpoint's answer that has the token.
    pub token_type: String,
    /// Where Keystone takes that token.
    pub federation_url: Url,
}

pub enum TokenEndpoint {
    At(Url),
    /// The discovery document at this URL names it.
    NamedBy(Url),
}

impl Credentials {
    /// The path that one of `FILE_SETTINGS` names.
    pub fn file(&self, setting: &str) -> Option<&Path> {
        self.settings.get(setting).map(Path::new)
    }

    pub fn certificate_expiries(&self) -> Vec<Expiry> {
        let of_file = |setting: &str, read: fn(&[CertificateDer<'_>]) -> Option<Millis>| {
            let path = self.file(setting)?;
            let at = read(&expiry::certificates_in(
                files::read_text(path).ok()?.as_bytes(),
            ))?;
            Some(Expiry {
                what: format!(
                    "the certificate in {} {}",
                    variable_name(setting),
                    path.display()
                ),
                at,
            })
        };
        [
            of_file("cert", expiry::of_chain),
            of_file("cacert", expiry::of_authorities),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    /// Only `init` uses the region of the credentials.
    pub fn region(&self) -> Option<Region> {
        self.settings
            .get("region_name")
            .map(|name| Region::new(name.to_uppercase()))
    }

    pub fn asks_to_skip_verification(&self) -> bool {
        let is_one_of = |name: &str, words: [&str; 3]| {
            self.settings
                .get(name)
                .is_some_and(|value| words.contains(&&*value.to_lowercase()))
        };
        is_one_of("verify", ["false", "no", "0"]) || is_one_of("insecure", ["true", "yes", "1"])
    }

    /// The text of an openrc file, which includes the secret.
    pub fn as_openrc(&self) -> String {
        self.settings
            .iter()
            .map(|(name, value)| export_line(name, value))
            .collect()
    }
}

fn export_line(setting: &str, value: &str) -> String {
    let value = if FILE_SETTINGS.contains(&setting)
        && let Ok(absolute) = path::absolute(value)
    {
        absolute.to_string_lossy().into_owned()
    } else {
        value.to_owned()
    };
    let quoted = value.replace('\'', r"'\''");
    format!("export {}='{quoted}'\n", variable_name(setting))
}
