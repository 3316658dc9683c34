//! Takes OpenStack credentials from the one place where their owner keeps them.
//!
//! Files are read again for each sign-in, so a secret can be rotated while we run.
//! No message here quotes a file.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use url::Url;

use super::{
    clouds_yaml, openrc,
    settings::{SECRETS, Settings, from_variables, trimmed, variable_name},
};
use crate::{activities::files, domain::ids::Region};

#[derive(Clone, Default)]
pub struct CredentialSource {
    /// The process's variables.
    pub environment: BTreeMap<String, String>,
    /// An entry of `clouds.yaml`.
    pub cloud: Option<String>,
    /// An openrc file, or a folder with a file for each variable.
    pub path: Option<PathBuf>,
}

pub struct Credentials {
    pub tokens_url: Url,
    /// Keystone's request body. It holds the secret.
    pub request: Value,
    pub interface: String,
    /// Where they came from, for a person to read.
    pub origin: String,
    /// Whether `--os-credentials` has them all.
    pub is_one_file: bool,
    settings: Settings,
}

/// What one source says.
#[derive(Default)]
struct Gathered {
    settings: Settings,
    /// Why each of these settings, which it does give, cannot be known.
    unknown: Settings,
    origin: String,
    /// What to do about a setting that it lacks.
    advice: String,
    is_one_file: bool,
}

impl CredentialSource {
    pub fn new(cloud: Option<String>, path: Option<PathBuf>) -> Self {
        let variables = env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Self {
            environment: variables.collect(),
            cloud,
            path,
        }
    }

    /// Half of one identity with half of another would sign in to the wrong project, so it comes from one source. Only
    /// its secret may be kept apart: in a file that has nothing else, or in the variables if a file lacks it.
    pub fn load(&self) -> Result<Credentials, String> {
        let file = self
            .path
            .as_deref()
            .map(|path| self.read_path(path))
            .transpose()?;
        let (mut identity, secret_file) = match file {
            Some(file) if file.has_more_than_a_secret() => (file, None),
            other => (self.cloud_or_variables()?, other),
        };
        let name = identity.secret_name();
        let variables = Some(self.variables()).filter(|_| !identity.settings.contains_key(name));
        if let Some(keeper) = secret_file
            .into_iter()
            .chain(variables)
            .find(|it| it.settings.contains_key(name))
        {
            identity
                .settings
                .insert(name.into(), keeper.settings[name].clone());
            identity.origin = format!(
                "{}, with its secret from {}",
                identity.origin, keeper.origin
            );
            identity.is_one_file = false;
        }
        identity.into_credentials()
    }

    fn variables(&self) -> Gathered {
        Gathered {
            settings: from_variables(self.environment.clone()),
            origin: "the OS_* variables".into(),
            advice: "; source the project's openrc file, or give --os-cloud or --os-credentials"
                .into(),
            ..Gathered::default()
        }
    }

    fn cloud_or_variables(&self) -> Result<Gathered, String> {
        let Some(cloud) = &self.cloud else {
            return Ok(self.variables());
        };
        let (settings, path) = clouds_yaml::settings(cloud, &self.environment)?;
        let origin = format!("cloud {cloud:?} in {}", path.display());
        let advice = format!(" by {origin}; add it under auth there, or in secure.yaml");
        Ok(Gathered {
            settings: trimmed(settings),
            origin,
            advice,
            ..Gathered::default()
        })
    }

    fn read_path(&self, path: &Path) -> Result<Gathered, String> {
        let origin = path.display().to_string();
        let variables = if path.is_dir() {
            read_folder(path)?
        } else {
            let mut others = self.environment.clone();
            others.retain(|name, _| !name.starts_with("OS_"));
            openrc::variables(&files::text(path)?, others)
                .map_err(|why| format!("{origin} {why}"))?
        };
        if !variables.keys().any(|name| name.starts_with("OS_")) {
            return Err(format!(
                "{origin} sets no OS_* variable; is it the project's openrc file?"
            ));
        }
        let known = variables
            .iter()
            .filter_map(|(name, value)| Some((name.clone(), value.clone().ok()?)));
        let unknown = variables
            .iter()
            .filter_map(|(name, value)| Some((name.clone(), value.clone().err()?)));
        let advice = format!(" in {origin}; write it there");
        Ok(Gathered {
            settings: from_variables(known),
            unknown: from_variables(unknown),
            origin,
            advice,
            is_one_file: true,
        })
    }
}

fn read_folder(folder: &Path) -> Result<BTreeMap<String, openrc::Value>, String> {
    let entries = fs::read_dir(folder)
        .map_err(|error| format!("cannot read {}: {error}", folder.display()))?;
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    names
        .filter(|name| name.starts_with("OS_"))
        .map(|name| Ok((name.clone(), Ok(files::text(&folder.join(name))?))))
        .collect()
}

impl Gathered {
    /// A setting that cannot be known is an error, never a default.
    fn get(&self, name: &str) -> Result<Option<&str>, String> {
        let Some(why) = self
            .unknown
            .get(name)
            .filter(|_| !self.settings.contains_key(name))
        else {
            return Ok(self.settings.get(name).map(String::as_str));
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

    fn need(&self, name: &str) -> Result<&str, String> {
        self.get(name)?
            .ok_or_else(|| format!("{} is not set{}", variable_name(name), self.advice))
    }

    fn has_more_than_a_secret(&self) -> bool {
        self.settings
            .keys()
            .chain(self.unknown.keys())
            .any(|name| !SECRETS.contains(&&**name))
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

    fn secret_name(&self) -> &'static str {
        if self.is_application() {
            "application_credential_secret"
        } else {
            "password"
        }
    }

    /// The user's or the project's. A project with none of its own is taken to be in its user's.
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
        Ok(match self.get("user_id")? {
            Some(id) => json!({ "id": id }),
            None => {
                json!({ "name": self.need("username")?, "domain": self.domain("user_domain")? })
            }
        })
    }

    /// It carries its own scope, and Keystone refuses one that asks for any.
    fn as_application(&self) -> Result<Value, String> {
        let mut credential = match (
            self.get("application_credential_id")?,
            self.get("application_credential_name"),
        ) {
            (None, Ok(Some(name))) => json!({ "name": name, "user": self.user()? }),
            _ => json!({ "id": self.need("application_credential_id")? }),
        };
        credential["secret"] = self.need("application_credential_secret")?.into();
        Ok(
            json!({ "identity": { "methods": ["application_credential"], "application_credential": credential } }),
        )
    }

    fn as_user(&self) -> Result<Value, String> {
        let mut user = self.user()?;
        user["password"] = self.need("password")?.into();
        let project = match self.get("project_id")? {
            Some(id) => json!({ "id": id }),
            None => {
                json!({ "name": self.need("project_name")?, "domain": self.domain("project_domain")? })
            }
        };
        let identity = json!({ "methods": ["password"], "password": { "user": user } });
        Ok(json!({ "identity": identity, "scope": { "project": project } }))
    }

    fn into_credentials(self) -> Result<Credentials, String> {
        let tokens_url = tokens_url(self.need("auth_url")?)?;
        let auth = if self.is_application() {
            self.as_application()?
        } else {
            self.as_user()?
        };
        let interface = self
            .get("interface")?
            .unwrap_or("public")
            .trim_end_matches("URL")
            .into();
        self.get("cacert")?;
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

impl Credentials {
    /// `cacert`, `cert` or `key`.
    pub fn file(&self, setting: &str) -> Option<&Path> {
        self.settings.get(setting).map(Path::new)
    }

    /// Only `init` looks at it.
    pub fn region(&self) -> Option<Region> {
        self.settings
            .get("region_name")
            .map(|name| Region::new(name.to_uppercase()))
    }

    pub fn asks_to_skip_verification(&self) -> bool {
        let says = |name: &str, words: [&str; 3]| {
            self.settings
                .get(name)
                .is_some_and(|value| words.contains(&&*value.to_lowercase()))
        };
        says("verify", ["false", "no", "0"]) || says("insecure", ["true", "yes", "1"])
    }

    /// With the secret in it.
    pub fn as_openrc(&self) -> String {
        let line = |(name, value): (&String, &String)| {
            let path = ["cacert", "cert", "key"]
                .contains(&&**name)
                .then(|| std::path::absolute(value).ok())
                .flatten();
            let value = path.map_or(value.clone(), |path| path.to_string_lossy().into());
            format!(
                "export {}='{}'\n",
                variable_name(name),
                value.replace('\'', r"'\''")
            )
        };
        self.settings.iter().map(line).collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    const OPENRC: &str = "#!/bin/bash\r\nexport OS_AUTH_URL=https://auth.cloud.ovh.net/\r\n\
        export OS_USER_DOMAIN_NAME=${OS_USER_DOMAIN_NAME:-\"Default\"}\r\nexport \
        OS_TENANT_NAME=\"0123456789012345\"\r\n\
        export OS_USERNAME=\"user-a\" # comment\r\nread -sr OS_PASSWORD_INPUT\r\nexport \
        OS_PASSWORD=$OS_PASSWORD_INPUT\r\n\
        if [ -z \"$OS_REGION_NAME\" ]; then unset OS_REGION_NAME; fi\r\n";

    fn source(variables: &[(&str, &str)]) -> CredentialSource {
        let environment = variables
            .iter()
            .map(|(name, value)| ((*name).into(), (*value).into()))
            .collect();
        CredentialSource {
            environment,
            ..CredentialSource::default()
        }
    }

    fn expected() -> Value {
        let user =
            json!({ "name": "user-a", "domain": { "name": "Default" }, "password": " p w " });
        let project = json!({ "name": "0123456789012345", "domain": { "name": "Default" } });
        json!({
            "auth": { "identity": { "methods": ["password"], "password": { "user": user } },
            "scope": { "project": project } }
        })
    }

    #[test]
    fn an_openrc_takes_its_password_from_the_environment_and_not_its_project() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("openrc.sh"), OPENRC).unwrap();
        let variables = source(&[("OS_PASSWORD", " p w \n"), ("OS_PROJECT_ID", "another")]);
        let credentials = CredentialSource {
            path: Some(folder.path().join("openrc.sh")),
            ..variables
        }
        .load()
        .unwrap();
        assert_eq!(
            credentials.tokens_url.as_str(),
            "https://auth.cloud.ovh.net/v3/auth/tokens"
        );
        assert_eq!(credentials.request, expected());
    }

    #[test]
    fn an_openrc_that_runs_another_file_is_refused_since_that_could_name_another_project() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("openrc.sh");
        for line in [
            "source other.sh",
            "[ -f other.sh ] && . ./other.sh",
            "eval \"$(cat other.sh)\"",
        ] {
            fs::write(&path, format!("{OPENRC}{line}\n")).unwrap();
            let source = CredentialSource {
                path: Some(path.clone()),
                ..source(&[("OS_PASSWORD", "word")])
            };
            assert!(
                source
                    .load()
                    .err()
                    .unwrap()
                    .contains("line 9: it runs another file")
            );
        }
    }

    #[test]
    fn clouds_yaml_keeps_a_leading_zero_and_merges_secure_yaml() {
        let folder = tempfile::tempdir().unwrap();
        let clouds = "clouds:\n  ovh:\n    profile: ovh\n    identity_api_version: 3\n    regions:\n      - name: \
         GRA11\n      - SBG5\n    \
            auth:\n      username: user-a\n      tenant_name: 0123456789012345\n";
        fs::write(folder.path().join("clouds.yaml"), clouds).unwrap();
        fs::write(
            folder.path().join("secure.yaml"),
            "clouds: {ovh: {auth: {password: ' p w '}}}",
        )
        .unwrap();
        let variables = source(&[(
            "OS_CLIENT_CONFIG_FILE",
            folder.path().join("clouds.yaml").to_str().unwrap(),
        )]);
        let credentials = CredentialSource {
            cloud: Some("ovh".into()),
            ..variables.clone()
        }
        .load()
        .unwrap();
        assert_eq!(
            credentials.tokens_url.as_str(),
            "https://auth.cloud.ovh.net/v3/auth/tokens"
        );
        assert_eq!(credentials.request, expected());

        let error = CredentialSource {
            cloud: Some("ohv".into()),
            ..variables
        }
        .load()
        .err()
        .unwrap();
        assert!(
            error.contains("has no cloud \"ohv\"") && error.contains("ovh"),
            "{error}"
        );
    }

    #[test]
    fn an_application_credential_never_asks_for_a_scope() {
        let variables = [
            ("OS_AUTH_URL", "http://keystone/v3/"),
            ("OS_TENANT_ID", "t"),
            ("OS_APPLICATION_CREDENTIAL_ID", "a"),
            ("OS_APPLICATION_CREDENTIAL_SECRET", "s"),
        ];
        let request = source(&variables).load().unwrap().request;
        assert_eq!(
            request["auth"]["identity"]["application_credential"],
            json!({ "id": "a", "secret": "s" })
        );
        assert_eq!(request["auth"].get("scope"), None);
        assert!(
            source(&variables[..3])
                .load()
                .err()
                .unwrap()
                .contains("OS_APPLICATION_CREDENTIAL_SECRET is not set")
        );
    }
}
