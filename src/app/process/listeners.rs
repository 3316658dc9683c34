//! Serves the gRPC port, the metrics port and the admin port.

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
};

use anyhow::{Context, Result};
use axum::Router;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use super::Running;
use crate::{
    api::{
        admin::{self, Tokens},
        grpc::{self, GrpcPort, Listener, Observer, Provider, ServerOptions, tls::Tls},
        health, http,
        metrics::Probes,
    },
    app::{
        local_provider::{self, LocalProvider},
        ports,
        sockets::Inherited,
    },
    config::{
        flags::{Backend, ShardAddress},
        go_style,
    },
};

impl Running {
    pub(super) async fn open_grpc_ports(&mut self, inherited: Inherited) -> Result<Vec<GrpcPort>> {
        let listeners = &self.flags.listeners;
        let own_addresses = listeners.shards.iter().map(|own| own.address.as_str());
        let addresses = own_addresses.chain([listeners.addr.as_str()]);
        let mut sockets = inherited.assign_to(addresses).await;

        let address = &listeners.addr;
        let listener = sockets
            .listen(address)
            .await
            .with_context(|| format!("cannot listen on {address}; choose another --addr"))?;
        self.grpc_address = Some(listener.local_addr()?);
        let mut ports = vec![GrpcPort {
            listener: Listener::Tcp(listener),
            shard: None,
        }];
        for ShardAddress { shard, address } in &listeners.shards {
            let listener = sockets.listen(address).await.with_context(|| {
                format!("cannot listen on {address}; choose another address for --shard {shard}")
            })?;
            self.shard_addresses
                .push(format!("{shard}={}", listener.local_addr()?));
            ports.push(GrpcPort {
                listener: Listener::Tcp(listener),
                shard: Some(shard.clone()),
            });
        }
        Ok(ports)
    }

    pub(super) fn serve_grpc(
        &mut self,
        ports: Vec<GrpcPort>,
        observer: Observer,
        tls: Option<Arc<Tls>>,
    ) {
        let api = &self.admin.api;
        let listeners = &self.flags.listeners;
        let provider = Provider {
            api: api.clone(),
            timeouts: self.flags.timing.timeouts(),
            access: listeners.access(),
            observer,
        };
        let listening = ServerOptions {
            ports,
            tls,
            has_reflection: listeners.reflection,
            close: self.close_grpc.clone(),
        };
        api.has_started.store(true, Ordering::Relaxed);
        self.graceful.spawn(grpc::serve(provider, listening));
    }

    /// Returns the address of the metrics port, unless that port is off.
    pub(super) async fn serve_metrics(&mut self, registry: Registry) -> Result<Option<SocketAddr>> {
        let metrics_addr = self.flags.listeners.metrics_addr.as_deref();
        let probes = Probes {
            admin: self.admin.clone(),
            registry: registry.into(),
            reports_fleet: self.flags.role.has_api(),
            allows_public_peers: metrics_addr.is_some(),
        };
        let Some(listener) = ports::listen_for_metrics(metrics_addr).await? else {
            return Ok(None);
        };
        let address = self.serve_http(listener, health::router(probes))?;
        Ok(Some(address))
    }

    /// Returns the token's file, if the process had to make its own admin token.
    pub(super) async fn serve_admin(&mut self, mut tokens: Tokens) -> Result<Option<PathBuf>> {
        let Some(listener) = ports::listen_for_admin(&self.flags.listeners.admin_addr).await?
        else {
            return Ok(None);
        };
        let mut token_file = None;
        if self.backend == Backend::Ovh && tokens.full.is_none() {
            let (token, path) = local_provider::make_token(self.scratch.path())?;
            tokens.full = Some(token);
            token_file = Some(path);
        }
        let router = admin::router(self.admin.clone(), tokens);
        let address = self.serve_http(listener, router)?;
        self.admin_address = Some(address);
        let note = LocalProvider {
            provider: self.flags.provider.clone(),
            store: self.storage.store.redis().address().to_string(),
            admin_addr: go_style::dialable(&address.to_string()),
            ..LocalProvider::default()
        };
        note.write_note(self.scratch.path())?;
        Ok(token_file)
    }

    fn serve_http(&mut self, listener: TcpListener, router: Router) -> Result<SocketAddr> {
        let address = listener.local_addr()?;
        self.background.spawn(http::serve(listener, router));
        Ok(address)
    }
}
