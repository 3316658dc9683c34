//! Turns the settings of one source into a sign-in request for Keystone.

use serde_json::{Value, json};
use url::Url;

use super::{
    Credentials,
    settings::{SECRETS, Settings, variable_name},
};

/// The settings that one source gives.
#[derive(Default)]
pub struct Identity {
    pub settings: Settings,
    /// The settings that the source gives but whose value we cannot know, each with the reason.
    pub unknown: Settings,
    pub origin: String,
    /// What the user should do about a setting that the source lacks.
    pub advice: String,
    pub is_one_file: bool,
}

impl Identity {
    /// A setting that cannot be known is an error, never a default.
    fn get(&self, name: &str) -> Result<Option<&str>, String> {
        if let Some(value) = self.settings.get(name) {
            return Ok(Some(value.as_str()));
        }
        let Some(why) = self.unknown.get(name) else {
            return Ok(None);
        };
        let or_export = if SECRETS.contains(&name) {
            ", or export it"
        } else {
            ""
        };
        Err(format!(
            "{} {why}; write {}'s value there{or_export}",
            self.origin,
            variable_name(name)
        ))
    }

    fn require(&self, name: &str) -> Result<&str, String> {
        self.get(name)?
            .ok_or_else(|| format!("{} is not set{}", variable_name(name), self.advice))
    }

    pub fn has_more_than_a_secret(&self) -> bool {
        self.settings
            .keys()
            .chain(self.unknown.keys())
            .any(|name| !SECRETS.contains(&name.as_str()))
    }

    fn is_application(&self) -> bool {
        let is_given =
            |name: &str| self.settings.contains_key(name) || self.unknown.contains_key(name);
        match self.settings.get("auth_type") {
            Some(kind) => kind.replace('_', "").contains("applicationcredential"),
            None => {
                is_given("application_credential_secret") || is_given("application_credential_id")
            }
        }
    }

    pub fn secret_name(&self) -> &'static str {
        if self.is_application() {
            "application_credential_secret"
        } else {
            "password"
        }
    }

    /// The domain of the user or of the project. A project with no domain of its own is taken to be
    /// in its user's domain.
    fn domain(&self, own: &str) -> Result<Value, String> {
        for kind in [own, "domain", "default_domain", "user_domain"] {
            for field in ["id", "name"] {
                if let Some(value) = self.get(&format!("{kind}_{field}"))? {
                    return Ok(json!({ field: value }));
                }
            }
        }
        Ok(json!({ "name": "Default" }))
    }

    fn user(&self) -> Result<Value, String> {
        if let Some(id) = self.get("user_id")? {
            return Ok(json!({ "id": id }));
        }
        let name = self.require("username")?;
        Ok(json!({ "name": name, "domain": self.domain("user_domain")? }))
    }

    fn project(&self) -> Result<Value, String> {
        if let Some(id) = self.get("project_id")? {
            return Ok(json!({ "id": id }));
        }
        let name = self.require("project_name")?;
        Ok(json!({ "name": name, "domain": self.domain("project_domain")? }))
    }

    /// An application credential has its own scope, and Keystone refuses a request that asks for a
    /// scope.
    fn application_auth(&self) -> Result<Value, String> {
        let id = self.get("application_credential_id")?;
        let name = self.get("application_credential_name");
        let mut credential = match (id, name) {
            (None, Ok(Some(name))) => json!({ "name": name, "user": self.user()? }),
            _ => json!({ "id": self.require("application_credential_id")? }),
        };
        credential["secret"] = self.require("application_credential_secret")?.into();
        let identity = json!({
            "methods": ["application_credential"],
            "application_credential": credential,
        });
        Ok(json!({ "identity": identity }))
    }

    fn password_auth(&self) -> Result<Value, String> {
        let mut user = self.user()?;
        user["password"] = self.require("password")?.into();
        let project = self.project()?;
        let identity = json!({ "methods": ["password"], "password": { "user": user } });
        Ok(json!({ "identity": identity, "scope": { "project": project } }))
    }

    pub fn into_credentials(self) -> Result<Credentials, String> {
        let tokens_url = tokens_url(self.require("auth_url")?)?;
        let auth = if self.is_application() {
            self.application_auth()?
        } else {
            self.password_auth()?
        };
        let interface = self
            .get("interface")?
            .unwrap_or("public")
            .trim_end_matches("URL")
            .into();
        // This fails if the source names a TLS file whose path we cannot know.
        for tls_file in ["cacert", "cert", "key"] {
            self.get(tls_file)?;
        }
        let Self {
            settings,
            origin,
            is_one_file,
            ..
        } = self;
        Ok(Credentials {
            tokens_url,
            request: json!({ "auth": auth }),
            interface,
            origin,
            is_one_file,
            settings,
        })
    }
}

fn tokens_url(auth_url: &str) -> Result<Url, String> {
    let root = auth_url
        .trim_end_matches('/')
        .trim_end_matches("/v3")
        .trim_end_matches("/v2.0");
    let url = Url::parse(&format!("{root}/v3/auth/tokens")).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https") && url.password().is_none())
        .ok_or_else(|| "OS_AUTH_URL is not a URL like https://auth.cloud.ovh.net/v3".into())
}
