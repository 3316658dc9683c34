//! What the tests share.

pub mod balancer;
mod deadlines;
pub mod fleet;
pub mod lab;
mod last_panic;
pub mod launch;
pub mod process;
pub mod provider;
pub mod redis;
mod stages;
mod store_files;
pub mod systemd;

use std::{
    fs,
    net::{TcpListener, UdpSocket},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering},
    },
    time::Duration,
};

pub use bigfleet_ovh::internal::{State::*, *};
use tokio::time::Instant;

pub use self::{
    deadlines::PREFIX,
    launch::cli,
    provider::{Provider, peek},
    redis::Redis,
    stages::*,
};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

pub trait Found {
    type Value;
    fn found(self) -> Option<Self::Value>;
}

impl Found for bool {
    type Value = ();
    fn found(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Found for Option<T> {
    type Value = T;
    fn found(self) -> Option<T> {
        self
    }
}

/// Waits until `probe` gives `true` or `Some`.
pub async fn until<F: Found>(what: &str, mut probe: impl AsyncFnMut() -> F) -> F::Value {
    let began = Instant::now();
    loop {
        if let Some(value) = probe().await.found() {
            return value;
        }
        assert!(began.elapsed() < PATIENCE, "waited {PATIENCE:?} for {what}");
        tokio::time::sleep(
            (began.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(50)),
        )
        .await;
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// A file that lasts as long as its folder.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        let draft = self.path(&format!("{name}.draft"));
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&draft, content).unwrap();
        fs::rename(draft, &path).unwrap();
        path
    }

    pub fn script(&self, name: &str, body: &str) -> String {
        let path = self.write(name, format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Every file in it, at any depth.
    pub fn all_text(&self) -> String {
        fn gather(folder: &Path) -> String {
            let paths = fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path());
            let read = |path: &Path| {
                String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
            };
            paths
                .map(|path| {
                    if path.is_dir() {
                        gather(&path)
                    } else {
                        read(&path)
                    }
                })
                .collect()
        }
        gather(self.0.path())
    }
}

/// For a server that must come back on the same port. It is below the range that the
/// kernel hands out, so that no connection takes it while the server is down.
pub fn fixed_port() -> u16 {
    // The socket claims a range for this process, so that two runs of the suite share no port.
    static RANGE: LazyLock<(UdpSocket, AtomicU16)> = LazyLock::new(|| {
        let claim = |first: u16| Some((UdpSocket::bind(("127.0.0.1", first)).ok()?, first.into()));
        (20_000..32_000)
            .step_by(2000)
            .find_map(claim)
            .expect("too many runs of the suite at once")
    });
    let (_, next) = &*RANGE;
    let mut ports = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
    ports
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

pub fn http() -> reqwest::Client {
    static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
        reqwest::Client::builder()
            .no_proxy()
            .pool_max_idle_per_host(0)
            .build()
            .unwrap()
    });
    CLIENT.clone()
}

pub fn configure(cluster: &str) -> Request {
    configure_with(cluster, b"a join secret")
}

pub fn configure_with(cluster: &str, blob: &[u8]) -> Request {
    let binding = Binding {
        cluster: ClusterId::new(cluster),
        metadata: std::collections::BTreeMap::new(),
    };
    Request::Configure {
        binding,
        blob: Blob(blob.into()),
    }
}

pub fn request(kind: CallKind) -> Request {
    match kind {
        CallKind::Create => Request::Create,
        CallKind::Configure => configure("prod"),
        CallKind::Drain => Request::Drain { grace_seconds: 10 },
        CallKind::Delete => Request::Delete,
    }
}

pub const KINDS: [CallKind; 4] = [
    CallKind::Create,
    CallKind::Configure,
    CallKind::Drain,
    CallKind::Delete,
];

pub fn server_of(machine: &wire::Machine) -> String {
    machine
        .host
        .as_ref()
        .expect("the machine has a host")
        .r#ref
        .clone()
}

/// The ids of what a finding is about.
pub fn subjects(finding: &serde_json::Value) -> Vec<String> {
    finding["subjects"]
        .as_array()
        .unwrap()
        .iter()
        .map(|subject| subject["id"].as_str().unwrap().to_owned())
        .collect()
}

/// A report's server-seconds by cluster. Every kind of overhead is under the empty name.
pub fn booked_seconds(costs: &serde_json::Value) -> std::collections::BTreeMap<String, f64> {
    let mut seconds = std::collections::BTreeMap::<_, f64>::new();
    for row in costs["rows"].as_array().unwrap() {
        let cluster = row["cluster"]
            .as_str()
            .filter(|_| row["kind"] == "cluster")
            .unwrap_or_default();
        *seconds.entry(cluster.to_owned()).or_default() +=
            row["server_hours"].as_f64().unwrap() * 3600.0;
    }
    seconds
}
