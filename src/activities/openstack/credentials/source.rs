//! Finds the credentials: in an openrc file, a folder, `clouds.yaml` or the `OS_*` variables.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
};

use super::{
    Credentials, clouds_yaml,
    identity::Identity,
    openrc,
    settings::{from_variables, trimmed},
};
use crate::activities::files;

#[derive(Clone, Default)]
pub struct CredentialSource {
    /// The process's variables.
    pub environment: BTreeMap<String, String>,
    /// An entry of `clouds.yaml`.
    pub cloud: Option<String>,
    /// An openrc file, or a folder with a file for each variable.
    pub path: Option<PathBuf>,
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

    /// Half of one identity with half of another would sign in to the wrong project, so an identity
    /// comes from one source. Only the secret may be kept apart: in a file that has nothing else,
    /// or in the variables if a file lacks the secret.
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
        let mut secret_source = secret_file.filter(|file| file.settings.contains_key(name));
        if secret_source.is_none() && !identity.settings.contains_key(name) {
            secret_source = Some(self.variables());
        }
        if let Some(source) = secret_source
            && let Some(secret) = source.settings.get(name)
        {
            identity.settings.insert(name.into(), secret.clone());
            identity.origin = format!(
                "{}, with its secret from {}",
                identity.origin, source.origin
            );
            identity.is_one_file = false;
        }
        identity.into_credentials()
    }

    fn variables(&self) -> Identity {
        Identity {
            settings: from_variables(self.environment.clone()),
            origin: "the OS_* variables".into(),
            advice: "; source the project's openrc file, or give --os-cloud or --os-credentials"
                .into(),
            ..Identity::default()
        }
    }

    fn cloud_or_variables(&self) -> Result<Identity, String> {
        let Some(cloud) = &self.cloud else {
            return Ok(self.variables());
        };
        let (settings, path) = clouds_yaml::read_cloud(cloud, &self.environment)?;
        let origin = format!("cloud {cloud:?} in {}", path.display());
        let advice = format!(" by {origin}; add it under auth there, or in secure.yaml");
        Ok(Identity {
            settings: trimmed(settings),
            origin,
            advice,
            ..Identity::default()
        })
    }

    fn read_path(&self, path: &Path) -> Result<Identity, String> {
        let origin = path.display().to_string();
        let variables = if path.is_dir() {
            read_folder(path)?
        } else {
            let mut others = self.environment.clone();
            others.retain(|name, _| !name.starts_with("OS_"));
            openrc::variables(&files::read_text(path)?, others)
                .map_err(|why| format!("{origin} {why}"))?
        };
        if !variables.keys().any(|name| name.starts_with("OS_")) {
            return Err(format!(
                "{origin} sets no OS_* variable; is it the project's openrc file?"
            ));
        }
        let mut known = Vec::new();
        let mut unknown = Vec::new();
        for (name, value) in variables {
            match value {
                Ok(text) => known.push((name, text)),
                Err(why) => unknown.push((name, why)),
            }
        }
        let advice = format!(" in {origin}; write it there");
        Ok(Identity {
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
    let mut variables = BTreeMap::new();
    for name in names.filter(|name| name.starts_with("OS_")) {
        let text = files::read_text(&folder.join(&name))?;
        variables.insert(name, Ok(text));
    }
    Ok(variables)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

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
        let identity = json!({ "methods": ["password"], "password": { "user": user } });
        json!({ "auth": { "identity": identity, "scope": { "project": project } } })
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
    fn an_openrc_whose_tls_file_comes_from_a_command_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("openrc.sh");
        for variable in ["OS_CACERT", "OS_CERT", "OS_KEY"] {
            fs::write(&path, format!("{OPENRC}export {variable}=$(find-it)\n")).unwrap();
            let source = CredentialSource {
                path: Some(path.clone()),
                ..source(&[("OS_PASSWORD", "word")])
            };
            let error = source.load().err().expect(variable);
            assert!(
                error.contains(&format!("write {variable}'s value")),
                "{error}"
            );
        }
    }

    #[test]
    fn clouds_yaml_keeps_a_leading_zero_and_merges_secure_yaml() {
        let folder = tempfile::tempdir().unwrap();
        let clouds = "clouds:\n  ovh:\n    profile: ovh\n    identity_api_version: 3\n    \
            regions:\n      - name: GRA11\n      - SBG5\n    \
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
