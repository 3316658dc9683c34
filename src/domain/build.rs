//! What a server was built from, and whether its offering would build the same today.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    Millis, elapsed, machine::Host, millis, offering::LaunchOptions, server::Server, text,
};

/// `None` stands for a part that is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Build {
    /// Its id.
    pub image: Option<String>,
    /// As it was at the launch. It is for people, and is never compared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_name: Option<String>,
    /// A digest, since user data may hold secrets.
    pub user_data: Option<String>,
    /// Its name, which is empty for no key pair.
    pub key_pair: Option<String>,
    /// A key pair can be made again under the same name.
    pub key_fingerprint: Option<String>,
    /// Their ids, in the order of the server's interfaces.
    pub networks: Option<Vec<String>>,
    /// Sorted.
    pub security_groups: Option<Vec<String>>,
    /// When Nova says that it made the server. Only a build that was read from Nova has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created: Option<Millis>,
}

/// What an offering's next server would be built from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OfferedBuild {
    pub build: Build,
    /// The build holds only while the offering has these.
    pub launch_options: LaunchOptions,
    /// When the leader first found this build.
    pub since: Millis,
}

/// What a machine is compared with.
#[derive(Clone, Copy)]
pub enum Standard<'a> {
    OfferingIsGone,
    Offered {
        /// `None` until the leader has looked the offering's names up.
        build: Option<&'a OfferedBuild>,
        max_age: Option<Duration>,
    },
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Part {
    Image,
    UserData,
    KeyPair,
    Networks,
    SecurityGroups,
    Age,
    Offering,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Difference {
    pub part: Part,
    pub text: String,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Current,
    /// Nothing is known to differ, but some part is not known.
    Unknown,
    Outdated(Vec<Difference>),
}

/// How many machines are outdated, as the leader last counted them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct OutdatedCounts {
    pub outdated: usize,
    pub unknown: usize,
    /// A machine counts under each part that differs.
    pub by_part: std::collections::BTreeMap<Part, usize>,
}

impl Build {
    /// Nova shows user data only to administrators, and shows networks by names that can change.
    pub fn as_nova_shows(server: &Server) -> Self {
        let mut groups = server.security_groups.clone();
        groups.sort();
        groups.dedup();
        Self {
            image: server.image.clone(),
            key_pair: server.key_pair.clone(),
            security_groups: Some(groups).filter(|groups| !groups.is_empty()),
            created: Some(server.created),
            ..Self::default()
        }
    }

    fn differences(&self, offered: &Self) -> Vec<Difference> {
        let mut found = Vec::new();
        let mut add = |part, text| found.push(Difference { part, text });
        if let Some((old, new)) = differing(self.image.as_ref(), offered.image.as_ref()) {
            add(
                Part::Image,
                format!("its image is {old}, and its offering's is {new}"),
            );
        }
        if differing(self.user_data.as_ref(), offered.user_data.as_ref()).is_some() {
            add(
                Part::UserData,
                "its offering's user data has changed".into(),
            );
        }
        if let Some((old, new)) = differing(self.key_pair.as_ref(), offered.key_pair.as_ref()) {
            add(
                Part::KeyPair,
                format!("it needs the SSH key of key pair {old:?}, and new servers get {new:?}"),
            );
        } else if let Some((old, _)) = differing(
            self.key_fingerprint.as_ref(),
            offered.key_fingerprint.as_ref(),
        ) {
            add(
                Part::KeyPair,
                format!("it needs the SSH key {old}, which its key pair no longer holds"),
            );
        }
        if let Some((old, new)) = differing(self.networks.as_ref(), offered.networks.as_ref()) {
            add(
                Part::Networks,
                format!("its networks are {old:?}, and its offering's are {new:?}"),
            );
        }
        if let Some((old, new)) = differing(
            self.security_groups.as_ref(),
            offered.security_groups.as_ref(),
        ) {
            // Nova shows a group by its name, and an offering may give its id.
            let is_comparable =
                self.created.is_none() || !new.iter().any(|group| Uuid::parse_str(group).is_ok());
            if is_comparable {
                add(
                    Part::SecurityGroups,
                    format!("its security groups are {old:?}, and its offering's are {new:?}"),
                );
            }
        }
        found
    }
}

fn differing<'a, T: PartialEq>(old: Option<&'a T>, new: Option<&'a T>) -> Option<(&'a T, &'a T)> {
    old.zip(new).filter(|(old, new)| old != new)
}

impl Standard<'_> {
    pub fn judge(self, host: &Host, now: Millis) -> Verdict {
        let Self::Offered { build, max_age } = self else {
            return Verdict::Outdated(vec![Difference {
                part: Part::Offering,
                text: "its offering has been removed".into(),
            }]);
        };
        let builds = host.built_from.as_ref().zip(build);
        let mut differences = builds
            .map(|(own, offered)| own.differences(&offered.build))
            .unwrap_or_default();
        if let Some((born, max_age)) = host.created().zip(max_age)
            && elapsed(born, now) > max_age
        {
            differences.push(Difference {
                part: Part::Age,
                text: format!(
                    "it is older than its offering's max_age of {}",
                    text::format_duration(max_age)
                ),
            });
        }
        if !differences.is_empty() {
            Verdict::Outdated(differences)
        } else if builds.is_some_and(|(own, _)| own.created.is_none()) {
            Verdict::Current
        } else {
            Verdict::Unknown
        }
    }

    /// Why `--roll=outdated` replaces the server, if it does.
    ///
    /// A server that was launched well after the offering last changed should not differ from it. If
    /// it does, the workers' flags disagree, and its replacement might differ too, without end.
    pub fn reason_to_roll(
        self,
        host: &Host,
        create_timeout: Duration,
        now: Millis,
    ) -> Option<String> {
        let Verdict::Outdated(mut differences) = self.judge(host, now) else {
            return None;
        };
        if let Self::Offered {
            build: Some(offered),
            ..
        } = self
            && host.born > offered.since + millis(create_timeout)
        {
            differences.retain(|difference| difference.part == Part::Age);
        }
        differences
            .into_iter()
            .next()
            .map(|difference| difference.text)
    }
}

impl OutdatedCounts {
    pub fn add(&mut self, verdict: &Verdict) {
        match verdict {
            Verdict::Current => {}
            Verdict::Unknown => self.unknown += 1,
            Verdict::Outdated(differences) => {
                self.outdated += 1;
                for difference in differences {
                    *self.by_part.entry(difference.part).or_default() += 1;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        ids::ServerId,
        server::{HostKey, Status},
    };

    const HOUR: Duration = Duration::from_hours(1);

    fn offered() -> OfferedBuild {
        let build = Build {
            image: Some("image".into()),
            image_name: None,
            user_data: Some("digest".into()),
            key_pair: Some("pair".into()),
            key_fingerprint: Some("aa:bb".into()),
            networks: Some(vec!["public".into()]),
            security_groups: Some(vec!["nodes".into()]),
            created: None,
        };
        OfferedBuild {
            build,
            launch_options: LaunchOptions::default(),
            since: 1,
        }
    }

    fn host(built_from: Option<Build>) -> Host {
        Host {
            born: 1,
            built_from,
            ..Host::new(ServerId::new("server"), HostKey::default())
        }
    }

    fn standard(offered: &OfferedBuild) -> Standard<'_> {
        Standard::Offered {
            build: Some(offered),
            max_age: Some(HOUR * 24),
        }
    }

    fn parts(verdict: Verdict) -> Vec<Part> {
        let Verdict::Outdated(differences) = verdict else {
            panic!("it is {verdict:?}");
        };
        differences
            .iter()
            .map(|difference| difference.part)
            .collect()
    }

    #[test]
    fn each_part_that_differs_is_named() {
        type Change = fn(&mut Build);
        let changes: [(Part, Change); 6] = [
            (Part::Image, |build| build.image = Some("old".into())),
            (Part::UserData, |build| build.user_data = Some("old".into())),
            (Part::KeyPair, |build| build.key_pair = Some(String::new())),
            (Part::KeyPair, |build| {
                build.key_fingerprint = Some("old".into())
            }),
            (Part::Networks, |build| build.networks = Some(Vec::new())),
            (Part::SecurityGroups, |build| {
                build.security_groups = Some(vec!["default".into()])
            }),
        ];
        let offered = offered();
        for (part, change) in changes {
            let mut build = offered.build.clone();
            change(&mut build);
            assert_eq!(
                parts(standard(&offered).judge(&host(Some(build)), 2)),
                [part]
            );
        }
        let same = host(Some(offered.build.clone()));
        assert_eq!(standard(&offered).judge(&same, 2), Verdict::Current);
        assert_eq!(
            parts(standard(&offered).judge(&same, millis(HOUR * 25))),
            [Part::Age]
        );
        assert_eq!(
            parts(Standard::OfferingIsGone.judge(&same, 2)),
            [Part::Offering]
        );
    }

    #[test]
    fn an_older_machine_is_unknown_unless_nova_shows_a_difference() {
        let mut offered = offered();
        let mut server = Server::bare(ServerId::new("server"), "", Status::Active, "");
        server.image = Some("image".into());
        server.security_groups = vec!["nodes".into(), "nodes".into()];
        let judge = |offered: &OfferedBuild, server: &Server| {
            standard(offered).judge(&host(Some(Build::as_nova_shows(server))), 2)
        };
        assert_eq!(standard(&offered).judge(&host(None), 2), Verdict::Unknown);
        assert_eq!(judge(&offered, &server), Verdict::Unknown);
        offered.build.security_groups = Some(vec![Uuid::nil().to_string()]);
        assert_eq!(judge(&offered, &server), Verdict::Unknown);
        server.image = Some("old".into());
        assert_eq!(parts(judge(&offered, &server)), [Part::Image]);
    }

    #[test]
    fn a_server_that_was_born_outdated_is_not_rolled_unasked() {
        let offered = offered();
        let mut host = host(Some(Build {
            image: Some("other".into()),
            ..Build::default()
        }));
        let is_rolled = |host: &Host, now| {
            standard(&offered)
                .reason_to_roll(host, HOUR, millis(now))
                .is_some()
        };
        assert!(is_rolled(&host, HOUR * 3));
        host.born = millis(HOUR * 2);
        assert!(!is_rolled(&host, HOUR * 3));
        assert!(is_rolled(&host, HOUR * 30));
    }
}
