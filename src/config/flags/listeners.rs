//! The ports, and who may use them.

use std::path::{Path, PathBuf};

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

impl ListenerFlags {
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
        let who = if go_style::is_loopback(&self.addr) {
            "any user of this machine"
        } else {
            "whoever can reach it"
        };
        let danger = format!(
            "gRPC is {transport} on {}, so {who} can buy servers and run code on them as root",
            self.addr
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
