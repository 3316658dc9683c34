//! The names of the settings that make up credentials.

use std::collections::BTreeMap;

/// Settings by their variable's name, in lower case and without `OS_`.
pub type Settings = BTreeMap<String, String>;

/// The only settings that a file may leave to the environment.
pub const SECRETS: [&str; 3] = ["password", "application_credential_secret", "client_secret"];

const OTHER_SETTINGS: [&str; 30] = [
    "auth_url",
    "auth_type",
    "username",
    "user_id",
    "project_id",
    "project_name",
    "application_credential_id",
    "application_credential_name",
    "client_id",
    "identity_provider",
    "protocol",
    "discovery_endpoint",
    "access_token_endpoint",
    "access_token_type",
    "openid_scope",
    "user_domain_id",
    "user_domain_name",
    "project_domain_id",
    "project_domain_name",
    "domain_id",
    "domain_name",
    "default_domain_id",
    "default_domain_name",
    "region_name",
    "interface",
    "cacert",
    "cert",
    "key",
    "verify",
    "insecure",
];

/// One spelling for each setting. OVHcloud still says tenant for project.
pub fn canonical_name(name: &str) -> String {
    match name.to_lowercase().replace('-', "_").as_str() {
        "default_domain" => "default_domain_id".into(),
        "endpoint_type" => "interface".into(),
        "auth_plugin" => "auth_type".into(),
        "user_name" => "username".into(),
        name => name.replace("tenant_", "project_"),
    }
}

pub fn is_used(name: &str) -> bool {
    SECRETS.contains(&name) || OTHER_SETTINGS.contains(&name)
}

pub fn variable_name(setting: &str) -> String {
    format!("OS_{}", setting.to_uppercase())
}

/// The variables must be in order of name, so that `OS_PROJECT_*` comes before the older
/// `OS_TENANT_*`.
pub fn from_variables(variables: impl IntoIterator<Item = (String, String)>) -> Settings {
    trimmed(
        variables
            .into_iter()
            .filter_map(|(name, value)| Some((canonical_name(name.strip_prefix("OS_")?), value))),
    )
}

/// Keeps the first value of each setting that we use. A secret made with `echo` ends in a line
/// break.
pub fn trimmed(settings: impl IntoIterator<Item = (String, String)>) -> Settings {
    let mut kept = Settings::new();
    for (name, value) in settings.into_iter().filter(|(name, _)| is_used(name)) {
        let value = if SECRETS.contains(&name.as_str()) {
            value.trim_end_matches(['\r', '\n'])
        } else {
            value.trim()
        };
        if !value.is_empty() {
            kept.entry(name).or_insert_with(|| value.into());
        }
    }
    kept
}
