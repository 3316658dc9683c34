//! Reads one cloud's entry from `clouds.yaml`, `secure.yaml` and `clouds-public.yaml`, as openstacksdk merges them.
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

use super::settings::{Settings, is_used, usual_name};
use crate::{
    activities::{files, yaml},
    domain::text,
};

/// What a cloud's entry says. A setting in its `auth` block outranks one beside it.
#[derive(Default)]
struct Entry {
    beside_auth: Settings,
    auth: Settings,
}

/// One entry of one of a file's sections, and the names of all.
#[derive(Default)]
struct Section {
    names: Vec<String>,
    entry: Option<Entry>,
}

/// Gives the file that has the cloud, too.
pub fn settings(
    cloud: &str,
    environment: &BTreeMap<String, String>,
) -> Result<(Settings, PathBuf), String> {
    let variable = |name: &str| {
        environment
            .get(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let homes = [
        variable("XDG_CONFIG_HOME"),
        variable("HOME").map(|home| home.join(".config")),
    ];
    let mut folders = vec![PathBuf::from(".")];
    folders.extend(
        homes
            .into_iter()
            .flatten()
            .chain(["/etc/xdg".into(), "/etc".into()])
            .map(|it| it.join("openstack")),
    );

    let path = variable("OS_CLIENT_CONFIG_FILE").or_else(|| find("clouds", &folders)).ok_or(
        "there is no clouds.yaml here, in ~/.config/openstack or in /etc/openstack; set OS_CLIENT_CONFIG_FILE to \
         its path",
    )?;
    let clouds = read(&path, "clouds", cloud)?;
    folders.splice(0..0, path.parent().map(Path::to_path_buf));
    let entry_in = |path: Option<PathBuf>, section, name: &str| match path {
        Some(path) => read(&path, section, name).map(|section| section.entry),
        None => Ok(None),
    };
    let secrets = entry_in(
        variable("OS_CLIENT_SECURE_FILE").or_else(|| find("secure", &folders)),
        "clouds",
        cloud,
    )?;
    let mut entry = clouds
        .entry
        .into_iter()
        .chain(secrets)
        .reduce(Entry::overlaid_with)
        .ok_or_else(|| {
            format!(
                "{} has no cloud {cloud:?}; it has [{}]",
                path.display(),
                text::some_of(&clouds.names, 10)
            )
        })?;
    if let Some(name) = entry
        .beside_auth
        .get("profile")
        .or(entry.beside_auth.get("cloud"))
    {
        let public = entry_in(find("clouds-public", &folders), "public-clouds", name)?;
        entry = public
            .unwrap_or_else(|| built_in_profile(name))
            .overlaid_with(entry);
    }
    entry.beside_auth.extend(entry.auth);
    Ok((entry.beside_auth, path))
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

/// The parser's own message would show the lines around the fault, which may hold a password.
fn read(path: &Path, section: &str, name: &str) -> Result<Section, String> {
    let text = files::text(path)?;
    let invalid = |line| format!("{} {}", path.display(), yaml::complaint(&text, line));
    let text = yaml::repaired(&text).map_err(invalid)?;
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
    let (_, section) = picked.map_err(|error| {
        invalid(
            error
                .location()
                .and_then(|at| at.line().try_into().ok())
                .unwrap_or(1),
        )
    })?;
    Ok(section
        .map(|(names, entry)| Section { names, entry })
        .unwrap_or_default())
}

impl Entry {
    fn overlaid_with(mut self, more: Self) -> Self {
        self.beside_auth.extend(more.beside_auth);
        self.auth.extend(more.auth);
        self
    }
}

/// Reads one key's value from a mapping, so that nothing under the other keys can be in the way. It gives all the keys.
#[derive(Clone, Copy)]
struct Pick<'a, S> {
    key: &'a str,
    value: S,
}

impl<'de, S: DeserializeSeed<'de> + Copy> DeserializeSeed<'de> for Pick<'_, S> {
    type Value = (Vec<String>, Option<S::Value>);

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Self::Value, D::Error> {
        from.deserialize_map(self)
    }
}

impl<'de, S: DeserializeSeed<'de> + Copy> Visitor<'de> for Pick<'_, S> {
    type Value = (Vec<String>, Option<S::Value>);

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
        Ok((keys, picked))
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
            let name = usual_name(&key);
            if name == "auth" {
                self.auth = map
                    .next_value::<Option<Self>>()?
                    .unwrap_or_default()
                    .beside_auth;
            } else if name == "region_name" {
                // It may be a list.
                let region = map.next_value::<serde_json::Value>()?;
                self.beside_auth
                    .extend(region.as_str().map(|region| (name, region.into())));
            } else if is_used(&name) || name == "profile" || name == "cloud" {
                self.beside_auth.extend(
                    map.next_value::<Option<String>>()?
                        .map(|value| (name, value)),
                );
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}
