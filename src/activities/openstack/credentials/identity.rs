//! Turns the settings of one source into a sign-in request for Keystone.

use serde_json::{Value, json};
use url::Url;

use super::{
    Credentials, ServiceAccount, TokenEndpoint,
    settings::{SECRETS, Settings, variable_name},
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    Password,
    ApplicationCredential,
    ServiceAccount,
}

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

    fn method(&self) -> Method {
        let is_given =
            |name: &str| self.settings.contains_key(name) || self.unknown.contains_key(name);
        match self
            .settings
            .get("auth_type")
            .map(|kind| kind.replace('_', ""))
        {
            Some(kind) if kind.contains("applicationcredential") => Method::ApplicationCredential,
            Some(kind) if kind.contains("oidcclientcredentials") => Method::ServiceAccount,
            None if is_given("application_credential_secret")
                || is_given("application_credential_id") =>
            {
                Method::ApplicationCredential
            }
            None if is_given("client_id") && !is_given("username") && !is_given("user_id") => {
                Method::ServiceAccount
            }
            _ => Method::Password,
        }
    }

    pub fn secret_name(&self) -> &'static str {
        match self.method() {
            Method::Password => "password",
            Method::ApplicationCredential => "application_credential_secret",
            Method::ServiceAccount => "client_secret",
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

    /// The defaults are those of the `openstack` command.
    fn service_account(&self, tokens_url: &Url) -> Result<ServiceAccount, String> {
        let url_of = |name| {
            web_url(self.require(name)?)
                .ok_or_else(|| format!("{} is not an https URL", variable_name(name)))
        };
        let token_endpoint = match self.get("access_token_endpoint")? {
            Some(_) => TokenEndpoint::At(url_of("access_token_endpoint")?),
            None => TokenEndpoint::NamedBy(url_of("discovery_endpoint")?),
        };
        let provider = self.require("identity_provider")?;
        let protocol = self.require("protocol")?;
        let mut federation_url = tokens_url.clone();
        federation_url
            .path_segments_mut()
            .expect("it is a web URL")
            .pop()
            .pop()
            .extend([
                "OS-FEDERATION",
                "identity_providers",
                provider,
                "protocols",
                protocol,
                "auth",
            ]);
        Ok(ServiceAccount {
            client_id: self.require("client_id")?.into(),
            client_secret: self.require("client_secret")?.into(),
            token_endpoint,
            scope: self.get("openid_scope")?.unwrap_or("openid profile").into(),
            token_type: self
                .get("access_token_type")?
                .unwrap_or("access_token")
                .into(),
            federation_url,
        })
    }

    pub fn into_credentials(self) -> Result<Credentials, String> {
        let tokens_url = tokens_url(self.require("auth_url")?)?;
        let (auth, service_account) = match self.method() {
            Method::Password => (self.password_auth()?, None),
            Method::ApplicationCredential => (self.application_auth()?, None),
            Method::ServiceAccount => (
                json!({ "scope": { "project": self.project()? } }),
                Some(self.service_account(&tokens_url)?),
            ),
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
            service_account,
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
    web_url(&format!("{root}/v3/auth/tokens"))
        .ok_or_else(|| "OS_AUTH_URL is not a URL like https://auth.cloud.ovh.net/v3".into())
}

/// Messages show these URLs, so none may hold a password.
fn web_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    (matches!(url.scheme(), "http" | "https") && url.password().is_none()).then_some(url)
}
