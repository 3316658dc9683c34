//! Keystone, Nova, Neutron, Glance and Kubernetes on one loopback port, with servers that answer
//! SSH.
//!
//! Its replies follow `tests/openstack-lab/replies/`, and `openstack.rs` runs the same tests on it
//! and on the lab.

mod cloud;
mod glance;
mod guest;
mod kubernetes;
mod mischief;
mod neutron;
mod node_script;
mod nova;
mod services;
mod ssh_server;

use std::{
    process::Command,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{Request, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

pub use self::{
    cloud::{Cloud, Deleter, Server},
    glance::Image,
    kubernetes::health::{Disruption, Kubelet, PodNetwork, Takedown},
    mischief::Mischief,
    services::OTHER_PROJECT,
    ssh_server::sshd,
};
use crate::support::{
    Folder, Provider,
    launch::{Launch, UNGUARDED},
    model_shard::Operator,
    until,
};

pub type Shared = Arc<Mutex<Cloud>>;

pub struct Simulator {
    cloud: Shared,
    pub url: String,
    pub folder: Folder,
    ssh_port: u16,
    _tasks: [AbortOnDropHandle<()>; 2],
}

/// A request, taken apart.
pub struct Asked {
    method: String,
    path: Vec<String>,
    query: std::collections::BTreeMap<String, String>,
    token: String,
    microversion: String,
    body: Value,
}

pub type Answer = (u16, Value);

impl Simulator {
    pub async fn start() -> Self {
        // Each server is a socket.
        let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        let _ = rustix::process::setrlimit(
            rustix::process::Resource::Nofile,
            rustix::process::Rlimit {
                current: files.maximum,
                ..files
            },
        );

        let folder = Folder::new();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let ssh_port = crate::support::fixed_port();
        let cloud = Arc::new(Mutex::new(Cloud::new(
            &url,
            ssh_port,
            make_key(&folder, "ssh-key"),
        )));
        let router = Router::new().fallback(serve).with_state(cloud.clone());
        let ticked = cloud.clone();
        let serving = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        let ticking = tokio::spawn(async move {
            loop {
                ticked.lock().unwrap().tick(&ticked);
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        });
        Self {
            cloud,
            url,
            folder,
            ssh_port,
            _tasks: [serving, ticking].map(AbortOnDropHandle::new),
        }
    }

    pub fn cloud(&self) -> MutexGuard<'_, Cloud> {
        self.cloud.lock().unwrap()
    }

    /// Cordons and empties the Node that is named for a machine.
    pub fn operator(&self) -> Operator {
        let cloud = self.cloud.clone();
        Box::new(move |machine| {
            let servers = &mut cloud.lock().unwrap().servers;
            if let Some(server) = servers.iter_mut().rfind(|server| server.name == machine) {
                server.cordon_and_evict();
            }
        })
    }

    /// Aims a provider at it, with OVHcloud's openrc.
    pub fn aim(&self, launch: Launch) -> Launch {
        let key = self.folder.path("ssh-key");
        let flags = format!(
            "--region=GRA11 --image='Ubuntu 24.04' --key-name=lab --ssh-key={key} --ssh-port={} --readiness=hook",
            self.ssh_port
        );
        let launch = launch
            .with(UNGUARDED)
            .with(&flags)
            .env("OS_AUTH_URL", &format!("{}/v3", self.url))
            .env("OS_USERNAME", "user-lab");
        launch
            .env("OS_PASSWORD", "lab-password")
            .env("OS_TENANT_ID", "project")
            .env("OS_TENANT_NAME", "0123456789012345")
    }

    /// Flags for the default `--readiness`, with a kubeconfig for each of these clusters.
    pub fn with_clusters(&self, names: &[&str]) -> String {
        for name in names {
            let kubeconfig = serde_json::json!({
                "apiVersion": "v1", "kind": "Config", "current-context": name,
                "clusters": [{ "name": name, "cluster": { "server": format!("{}/kubernetes/{name}", self.url) } }],
                "users": [{ "name": name, "user": {} }],
                "contexts": [{ "name": name, "context": { "cluster": name, "user": name } }],
            });
            self.folder
                .write(&format!("kubeconfigs/{name}.yaml"), kubeconfig.to_string());
        }
        format!(
            "--readiness=auto --kubeconfig-dir={}",
            self.folder.path("kubeconfigs")
        )
    }

    pub fn launch(&self, flags: &str) -> Launch {
        self.aim(Launch::quick()).with(flags)
    }

    pub async fn provider(&self, flags: &str) -> Provider {
        self.launch(flags).start().await
    }

    pub async fn until(&self, what: &str, probe: impl Fn(&mut Cloud) -> bool) {
        until(what, async || probe(&mut self.cloud())).await;
    }

    /// The ids of the servers that are not deleted.
    pub fn live(&self) -> Vec<String> {
        self.cloud()
            .live()
            .map(|server| server.id.clone())
            .collect()
    }
}

/// The guests' tasks hold the cloud, so it would otherwise never go.
impl Drop for Simulator {
    fn drop(&mut self) {
        self.cloud
            .lock()
            .unwrap_or_else(std::sync::PoisonError::into_inner)
            .servers
            .clear();
    }
}

/// Gives its public half.
pub fn make_key(folder: &Folder, name: &str) -> String {
    assert!(
        Command::new("ssh-keygen")
            .args(["-q", "-t", "ed25519", "-N", "", "-f", &folder.path(name)])
            .status()
            .unwrap()
            .success()
    );
    folder.read(&format!("{name}.pub"))
}

async fn serve(State(cloud): State<Shared>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    let header = |name: &str| {
        parts
            .headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
            .to_owned()
    };
    let segments = parts
        .uri
        .path()
        .split('/')
        .filter(|segment| !segment.is_empty());
    let asked = Asked {
        method: parts.method.to_string(),
        path: segments
            .map(|segment| {
                percent_encoding::percent_decode_str(segment)
                    .decode_utf8_lossy()
                    .into()
            })
            .collect(),
        query: url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes())
            .into_owned()
            .collect(),
        token: header("x-auth-token"),
        microversion: header("x-openstack-nova-api-version"),
        body: serde_json::from_slice(&body).unwrap_or_default(),
    };
    let line = format!("{} {}", parts.method, parts.uri);
    let mischief = cloud.lock().unwrap().mischief_for(&line);
    if let [service, cluster, ..] = &asked.path[..]
        && service == "kubernetes"
        && asked.query.contains_key("watch")
    {
        return kubernetes::watch::stream(cloud, cluster).into_response();
    }
    if let Some(Mischief::Delay(time)) = mischief {
        // Nova goes on with a request whose sender has gone.
        return tokio::spawn(async move {
            tokio::time::sleep(time).await;
            respond(cloud.lock().unwrap().answer(&asked))
        })
        .await
        .unwrap();
    }
    if let Some(Mischief::StallThenRefuse(time)) = mischief {
        tokio::time::sleep(time).await;
        return respond(mischief::refusal(500));
    }
    let date = (jiff::Timestamp::now() + cloud.lock().unwrap().clock_ahead)
        .strftime("%a, %d %b %Y %H:%M:%S GMT")
        .to_string();
    let answer = match mischief {
        Some(Mischief::Refuse(status)) => mischief::refusal(status),
        _ => cloud.lock().unwrap().answer(&asked),
    };
    match mischief {
        Some(Mischief::ActThenRefuse(status)) => respond(mischief::refusal(status)),
        Some(Mischief::ActThenDrop) => {
            Body::from_stream(futures::stream::iter([Err::<Bytes, _>("dropped")])).into_response()
        }
        Some(Mischief::ActThenHang) => std::future::pending().await,
        Some(Mischief::ActThenStall(time)) => {
            tokio::time::sleep(time).await;
            respond(answer)
        }
        _ => ([("date", date)], respond(answer)).into_response(),
    }
}

fn respond((status, mut body): Answer) -> Response {
    let token = body
        .as_object_mut()
        .and_then(|fields| fields.remove("x-subject-token"));
    let token = token.map(|token| [("x-subject-token", token.as_str().unwrap().to_owned())]);
    let headers = [(
        "x-openstack-request-id",
        format!("req-{}", uuid::Uuid::new_v4()),
    )];
    let status = StatusCode::from_u16(status).unwrap();
    if body.is_null() {
        (status, headers).into_response()
    } else {
        (status, headers, token, Json(body)).into_response()
    }
}
