//! Opens the store that the flags name.

use std::{fmt::Display, path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use redis::{ErrorKind, RedisError, TlsCertificates};
use tokio::{sync::watch, time::Instant};

use super::secret_keys;
use crate::{
    activities::files,
    api::grpc::tls,
    config::{
        flags::{Backend, ProviderFlags, StorageFlags},
        problems::Problems,
    },
    store::{
        self, Store,
        processes::status::StoreState,
        redis::{Address, Durability, Settings, embedded::Embedded},
        retry::Backoff,
        seal::Sealer,
    },
};

const START_TIMEOUT: Duration = Duration::from_secs(10);
const WHILE_REDIS_STARTS: Backoff = Backoff {
    first: Duration::from_millis(5),
    longest: Duration::from_millis(50),
};
const COMMAND_ADVICE: &str = "a managed Valkey may withhold commands that we need, so allow them to \
    this user, or run Redis yourself as docs/pools.md shows";
const OR_ALLOW: &str = "or accept that with --allow-unauthenticated";
/// A fake fleet's blobs open no cluster, and its pools should need no set-up.
const FAKE_SECRET: &[u8] = b"bigfleet-ovh's fake backend keeps no secrets";

pub struct Storage {
    pub store: Store,
    /// Dropping this field stops the embedded Redis.
    embedded: Option<Embedded>,
}

#[cfg(test)]
impl From<Store> for Storage {
    fn from(store: Store) -> Self {
        Self {
            store,
            embedded: None,
        }
    }
}

impl Storage {
    /// Starts the embedded Redis, unless the flags name a shared Redis. The real backend refuses a
    /// Redis that is unsafe.
    pub fn open_to_serve(flags: &ProviderFlags, scratch: &Path, backend: Backend) -> Result<Self> {
        Self::open(flags, scratch, backend == Backend::Ovh)
    }

    /// Opens the store to export or import it, even if its Redis is unsafe.
    pub fn open_to_copy(flags: &ProviderFlags, scratch: &Path) -> Result<Self> {
        let serves_real_cloud = false;
        Self::open(flags, scratch, serves_real_cloud)
    }

    fn open(flags: &ProviderFlags, scratch: &Path, serves_real_cloud: bool) -> Result<Self> {
        let storage = &flags.storage;
        let mut keys = secret_keys::read_all(storage)?;
        let mut embedded = None;
        let address = if let Some(url) = &storage.redis_url {
            let address = shared_address(storage, url).map_err(|why| anyhow!(why))?;
            if serves_real_cloud
                && !flags.listeners.allow_unauthenticated
                && address.is_port_without_password()
            {
                bail!("{}, {OR_ALLOW}", unauthenticated(&address));
            }
            address
        } else {
            let server = Embedded::start(storage.data().as_deref(), scratch)?;
            embedded.insert(server).address()
        };
        if let Some(embedded) = &embedded {
            keys.push(embedded.secret().to_vec());
        } else if !serves_real_cloud {
            keys.push(FAKE_SECRET.to_vec());
        }
        let (first, others) = keys.split_first().context(
            "a shared Redis needs --secret-key-file, to seal join secrets in it; make one with \
             `openssl rand -hex 32`, and give every process the same",
        )?;
        let diagnosis = embedded.as_ref().map(Embedded::diagnosis);
        let refuses_loss = serves_real_cloud && embedded.is_none() && !storage.allow_lossy_redis;
        let durability = Durability {
            min_replicas: storage.redis_min_replicas,
            refuses_loss,
        };
        let settings = Settings {
            address,
            durability,
            diagnosis,
        };
        Ok(Self {
            store: Store::new(settings, &flags.provider, Sealer::new(first, others)),
            embedded,
        })
    }

    /// Waits until Redis answers, and returns the store's state, or `None` if the store is empty.
    /// This function writes nothing.
    pub async fn wait_for_redis(&self, backend: Backend) -> Result<Option<StoreState>> {
        let deadline = watch::Sender::new(Instant::now() + START_TIMEOUT);
        let should_retry = |error: &store::Error| match error {
            // A large store may take any time to load, so the timeout starts again.
            store::Error::Redis(error) if error.code() == Some("LOADING") => {
                deadline.send_replace(Instant::now() + START_TIMEOUT);
                true
            }
            store::Error::Redis(error) if is_refusal(error) || is_unknown_command(error) => false,
            store::Error::Unsafe(_) if self.embedded.is_some() => false,
            _ => Instant::now() < *deadline.borrow(),
        };
        let read = || self.store.read_state(backend.into());
        let state = WHILE_REDIS_STARTS.retry(read, should_retry).await;
        state.map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &store::Error) -> anyhow::Error {
        let address = self.store.redis().address();
        match (error, &self.embedded) {
            (store::Error::Redis(error), _) if is_refusal(error) => anyhow!(
                "Redis at {address} refused us ({error}); check the user, password and ACL, which \
                 docs/pools.md gives"
            ),
            (store::Error::Redis(error), None) if is_unknown_command(error) => {
                anyhow!("Redis at {address} lacks a command ({error}); {COMMAND_ADVICE}")
            }
            (store::Error::Unsafe(cause), Some(_)) => {
                anyhow!("the embedded Redis did not start: {cause}")
            }
            (_, Some(embedded)) => {
                anyhow!("the embedded Redis did not start: {}", embedded.log_tail())
            }
            (_, None) => anyhow!(
                "Redis at {address} does not answer ({error}); check --redis-url, and that Redis \
                 6.2 or newer runs there"
            ),
        }
    }

    /// Reports what a shared Redis puts at risk. A risk is an error only for a real fleet.
    pub async fn check(&self, flags: &ProviderFlags, backend: Backend, problems: &mut Problems) {
        if self.embedded.is_some() {
            return;
        }
        let redis = self.store.redis();
        let is_real = backend == Backend::Ovh;
        let missing = redis.missing_commands().await.unwrap_or_default();
        if !missing.is_empty() {
            problems.errors.push(format!(
                "Redis at {} does not let us run {}; {COMMAND_ADVICE}",
                redis.address(),
                missing.join(", ")
            ));
        }
        let risks = redis.risks().await;
        let risks = risks.unwrap_or_else(|error| {
            vec![format!(
                "Redis's settings cannot be read ({error}); allow INFO"
            )]
        });
        if is_real && !flags.storage.allow_lossy_redis {
            let refusal = |risk| format!("{risk}, or accept that with --allow-lossy-redis");
            problems.errors.extend(risks.into_iter().map(refusal));
        } else {
            problems.warnings.extend(risks);
        }
        if is_real {
            self.check_passwords(flags, problems).await;
        }
    }

    async fn check_passwords(&self, flags: &ProviderFlags, problems: &mut Problems) {
        let redis = self.store.redis();
        let mut risks = Vec::new();
        if let Some(server) = problems.record(redis.find_open_primary().await).flatten() {
            risks.push(unauthenticated(&server));
        }
        if let Some(server) = problems.record(redis.find_open_sentinel().await).flatten() {
            risks.push(unauthenticated_sentinel(&server));
        }
        for risk in risks {
            if flags.listeners.allow_unauthenticated {
                // The operator may have meant the flag for the gRPC port alone.
                problems.warnings.push(risk);
            } else {
                problems.errors.push(format!("{risk}, {OR_ALLOW}"));
            }
        }
    }
}

fn unauthenticated(server: &impl Display) -> String {
    format!(
        "Redis at {server} can be used with no password, so whoever reaches it, any user of its \
         machine included, can have join secrets sent to them; give every user of it a password, \
         the default user too, and ours in --redis-password-file, or use a unix:// socket"
    )
}

fn unauthenticated_sentinel(server: &impl Display) -> String {
    format!(
        "the Sentinel at {server} can be used with no password, so whoever reaches it can put a \
         Redis of their own in the place of ours; give the Sentinels a password, and add \
         ?sentinel_password=… to BIGFLEET_OVH_REDIS_URL"
    )
}

fn is_refusal(error: &RedisError) -> bool {
    error.kind() == ErrorKind::AuthenticationFailed
        || ["NOAUTH", "WRONGPASS", "NOPERM", "NoPerm"]
            .iter()
            .any(|code| error.to_string().contains(code))
}

fn is_unknown_command(error: &RedisError) -> bool {
    error.to_string().contains("unknown command")
}

fn shared_address(flags: &StorageFlags, url: &str) -> Result<Address, String> {
    let mut address = Address::parse(url)?;
    if let Some(path) = &flags.redis_password_file {
        let text = files::read_text(path).map_err(|why| format!("--redis-password-file: {why}"))?;
        let password = text.trim();
        if password.is_empty() {
            return Err(format!(
                "--redis-password-file {} is empty; write the password in it",
                path.display()
            ));
        }
        address = address.with_password(password);
    }
    if let Some(path) = &flags.redis_ca {
        tls::roots("--redis-ca", path)?;
        let certificates = TlsCertificates {
            client_tls: None,
            root_cert: Some(files::read_text(path)?.into_bytes()),
        };
        address = address
            .with_certificates(certificates)
            .map_err(|why| format!("--redis-ca needs a rediss:// address: {why}"))?;
    }
    Ok(address)
}
