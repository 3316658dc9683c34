//! The ports, and who may use them.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use clap::{ArgAction, Args};

use crate::{
    activities::files,
    api::{
        admin::Tokens,
        grpc::{
            Access,
            tls::{Tls, TlsFiles},
        },
    },
    config::{
        go_style::{self, address, address_or_off},
        problems::Problems,
    },
    domain::{ids::ShardId, shards::BY_HAND},
};

pub const METRICS_ADDRESS: &str = ":9090";
pub const ADMIN_ADDRESS: &str = "127.0.0.1:9091";
const MIN_TOKEN_LENGTH: usize = 16;

#[derive(Args, Clone)]
#[command(next_help_heading = "Ports")]
pub struct ListenerFlags {
    /// Where shards dial gRPC
    #[arg(long, default_value = ":9000", value_parser = address)]
    pub addr: String,
    /// One more gRPC address, for that shard alone; may be repeated. NAME should be the shard's id.
    /// Not needed under mutual TLS
    #[arg(long = "shard", value_name = "NAME=ADDR", value_delimiter = ',', value_parser = shard_address)]
    pub shards: Vec<ShardAddress>,
    /// Where /metrics, /healthz and /readyz are served; empty turns it off. Unless this is given,
    /// /metrics is not shown to public addresses [default: :9090]
    #[arg(long, value_name = "ADDR", value_parser = address_or_off)]
    pub metrics_addr: Option<String>,
    /// Where the operator's page and API are served; empty turns it off. Beyond loopback it needs a
    /// token
    #[arg(long, default_value = ADMIN_ADDRESS, value_name = "ADDR", value_parser = address_or_off)]
    pub admin_addr: String,
    /// A token that may read and act on the admin port. With none, the real backend makes one for
    /// this user
    #[arg(long, value_name = "FILE")]
    pub admin_token_file: Option<PathBuf>,
    /// A token that may only read there
    #[arg(long, value_name = "FILE")]
    pub admin_read_token_file: Option<PathBuf>,
    /// Serve gRPC reflection
    #[arg(long, action = ArgAction::SetFalse)]
    pub reflection: bool,
    /// Our certificate chain, in PEM; turns on TLS 1.3. All three files are read again when they
    /// change
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// The CA that signs shards' certificates; makes TLS mutual
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_ca: Option<PathBuf>,
    #[arg(
        long,
        action = ArgAction::SetFalse,
        help = "Under mutual TLS, require the URI SAN bigfleet://shard/<shard_id>"
    )]
    pub tls_check_shard_id: bool,
    /// Let the real backend serve without mutual TLS, and use a Redis that has no password
    #[arg(long)]
    pub allow_unauthenticated: bool,
}

#[derive(Clone)]
pub struct ShardAddress {
    pub shard: ShardId,
    pub address: String,
}

impl ListenerFlags {
    /// Whether any caller is known by name, and so has its own machines.
    pub fn names_shards(&self) -> bool {
        self.access() == Access::ShardsOnly || !self.shards.is_empty()
    }

    pub fn check_shards(&self) -> Result<(), String> {
        if self.access() == Access::ShardsOnly && !self.shards.is_empty() {
            return Err(
                "under mutual TLS each shard is known by its certificate, so remove --shard; \
                if the shards share one certificate, add --tls-check-shard-id=false"
                    .into(),
            );
        }
        let mut seen = HashSet::new();
        match self.shards.iter().find(|own| !seen.insert(&own.shard)) {
            Some(ShardAddress { shard, .. }) => Err(format!(
                "--shard names {shard} twice; give each shard one address"
            )),
            None => Ok(()),
        }
    }

    pub fn tls(&self) -> Result<Option<Tls>, String> {
        let (Some(certificate), Some(key)) = (&self.tls_cert, &self.tls_key) else {
            return Ok(None);
        };
        let files = TlsFiles {
            certificate: certificate.clone(),
            key: key.clone(),
            client_ca: self.tls_ca.clone(),
        };
        Tls::new(files).map(Some)
    }

    pub fn access(&self) -> Access {
        if self.tls_ca.is_some() && self.tls_check_shard_id {
            Access::ShardsOnly
        } else {
            Access::Anyone
        }
    }

    /// The real backend needs mutual TLS. With `--allow-unauthenticated`, its lack is a warning.
    pub fn check_authentication(&self, problems: &mut Problems) {
        if self.tls_ca.is_some() {
            return;
        }
        let transport = if self.tls_cert.is_none() {
            "plain text"
        } else {
            "TLS with no client certificate"
        };
        let mut addresses = vec![self.addr.as_str()];
        addresses.extend(self.shards.iter().map(|own| own.address.as_str()));
        let who = if addresses
            .iter()
            .all(|address| go_style::is_loopback(address))
        {
            "any user of this machine"
        } else {
            "whoever can reach it"
        };
        let danger = format!(
            "gRPC is {transport} on {}, so {who} can buy servers and run code on them as root",
            addresses.join(" and ")
        );
        if self.allow_unauthenticated {
            problems.warnings.push(danger);
        } else {
            problems.errors.push(format!(
                "{danger}; set --tls-cert, --tls-key and --tls-ca, \
                 which `bigfleet-ovh init` makes, or accept that with --allow-unauthenticated"
            ));
        }
    }

    pub fn tokens(&self) -> Result<Tokens, String> {
        let read = |path: &Option<PathBuf>| path.as_deref().map(read_token).transpose();
        let tokens = Tokens {
            full: read(&self.admin_token_file)?,
            read_only: read(&self.admin_read_token_file)?,
        };
        if !tokens.are_set()
            && !self.admin_addr.is_empty()
            && !go_style::is_loopback(&self.admin_addr)
        {
            return Err(format!(
                "--admin-addr {} is not on loopback, so it needs --admin-token-file",
                self.admin_addr
            ));
        }
        if tokens.are_set() && tokens.full == tokens.read_only {
            return Err(
                "--admin-token-file and --admin-read-token-file hold the same token; \
             give each its own"
                    .into(),
            );
        }
        Ok(tokens)
    }
}

fn shard_address(text: &str) -> Result<ShardAddress, String> {
    let (name, own_address) = text
        .split_once('=')
        .ok_or("write NAME=ADDR, as in bigfleet-shard-0=:9001")?;
    let name = name.trim();
    if name.is_empty() || name == BY_HAND {
        return Err("NAME must be a shard's id, as in bigfleet-shard-0=:9001".into());
    }
    Ok(ShardAddress {
        shard: ShardId::new(name),
        address: address(own_address.trim())?,
    })
}

pub fn read_token(path: &Path) -> Result<String, String> {
    let token = files::read_text(path)?.trim().to_owned();
    if token.len() < MIN_TOKEN_LENGTH || !token.chars().all(|c| c.is_ascii_graphic()) {
        let rule = format!("one line of {MIN_TOKEN_LENGTH} or more ASCII characters");
        return Err(format!(
            "{} must hold a token, {rule}; make one with `openssl rand -hex 32`",
            path.display()
        ));
    }
    Ok(token)
}
