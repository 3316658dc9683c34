//! The OpenStack lab that `./dev` has started.

use super::launch::{Launch, UNGUARDED};

pub fn path(name: &str) -> String {
    format!(
        "{}/{name}",
        std::env::var("LAB_DIR").expect("LAB_DIR names a running lab")
    )
}

/// `who` is `user`, `appcred` or `admin`.
pub fn variables(who: &str) -> Vec<(String, String)> {
    let words =
        shlex::split(&std::fs::read_to_string(path(&format!("etc/{who}.env"))).unwrap()).unwrap();
    words
        .iter()
        .filter_map(|word| word.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

pub fn aim(mut launch: Launch) -> Launch {
    launch.env.extend(variables("user"));
    let key = &launch.env["LAB_SSH_KEY"];
    let port = &launch.env["LAB_SSH_PORT"];
    let flags = format!(
        "--region=GRA11 --image='Ubuntu 24.04' --key-name=lab --ssh-key={key} --ssh-port={port} --readiness=hook"
    );
    launch.with(UNGUARDED).with(&flags)
}
