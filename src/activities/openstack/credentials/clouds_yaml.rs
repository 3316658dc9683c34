//! Reads one cloud's entry from `clouds.yaml`, `secure.yaml` and `clouds-public.yaml`, as
//! openstacksdk merges them.
//!
//! Every value is read as text, since a project's name is 16 digits and may begin with 0.

use std::{
    collections::BTreeMap,
    fmt,
    marker::PhantomData,
    path::{Path, PathBuf},
};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor},
};

use super::settings::{Settings, canonical_name, is_used};
use crate::{
    activities::{files, yaml},
    domain::text,
};

const MAX_CLOUDS_SHOWN: usize = 10;

/// What a cloud's entry says. A setting in its `auth` block outranks the same setting beside the
/// block.
#[derive(Default)]
struct Entry {
    beside_auth: Settings,
    auth: Settings,
}

type Environment = BTreeMap<String, String>;

/// Returns the cloud's settings, and the path of the `clouds.yaml` that was read.
pub fn read_cloud(cloud: &str, environment: &Environment) -> Result<(Settings, PathBuf), String> {
    let mut folders = config_folders(environment);
    let path =
        path_variable(environment, "OS_CLIENT_CONFIG_FILE").or_else(|| find("clouds", &folders));
    let Some(path) = path else {
        let why = "there is no clouds.yaml here, in ~/.config/openstack or in /etc/openstack; \
                   set OS_CLIENT_CONFIG_FILE to its path";
        return Err(why.into());
    };
    let clouds = read_section(&path, "clouds", cloud)?;
    if let Some(folder) = path.parent() {
        folders.insert(0, folder.to_path_buf());
    }
    let secure_path =
        path_variable(environment, "OS_CLIENT_SECURE_FILE").or_else(|| find("secure", &folders));
    let secrets = read_entry(secure_path.as_deref(), "clouds", cloud)?;
    let mut entry = match (clouds.value, secrets) {
        (Some(entry), Some(secrets)) => entry.overlaid_with(secrets),
        (Some(entry), None) | (None, Some(entry)) => entry,
        (None, None) => {
            let names = text::list_up_to(&clouds.keys, MAX_CLOUDS_SHOWN);
            return Err(format!(
                "{} has no cloud {cloud:?}; it has [{names}]",
                path.display()
            ));
        }
    };
    let profile = entry.beside_auth.get("profile");
    if let Some(name) = profile.or(entry.beside_auth.get("cloud")) {
        let public_path = find("clouds-public", &folders);
        let public = read_entry(public_path.as_deref(), "public-clouds", name)?;
        entry = public
            .unwrap_or_else(|| built_in_profile(name))
            .overlaid_with(entry);
    }
    entry.beside_auth.extend(entry.auth);
    Ok((entry.beside_auth, path))
}

fn path_variable(environment: &Environment, name: &str) -> Option<PathBuf> {
    let value = environment.get(name).filter(|value| !value.is_empty());
    value.map(PathBuf::from)
}

/// The folders to search, in order.
fn config_folders(environment: &Environment) -> Vec<PathBuf> {
    let mut folders = vec![PathBuf::from(".")];
    if let Some(config_home) = path_variable(environment, "XDG_CONFIG_HOME") {
        folders.push(config_home.join("openstack"));
    }
    if let Some(home) = path_variable(environment, "HOME") {
        folders.push(home.join(".config/openstack"));
    }
    folders.push(PathBuf::from("/etc/xdg/openstack"));
    folders.push(PathBuf::from("/etc/openstack"));
    folders
}

fn built_in_profile(name: &str) -> Entry {
    let auth_url = match name {
        "ovh" => "https://auth.cloud.ovh.net/v3",
        "ovh-us" => "https://auth.cloud.ovh.us/v3",
        _ => return Entry::default(),
    };
    Entry {
        beside_auth: [("auth_url".into(), auth_url.into())].into(),
        auth: Settings::new(),
    }
}

fn find(stem: &str, folders: &[PathBuf]) -> Option<PathBuf> {
    let in_folder = |folder: &PathBuf| {
        ["yaml", "yml", "json"].map(|ending| folder.join(format!("{stem}.{ending}")))
    };
    folders
        .iter()
        .flat_map(in_folder)
        .find(|path| path.is_file())
}

fn read_entry(path: Option<&Path>, section: &str, name: &str) -> Result<Option<Entry>, String> {
    match path {
        Some(path) => Ok(read_section(path, section, name)?.value),
        None => Ok(None),
    }
}

/// The parser's own message would show the lines around the fault, which may hold a password.
fn read_section(path: &Path, section: &str, name: &str) -> Result<Picked<Entry>, String> {
    let text = files::read_text(path)?;
    let invalid = |line| {
        format!(
            "{} {}",
            path.display(),
            yaml::syntax_error_message(&text, line)
        )
    };
    let text = yaml::repair(&text).map_err(invalid)?;
    let wanted = Pick {
        key: section,
        value: Pick {
            key: name,
            value: PhantomData::<Entry>,
        },
    };
    let picked = serde_saphyr::with_deserializer_from_str_with_options(
        &text,
        yaml::lenient_options(),
        |from| wanted.deserialize(from),
    );
    let file = picked.map_err(|error| {
        let line = error
            .location()
            .and_then(|location| location.line().try_into().ok());
        invalid(line.unwrap_or(1))
    })?;
    Ok(file.value.unwrap_or_default())
}

impl Entry {
    fn overlaid_with(mut self, more: Self) -> Self {
        self.beside_auth.extend(more.beside_auth);
        self.auth.extend(more.auth);
        self
    }
}

/// Reads one key's value from a mapping, so that nothing under the other keys can be in the way.
#[derive(Clone, Copy)]
struct Pick<'a, S> {
    key: &'a str,
    value: S,
}

#[derive(Default)]
struct Picked<T> {
    /// Every key of the mapping.
    keys: Vec<String>,
    /// The value of the wanted key, if the mapping has that key.
    value: Option<T>,
}

impl<'de, S: DeserializeSeed<'de> + Copy> DeserializeSeed<'de> for Pick<'_, S> {
    type Value = Picked<S::Value>;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Self::Value, D::Error> {
        from.deserialize_map(self)
    }
}

impl<'de, S: DeserializeSeed<'de> + Copy> Visitor<'de> for Pick<'_, S> {
    type Value = Picked<S::Value>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("names and values")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut keys = Vec::new();
        let mut picked = None;
        while let Some(key) = map.next_key::<String>()? {
            if key == self.key {
                picked = Some(map.next_value_seed(self.value)?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
            keys.push(key);
        }
        Ok(Picked {
            keys,
            value: picked,
        })
    }
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Entry {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a cloud's settings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            let name = canonical_name(&key);
            if name == "auth" {
                let auth = map.next_value::<Option<Self>>()?;
                self.auth = auth.unwrap_or_default().beside_auth;
            } else if name == "region_name" {
                // The value may be a list, which we ignore.
                let region = map.next_value::<serde_json::Value>()?;
                if let Some(region) = region.as_str() {
                    self.beside_auth.insert(name, region.into());
                }
            } else if is_used(&name) || name == "profile" || name == "cloud" {
                if let Some(value) = map.next_value::<Option<String>>()? {
                    self.beside_auth.insert(name, value);
                }
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}
