//! Compiles `proto/` with protox, so that building needs no system `protoc`, and finds the commit.

use std::{env, error::Error, fs, path::PathBuf, process::Command};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["bigfleet/v1alpha1/provider.proto"], ["proto"])?;
    fs::write(
        PathBuf::from(env::var("OUT_DIR")?).join("descriptor.bin"),
        files.encode_to_vec(),
    )?;
    tonic_prost_build::configure()
        .btree_map(".")
        .codec_path("crate::api::grpc::codec::Checked")
        .skip_debug([".bigfleet.v1alpha1.ConfigureRequest"])
        .compile_fds(files)?;

    let commit = commit().unwrap_or_else(|| "unknown commit".into());
    println!(
        "cargo::rustc-env=BIGFLEET_OVH_VERSION={} ({commit})",
        env::var("CARGO_PKG_VERSION")?
    );
    Ok(())
}

/// From the builder's word, a packaged crate's record, or the checkout.
fn commit() -> Option<String> {
    println!("cargo::rerun-if-env-changed=BUILD_COMMIT");
    let packaged = || {
        let record = fs::read_to_string(".cargo_vcs_info.json").ok()?;
        record
            .split("\"sha1\"")
            .nth(1)?
            .split('"')
            .nth(1)
            .map(String::from)
    };
    let checked_out = || {
        let log = git(&["rev-parse", "--git-path", "logs/HEAD"])
            .filter(|log| fs::exists(log).unwrap_or(false));
        println!(
            "cargo::rerun-if-changed={}",
            log.as_deref().unwrap_or("build.rs")
        );
        git(&["rev-parse", "HEAD"])
    };
    let commit = env::var("BUILD_COMMIT")
        .ok()
        .filter(|commit| !commit.is_empty())
        .or_else(packaged)
        .or_else(checked_out)?;
    Some(commit.chars().take(12).collect())
}

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git")
        .args(arguments)
        .output()
        .ok()
        .filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().into())
}
