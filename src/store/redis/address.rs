//! `--redis-url`. The URL may hold a password, so no message here quotes the URL.

use std::{fmt, path::Path};

use percent_encoding::percent_decode_str;
use redis::{
    Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion,
    RedisConnectionInfo, RedisResult, TlsCertificates,
};

const FORMS: &str = "write redis://[user:password@]host[:port][/db], rediss://… for TLS, \
    unix:///path, or redis+sentinel://[user:password@]host:port,host:port/primary-name[/db]; \
    percent-encode any @ : / ? # in a password";
const SENTINEL_PORT: u16 = 26379;

#[derive(Clone)]
pub struct Address {
    pub(super) primary: PrimaryLocation,
    pub(super) login: RedisConnectionInfo,
    certificates: Option<TlsCertificates>,
}

#[derive(Clone)]
pub(super) enum PrimaryLocation {
    At(ConnectionAddr),
    Behind(SentinelAddresses),
}

#[derive(Clone)]
pub(super) struct SentinelAddresses {
    pub servers: Vec<ConnectionAddr>,
    pub primary_name: String,
    pub login: RedisConnectionInfo,
    pub tls: bool,
}

impl Address {
    pub fn socket(path: &Path) -> Self {
        Self::new(
            PrimaryLocation::At(ConnectionAddr::Unix(path.into())),
            RedisConnectionInfo::default(),
        )
    }

    pub fn parse(url: &str) -> Result<Self, String> {
        let url = url.trim();
        let parsed = match url.split_once("+sentinel://") {
            Some((scheme, rest)) => Self::parse_sentinel_url(scheme, rest),
            None => parse_direct_url(url).map(|info| {
                Self::new(
                    PrimaryLocation::At(info.addr().clone()),
                    info.redis_settings().clone(),
                )
            }),
        };
        parsed.ok_or_else(|| format!("--redis-url is not a Redis address: {FORMS}"))
    }

    fn new(primary: PrimaryLocation, login: RedisConnectionInfo) -> Self {
        // RESP3 lets one connection carry both scripts and wake-ups.
        Self {
            primary,
            login: login.set_protocol(ProtocolVersion::RESP3),
            certificates: None,
        }
    }

    fn parse_sentinel_url(scheme: &str, rest: &str) -> Option<Self> {
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/')?;
        let (user, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (primary_name, db) = path.split_once('/').unwrap_or((path, ""));

        let with_port = |host: &str| match host.rsplit_once(':') {
            Some((_, port)) if port.parse::<u16>().is_ok() => host.to_owned(),
            _ => format!("{host}:{SENTINEL_PORT}"),
        };
        let infos: Vec<_> = hosts
            .split(',')
            .map(|host| parse_direct_url(&format!("{scheme}://{user}@{}/{db}", with_port(host))))
            .collect::<Option<_>>()?;

        if primary_name.is_empty() {
            return None;
        }
        let sentinels = SentinelAddresses {
            servers: infos.iter().map(|info| info.addr().clone()).collect(),
            primary_name: primary_name.into(),
            login: parse_sentinel_login(query)?,
            tls: matches!(infos[0].addr(), ConnectionAddr::TcpTls { .. }),
        };
        let login = infos[0].redis_settings().clone();
        Some(Self::new(PrimaryLocation::Behind(sentinels), login))
    }

    #[must_use]
    pub fn with_password(self, password: &str) -> Self {
        Self {
            login: self.login.set_password(password),
            ..self
        }
    }

    /// A socket is guarded by its permissions, but even a port on loopback is open to every user
    /// of the machine.
    pub fn is_port_without_password(&self) -> bool {
        !matches!(self.primary, PrimaryLocation::At(ConnectionAddr::Unix(_)))
            && self.login.password().is_none()
    }

    pub fn with_certificates(self, certificates: TlsCertificates) -> Result<Self, String> {
        let server = match &self.primary {
            PrimaryLocation::At(server) => server.clone(),
            PrimaryLocation::Behind(sentinels) => sentinels.servers[0].clone(),
        };
        let address = Self {
            certificates: Some(certificates),
            ..self
        };
        address
            .client(server, address.login.clone())
            .map_err(|error| error.to_string())?;
        Ok(address)
    }

    pub(super) fn client(
        &self,
        server: ConnectionAddr,
        login: RedisConnectionInfo,
    ) -> RedisResult<Client> {
        let info = server.into_connection_info()?.set_redis_settings(login);
        match &self.certificates {
            Some(certificates) => Client::build_with_tls(info, certificates.clone()),
            None => Client::open(info),
        }
    }
}

fn parse_direct_url(url: &str) -> Option<ConnectionInfo> {
    url.into_connection_info().ok()
}

fn parse_sentinel_login(query: &str) -> Option<RedisConnectionInfo> {
    let mut login = RedisConnectionInfo::default();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=')?;
        let value = percent_decode_str(value).decode_utf8().ok()?;
        login = match name {
            "sentinel_username" => login.set_username(value),
            "sentinel_password" => login.set_password(value),
            _ => return None,
        };
    }
    Some(login)
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.primary {
            PrimaryLocation::At(server) => server.fmt(f),
            PrimaryLocation::Behind(SentinelAddresses {
                servers,
                primary_name,
                ..
            }) => {
                let servers: Vec<_> = servers.iter().map(ToString::to_string).collect();
                write!(
                    f,
                    "{primary_name} behind Sentinel at {}",
                    servers.join(", ")
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentinel_url_has_two_logins_and_shows_neither() {
        let url = "rediss+sentinel://app:p%40ss@a:1,b,[::1]/main/2?sentinel_password=s%2F1";
        let address = Address::parse(url).unwrap();
        assert_eq!(
            address.to_string(),
            "main behind Sentinel at a:1, b:26379, ::1:26379"
        );
        let Address {
            primary: PrimaryLocation::Behind(sentinels),
            login,
            ..
        } = address
        else {
            panic!()
        };
        assert_eq!(
            (login.username(), login.password(), login.db()),
            (Some("app"), Some("p@ss"), 2)
        );
        assert_eq!(
            (sentinels.login.password(), sentinels.tls),
            (Some("s/1"), true)
        );
    }

    #[test]
    fn a_bad_url_is_never_quoted() {
        for url in [
            "http://:hunter2@a",
            "redis://:hunter2@",
            "redis+sentinel://:hunter2@a:1",
            "a:1",
        ] {
            let error = Address::parse(url).err().unwrap();
            assert!(
                error.contains("redis://") && !error.contains("hunter2"),
                "{error}"
            );
        }
    }
}
