//! Finding the Redis primary, staying connected to it, and waiting for its disk and its replicas.

mod address;
mod commands;
mod disk;
pub mod embedded;
mod open_access;
pub mod reads;
mod replicas;
mod risks;
mod rounds;
pub mod script;
mod sentinel;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use redis::{
    AsyncConnectionConfig, Cmd, ConnectionAddr, FromRedisValue, PushInfo, PushKind, RedisResult,
    aio::MultiplexedConnection,
};
use tokio::{
    sync::{Mutex, Notify, watch},
    time::Instant,
};

pub use self::address::Address;
use self::{
    address::PrimaryLocation,
    disk::Disk,
    replicas::{Barrier, Failover},
    sentinel::Sentinels,
};
use super::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Long enough for a slow disk's sync, short enough to leave a hung primary within one call.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(4);

pub type Diagnosis = Box<dyn Fn() -> Option<String> + Send + Sync>;

pub struct Settings {
    pub address: Address,
    pub durability: Durability,
    /// Finds out why the embedded Redis is down. Absent for a shared Redis.
    pub diagnosis: Option<Diagnosis>,
}

/// How far we go to keep an acknowledged write. The default trusts the server's own settings.
#[derive(Clone, Copy, Default)]
pub struct Durability {
    /// Refuse to acknowledge with fewer replicas than this.
    pub min_replicas: Option<usize>,
    /// Each write waits for a late sync, and any other risk is a finding. By default, a write also
    /// needs one replica if Sentinel knows of any.
    pub refuses_loss: bool,
}

pub struct Redis {
    settings: Settings,
    prefix: String,
    current: Mutex<Current>,
    has_replicas: AtomicBool,
    latest_risks: watch::Sender<Vec<String>>,
    wake: Arc<Notify>,
    /// The simulation's stand-in for the network.
    #[cfg(test)]
    pub dial: std::sync::OnceLock<Dial>,
}

#[cfg(test)]
pub type Dial = Box<dyn Fn() -> std::io::Result<tokio::io::DuplexStream> + Send + Sync>;

enum Current {
    None,
    Linked(Arc<Link>),
    Failed { failed_at: Instant, error: Error },
}

/// The connections to one run of one server. When any connection breaks, a new link replaces all.
pub struct Link {
    server: ConnectionAddr,
    main: MultiplexedConnection,
    _subscription: MultiplexedConnection,
    barrier: Barrier,
    /// Absent where we trust the server's own settings.
    disk: Option<Disk>,
    broken: Arc<AtomicBool>,
}

impl Link {
    pub(super) fn connection(&self) -> MultiplexedConnection {
        self.main.clone()
    }

    /// Passes a reply on, and marks the link broken if the primary may be elsewhere.
    pub(super) fn check_reply<T>(&self, reply: RedisResult<T>) -> Result<T> {
        reply.map_err(|error| {
            let is_demoted = error.to_string().contains("READONLY")
                || matches!(error.code(), Some("READONLY" | "MASTERDOWN" | "UNBLOCKED"));
            if is_demoted || error.is_io_error() || error.is_unrecoverable_error() {
                self.mark_broken();
            }
            error.into()
        })
    }

    fn mark_broken(&self) {
        self.broken.store(true, Ordering::Relaxed);
    }
}

impl Redis {
    pub(super) fn new(settings: Settings, prefix: &str) -> Self {
        Self {
            settings,
            prefix: prefix.into(),
            current: Mutex::new(Current::None),
            has_replicas: AtomicBool::new(false),
            latest_risks: watch::Sender::default(),
            wake: Arc::default(),
            #[cfg(test)]
            dial: std::sync::OnceLock::new(),
        }
    }

    pub fn address(&self) -> &Address {
        &self.settings.address
    }

    /// Ends when the queue may have a new head. A wake-up can be missed, so wait with a limit.
    pub(super) async fn wait_for_wake_up(&self) {
        self.wake.notified().await;
    }

    /// Replaces a connection error with the reason why the embedded Redis is down, if known.
    pub(super) fn with_diagnosis(&self, error: Error) -> Error {
        if let Error::Redis(redis_error) = &error
            && (redis_error.is_io_error() || redis_error.is_unrecoverable_error())
            && let Some(diagnose) = &self.settings.diagnosis
            && let Some(cause) = diagnose()
        {
            return Error::Unsafe(cause);
        }
        error
    }

    pub(super) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        self.link().await?.query(command).await
    }

    pub(super) async fn scan_hash(&self, key: &str) -> Result<HashMap<String, String>> {
        self.link().await?.scan_hash(key).await
    }

    pub(super) async fn link(&self) -> Result<Arc<Link>> {
        let called_at = Instant::now();
        let mut current = self.current.lock().await;
        match &*current {
            Current::Linked(link) if !link.broken.load(Ordering::Relaxed) => {
                return Ok(link.clone());
            }
            // Callers that queued behind one attempt share its result. Otherwise each caller would
            // wait for a timeout of its own.
            Current::Failed { failed_at, error } if *failed_at >= called_at => {
                return Err(error.clone());
            }
            _ => {}
        }
        let linked = Box::pin(self.connect())
            .await
            .map(Arc::new)
            .map_err(|error| self.with_diagnosis(error));
        *current = match &linked {
            Ok(link) => Current::Linked(link.clone()),
            Err(error) => Current::Failed {
                failed_at: Instant::now(),
                error: error.clone(),
            },
        };
        linked
    }

    async fn connect(&self) -> Result<Link> {
        let address = self.address();
        let mut failover = None;
        let server = match &address.primary {
            PrimaryLocation::At(server) => server.clone(),
            PrimaryLocation::Behind(addresses) => {
                let mut sentinels = Sentinels::new(address, addresses)?;
                let primary = sentinels.find_primary(None).await?;
                failover = Some(Failover {
                    sentinels,
                    candidates: primary.replicas,
                });
                primary.address
            }
        };
        let client = address.client(server.clone(), address.login.clone())?;
        let broken = Arc::new(AtomicBool::new(false));
        let config = connection_config(self.wake.clone(), broken.clone());
        let connect = async || {
            #[cfg(test)]
            if let Some(dial) = self.dial.get() {
                let login = client.get_connection_info().redis_settings();
                let (connection, driver) =
                    MultiplexedConnection::new_with_config(login, dial()?, config.clone()).await?;
                tokio::spawn(driver);
                return Ok(connection);
            }
            client
                .get_multiplexed_async_connection_with_config(&config)
                .await
        };
        // Waits and wake-ups get connections of their own. WAIT holds up every command behind it,
        // and Redis disconnects a subscriber that has much to read.
        let (main, waits, mut subscription) = tokio::try_join!(connect(), connect(), connect())?;
        subscription
            .subscribe(format!("{}wake", self.prefix))
            .await?;
        let disk = if self.settings.durability.refuses_loss {
            Some(Disk::new(connect().await?))
        } else {
            None
        };
        let barrier = Barrier::new(waits, failover);
        let link = Link {
            server,
            main,
            _subscription: subscription,
            barrier,
            disk,
            broken,
        };
        // A new primary has settings of its own.
        if self.settings.durability.refuses_loss {
            self.review_settings(&link).await?;
        }
        Ok(link)
    }
}

/// Any message that Redis pushes is a wake-up, and a disconnection also breaks the link.
fn connection_config(wake: Arc<Notify>, broken: Arc<AtomicBool>) -> AsyncConnectionConfig {
    AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        .set_response_timeout(Some(RESPONSE_TIMEOUT))
        .set_push_sender(move |push: PushInfo| {
            if push.kind == PushKind::Disconnection {
                broken.store(true, Ordering::Relaxed);
            }
            wake.notify_one();
            Ok::<(), ()>(())
        })
}
